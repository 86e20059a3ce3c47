/* Each calling thread's scratch memory. */
#include <pthread.h>
#include <sys/mman.h>

#include "threads/threads.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) (void)0
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) (void)0
#endif

enum {
    SMALL = 128 << 10, /* more than this gets huge pages, which also map evenly onto L2's sets */
    HUGE_PAGE = 2 << 20,
    ALWAYS_KEPT = 16 << 20, /* more than this is given back once it has been mostly unused... */
    PATIENCE = 1000,        /* ...for so many calls in a row */
};

typedef struct {
    char *mapping, *start;
    size_t mapped, usable;
    int slack_calls;
} scratch_mapping;

static _Thread_local scratch_mapping own;
static pthread_key_t at_thread_exit;
static bool have_key;

static void release(void *place) {
    scratch_mapping *self = place;
    ASAN_UNPOISON_MEMORY_REGION(self->mapping, self->mapped);
    if (self->mapping) munmap(self->mapping, self->mapped);
    *self = (scratch_mapping){0};
}

__attribute__((constructor)) static void create_key(void) {
    have_key = pthread_key_create(&at_thread_exit, release) == 0;
}

static bool remap(scratch_mapping *self, size_t bytes) {
    release(self);
    if (bytes > INT64_MAX / 2) return false;
    bool huge = bytes > SMALL;
    size_t usable = huge ? round_up(bytes, HUGE_PAGE) : SMALL;
    size_t mapped = usable + (huge ? HUGE_PAGE : 0);
    char *mapping = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return false;

    char *start = mapping + (huge ? -(uintptr_t)mapping % HUGE_PAGE : 0);
    if (huge) madvise(start, usable, MADV_HUGEPAGE);
    *self = (scratch_mapping){mapping, start, mapped, usable, 0};
    if (have_key) pthread_setspecific(at_thread_exit, self);
    return true;
}

drupe_status scratch_take(size_t bytes, void **memory) {
    scratch_mapping *self = &own;
    bool slack = self->usable > ALWAYS_KEPT && bytes < self->usable / 4;
    self->slack_calls = slack ? self->slack_calls + 1 : 0;
    bool fits = self->mapping && bytes <= self->usable && self->slack_calls < PATIENCE;
    if (!fits && !remap(self, bytes))
        return fail(DRUPE_OUT_OF_MEMORY, "could not allocate %zu bytes of scratch memory", bytes);

    ASAN_POISON_MEMORY_REGION(self->mapping, self->mapped);
    ASAN_UNPOISON_MEMORY_REGION(self->start, bytes);
    *memory = self->start;
    return DRUPE_OK;
}
