/* Hands out a thread's scratch. With no memory it only counts, so one function both sizes a
 * scratch area and lays it out. */
#pragma once
#include "base/base.h"

typedef struct {
    char *memory;
    int64_t used;
} scratch_area;

static inline void *area_take(scratch_area *from, int64_t count, int64_t item_bytes) {
    const int64_t TOO_MUCH = (int64_t)1 << 46; /* sizes saturate at what no allocation meets */
    void *taken = from->memory ? from->memory + from->used : NULL;
    int64_t bytes;
    if (__builtin_mul_overflow(count, item_bytes, &bytes) || bytes > TOO_MUCH) bytes = TOO_MUCH;
    from->used = min64(from->used + round_up(bytes, CACHE_LINE), TOO_MUCH);
    return taken;
}
