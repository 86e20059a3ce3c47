/* Runs each subject's trials, and reports. */
#include "runner.h"

enum { FLUSH_DENORMALS = 0x9fc0 }; /* MXCSR as the library sets it */

enum { NEAR_TRIALS = 4 };    /* early trials keep strides small, so a failure is easy to read */
enum { MOST_ENTRIES = 256 }; /* a failure prints no more of a table */

/* The exact functions are good to 1e-9, which is this many ulps. */
static const double DOUBT = 0.02;

const subject *current;
int trial_number;

static int comparisons;
static void (*trial_timer)(const void *args);
static const void *trial_args;                /* NULL until the case has made them */
static void *next_subject[5], *next_trial[5]; /* for __builtin_longjmp */

/* The worst error so far among the subject's results that have an error_bound. */
static struct {
    bool is_bounded, is_too_great, is_replayed;
    double ulps;
    int trial;
} worst;

/* ---- Reports ---- */

void put_text(const char *text) {
    while (*text) put_char(*text++);
}

static void put_digits(uint64_t value) {
    if (value >= 10) put_digits(value / 10);
    put_char('0' + value % 10);
}

void put_number(const char *before, int64_t value) {
    put_text(before);
    if (value < 0) put_char('-');
    put_digits(value < 0 ? -(uint64_t)value : (uint64_t)value);
}

static void put_double(double value) {
    put_number(" ", (union {
                        double value;
                        int64_t bits;
                    }){value}
                        .bits);
}

void start_line(const char *word) {
    put_number("@", current - subjects);
    put_char(' ');
    put_text(word);
}

/* Each buffer's type, address and size, and what it holds if that is the arguments or a table. */
static void report_buffers(void) {
    start_line("buffers");
    for (const region *r = regions; r < regions + region_count; r++) {
        put_text(r == regions ? " " : ", ");
        put_text(r->type);
        put_number(" ", (int64_t)r->data);
        put_number(" ", r->data_bytes);
        if (r->data != trial_args && r->type[1] != '6') continue;
        for (int64_t i = 0; i < r->data_bytes / 4 && i < 2 * MOST_ENTRIES; i++)
            put_number(" ", ((uint32_t *)r->data)[i]);
    }
    put_char('\n');
}

void abandon(const char *why) {
    set_alarm(false);
    if (trial_args) report_buffers();
    start_line("trial");
    put_number(" ", trial_number);
    put_char('\n');
    start_line("fail ");
    put_text(why);
    put_char('\n');
    __builtin_longjmp(next_subject, 1);
}

void out_of_memory(void) {
    if (scope != USUAL) __builtin_longjmp(next_trial, 1);
    abandon("its case asks for more memory than the checker has");
}

void report_fault(const char *what, uint64_t address) {
    set_alarm(false);
    start_line("address");
    put_number(" ", address);
    put_char('\n');
    abandon(what);
}

static _Noreturn void report_mismatch(mismatch found) {
    start_line("mismatch");
    put_number(" ", (int64_t)found.place);
    put_number(" ", found.got);
    put_number(" ", found.wanted);
    put_double(found.exact);
    put_double(found.ulps);
    put_double(trial_bound.ulps);
    put_double(found.input);
    put_char('\n');
    abandon(found.ulps ? "exceeds its error bound" : "differs from its twin");
}

/* ---- Trials ---- */

const void *arguments_for(const callee *side, const void *args) {
    static uint64_t own[256];
    if (!side->adapt) return args;
    side->adapt(args, own);
    return own;
}

/* A bound that is exceeded fails only after all trials, so that the failure shows the worst. */
static void weigh_error(mismatch found) {
    if (worst.is_replayed) report_mismatch(found);
    worst.is_bounded = true;
    if (found.ulps <= worst.ulps) return;
    worst.ulps = found.ulps, worst.trial = trial_number;
    worst.is_too_great = found.ulps > trial_bound.ulps + DOUBT;
}

void compare(const void *args, size_t size, tolerance allowed) {
    void *guarded_args = copy_to_buffer(args, size);
    comparisons++;
    if (trial_timer) return trial_timer(guarded_args);
    if (trial_number >= NEAR_TRIALS && !one_in(3)) move_far(guarded_args);
    trial_args = guarded_args;
    if (scope == WILD_EXACTLY) {
        if (allowed.ulps >= 0) allowed = SAME_VALUE;
        trial_bound.results = NULL;
    }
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
    if (find_mismatch(allowed, &found)) report_mismatch(found);
    if (trial_bound.results) weigh_error(found);
    if (lacks_blocks() || lacks_turns()) {
        restore_buffers();
        run_counting(own_args);
    }
}

void run_trial(int number, void (*timer)(const void *args)) {
    trial_number = number;
    trial_timer = timer;
    trial_args = trial_bound.results = NULL;
    start_trial(current->name, number, timer);
    if (__builtin_setjmp(next_trial)) return;
    current->check(&(trial){
        .lanes = current->lanes,
        .index = current->index,
        .tail = 1 + number % current->lanes,
        .flags = (number + number / 32) % 32,
    });
}

static bool needs_trial(int number) {
    return number < trials || (number < TRIALS_FOR_BLOCKS && lacks_blocks()) ||
           (number < TRIALS_FOR_TURNS && lacks_turns());
}

static void run_trials(void) {
    worst = (typeof(worst)){0};
    for (int number = 0; needs_trial(number); number++) run_trial(number, NULL);
    if (worst.is_bounded) {
        start_line("ulps");
        put_double(worst.ulps);
        put_char('\n');
    }
    worst.is_replayed = true;
    if (worst.is_too_great) run_trial(worst.trial, NULL);
    report_coverage();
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
