#include "threads/backoff.h"

#include "base/base.h"

/* In seconds. MOST_DEBT is more than a time slice, so that one preemption lowers no limit. Trying a
 * core that is still busy wastes about twice MOST_DEBT, so the rests between tries grow until that
 * is a few percent of the time. LONGEST_REST is also the longest that a free core goes unused. */
static const double REVIEW_AFTER = 1e-3, MOST_DEBT = 5e-3;
static const double SHORTEST_REST = 0.016, LONGEST_REST = 0.25, REST_GROWTH = 4;

/* The share of the jobs' time that preemption may cost. A worker on a busy core is mostly
 * descheduled, and gains little more than this. */
static const double TOLERATED_SHARE = 0.1;

static double least(double a, double b) { return a < b ? a : b; }
static double most(double a, double b) { return a > b ? a : b; }

int backoff_threads(backoff *self, int wanted, double now) {
    while (self->limit && now >= self->raise_at) {
        self->limit += self->step;
        self->step *= 2;
        self->raise_at += SHORTEST_REST;
        if (self->limit >= DRUPE_MAX_THREADS) self->limit = 0;
    }
    return self->limit ? min64(wanted, self->limit) : wanted;
}

static void review(backoff *self, job_times jobs, double now) {
    /* A preempted worker does harm only while the caller waits for it. And a wait is no sign of a
     * busy core unless a worker was preempted: the parts may just be uneven. */
    double lost = least(jobs.waited, jobs.others_preempted) +
                  jobs.self_preempted * least(jobs.duration / (now - self->reviewed_at), 1);
    self->debt = most(self->debt + lost - TOLERATED_SHARE * jobs.duration, 0);
    bool has_all = !self->limit || jobs.threads < self->limit;
    if (has_all && self->debt == 0) self->rest = most(self->rest - jobs.duration, 0);
    if (self->debt <= MOST_DEBT) return;

    int cores_lost = (int)least(jobs.others_preempted / jobs.duration, jobs.threads);
    self->limit = jobs.threads - clamp64(cores_lost, 1, jobs.threads / 2);
    self->rest = least(most(self->rest * REST_GROWTH, SHORTEST_REST), LONGEST_REST);
    self->raise_at = now + self->rest;
    self->step = 1;
    self->debt = 0;
}

void backoff_note(backoff *self, job_times job, double now) {
    job_times *sum = &self->recent;
    sum->threads = max64(sum->threads, job.threads);
    sum->duration += job.duration;
    sum->waited += job.waited;
    sum->others_preempted += job.others_preempted;
    sum->self_preempted += job.self_preempted;
    if (sum->duration < REVIEW_AFTER) return;
    review(self, *sum, now);
    *sum = (job_times){0};
    self->reviewed_at = now;
}
