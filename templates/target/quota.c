/* How many CPUs the operating system lets this process use. */
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "target/target.h"

int affinity_cpus(void) {
    cpu_set_t mask[8]; /* one holds 1024 CPUs, and the kernel refuses a mask that is too short */
    if (sched_getaffinity(0, sizeof mask, mask) == 0) return CPU_COUNT_S(sizeof mask, mask);
    return max64(1, sysconf(_SC_NPROCESSORS_ONLN));
}

FILE *open_system_file(const char *format, ...) {
    const char *root = secure_getenv("DRUPE_TEST_ROOT"); /* tests supply their own /proc and /sys */
    char path[PATH_MAX];
    int start = snprintf(path, sizeof path, "%s", root ? root : ""), room = PATH_MAX - start;
    if (room <= 0) return NULL;
    va_list values;
    va_start(values, format);
    int length = vsnprintf(path + start, room, format, values);
    va_end(values);
    return length < room ? fopen(path, "re") : NULL;
}

/* Reads up to two numbers. What is missing, or is a word such as "max", is left as it was. */
static void read_numbers(const char *folder, const char *name, long long *first,
                         long long *second) {
    FILE *file = open_system_file("%s/%s", folder, name);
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

/* A group is bound by its ancestors too. In a container, `group` may lie outside what is
 * mounted; the walk then finds nothing until it gets to the mount itself. */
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
    char padded[260];
    snprintf(padded, sizeof padded, ",%.256s,", controllers);
    return strstr(padded, ",cpu,");
}

/* mountinfo writes a space, and the like, as a backslash and three octal digits. */
static void unescape(char *path) {
    char *to = path;
    for (unsigned code; *path; path++) {
        bool escaped = *path == '\\' && strlen(path) > 3 && sscanf(path + 1, "%3o", &code) == 1;
        *to++ = escaped ? (char)code : *path;
        path += escaped ? 3 : 0;
    }
    *to = 0;
}

/* The quota of a group, wherever its hierarchy is mounted. */
static int mounted_quota(const char *group, bool v2) {
    FILE *mounts = open_system_file("/proc/self/mountinfo");
    if (!mounts) return INT_MAX;
    int cpus = INT_MAX;
    char line[PATH_MAX], root[1024], mount[1024], type[16], options[256], below[PATH_MAX];
    while (fgets(line, sizeof line, mounts)) {
        const char *tail = strstr(line, " - ");
        if (!tail || sscanf(tail, " - %15s %*s %255s", type, options) != 2) continue;
        if (v2 ? strcmp(type, "cgroup2") : strcmp(type, "cgroup") || !lists_cpu(options)) continue;
        if (sscanf(line, "%*s %*s %*s %1023s %1023s", root, mount) != 2) continue;
        unescape(root);
        unescape(mount);
        size_t length = strlen(root); /* the mount shows only what lies under this group */
        bool inside = !strncmp(group, root, length) && (group[length] == '/' || !group[length]);
        snprintf(below, sizeof below, "%s", inside ? group + length : group);
        cpus = min64(cpus, tightest_quota(mount, below));
    }
    fclose(mounts);
    return cpus;
}

int quota_cpus(void) {
    FILE *groups = open_system_file("/proc/self/cgroup");
    if (!groups) return INT_MAX;
    int cpus = INT_MAX;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, groups)) { /* number:controllers:path; v2 names no controller */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group && (!*controllers || lists_cpu(controllers)))
            cpus = min64(cpus, mounted_quota(group, !*controllers));
    }
    fclose(groups);
    return cpus;
}
