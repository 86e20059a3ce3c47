/* Memory for a model's weights and activations. */
#pragma once
#include "base/base.h"

typedef struct {
    char *data; /* aligned to a cache line */
    int64_t bytes;
    void *mapping; /* NULL if it is from the heap */
    size_t mapped;
} pages;

/* On huge pages if it fills half of one: a model reads more than the TLB maps. */
drupe_status pages_take(pages *self, int64_t bytes);

/* Makes it at least so large, and keeps its first `kept` bytes. */
drupe_status pages_reserve(pages *self, int64_t bytes, int64_t kept);

void pages_free(pages *self);
