#include "model/pages.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tensor/md.h"

enum { PAGE = 4096, HUGE_PAGE = 2 << 20, LEAST_MAPPED = 128 << 10, LEAST_HUGE = 4 << 20 };

/* A model runs 1 or 2% faster on huge pages, and they are mostly quicker to populate. But where the
 * kernel must compact memory for one, or a virtual machine has returned them to its host, they take
 * several times as long as small pages. After one that takes over this many seconds, small pages
 * are populated, and left for the kernel to merge. */
static const double SLOW_HUGE_PAGE = 1.5e-3;
static _Atomic bool huge_pages_are_slow;

drupe_status pages_take(pages *self, int64_t bytes) {
    *self = (pages){0};
    if (bytes < LEAST_MAPPED) {
        self->data = aligned_alloc(CACHE_LINE, round_up(bytes + 1, CACHE_LINE));
    } else if (bytes <= 2 * MAX_BYTES) {
        size_t mapped = round_up(bytes, HUGE_PAGE) + HUGE_PAGE;
        char *start =
            mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (start != MAP_FAILED)
            *self = (pages){start + -(uintptr_t)start % HUGE_PAGE, 0, start, mapped, 0};
    }
    if (!self->data)
        return fail(DRUPE_OUT_OF_MEMORY, "no memory for %" PRId64 " bytes of a model", bytes);
    self->bytes = bytes;
    return DRUPE_OK;
}

void pages_fill(pages *self, int64_t bytes) {
    while (self->mapping && self->filled < bytes) {
        int64_t begin = self->filled, start = begin / HUGE_PAGE * HUGE_PAGE;
        int64_t end = min64(start + HUGE_PAGE, round_up(bytes, PAGE));
        bool is_huge = begin == start && self->bytes >= max64(LEAST_HUGE, start + HUGE_PAGE) &&
                       !huge_pages_are_slow;
        if (is_huge) madvise(self->data + start, HUGE_PAGE, MADV_HUGEPAGE), end = start + HUGE_PAGE;
        double began = seconds_now();
        madvise(self->data + begin, end - begin, MADV_POPULATE_WRITE);
        if (is_huge && seconds_now() - began > SLOW_HUGE_PAGE) huge_pages_are_slow = true;
        if (!is_huge && end - start > HUGE_PAGE / 2)
            madvise(self->data + start, HUGE_PAGE, MADV_HUGEPAGE);
        self->filled = end;
    }
}

drupe_status pages_reserve(pages *self, int64_t bytes, int64_t kept) {
    if (self->data && bytes <= self->bytes) return pages_fill(self, bytes), DRUPE_OK;
    if (!kept) pages_free(self);
    /* Untouched pages cost nothing, and sizes often creep upwards. */
    int64_t spare = bytes > MAX_BYTES ? 0 : kept ? bytes : bytes / 4;
    pages larger;
    TRY(pages_take(&larger, bytes + spare));
    pages_fill(&larger, bytes);
    if (kept) memcpy(larger.data, self->data, kept);
    pages_free(self);
    *self = larger;
    return DRUPE_OK;
}

void pages_free(pages *self) {
    if (self->mapping) munmap(self->mapping, self->mapped);
    else free(self->data);
    *self = (pages){0};
}
