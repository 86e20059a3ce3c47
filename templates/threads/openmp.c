/* Runs on the host's OpenMP threads, since two spinning pools on the same cores ruin each other.
 * The runtime is looked up, not linked: GNU's entry points are also in LLVM's and Intel's. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "target/target.h"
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
    int wanted;
} region;

static void enter_region(void *data) {
    const region *self = data;
    int index = omp.thread_num(), count = min64(omp.num_threads(), self->wanted);
    if (index < count) self->task(self->job, index, count);
}

static void run(void *context, int wanted, drupe_task task, void *job) {
    (void)context;
    /* libgomp ends and starts threads whenever a team's size changes, so the whole team is always
     * called. */
    omp.parallel(enter_region, &(region){task, job, wanted}, 0, 0);
}

static int size(void *context) {
    (void)context;
    return omp.max_threads();
}

static const drupe_thread_pool openmp_pool = {run, size, NULL};

bool is_openmp(const drupe_thread_pool *pool) { return pool == &openmp_pool; }

bool openmp_is_forked(void) { return forked; }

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

/* The library stays open, so that its runtime stays loaded. A global runtime, such as a preloaded
 * one, comes first for the library's own calls, and so for these. */
static bool find_runtime_in(const char *name) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return false;
    if (find_runtime(library)) {
        find_runtime(RTLD_DEFAULT);
        return true;
    }
    dlclose(library);
    return false;
}

typedef struct {
    int parent;
    unsigned flags;
    unsigned long stack; /* where it began, which a fork keeps */
} process;

static process read_process(const char *id) {
    process found = {0};
    char line[1024];
    FILE *file = open_system_file("/proc/%s/stat", id);
    const char *fields = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    if (fields)
        sscanf(
            fields,
            ") %*s %d %*s %*s %*s %*s %u %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s "
            "%*s %*s %*s %*s %lu",
            &found.parent, &found.flags, &found.stack);
    if (file) fclose(file);
    return found;
}

/* Whether the runtime may have come through a fork that was made before Drupe was loaded. It did
 * not if the process that forked is still there, and does not have it. */
static bool may_be_inherited(void) {
    enum { FORKED_WITHOUT_EXEC = 0x40 };
    process self = read_process("self");
    if (!(self.flags & FORKED_WITHOUT_EXEC)) return false;
    char parent[16], line[512];
    snprintf(parent, sizeof parent, "%d", self.parent);
    Dl_info library;
    if (read_process(parent).stack != self.stack || !dladdr(omp.parallel, &library)) return true;
    FILE *maps = open_system_file("/proc/%s/maps", parent);
    bool there = !maps;
    while (!there && fgets(line, sizeof line, maps))
        there = strtoul(line, NULL, 16) == (uintptr_t)library.dli_fbase;
    if (maps) fclose(maps);
    return there;
}

drupe_status drupe_use_openmp(const char *library) {
    bool found = library ? find_runtime_in(library)
                         : find_runtime(RTLD_DEFAULT) || find_runtime_in("libgomp.so.1");
    if (!found)
        return fail(DRUPE_UNSUPPORTED, "no OpenMP runtime has been loaded by %s",
                    library ? library : "this process");
    forked = forked || may_be_inherited();
    return drupe_set_thread_pool(&openmp_pool);
}

static void note_fork(void) { forked = true; }

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}
