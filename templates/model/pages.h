/* Memory for a model's weights and activations. */
#pragma once
#include <sys/mman.h>

#include "base/base.h"

/* Before Linux 5.14 this advice fails, and pages are faulted in as they are touched. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

typedef struct {
    char *data; /* aligned to a cache line */
    int64_t bytes;
    void *mapping; /* NULL if it is from the heap */
    size_t mapped;
    int64_t filled; /* bytes whose pages are populated */
} pages;

drupe_status pages_take(pages *self, int64_t bytes);

/* Populates the pages of the first `bytes`, which is quicker than a page fault for each. */
void pages_fill(pages *self, int64_t bytes);

/* Grows the memory to at least `bytes`, and populates those. The first `kept` bytes keep their
 * content. */
drupe_status pages_reserve(pages *self, int64_t bytes, int64_t kept);

void pages_free(pages *self);
