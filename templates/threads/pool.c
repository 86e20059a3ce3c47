/* Drupe's own thread pool. It holds no lock and is never torn down, so neither a fork nor the
 * process's exit can find it in a bad state. */
#include "threads/pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A waiting thread first keeps its core, then offers it to others, then sleeps. The spin bridges
 * the gap between two layers, since waking a sleeper costs as much as a small layer. */
static const double YIELD_AFTER = 30e-6, SLEEP_AFTER = 400e-6;
static const double RETRY_HIRING_AFTER = 1.0;
enum { SPINS_PER_CLOCK_READ = 32, STACK_BYTES = 2 << 20 };

static bool spin(gate *self, unsigned seen) {
    for (int i = 0; i < SPINS_PER_CLOCK_READ; i++) {
        if (atomic_load_explicit(&self->turn, memory_order_acquire) != seen) return true;
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    return false;
}

void gate_wait(gate *self, unsigned seen) {
    if (spin(self, seen)) return;
    double began = seconds_now();
    for (double waited = 0; waited < SLEEP_AFTER; waited = seconds_now() - began) {
        if (waited > YIELD_AFTER) sched_yield();
        if (spin(self, seen)) return;
    }
    self->sleepers++;
    while (self->turn == seen)
        syscall(SYS_futex, &self->turn, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
    self->sleepers--;
}

void gate_open(gate *self) {
    self->turn++;
    if (self->sleepers) syscall(SYS_futex, &self->turn, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* Each index has its own thread for good, so that its data stays in that core's cache. */
typedef struct {
    gate start;
    drupe_task task;
    void *job;
    int count;
    int cpu; /* where the thread last worked, or -1 */
    pthread_t thread;
} desk;

static struct {
    atomic_bool taken; /* by one caller, who alone touches the next three */
    int hired;         /* threads, which have the indices from 1 */
    double hire_after;
    bool crowds; /* the scheduler has been seen to put two of a team on one CPU */
    _Alignas(CACHE_LINE) atomic_int unfinished;
    gate finished;
} pool;

static desk desks[DRUPE_MAX_THREADS];

static void *serve(void *place) {
    desk *mine = place;
    pthread_setname_np(pthread_self(), "drupe");
    for (unsigned turn = 0;; turn++) {
        gate_wait(&mine->start, turn);
        int cpu = sched_getcpu();
        if (mine->cpu != cpu) mine->cpu = cpu; /* a store would take the line from the caller */
        mine->task(mine->job, mine - desks, mine->count);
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

void pool_run(int wanted, drupe_task task, void *job) {
    /* A second caller has a core of its own, and uses that rather than queue for the pool. */
    if (atomic_exchange(&pool.taken, true)) {
        task(job, 0, 1);
        return;
    }
    int count = hire(wanted);
    unsigned turn = pool.finished.turn;
    atomic_store_explicit(&pool.unfinished, count - 1, memory_order_relaxed);
    cpu_set_t occupied;
    CPU_ZERO(&occupied);
    CPU_SET(sched_getcpu(), &occupied);
    for (desk *other = desks + 1; other < desks + count; other++) {
        other->task = task;
        other->job = job;
        other->count = count;
        start_apart(other, &occupied);
    }
    task(job, 0, count);
    if (count > 1) gate_wait(&pool.finished, turn);
    atomic_store_explicit(&pool.taken, false, memory_order_release);
}

/* A forked child has none of the threads, nor the caller who may have held the pool. */
static void forget_threads(void) { memset(&pool, 0, sizeof pool); }

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_threads);
}
