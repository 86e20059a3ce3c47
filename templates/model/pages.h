/* Memory for a model's weights and activations. */
#pragma once
#include "base/base.h"

typedef struct {
    char *data; /* aligned to a cache line */
    int64_t bytes;
    void *mapping; /* NULL if it is from the heap */
    size_t mapped;
    int64_t filled; /* bytes that have their pages */
} pages;

drupe_status pages_take(pages *self, int64_t bytes);

/* Gets the pages of its first `bytes`, which is quicker than a fault for each. */
void pages_fill(pages *self, int64_t bytes);

/* Makes it at least so large, fills so much, and keeps its first `kept` bytes. */
drupe_status pages_reserve(pages *self, int64_t bytes, int64_t kept);

void pages_free(pages *self);
