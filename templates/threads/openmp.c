/* Runs on the host's OpenMP threads, since two spinning pools on the same cores ruin each other.
 * The runtime is looked up, not linked: GNU's entry points are also in LLVM's and Intel's. */
#include <dlfcn.h>
#include <pthread.h>

#include "threads/pool.h"

typedef struct {
    void (*parallel)(void (*region)(void *), void *data, unsigned threads, unsigned flags);
    int (*thread_num)(void);
    int (*num_threads)(void);
    int (*max_threads)(void);
    void (*set_num_threads)(int);
} runtime;

static runtime omp;
static bool forked;

typedef struct {
    drupe_task task;
    void *job;
} region;

static void enter_region(void *data) {
    const region *self = data;
    self->task(self->job, omp.thread_num(), omp.num_threads());
}

static void run(void *context, int wanted, drupe_task task, void *job) {
    (void)context;
    /* libgomp hangs in a forked child. Its thread count is still the one to follow. */
    if (forked) pool_run(wanted, task, job);
    else omp.parallel(enter_region, &(region){task, job}, wanted, 0);
}

static int size(void *context) {
    (void)context;
    return omp.max_threads();
}

static const drupe_thread_pool openmp_pool = {run, size, NULL};

bool is_openmp(const drupe_thread_pool *pool) { return pool == &openmp_pool; }

void openmp_resize(int count) { omp.set_num_threads(count); }

static bool find_runtime(void *library) {
    runtime found = {
        .parallel = dlsym(library, "GOMP_parallel"),
        .thread_num = dlsym(library, "omp_get_thread_num"),
        .num_threads = dlsym(library, "omp_get_num_threads"),
        .max_threads = dlsym(library, "omp_get_max_threads"),
        .set_num_threads = dlsym(library, "omp_set_num_threads"),
    };
    bool whole = found.parallel && found.thread_num && found.num_threads && found.max_threads &&
                 found.set_num_threads;
    if (whole) omp = found;
    return whole;
}

/* A library that has the runtime stays open, so that the runtime stays loaded. */
static bool find_runtime_in(const char *name) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return false;
    if (find_runtime(library)) return true;
    dlclose(library);
    return false;
}

drupe_status drupe_use_openmp(const char *library) {
    bool found = library ? find_runtime_in(library)
                         : find_runtime(RTLD_DEFAULT) || find_runtime_in("libgomp.so.1");
    if (!found)
        return fail(DRUPE_UNSUPPORTED, "no OpenMP runtime has been loaded by %s",
                    library ? library : "this process");
    return drupe_set_thread_pool(&openmp_pool);
}

static void note_fork(void) { forked = true; }

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}
