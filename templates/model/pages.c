#include "model/pages.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tensor/md.h"

enum { HUGE_PAGE = 2 << 20 };

drupe_status pages_take(pages *self, int64_t bytes) {
    *self = (pages){0};
    if (bytes < HUGE_PAGE / 2) {
        self->data = aligned_alloc(CACHE_LINE, round_up(bytes + 1, CACHE_LINE));
    } else if (bytes <= 2 * MAX_BYTES) {
        size_t mapped = round_up(bytes, HUGE_PAGE) + HUGE_PAGE;
        char *start =
            mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (start != MAP_FAILED) {
            *self = (pages){start + -(uintptr_t)start % HUGE_PAGE, 0, start, mapped};
            madvise(self->data, mapped - HUGE_PAGE, MADV_HUGEPAGE);
        }
    }
    if (!self->data)
        return fail(DRUPE_OUT_OF_MEMORY, "no memory for %" PRId64 " bytes of a model", bytes);
    self->bytes = bytes;
    return DRUPE_OK;
}

drupe_status pages_reserve(pages *self, int64_t bytes, int64_t kept) {
    if (self->data && bytes <= self->bytes) return DRUPE_OK;
    if (!kept) pages_free(self);
    /* Untouched pages cost nothing, and sizes often creep upwards. */
    int64_t spare = bytes > MAX_BYTES ? 0 : kept ? bytes : bytes / 4;
    pages larger;
    TRY(pages_take(&larger, bytes + spare));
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
