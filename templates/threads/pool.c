/* Drupe's own thread pool. It holds no lock and is never torn down, so neither a fork nor the
 * process's exit can find it in a bad state. */
#include "threads/pool.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>

#include "threads/gate.h"

static const double RETRY_STARTING_AFTER = 1.0;
enum { STACK_BYTES = 2 << 20, UNDECIDED = 0 };

/* Each index has its own thread for good, so that its data stays in that core's cache. */
typedef struct {
    _Alignas(CACHE_LINE) gate start;
    atomic_bool offered; /* whoever clears it, the worker or the caller, runs the task */
    atomic_bool called;  /* `start` has been opened, and the worker has not woken yet */
    atomic_int cpu;      /* the CPU that the thread last woke on, or -1 */
    atomic_int count;    /* UNDECIDED while a team gathers */
    int index;
    drupe_task task;
    void *job;
    pthread_t thread;
    double missed_at; /* when a team first started without it, since it was `called` */
} worker_slot;

static struct {
    atomic_bool taken;   /* by one caller, which alone touches the next three */
    int started_threads; /* their slots have the indices from 1 */
    double retry_at;
    bool crowds; /* the scheduler has been seen to put two of a team on one CPU */
    _Alignas(CACHE_LINE) atomic_int unfinished;
    _Alignas(CACHE_LINE) gate finished;
    _Alignas(CACHE_LINE) gate gathered;
} pool;

static worker_slot slots[DRUPE_MAX_THREADS];

static void *serve(void *place) {
    worker_slot *mine = place;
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

static bool start_thread(worker_slot *place) {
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

/* Starts the threads that are missing. Returns how many of the `wanted` there are, counting the
 * caller. */
static int start_threads(int wanted) {
    while (pool.started_threads + 1 < wanted && seconds_now() >= pool.retry_at) {
        if (start_thread(&slots[pool.started_threads + 1])) pool.started_threads++;
        else pool.retry_at = seconds_now() + RETRY_STARTING_AFTER;
    }
    return min64(wanted, pool.started_threads + 1);
}

/* Some schedulers, in virtual machines above all, wake a thread on its waker's CPU and leave it
 * there while others idle. So a worker may be barred from its team-mates' CPUs, just while it is
 * woken. `occupied` holds those, and gains the worker's. */
static void start_apart(worker_slot *other, cpu_set_t *occupied) {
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

/* Takes the pool, and returns the size of the team. If that is above 1, the caller holds the pool
 * until `finish`. */
static int reserve(int wanted) {
    /* A second caller has a core of its own, and uses that rather than queue for the pool. */
    if (atomic_exchange(&pool.taken, true)) return 1;
    int count = start_threads(wanted);
    if (count == 1) pool.taken = false;
    return count;
}

/* Offers a task to each worker, and tells it that the team has `told` threads. Returns the turn of
 * `finished` to wait on. */
static unsigned offer(int count, int told, drupe_task task, void *job) {
    unsigned turn = pool.finished.turn;
    atomic_store_explicit(&pool.unfinished, count, memory_order_relaxed);
    cpu_set_t occupied;
    CPU_ZERO(&occupied);
    CPU_SET(sched_getcpu(), &occupied);
    for (worker_slot *other = slots + 1; other < slots + count; other++) {
        bool is_on_its_way = atomic_load_explicit(&other->called, memory_order_relaxed);
        if (!is_on_its_way) other->missed_at = 0;
        other->task = task;
        other->job = job;
        other->index = other - slots;
        atomic_store_explicit(&other->count, told, memory_order_relaxed);
        atomic_store_explicit(&other->called, true, memory_order_relaxed);
        atomic_store_explicit(&other->offered, true, memory_order_release);
        if (is_on_its_way) gate_open(&other->start);
        else start_apart(other, &occupied);
    }
    return turn;
}

static bool withdraw(worker_slot *other) {
    return other->offered && atomic_exchange(&other->offered, false);
}

/* Waits for the workers that have begun, and releases the pool. `done` tasks need no waiting for:
 * the caller has run or withdrawn them. */
static void finish(int count, int done, unsigned turn) {
    yielding when = YIELD_NEVER;
    int cpu = sched_getcpu();
    if ((pool.unfinished -= done) > 0) {
        for (worker_slot *other = slots + 1; other < slots + count; other++)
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
        if (!withdraw(&slots[index])) continue;
        task(job, index, count);
        done++;
    }
    finish(count, done, turn);
}

/* Numbers the workers that arrive within `patience` seconds, tells them the team's size, and
 * returns it. A worker that stays descheduled is waited for once, and not again at every layer. */
static int count_arrivals(int count, double patience) {
    double now = seconds_now(), began = now;
    int came = 1;
    for (worker_slot *other = slots + 1; other < slots + count; other++) {
        double deadline = (other->missed_at ? other->missed_at : began) + patience;
        for (; other->offered && now < deadline; now = seconds_now()) spin_pause();
        if (!withdraw(other)) other->index = came++;
        else if (!other->missed_at) other->missed_at = began;
    }
    for (worker_slot *other = slots + 1; other < slots + count; other++)
        atomic_store_explicit(&other->count, came, memory_order_release);
    gate_open(&pool.gathered);
    return came;
}

void pool_gather(int wanted, double patience, drupe_task task, void *job) {
    int count = reserve(wanted);
    if (count == 1) return task(job, 0, 1);
    bool awaits_all = patience == INFINITY;
    unsigned turn = offer(count, awaits_all ? count : UNDECIDED, task, job);
    int came = awaits_all ? count : count_arrivals(count, patience);
    task(job, 0, came);
    finish(count, 1 + count - came, turn);
}

/* A forked child has none of the threads, nor the caller who may have held the pool. */
static void forget_threads(void) { memset(&pool, 0, sizeof pool); }

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_threads);
}
