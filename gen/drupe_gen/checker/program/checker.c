/* Runs each subject's trials, and reports. */
#include "runner.h"

enum { FLUSH_DENORMALS = 0x9fc0 }; /* MXCSR as the library sets it */

char *slots[SLOTS];

static const subject *current;
static int trial_number, comparisons;
static void *next_subject[5]; /* for __builtin_longjmp */

/* ---- Reports ---- */

static void put_text(const char *text) {
    while (*text) put_char(*text++);
}

static void put_digits(uint64_t value, unsigned base) {
    if (value >= base) put_digits(value / base, base);
    put_char("0123456789abcdef"[value % base]);
}

static void put_number(const char *before, int64_t value) {
    put_text(before);
    if (value < 0) put_char('-');
    put_digits(value < 0 ? -value : value, 10);
}

static void put_hex(const char *before, uint64_t value) {
    put_text(before);
    put_text("0x");
    put_digits(value, 16);
}

static void start_line(const char *word) {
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

void compare(const void *args, size_t size, tolerance allowed) {
    void *guarded_args = copy_to_buffer(args, size);
    save_buffers();
    current->reference(guarded_args);
    keep_results_and_restore();
    set_alarm(true);
    unsigned broken = checked_call(current->kernel, guarded_args, current->lanes);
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
    comparisons++;
}

static void run_trial(void) {
    start_trial(current->name, trial_number);
    current->check(&(trial){
        .lanes = current->lanes,
        .index = current->index,
        .tail = 1 + trial_number % current->lanes,
        .flags = (trial_number + trial_number / 32) % 32,
    });
}

static __attribute__((noinline)) void check_current(void) {
    start_line("start\n");
    __builtin_ia32_ldmxcsr(FLUSH_DENORMALS);
    comparisons = 0;
    for (trial_number = 0; current->check && trial_number < trials; trial_number++) run_trial();
    start_line(comparisons ? "ok\n"
                           : "fail was never run: its family needs a case, "
                             "in a file under gen/drupe_gen/checker/cases\n");
}

void check_all(void) {
    for (current = subjects; current->name; current++)
        if (!__builtin_setjmp(next_subject)) check_current();
}
