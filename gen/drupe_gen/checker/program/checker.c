/* Runs each subject's trials, and reports. */
#include "runner.h"

enum { FLUSH_DENORMALS = 0x9fc0 }; /* MXCSR as the library sets it */

char *slots[SLOTS];

const subject *current;
int trial_number;

static int comparisons;
static void (*trial_timer)(const void *args);
static void *next_subject[5]; /* for __builtin_longjmp */

/* ---- Reports ---- */

static void put_text(const char *text) {
    while (*text) put_char(*text++);
}

static void put_digits(uint64_t value, unsigned base) {
    if (value >= base) put_digits(value / base, base);
    put_char("0123456789abcdef"[value % base]);
}

void put_number(const char *before, int64_t value) {
    put_text(before);
    if (value < 0) put_char('-');
    put_digits(value < 0 ? -value : value, 10);
}

static void put_hex(const char *before, uint64_t value) {
    put_text(before);
    put_text("0x");
    put_digits(value, 16);
}

void start_line(const char *word) {
    put_number("@", current - subjects);
    put_char(' ');
    put_text(word);
}

static void start_failure(const char *what) {
    set_alarm(false);
    start_line("fail ");
    put_text(what);
}

static _Noreturn void end_failure(void) {
    put_number(" (trial ", trial_number);
    put_text(")\n");
    __builtin_longjmp(next_subject, 1);
}

void abandon(const char *why) {
    start_failure(why);
    end_failure();
}

void report_fault(const char *what, uint64_t address) {
    start_failure(what);
    put_hex(" at ", address);
    end_failure();
}

/* ---- Trials ---- */

const void *arguments_for(const callee *side, const void *args) {
    static uint64_t own[256];
    if (!side->adapt) return args;
    side->adapt(args, own);
    return own;
}

static bool has_unreached_block(void) {
    for (int b = 0; current->counting && b < current->counting->block_count; b++)
        if (!current->counting->blocks[b].runs) return true;
    return false;
}

void compare(const void *args, size_t size, tolerance allowed) {
    void *guarded_args = copy_to_buffer(args, size);
    comparisons++;
    if (trial_timer) return trial_timer(guarded_args);
    if (current->is_exact && allowed.ulps >= 0) allowed = SAME_VALUE;
    save_buffers();
    current->reference(guarded_args);
    keep_results();
    restore_buffers();
    const void *own_args = arguments_for(&current->kernel, guarded_args);
    set_alarm(true);
    unsigned broken = checked_call(current->kernel.run, own_args, current->lanes);
    set_alarm(false);
    if (broken & CHANGED_REGISTER) abandon("changed a callee-saved register");
    if (broken & NO_VZEROUPPER) abandon("returned without vzeroupper");
    if (broken & CHANGED_STACK) abandon("wrote to its caller's stack");
    if (broken & CHANGED_MODE) abandon("changed MXCSR's modes or the direction flag");
    mismatch found;
    if (find_mismatch(allowed, &found)) {
        start_failure("differs from its twin");
        put_number(" in buffer ", found.buffer);
        put_number(" at element ", found.element);
        put_hex(": ", found.got);
        put_hex(", not ", found.wanted);
        end_failure();
    }
    if (has_unreached_block()) {
        restore_buffers();
        current->counting->kernel(own_args);
    }
}

void run_trial(int number, void (*timer)(const void *args)) {
    trial_number = number;
    trial_timer = timer;
    start_trial(current->name, number, timer);
    current->check(&(trial){
        .lanes = current->lanes,
        .index = current->index,
        .tail = 1 + number % current->lanes,
        .flags = (number + number / 32) % 32,
    });
}

static void run_trials(void) {
    for (int number = 0; number < (has_unreached_block() ? most_trials : trials); number++)
        run_trial(number, NULL);
    if (!has_unreached_block()) return;
    start_line("unreached");
    for (int b = 0; b < current->counting->block_count; b++)
        if (!current->counting->blocks[b].runs) put_number(" ", b);
    put_char('\n');
}

static __attribute__((noinline)) void check_current(void) {
    start_line("start\n");
    __builtin_ia32_ldmxcsr(FLUSH_DENORMALS);
    comparisons = 0;
    if (current->check) (current->rival.run ? time_loops : run_trials)();
    start_line(comparisons ? "ok\n"
                           : "fail was never run: its family needs a case, "
                             "in a file under gen/drupe_gen/checker/cases\n");
}

void check_all(void) {
    for (current = subjects; current->name; current++)
        if (!__builtin_setjmp(next_subject)) check_current();
}
