/* How threads wait for each other. */
#pragma once
#include <stdatomic.h>

/* An event count: threads wait for `turn` to change. */
typedef struct {
    atomic_uint turn, sleepers;
} gate;

/* When a waiting thread starts to yield. To yield to another process costs a whole time slice, so
 * a thread that its team still needs yields only to a team-mate on its own CPU. */
typedef enum { YIELD_AT_ONCE, YIELD_SOON, YIELD_NEVER } yielding;

/* Waits until the turn is no longer `seen`: spins for a bounded time, then sleeps. Returns how many
 * seconds that took, or 0 if it was too short to measure. */
double gate_wait(gate *self, unsigned seen, yielding when);

/* Starts the next turn. */
void gate_open(gate *self);

static inline void spin_pause(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}
