/* Times two kernels in turn, once for each loop, on the trial that spends the most in that loop. */
#include "runner.h"

enum { MOST_LOOPS = 256, TRIALS = 256, ROUNDS = 31, BLOCK_NS = 25000, WHOLE = 1000 };

static struct {
    int trial, share; /* of the instructions executed, in thousandths */
} best[MOST_LOOPS];
static int timed_loop;

static void survey(const void *args) {
    const counting *c = current->counting;
    uint64_t executed[MOST_LOOPS] = {0}, total = 0;
    for (int b = 0; b < c->block_count; b++) c->blocks[b].runs = 0;
    c->kernel(arguments_for(&current->kernel, args));
    for (const block *b = c->blocks; b < c->blocks + c->block_count; b++) {
        executed[b->loop % MOST_LOOPS] += b->runs * b->instructions;
        total += b->runs * b->instructions;
    }
    for (int loop = 0; loop < MOST_LOOPS; loop++) {
        int share = executed[loop] ? 1 + (WHOLE - 1) * executed[loop] / total : 0;
        if (share > best[loop].share) best[loop].share = share, best[loop].trial = trial_number;
    }
}

static __attribute__((noinline)) int64_t nanoseconds(const callee *side, const void *args,
                                                     int64_t calls) {
    args = arguments_for(side, args);
    any_kernel run = side->run;
    run(args); /* retrains the branch predictor after the other kernel */
    int64_t start = now_ns();
    for (int64_t i = 0; i < calls; i++) run(args);
    return now_ns() - start;
}

static void alternate(const void *args) {
    const callee *sides[] = {&current->kernel, &current->rival};
    int64_t calls = 4, times[ROUNDS][2];
    while (nanoseconds(sides[0], args, calls) < BLOCK_NS) calls += calls / 2;
    for (int round = 0; round < ROUNDS; round++)
        for (int i = round; i < round + 2; i++)
            times[round][i % 2] = nanoseconds(sides[i % 2], args, calls);
    start_line("time");
    put_number("", timed_loop);
    put_number(" ", best[timed_loop].share);
    put_number(" ", calls);
    for (int i = 0; i < 2 * ROUNDS; i++) put_number(" ", times[i / 2][i % 2]);
    put_char('\n');
}

void time_loops(void) {
    for (int loop = 0; loop < MOST_LOOPS; loop++) best[loop].share = 0;
    for (int number = 0; number < TRIALS; number++) run_trial(number, survey);
    for (timed_loop = 0; timed_loop < MOST_LOOPS; timed_loop++)
        if (best[timed_loop].share) run_trial(best[timed_loop].trial, alternate);
}
