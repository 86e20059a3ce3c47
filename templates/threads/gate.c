#include "threads/gate.h"

#include <limits.h>
#include <linux/futex.h>
#include <math.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"
#include "threads/preemption.h"

/* The spin bridges the gap between two layers, since waking a sleeper costs as much as a small
 * layer. */
static const double SLEEP_AFTER = 400e-6;
static const double YIELD_AFTER[] = {
    [YIELD_AT_ONCE] = 0, [YIELD_SOON] = 30e-6, [YIELD_NEVER] = INFINITY};
enum { SPINS_PER_CLOCK_READ = 32 };

static bool spin(gate *self, unsigned seen) {
    for (int i = 0; i < SPINS_PER_CLOCK_READ; i++) {
        if (atomic_load_explicit(&self->turn, memory_order_acquire) != seen) return true;
        spin_pause();
    }
    return false;
}

double gate_wait(gate *self, unsigned seen, yielding when) {
    if (spin(self, seen)) return 0;
    double began = seconds_now();
    for (double waited = 0; waited < SLEEP_AFTER; waited = seconds_now() - began) {
        bool yields = waited >= YIELD_AFTER[when];
        if (yields) sched_yield();
        if (spin(self, seen)) return yields ? seconds_now() - began : waited;
    }
    preemption_sample(); /* on both sides of the sleep, which spoils the interval that it is in */
    self->sleepers++;
    while (self->turn == seen)
        syscall(SYS_futex, &self->turn, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
    self->sleepers--;
    preemption_sample();
    return seconds_now() - began;
}

void gate_open(gate *self) {
    self->turn++;
    if (self->sleepers) syscall(SYS_futex, &self->turn, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}
