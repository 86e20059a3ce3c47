/* Teams of threads, on Drupe's pool or the host's, and the division of work among them. */
#include "threads/threads.h"

#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>

#include "target/target.h"
#include "threads/backoff.h"
#include "threads/gate.h"
#include "threads/pool.h"
#include "threads/preemption.h"

/* Starting and joining a spinning thread costs about a quarter of this. */
static const double CYCLES_WORTH_A_THREAD = 12000;

/* The seconds that a sleeping worker on an idle core usually takes to wake. */
static const double WAKING = 250e-6;
static const double SECONDS_PER_CYCLE = 0.3e-9;

/* The other workers that one may steal from. Looking at more would mostly load their cache lines to
 * find nothing left. */
enum { MOST_HELPED = 4 };

/* How many granules of a worker's part have been taken: from its start in the low half of the
 * word, and from its end in the high half. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t taken;
} progress;

struct team {
    void (*work)(void *context, const worker *me);
    void *context;
    progress *parts;  /* one for each worker */
    atomic_int *cpus; /* where each worker last came to a barrier, or -1 */
    pthread_t caller;
    _Alignas(CACHE_LINE) atomic_int arrived;
    _Alignas(CACHE_LINE) gate barrier;
    _Alignas(CACHE_LINE) _Atomic int64_t others_preempted; /* microseconds */
    job_times times;                                       /* only the caller touches these two */
    double caller_was_done;
};

static const drupe_thread_pool *_Atomic host_pool;
static _Thread_local bool in_team;
static _Thread_local int thread_limit = DRUPE_MAX_THREADS;
static _Thread_local backoff own_backoff;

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

static void do_work(team *all, int index, int count) {
    bool nested = in_team;
    in_team = true;
    float_mode before = enter_float_mode();
    all->work(all->context, &(worker){index, count, all});
    fence_streaming_stores();
    leave_float_mode(before);
    in_team = nested;
}

static bool is_caller(const team *all) { return pthread_equal(pthread_self(), all->caller); }

static void take_part(void *job, int index, int count) {
    team *all = job;
    do_work(all, index, count);
    double now = seconds_now(), preempted = preemption_report(now);
    if (is_caller(all)) {
        all->times.self_preempted += preempted;
        all->caller_was_done = now;
    } else if (preempted > 0) {
        all->others_preempted += (int64_t)(1e6 * preempted);
    }
}

static void restart_parts(team *all, int count) {
    for (int i = 0; i < count; i++)
        atomic_store_explicit(&all->parts[i].taken, 0, memory_order_relaxed);
}

/* The host's pool, if it can be used. A forked child follows OpenMP's count on Drupe's threads. */
static const drupe_thread_pool *usable(const drupe_thread_pool *host) {
    return is_openmp(host) && openmp_is_forked() ? NULL : host;
}

/* OpenMP waits for its whole team, however few threads have work. So backing off helps only if it
 * leaves the caller alone, and that costs too much if the team is larger than two. */
static bool may_back_off(const drupe_thread_pool *host) {
    return !this_target()->full_teams && !(is_openmp(host) && host->size(host->context) > 2);
}

/* `patience` is how long the caller waits for a team with barriers to gather; 0 if it has none. */
static void run_team(int wanted, double patience, void (*work)(void *context, const worker *me),
                     void *context) {
    const drupe_thread_pool *host = host_pool;
    /* More threads than CPUs would only take turns. A host's pool may be pinned elsewhere. */
    if (!host && wanted > 1) wanted = min64(wanted, this_target()->cpus);
    if (wanted < 1 || in_team) wanted = 1;
    wanted = min64(wanted, thread_limit);
    double began = wanted > 1 ? seconds_now() : 0;
    if (wanted > 1) {
        host = usable(host);
        if (may_back_off(host)) wanted = backoff_threads(&own_backoff, wanted, began);
    }

    progress parts[wanted];
    atomic_int cpus[wanted];
    team all = {work, context, parts, cpus, .caller_was_done = began};
    restart_parts(&all, wanted);
    if (wanted == 1) return do_work(&all, 0, 1);

    all.caller = pthread_self();
    for (int i = 0; i < wanted; i++) atomic_init(&cpus[i], -1);
    if (host) host->run(host->context, wanted, take_part, &all);
    else if (this_target()->full_teams) pool_gather(wanted, INFINITY, take_part, &all);
    else if (patience) pool_gather(wanted, patience, take_part, &all);
    else pool_share(wanted, take_part, &all);

    double now = seconds_now();
    all.times.threads = wanted;
    all.times.duration = now - began;
    all.times.waited += now - all.caller_was_done;
    all.times.others_preempted = 1e-6 * all.others_preempted;
    backoff_note(&own_backoff, all.times, now);
}

void parallel(int wanted, void (*work)(void *context, const worker *me), void *context) {
    run_team(wanted, 0, work, context);
}

void parallel_with_barriers(int wanted, double cycles,
                            void (*work)(void *context, const worker *me), void *context) {
    /* The wait for the team is at most the work's own estimate, since short work is done before a
     * sleeper could wake. Long work waits for the waking, and a fiftieth of its time. */
    double alone = cycles * SECONDS_PER_CYCLE, enough = WAKING + alone / 50;
    run_team(wanted, 1e-6 + (alone < enough ? alone : enough), work, context);
}

/* Whether a team-mate was last seen on this thread's CPU. */
static bool shares_cpu(const worker *me, int cpu) {
    for (int i = 0; i < me->count; i++) {
        int other = atomic_load_explicit(&me->team->cpus[i], memory_order_relaxed);
        if (i != me->index && other == cpu) return true;
    }
    return false;
}

void barrier(const worker *me) {
    team *all = me->team;
    if (me->count == 1) {
        restart_parts(all, 1);
        return;
    }
    int cpu = sched_getcpu();
    if (all->cpus[me->index] != cpu) all->cpus[me->index] = cpu;
    unsigned turn = all->barrier.turn;
    fence_streaming_stores();
    if (++all->arrived < me->count) {
        yielding when = shares_cpu(me, cpu) ? YIELD_AT_ONCE : YIELD_NEVER;
        double waited = gate_wait(&all->barrier, turn, when);
        if (waited && is_caller(all)) all->times.waited += waited;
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
