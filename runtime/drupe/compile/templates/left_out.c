#include "compiled/left_out.h"

#include <stddef.h>
#include <string.h>

#include "compiled/left_out_kernels.h"
#include "target/target.h"

typedef void (*any_kernel)(const void *args);

/* A table's kernels follow `narrower`. */
enum { FIRST_KERNEL = offsetof(backend, narrower) + sizeof(void *) };

static const char *_Atomic called;
static backend tables[2]; /* copies of the CPU's, and of its narrower one */

void note_left_out(const char *what) { called = what; }

drupe_status check_left_out(void) {
    const char *what = called;
    if (!what) return DRUPE_OK;
    return fail(DRUPE_UNSUPPORTED, "%s was left out of this model, but this CPU needs it", what);
}

static void trap(const void *args) { (void)args, note_left_out("a kernel"); }
static void skip(const void *args) { (void)args; }

static void set_kernel(backend *table, size_t offset, any_kernel kernel) {
    memcpy((char *)table + offset, &kernel, sizeof kernel);
}

static void fill_tables(const backend *original, bool skips) {
    for (backend *table = tables; original; original = original->narrower, table++) {
        *table = *original;
        if (table->narrower) table->narrower = table + 1;
        for (size_t offset = FIRST_KERNEL; skips && offset < sizeof *table; offset += sizeof &skip)
            if (memcmp((char *)table + offset, &(any_kernel){NULL}, sizeof &skip))
                set_kernel(table, offset, skip);
        for (size_t i = 0; i < sizeof LEFT_OUT_KERNELS / sizeof *LEFT_OUT_KERNELS; i++)
            if (LEFT_OUT_KERNELS[i].lanes == table->lanes)
                set_kernel(table, LEFT_OUT_KERNELS[i].offset, trap);
    }
}

static const backend *chosen; /* by the CPU and the settings */

void trap_left_out_kernels(void) {
    target *host = (target *)this_target();
    if (!chosen) chosen = host->backend;
    fill_tables(chosen, false);
    host->backend = tables;
    called = NULL;
}

drupe_status rehearse(drupe_status (*work)(void *context), void *context) {
    int limit = drupe_limit_threads(1);
    fill_tables(chosen, true);
    drupe_status status = work(context);
    fill_tables(chosen, false);
    drupe_limit_threads(limit);
    return status;
}
