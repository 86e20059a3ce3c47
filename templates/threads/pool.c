/* Drupe's own thread pool. It holds no lock and is never torn down, so neither a fork nor the
 * process's exit can find it in a bad state. */
#include "threads/pool.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>

#include "threads/gate.h"

static const double RETRY_HIRING_AFTER = 1.0;
enum { STACK_BYTES = 2 << 20, UNDECIDED = 0 };

/* Each index has its own thread for good, so that its data stays in that core's cache. */
typedef struct {
    _Alignas(CACHE_LINE) gate start;
    atomic_bool offered; /* whoever clears it, the worker or the caller, has the task */
    atomic_bool called;  /* the worker has not looked since `start` was opened */
    atomic_int cpu;      /* where the thread last looked, or -1 */
    atomic_int count;    /* UNDECIDED while a team gathers */
    int index;
    drupe_task task;
    void *job;
    pthread_t thread;
    double missed_at; /* when a team first gathered without it, while `called` */
} desk;

static struct {
    atomic_bool taken; /* by one caller, who alone touches the next three */
    int hired;         /* threads, which have the indices from 1 */
    double hire_after;
    bool crowds; /* the scheduler has been seen to put two of a team on one CPU */
    _Alignas(CACHE_LINE) atomic_int unfinished;
    _Alignas(CACHE_LINE) gate finished;
    _Alignas(CACHE_LINE) gate gathered;
} pool;

static desk desks[DRUPE_MAX_THREADS];

static void *serve(void *place) {
    desk *mine = place;
    pthread_setname_np(pthread_self(), "drupe");
    for (unsigned seen = 0;;) {
        gate_wait(&mine->start, seen, YIELD_SOON);
        seen = mine->start.turn;
        atomic_store_explicit(&mine->cpu, sched_getcpu(), memory_order_relaxed);
        atomic_store_explicit(&mine->called, false, memory_order_relaxed);
        if (!atomic_exchange(&mine->offered, false)) continue;
        while (mine->count == UNDECIDED) {
            unsigned turn = pool.gathered.turn;
            if (mine->count == UNDECIDED) gate_wait(&pool.gathered, turn, YIELD_NEVER);
        }
        mine->task(mine->job, mine->index, mine->count);
        if (--pool.unfinished == 0) gate_open(&pool.finished);
    }
    return NULL;
}

static bool start_thread(desk *place) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes)) return false;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);

    /* The thread inherits this mask, so the host's signals go to the host's threads. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    memset(place, 0, sizeof *place);
    place->cpu = -1;
    bool started = pthread_create(&place->thread, &attributes, serve, place) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

/* Returns how many of the `wanted` threads there are, counting the caller. */
static int hire(int wanted) {
    while (pool.hired + 1 < wanted && seconds_now() >= pool.hire_after) {
        if (start_thread(&desks[pool.hired + 1])) pool.hired++;
        else pool.hire_after = seconds_now() + RETRY_HIRING_AFTER;
    }
    return min64(wanted, pool.hired + 1);
}

/* Some schedulers, in virtual machines above all, wake a thread on its waker's CPU and leave it
 * there while others idle. So a worker may be barred from its team-mates' CPUs, just while it is
 * woken. `occupied` holds those, and gains the worker's. */
static void start_apart(desk *other, cpu_set_t *occupied) {
    int cpu = other->cpu;
    bool clashes = CPU_ISSET(cpu, occupied), barred = false;
    if (clashes) pool.crowds = true;
    cpu_set_t allowed, vacant;
    if ((clashes || (pool.crowds && other->start.sleepers)) &&
        pthread_getaffinity_np(other->thread, sizeof allowed, &allowed) == 0) {
        CPU_AND(&vacant, &allowed, occupied);
        CPU_XOR(&vacant, &allowed, &vacant);
        barred = CPU_COUNT(&vacant) &&
                 pthread_setaffinity_np(other->thread, sizeof vacant, &vacant) == 0;
    }
    gate_open(&other->start);
    if (barred) pthread_setaffinity_np(other->thread, sizeof allowed, &allowed);
    CPU_SET(cpu, occupied);
}

