/* Decides how many threads to ask for while other processes take some of the cores. It is only
 * arithmetic: the times are given to it. */
#pragma once

/* What one or more jobs cost their caller, in seconds. */
typedef struct {
    int threads;
    double duration;
    double waited;           /* for the other threads */
    double others_preempted; /* summed over them */
    double self_preempted;   /* between the jobs too */
} job_times;

/* All zeroes to begin with. */
typedef struct {
    int limit, step; /* the most threads, or 0 for any; and the limit's next rise */
    double raise_at; /* when the limit rises */
    double rest;     /* how long a lowered limit holds */
    double debt;     /* time lost to preemption, beyond the share that is tolerated */
    job_times recent;
    double reviewed_at;
} backoff;

/* How many of the `wanted` threads to ask for. */
int backoff_threads(backoff *self, int wanted, double now);

/* Takes note of a job on several threads that has just ended. */
void backoff_note(backoff *self, job_times job, double now);
