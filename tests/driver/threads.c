/* The driver's own tools for threads, which no public call shows on their own. */
#include "threads/threads.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"

enum { MOST = 7 };

typedef struct {
    pthread_t threads[MOST];
    int steps[MOST], count;
} meeting;

static void alone(void *calls, const worker *me) {
    CHECK(me->index == 0 && me->count == 1);
    barrier(me);
    ++*(int *)calls;
}

static void keep_step(void *context, const worker *me) {
    meeting *all = context;
    all->threads[me->index] = pthread_self();
    if (me->index == 0) all->count = me->count;
    for (int step = 1; step <= 50; step++) {
        if (step % 20 == me->index) usleep(1000); /* so long that the others fall asleep */
        all->steps[me->index] = step;
        barrier(me);
        for (int other = 0; other < me->count; other++) CHECK(all->steps[other] == step);
        barrier(me);
    }
    int calls = 0;
    parallel_with_barriers(MOST, 0, alone, &calls);
    CHECK(calls == 1);
}

static void check_team(void) {
    meeting first = {0}, second = {0};
    int fewer = between(2, MOST);
    parallel_with_barriers(MOST, 0, keep_step, &first);
    parallel_with_barriers(fewer, 0, keep_step, &second);
    CHECK(first.count == MOST && second.count == fewer);
    CHECK(pthread_equal(first.threads[0], pthread_self()));
    for (int i = 0; i < fewer; i++) CHECK(pthread_equal(first.threads[i], second.threads[i]));
}

static void check_balance(void) {
    int64_t ny = between(0, 20), nx = between(0, 20);
    int y_parts = between(1, 8), x_parts = between(1, 8), owners[20][20] = {0};
    for (int part = 0; part < y_parts * x_parts; part++) {
        range ys, xs;
        balance2D(ny, nx, y_parts, x_parts, part, &ys, &xs);
        CHECK(ys.end - ys.begin == ny / y_parts || ys.end - ys.begin == div_up(ny, y_parts));
        for (int64_t y = ys.begin; y < ys.end; y++)
            for (int64_t x = xs.begin; x < xs.end; x++) owners[y][x]++;
    }
    for (int y = 0; y < 20; y++)
        for (int x = 0; x < 20; x++) CHECK(owners[y][x] == (y < ny && x < nx));
}

typedef struct {
    int64_t count, granule;
    atomic_int visits[2][300], done_by[MOST], finished;
} pile;

/* The last worker comes only when the others have finished. */
static void take_all(void *context, const worker *me) {
    pile *all = context;
    while (me->index == me->count - 1 && all->finished < me->count - 1) usleep(100);
    for (int round = 0; round < 2; round++) {
        for (range items; take_items(me, all->count, all->granule, &items);) {
            CHECK(items.begin < items.end && items.begin % all->granule == 0);
            for (int64_t i = items.begin; i < items.end; i++) all->visits[round][i]++;
            all->done_by[me->index] += round == 0;
        }
        all->finished++;
        barrier(me);
    }
}

static void check_sharing(void) {
    pile all = {.count = between(0, 300), .granule = between(1, 20)};
    int threads = between(1, MOST);
    parallel_with_barriers(threads, 0, take_all, &all);
    for (int i = 0; i < 300; i++)
        CHECK(all.visits[0][i] == (i < all.count) && all.visits[1][i] == (i < all.count));
    CHECK(all.done_by[threads - 1] == (threads == 1 && all.count));
}

static bool is_mapped(char *start, size_t bytes) { return !msync(start, bytes, MS_ASYNC); }

static void check_scratch(void) {
    enum { LARGE = 32 << 20 };
    void *large, *small;
    CHECK(scratch_take(SIZE_MAX, &large) == DRUPE_OUT_OF_MEMORY);
    OK(scratch_take(LARGE, &large));
    OK(scratch_take(100, &small));
    CHECK(small == large && is_mapped(large, LARGE));
    for (int call = 1; call < 1000; call++) OK(scratch_take(100, &small));
    CHECK(!is_mapped(large, LARGE));
}

void test_threads(void) {
    check_team();
    for (int i = 0; i < 100; i++) check_balance();
    for (int i = 0; i < 50; i++) check_sharing();
    check_scratch();
}
