/* Measures the speed that no kernel can exceed. */
#include "target/target.h"
#include "threads/threads.h"

enum { SUMS = sizeof((backend *)0)->f32_peak / sizeof(f32_peak_kernel) - 1, MAX_LANES = 16 };
static const double SHORTEST_TRIAL = 2e-3, ALL_TRIALS = 0.1; /* seconds */

typedef struct {
    f32_peak_kernel kernel;
    int64_t steps;
    int threads; /* how many came */
} trial;

static void run_trial(void *context, const worker *me) {
    trial *t = context;
    float sums[SUMS * MAX_LANES] = {0};
    t->kernel(&(peak_args){.sums = sums, .steps = t->steps, .factor = 0.7f});
    if (me->index == 0) t->threads = me->count;
}

drupe_status drupe_measure_peak(double *gflops) {
    REQUIRE(gflops, "gflops is NULL");
    TRY(check_settings());
    const backend *kernels = this_target()->backend;
    trial t = {.kernel = kernels->f32_peak[SUMS], .steps = 1024};

    /* The best trial counts, as whatever disturbs one can only slow it. */
    double best = 0, end = seconds_now() + ALL_TRIALS;
    do {
        double began = seconds_now();
        parallel(drupe_get_num_threads(), run_trial, &t);
        double seconds = seconds_now() - began;
        double speed = 2e-9 * SUMS * kernels->lanes * t.steps * t.threads / seconds;
        if (speed > best) best = speed;
        if (seconds < SHORTEST_TRIAL) t.steps *= 2;
    } while (seconds_now() < end);
    *gflops = best;
    return DRUPE_OK;
}
