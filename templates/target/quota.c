/* How many CPUs the operating system lets this process use. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "target/target.h"

int affinity_cpus(void) {
    cpu_set_t mask[8]; /* one holds 1024 CPUs, and the kernel refuses a mask that is too short */
    if (sched_getaffinity(0, sizeof mask, mask) == 0) return CPU_COUNT_S(sizeof mask, mask);
    return max64(1, sysconf(_SC_NPROCESSORS_ONLN));
}

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* Reads up to two numbers. What is missing, or is a word such as "max", is left as it was. */
static void read_numbers(const char *folder, const char *name, long long *first,
                         long long *second) {
    FILE *file = open_in(folder, name);
    if (!file) return;
    if (fscanf(file, "%lld", first) == 1 && second && fscanf(file, "%lld", second) != 1)
        *second = 0;
    fclose(file);
}

static int group_quota(const char *folder) {
    long long quota = 0, period = 0;
    read_numbers(folder, "cpu.max", &quota, &period);       /* cgroup v2 */
    read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL); /* cgroup v1 */
    read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
    return quota > 0 && period > 0 ? min64((quota - 1) / period + 1, INT_MAX) : INT_MAX;
}

/* A group is bound by its ancestors too. In a container, `group` may be a path of the host's that
 * is mounted as the root; the walk then finds nothing until it gets there. */
static int tightest_quota(const char *mount, char *group) {
    int cpus = INT_MAX;
    for (;;) {
        char folder[PATH_MAX];
        if (snprintf(folder, sizeof folder, "%s%s", mount, group) < (int)sizeof folder)
            cpus = min64(cpus, group_quota(folder));
        char *last = strrchr(group, '/');
        if (!last) return cpus;
        *last = 0;
    }
}

static bool lists_cpu(const char *controllers) {
    char padded[256];
    snprintf(padded, sizeof padded, ",%s,", controllers);
    return strstr(padded, ",cpu,");
}

int quota_cpus(void) {
    const char *root = secure_getenv("DRUPE_TEST_ROOT"); /* tests supply their own /proc and /sys */
    if (!root) root = "";
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups) return INT_MAX;

    int cpus = INT_MAX;
    char line[PATH_MAX], mount[PATH_MAX];
    while (fgets(line, sizeof line, groups)) { /* number:controllers:path; v2 names no controller */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group || (*controllers && !lists_cpu(controllers))) continue;
        snprintf(mount, sizeof mount, "%s/sys/fs/cgroup/%s", root, controllers);
        cpus = min64(cpus, tightest_quota(mount, group));
    }
    fclose(groups);
    return cpus;
}
