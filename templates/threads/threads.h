/* Running work on several threads, and the scratch memory that they use. */
#pragma once
#include "base/base.h"

typedef struct team team;

/* One thread of a team. */
typedef struct {
    int index, count;
    team *team;
} worker;

/* Calls `work` once for each index below a count of at most `wanted`, and waits. So work planned in
 * parts is done as `for (p = me->index; p < parts; p += me->count)`. The calls run side by side,
 * or one after another on the caller, and must not wait for each other.
 * Denormals are flushed during `work`, and its streaming stores are fenced after it. */
void parallel(int wanted, void (*work)(void *context, const worker *me), void *context);

/* The same, but each call has a thread of its own, so they may use barriers. Threads that wake too
 * late are left out of the count. `cycles` is the work's time on one thread, and decides how long
 * they are waited for. */
void parallel_with_barriers(int wanted, double cycles,
                            void (*work)(void *context, const worker *me), void *context);

/* Waits until every worker of parallel_with_barriers has reached it. */
void barrier(const worker *me);

/* How many threads are worth waking for work that takes one thread about `cycles`. */
int threads_for(double cycles);

typedef struct {
    int64_t begin, end;
} range;

static inline int64_t size_of(range some) { return some.end - some.begin; }

/* Part `index` of `count` items in `parts` parts whose sizes differ by at most one. */
range balance211(int64_t count, int64_t parts, int64_t index);

/* Shares `count` items among the workers, so that a slow or busy core holds nobody up:
 *
 *     for (range items; take_items(me, count, granule, &items);) ...
 *
 * A worker starts on its balance211 part, half of what is left at a time, and then helps others
 * from the far ends of theirs. Ranges start at multiples of `granule`. Which worker gets an item
 * varies, so no result may depend on that. All workers make the same loop, and a barrier parts it
 * from the next one. */
bool take_items(const worker *me, int64_t count, int64_t granule, range *items);

/* Part `index` of a grid of `y_parts` by `x_parts` over `ny` by `nx` items. */
void balance2D(int64_t ny, int64_t nx, int y_parts, int x_parts, int index, range *y, range *x);

/* Page-aligned memory, uninitialised, that the calling thread keeps from call to call, so that
 * it stays mapped and cached. Take all that a call needs at once, before writing any output: the
 * next scratch_take on this thread may move it. Workers use slices of their caller's. */
drupe_status scratch_take(size_t bytes, void **memory);
