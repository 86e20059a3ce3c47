#include "threads/preemption.h"

#include <sys/resource.h>
#include <time.h>

#include "base/base.h"

static const double SHORTEST_INTERVAL = 1e-3; /* seconds; no longer than a time slice */

typedef struct {
    double wall, cpu;
    long sleeps, preemptions;
} sample;

static _Thread_local sample last;
static _Thread_local double unreported;

void preemption_sample(void) {
    struct rusage usage;
    struct timespec cpu;
    if (getrusage(RUSAGE_THREAD, &usage) || clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu)) return;
    sample next = {seconds_now(), cpu.tv_sec + 1e-9 * cpu.tv_nsec, usage.ru_nvcsw, usage.ru_nivcsw};
    /* Time asleep cannot be told from time preempted, so an interval with both does not count. */
    if (last.wall && next.sleeps == last.sleeps && next.preemptions > last.preemptions)
        unreported += (next.wall - last.wall) - (next.cpu - last.cpu);
    last = next;
}

double preemption_report(double now) {
    if (now - last.wall > SHORTEST_INTERVAL) preemption_sample();
    double seconds = unreported;
    unreported = 0;
    return seconds;
}
