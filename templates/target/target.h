/* The CPU, and the settings read from the environment. */
#pragma once
#include <stdio.h>

#include "base/base.h"
#include "target/kernels.h"

/* The bytes that a plan may spend on each thing that it wants cached. */
typedef struct {
    int64_t l1_block;    /* in L1: rows that are revisited at once */
    int64_t l1_panel;    /* in L1: a panel, while only a few rows pass by it */
    int64_t cached;      /* in L2: all of a layer's tensors, which then need no fetching */
    int64_t resident;    /* in L2: what stays while boxes pass by, such as all the weights */
    int64_t box;         /* in L2: a box that each panel reads */
    int64_t panel;       /* in L2: a panel that each tile reads, while the next is on its way */
    int64_t fetched_box; /* in L2: a box, while the next is on its way */
    int64_t stage;       /* in L2: a copy that is made beside all those */
    int64_t l3_weights;  /* in L3, which other cores and layers share */
    int64_t dst, lanewise_dst; /* a larger result is stored past the caches */
} budgets;

typedef struct {
    const backend *backend; /* the best that the CPU, the OS and DRUPE_ISA allow */
    unsigned features;      /* drupe_feature bits that `backend` may use; not its `narrower` */
    char cpu[49];
    int64_t l1, l2, l3; /* bytes of data cache: a core's first two levels, and the shared one */
    int64_t nearby;     /* bytes of tensors that stay near enough to need no prefetching */
    budgets budget;
    bool slow_widening; /* converting f16 holds up the FMAs */
    bool slow_words;    /* vpmaddwd multiplies no more in a cycle than the FMAs do */
    int seam_cycles;    /* lost on each pixel of dst whose channels two threads write */
    int cpus;           /* in the affinity mask */
    bool full_teams;    /* wait for every worker, however busy the cores are */
    bool verbose;
} target;

/* Detected at the first call. Usable even if a setting is bad. */
const target *this_target(void);

/* What plans depend on, besides the instruction set. */
typedef struct {
    int64_t caches[3]; /* bytes of data, by level; 0 if unknown */
    int amd_family;    /* 0 for another maker */
} machine;

/* This one, the same on whichever core it is asked. */
machine detect_machine(void);

/* Fills in the name, the best back end that the CPU and the OS allow, and what `model` implies. */
void detect_cpu(target *host, machine model);

/* Opens a file of /proc or /sys for reading, by printf's rules; NULL if there is none. */
FILE *open_system_file(const char *format, ...) PRINTF_LIKE(1);

/* The drupe_feature bits that this CPU has for a back end that it can run. */
unsigned cpu_features(const backend *kernels);

/* The CPUs in this thread's affinity mask. */
int affinity_cpus(void);

/* The CPUs' worth of time that this process's cgroups allow, rounded up; INT_MAX if unlimited. */
int quota_cpus(void);

/* The thread count of Drupe's own pool, from set_own_threads, DRUPE_NUM_THREADS or the default. */
int own_threads(void);
void set_own_threads(int count);

/* Fails if a DRUPE_* environment variable has a bad value. */
drupe_status check_settings(void);
