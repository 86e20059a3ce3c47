/* The thread pools behind parallel(). */
#pragma once
#include "base/base.h"

/* Drupe's own pool, for tasks that do not wait for each other. When the caller has done task 0, it
 * does those whose workers have not begun. */
void pool_share(int wanted, drupe_task task, void *job);

/* The same pool, with the contract of drupe_thread_pool's `run`. The team is the workers that
 * arrive within `patience` seconds, which may be INFINITY. */
void pool_gather(int wanted, double patience, drupe_task task, void *job);

/* Sets the thread count of the pool that drupe_use_openmp installs. */
void openmp_resize(int count);

/* Whether `pool` is the one that drupe_use_openmp installs. */
bool is_openmp(const drupe_thread_pool *pool);

/* Whether OpenMP may have come through a fork, after which libgomp hangs. */
bool openmp_is_forked(void);