/* Returns the size of the team. If that is above 1, the caller has the pool until `finish`. */
static int reserve(int wanted) {
    /* A second caller has a core of its own, and uses that rather than queue for the pool. */
    if (atomic_exchange(&pool.taken, true)) return 1;
    int count = hire(wanted);
    if (count == 1) pool.taken = false;
    return count;
}

/* Offers a task to each worker, with `told` for its count. Returns the turn of `finished`. */
static unsigned offer(int count, int told, drupe_task task, void *job) {
    unsigned turn = pool.finished.turn;
    atomic_store_explicit(&pool.unfinished, count, memory_order_relaxed);
    cpu_set_t occupied;
    CPU_ZERO(&occupied);
    CPU_SET(sched_getcpu(), &occupied);
    for (desk *other = desks + 1; other < desks + count; other++) {
        bool is_on_its_way = atomic_load_explicit(&other->called, memory_order_relaxed);
        if (!is_on_its_way) other->missed_at = 0;
        other->task = task;
        other->job = job;
        other->index = other - desks;
        atomic_store_explicit(&other->count, told, memory_order_relaxed);
        atomic_store_explicit(&other->called, true, memory_order_relaxed);
        atomic_store_explicit(&other->offered, true, memory_order_release);
        if (is_on_its_way) gate_open(&other->start);
        else start_apart(other, &occupied);
    }
    return turn;
}

static bool withdraw(desk *other) {
    return other->offered && atomic_exchange(&other->offered, false);
}

/* Waits for the workers that have begun. The caller answers for `done` of the tasks. */
static void finish(int count, int done, unsigned turn) {
    yielding when = YIELD_NEVER;
    int cpu = sched_getcpu();
    if ((pool.unfinished -= done) > 0) {
        for (desk *other = desks + 1; other < desks + count; other++)
            if (other->cpu == cpu || other->offered) when = YIELD_AT_ONCE;
        gate_wait(&pool.finished, turn, when);
    }
    atomic_store_explicit(&pool.taken, false, memory_order_release);
}

void pool_share(int wanted, drupe_task task, void *job) {
    int count = reserve(wanted), done = 1;
    if (count == 1) return task(job, 0, 1);
    unsigned turn = offer(count, count, task, job);
    task(job, 0, count);
    for (int index = 1; index < count && pool.unfinished > done; index++) {
        if (!withdraw(&desks[index])) continue;
        task(job, index, count);
        done++;
    }
    finish(count, done, turn);
}

/* Numbers the workers that come in time, tells them how many they are, and returns that count. A
 * worker that stays away uses up the patience once, not at every layer. */
static int take_roll(int count, double patience) {
    double now = seconds_now(), began = now;
    int came = 1;
    for (desk *other = desks + 1; other < desks + count; other++) {
        double deadline = (other->missed_at ? other->missed_at : began) + patience;
        for (; other->offered && now < deadline; now = seconds_now()) spin_pause();
        if (!withdraw(other)) other->index = came++;
        else if (!other->missed_at) other->missed_at = began;
    }
    for (desk *other = desks + 1; other < desks + count; other++)
        atomic_store_explicit(&other->count, came, memory_order_release);
    gate_open(&pool.gathered);
    return came;
}

void pool_gather(int wanted, double patience, drupe_task task, void *job) {
    int count = reserve(wanted);
    if (count == 1) return task(job, 0, 1);
    bool awaits_all = patience == INFINITY;
    unsigned turn = offer(count, awaits_all ? count : UNDECIDED, task, job);
    int came = awaits_all ? count : take_roll(count, patience);
    task(job, 0, came);
    finish(count, 1 + count - came, turn);
}

/* A forked child has none of the threads, nor the caller who may have held the pool. */
static void forget_threads(void) { memset(&pool, 0, sizeof pool); }

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_threads);
}
