/* Puts elements in order by integer keys. Of equals, the earlier stays first. */
#pragma once
#include <string.h>

#include "base/base.h"

typedef struct {
    uint64_t key;
    int64_t index;
} ranked;

/* A key that rises with the f32 there. -0 equals 0, and all NaNs are above the rest. */
static inline uint32_t key_of_f32(const void *at) {
    int32_t bits;
    memcpy(&bits, at, sizeof bits);
    int32_t size = bits & INT32_MAX, sign = bits >> 31;
    return size > 0x7f800000 ? UINT32_MAX : (uint32_t)((size ^ sign) - sign) ^ 0x80000000u;
}

/* Puts `next` in its place among the first `count`, and moves those after it on by one. */
static inline void insert_ranked(ranked *list, int64_t count, ranked next) {
    for (; count && list[count - 1].key > next.key; count--) list[count] = list[count - 1];
    list[count] = next;
}

/* Sorts by rising keys, in linear time. `spare` has room for as many. */
void sort_ranked(ranked *list, ranked *spare, int64_t count);
