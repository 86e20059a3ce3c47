/* How the guards compare magnitudes: by their bits, which puts NaN above all, and makes a ratio a
 * difference.
 *
 * They compare them twice. As they are, and weighted: less their channel's discount, which says how
 * much fainter its weights are than the strongest channel's. Otherwise a channel in other units,
 * with large values under faint weights, would hide the other channels' outliers. */
#pragma once
#include <string.h>

#include "base/quads.h"
#include "ops/conv/views.h"

enum {
    DOUBLING = 1 << 23,
    MOST_RATIO = 5 * DOUBLING,             /* 32, of a tile's largest value to that of a window */
    SAME_UNITS = 3 * DOUBLING,             /* 8, by which weights may be fainter with no discount */
    LEAST_NORMAL = DOUBLING,               /* below which all counts as zero */
    MAY_OVERFLOW = (127 + 100) * DOUBLING, /* 2^100: points may overflow where sums do not */
    LEAST_NAN = 255 * DOUBLING + 1,
};

/* Replaces each channel's gauge, the largest magnitude among its weights, by its discount. Stored
 * gauges are the caller's bytes, so a sign is dropped. */
static inline void gauges_to_discounts(int32_t *each, int64_t channels) {
    int32_t strongest = 0;
    for (int64_t c = 0; c < channels; c++) strongest = max64(strongest, each[c] &= INT32_MAX);
    for (int64_t c = 0; c < channels; c++)
        each[c] = max64((int64_t)strongest - each[c] - SAME_UNITS, 0);
}

static inline int32_t weighted_one(const char *pixel, const int32_t *discounts, int64_t c) {
    int32_t bits;
    memcpy(&bits, pixel + c * ELEMENT, sizeof bits);
    return (bits & INT32_MAX) - discounts[c];
}

static inline int_quad weighted_four(const char *pixel, const int32_t *discounts, int64_t c) {
    return (*(const int_quad *)(pixel + c * ELEMENT) & INT32_MAX) -
           *(const int_quad *)(discounts + c);
}

enum { BLOCK = 16 }; /* channels that are compared at once, so that the outcome is predictable */

static inline bool block_reaches(const char *pixel, const int32_t *discounts, int64_t first,
                                 int32_t least) {
    int_quad reached = {0};
#pragma GCC unroll 4
    for (int c = 0; c < BLOCK; c += 4)
        reached |= weighted_four(pixel, discounts, first + c) > least - 1;
    return any_lane(reached);
}

/* Whether a channel's magnitude, less its discount, is at least `least`. Nearly always, one of the
 * first few is. */
static inline bool pixel_reaches(const char *pixel, const int32_t *discounts, int64_t channels,
                                 int32_t least) {
    if (channels >= BLOCK) {
        for (int64_t c = 0; c < channels - BLOCK; c += BLOCK)
            if (block_reaches(pixel, discounts, c, least)) return true;
        return block_reaches(pixel, discounts, channels - BLOCK, least);
    }
    bool reached = false;
    for (int64_t c = 0; c < channels; c++) reached |= weighted_one(pixel, discounts, c) >= least;
    return reached;
}

/* The largest weighted magnitude in some pixels, or 0. */
static inline int32_t largest_weighted(const void *const *pixels, int64_t count,
                                       const int32_t *discounts, int64_t channels) {
    int32_t largest = 0;
    for (int64_t p = 0; p < count; p++) {
        if (largest < INT32_MAX && !pixel_reaches(pixels[p], discounts, channels, largest + 1))
            continue;
        for (int64_t c = 0; c < channels; c++)
            largest = max64(largest, weighted_one(pixels[p], discounts, c));
    }
    return largest;
}

/* What a window must reach for a transform to be safe beside its tile's largest value. Beside an
 * infinity, or what may become one, only outputs that are NaN anyway come out right. */
static inline int32_t least_beside(int32_t largest) {
    return largest >= MAY_OVERFLOW ? LEAST_NAN : max64(largest - MOST_RATIO, LEAST_NORMAL);
}
