/* Teams of threads, on Drupe's pool or the host's, and the division of work among them. */
#include "threads/threads.h"

#include <fenv.h>
#include <pthread.h>

#include "target/target.h"
#include "threads/pool.h"

/* Starting and joining a spinning thread costs about a quarter of this. */
static const double CYCLES_WORTH_A_THREAD = 12000;

/* More would mostly fetch others' cache lines to find nothing left. */
enum { MOST_HELPED = 4 };

/* How many granules of a worker's part have been taken: from its start in the low half of the
 * word, and from its end in the high half. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t taken;
} progress;

struct team {
    void (*work)(void *context, const worker *me);
    void *context;
    progress *parts; /* one for each worker */
    _Alignas(CACHE_LINE) atomic_int arrived;
    gate barrier;
};

static const drupe_thread_pool *_Atomic host_pool;
static _Thread_local bool in_team;
static _Thread_local int thread_limit = DRUPE_MAX_THREADS;

/* Work runs in one floating-point mode, whatever the host has set on each of its threads. */
#ifdef __x86_64__
typedef unsigned float_mode;

static float_mode enter_float_mode(void) {
    enum { DENORMALS_ARE_ZERO = 0x40, NO_TRAPS = 0x1f80, FLUSH_TO_ZERO = 0x8000 };
    float_mode before = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(DENORMALS_ARE_ZERO | NO_TRAPS | FLUSH_TO_ZERO); /* rounds to nearest */
    return before;
}

static void leave_float_mode(float_mode before) { __builtin_ia32_ldmxcsr(before); }
static void fence_streaming_stores(void) { __builtin_ia32_sfence(); }
#else
typedef fenv_t float_mode;

static float_mode enter_float_mode(void) {
    float_mode before;
    fegetenv(&before);
    fesetenv(FE_DFL_ENV);
    return before;
}

static void leave_float_mode(float_mode before) { fesetenv(&before); }
static void fence_streaming_stores(void) {}
#endif

static void take_part(void *job, int index, int count) {
    team *all = job;
    bool nested = in_team;
    in_team = true;
    float_mode before = enter_float_mode();
    all->work(all->context, &(worker){index, count, all});
    fence_streaming_stores();
    leave_float_mode(before);
    in_team = nested;
}

static void restart_parts(team *all, int count) {
    for (int i = 0; i < count; i++)
        atomic_store_explicit(&all->parts[i].taken, 0, memory_order_relaxed);
}

void parallel(int wanted, void (*work)(void *context, const worker *me), void *context) {
    const drupe_thread_pool *host = host_pool;
    /* More threads than CPUs would only take turns. A host's pool may be pinned elsewhere. */
    if (!host && wanted > 1) wanted = min64(wanted, this_target()->cpus);
    if (wanted < 1 || in_team) wanted = 1;
    wanted = min64(wanted, thread_limit);

    progress parts[wanted];
    team all = {.work = work, .context = context, .parts = parts};
    restart_parts(&all, wanted);
    if (wanted == 1) take_part(&all, 0, 1);
    else if (host) host->run(host->context, wanted, take_part, &all);
    else pool_run(wanted, take_part, &all);
}

void barrier(const worker *me) {
    team *all = me->team;
    if (me->count == 1) {
        restart_parts(all, 1);
        return;
    }
    unsigned turn = all->barrier.turn;
    fence_streaming_stores();
    if (++all->arrived < me->count) {
        gate_wait(&all->barrier, turn);
    } else {
        atomic_store_explicit(&all->arrived, 0, memory_order_relaxed);
        restart_parts(all, me->count);
        gate_open(&all->barrier);
    }
}

int threads_for(double cycles) {
    double worth = cycles / CYCLES_WORTH_A_THREAD;
    if (!(worth >= 2)) return 1;
    int most = drupe_get_num_threads();
    return worth < most ? (int)worth : most;
}

range balance211(int64_t count, int64_t parts, int64_t index) {
    int64_t share = count / parts, larger = count % parts;
    int64_t begin = index * share + min64(index, larger);
    return (range){begin, begin + share + (index < larger)};
}

/* Takes granules from the start of the worker's own part, or from the end of another's. */
static bool take_granules(const worker *me, int owner, int64_t count, range *granules) {
    _Atomic uint64_t *taken = &me->team->parts[owner].taken;
    range part = balance211(count, me->count, owner);
    uint64_t seen = atomic_load_explicit(taken, memory_order_relaxed), more;
    do {
        range left = {part.begin + (uint32_t)seen, part.end - (int64_t)(seen >> 32)};
        if (left.begin == left.end) return false;
        int64_t size = div_up(left.end - left.begin, me->count == 1 ? 1 : 2);
        bool own = owner == me->index;
        *granules =
            own ? (range){left.begin, left.begin + size} : (range){left.end - size, left.end};
        more = (uint64_t)size << (own ? 0 : 32);
    } while (!atomic_compare_exchange_weak(taken, &seen, seen + more));
    return true;
}

bool take_items(const worker *me, int64_t count, int64_t granule, range *items) {
    if (count / granule >= UINT32_MAX) granule *= count / granule / UINT32_MAX + 2;
    for (int step = 0; step <= MOST_HELPED && step < me->count; step++) {
        if (take_granules(me, (me->index + step) % me->count, div_up(count, granule), items)) {
            *items = (range){items->begin * granule, min64(items->end * granule, count)};
            return true;
        }
    }
    return false;
}

void balance2D(int64_t ny, int64_t nx, int y_parts, int x_parts, int index, range *y, range *x) {
    *y = balance211(ny, y_parts, index / x_parts);
    *x = balance211(nx, x_parts, index % x_parts);
}

int drupe_get_num_threads(void) {
    const drupe_thread_pool *host = host_pool;
    return clamp64(host ? host->size(host->context) : own_threads(), 1, thread_limit);
}

int drupe_limit_threads(int count) {
    int before = thread_limit < DRUPE_MAX_THREADS ? thread_limit : 0;
    thread_limit = 0 < count && count < DRUPE_MAX_THREADS ? count : DRUPE_MAX_THREADS;
    return before;
}

drupe_status drupe_set_num_threads(int count) {
    REQUIRE(1 <= count && count <= DRUPE_MAX_THREADS,
            "the thread count is %d, but must be from 1 to %d", count, DRUPE_MAX_THREADS);
    set_own_threads(count);
    if (is_openmp(host_pool)) openmp_resize(count);
    return DRUPE_OK;
}

drupe_status drupe_set_thread_pool(const drupe_thread_pool *pool) {
    REQUIRE(!pool || (pool->run && pool->size), "the thread pool's run or size is NULL");
    host_pool = pool;
    return DRUPE_OK;
}

static void drop_host_pool(void) {
    if (!is_openmp(host_pool)) host_pool = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, drop_host_pool);
}
