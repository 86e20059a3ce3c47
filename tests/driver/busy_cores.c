/* The pool beside busy cores, with no real load: workers are held back, and times are made up. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "harness.h"
#include "target/target.h"
#include "threads/backoff.h"
#include "threads/pool.h"
#include "threads/threads.h"

enum { TEAM = 7 };

static pthread_t team_threads[TEAM];
static atomic_bool holding;
static atomic_int held;

static void note_thread(void *context, const worker *me) {
    (void)context;
    team_threads[me->index] = pthread_self();
}

static void stay_away(int signal) {
    (void)signal;
    held++;
    while (holding) usleep(200);
    held--;
}

/* Stops the idle workers whose bits are set, with a signal that they do not block. */
static void hold(unsigned workers) {
    holding = true;
    CHECK(!sigaction(SIGBUS, &(struct sigaction){.sa_handler = stay_away}, NULL));
    for (int i = 1; i < TEAM; i++)
        if (workers >> i & 1) CHECK(!pthread_kill(team_threads[i], SIGBUS));
    while (held < __builtin_popcount(workers)) usleep(100);
}

typedef struct {
    int count, calls[TEAM], steps[TEAM];
    pthread_t threads[TEAM];
} record;

static void note_call(void *job, int index, int count) {
    record *all = job;
    if (index == 0) all->count = count;
    all->calls[index]++;
    all->threads[index] = pthread_self();
}

static void keep_step(void *job, const worker *me) {
    record *all = job;
    note_call(all, me->index, me->count);
    for (int step = 1; step <= 3; step++) {
        all->steps[me->index] = step;
        barrier(me);
        for (int other = 0; other < me->count; other++) CHECK(all->steps[other] == step);
        barrier(me);
    }
}

static void check_called_once(const record *all) {
    for (int i = 0; i < TEAM; i++) CHECK(all->calls[i] == (i < all->count));
}

static void check_without(unsigned away) {
    record shared = {0}, gathered = {0};
    pool_share(TEAM, note_call, &shared);
    CHECK(shared.count == TEAM);
    check_called_once(&shared);
    for (int i = 0; i < TEAM; i++)
        CHECK(pthread_equal(shared.threads[i], team_threads[0]) ||
              (pthread_equal(shared.threads[i], team_threads[i]) && !(away >> i & 1)));

    parallel_with_barriers(TEAM, between(0, 1) ? 1e8 : 1e4, keep_step, &gathered);
    CHECK(gathered.count <= TEAM - __builtin_popcount(away));
    check_called_once(&gathered);
}

/* However loaded the machine is, all that are not held come some time. */
static void await_team_of(int count) {
    for (record all = {0}; all.count != count; usleep(100)) {
        all = (record){0};
        pool_gather(TEAM, 0.005, note_call, &all);
        check_called_once(&all);
    }
}

void test_late_workers(void) {
    bool *full_teams = &((target *)this_target())->full_teams;
    alarm(100); /* to wait for a worker that is held is to hang */
    parallel(TEAM, note_thread, NULL);
    *full_teams = false;

    unsigned away = between(1, (1 << (TEAM - 1)) - 1) << 1;
    hold(away);
    for (int i = 0; i < 10; i++) check_without(away);
    await_team_of(TEAM - __builtin_popcount(away));
    test_conv(); /* these compare their bits with one thread's */
    test_lstm();
    test_gru();

    holding = false;
    for (int i = 0; i < 50; i++) check_without(0); /* the workers return in the midst of these */
    while (held) usleep(100);
    await_team_of(TEAM);
    *full_teams = true;
    alarm(0);
}

/* A machine on which a job takes a millisecond when all is well. */
typedef struct {
    backoff policy;
    double now, lost;
    int cores, fewest;
} simulation;

static const double JOB = 1e-3, SLICE = 3e-3;

static int ask(simulation *self) { return backoff_threads(&self->policy, self->cores, self->now); }

static void run_job(simulation *self, job_times job) {
    job.threads = ask(self);
    job.duration = JOB + job.waited + job.self_preempted;
    self->now += job.duration;
    if (job.threads > 1) backoff_note(&self->policy, job, self->now);
    if (!self->fewest || job.threads < self->fewest) self->fewest = job.threads;
}

/* Each thread on a busy core is away for a slice in every third job. */
static void run_beside(simulation *self, int busy_cores, double seconds) {
    double end = self->now + seconds;
    for (int n = 0; self->now < end; n++) {
        int preempted = n % 3 ? 0 : max64(ask(self) - (self->cores - busy_cores), 0);
        double stall = preempted ? SLICE : 0;
        run_job(self, (job_times){.waited = stall, .others_preempted = preempted * SLICE});
        self->lost += stall;
    }
}

static int fewest_threads_after(job_times every_job) {
    simulation machine = {.now = 1, .cores = 2};
    for (int i = 0; i < 100; i++) run_job(&machine, every_job);
    return machine.fewest;
}

void test_backoff(void) {
    static const int CORES_AND_BUSY[][2] = {{2, 1}, {4, 3}, {16, 1}, {64, 8}, {64, 32}};
    for (int i = 0; i < COUNT(CORES_AND_BUSY); i++) {
        simulation machine = {.now = 1, .cores = CORES_AND_BUSY[i][0]};
        int busy = CORES_AND_BUSY[i][1];
        run_beside(&machine, busy, 10);
        CHECK(machine.lost < 0.5 && machine.fewest >= (machine.cores - busy) * 3 / 4);

        simulation paused = machine;
        paused.now += 0.4;
        CHECK(ask(&paused) == machine.cores);
        run_beside(&machine, 0, 0.4);
        CHECK(ask(&machine) == machine.cores);

        /* After a good while, one long stall costs only a short rest. */
        run_beside(&machine, 0, 0.5);
        run_job(&machine, (job_times){.waited = 0.05, .others_preempted = 0.05});
        CHECK(ask(&machine) == machine.cores - 1);
        run_beside(&machine, 0, 0.02);
        CHECK(ask(&machine) == machine.cores);
    }
    simulation quiet = {.now = 1, .cores = 2};
    for (int i = 0; i < 20; i++) { /* another process has a slice now and then */
        run_job(&quiet, (job_times){.waited = SLICE, .others_preempted = SLICE});
        run_beside(&quiet, 0, 0.05);
    }
    CHECK(quiet.fewest == 2);
    CHECK(fewest_threads_after((job_times){.waited = JOB}) == 2);           /* uneven parts */
    CHECK(fewest_threads_after((job_times){.others_preempted = JOB}) == 2); /* and not missed */
    CHECK(fewest_threads_after((job_times){.waited = JOB / 20, .others_preempted = JOB / 20}) == 2);
    CHECK(fewest_threads_after((job_times){.self_preempted = JOB}) == 1);
}
