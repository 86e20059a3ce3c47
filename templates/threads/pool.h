/* The thread pools behind parallel(), and how their threads wait for each other. */
#pragma once
#include <stdatomic.h>

#include "base/base.h"

/* A counter that threads wait on. */
typedef struct {
    _Alignas(CACHE_LINE) atomic_uint turn;
    atomic_uint sleepers;
} gate;

/* Waits until the turn is no longer `seen`: spins for a bounded time, then sleeps. */
void gate_wait(gate *self, unsigned seen);

/* Starts the next turn. */
void gate_open(gate *self);

/* Drupe's own pool, with the contract of drupe_thread_pool's `run`. */
void pool_run(int wanted, drupe_task task, void *job);

/* Sets the thread count of the pool that drupe_use_openmp installs. */
void openmp_resize(int count);

/* Whether `pool` is that one. It looks after forks itself. */
bool is_openmp(const drupe_thread_pool *pool);
