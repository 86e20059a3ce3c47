/* How the guards compare magnitudes: by their bits, which puts NaN above all. */
#pragma once
#include <string.h>

#include "ops/conv/views.h"

enum {
    DOUBLING = 1 << 23,
    MOST_RATIO = 5 * DOUBLING,             /* 32, of a tile's largest value to that of a window */
    LEAST_NORMAL = DOUBLING,               /* below which all counts as zero */
    MAY_OVERFLOW = (127 + 100) * DOUBLING, /* 2^100: points may overflow where sums do not */
    LEAST_NAN = 255 * DOUBLING + 1,
};

enum { BLOCK = 16 }; /* channels that are compared at once, so that the outcome is predictable */

static inline bool block_reaches(const char *block, int32_t least) {
    typedef int32_t quad __attribute__((vector_size(16), aligned(4), may_alias));
    typedef int64_t halves __attribute__((vector_size(16)));
    const quad *at = (const quad *)block;
    quad below = ((at[0] & INT32_MAX) - least) & ((at[1] & INT32_MAX) - least) &
                 ((at[2] & INT32_MAX) - least) & ((at[3] & INT32_MAX) - least);
    halves reached = (halves)(below >= 0);
    return reached[0] | reached[1];
}

/* Whether a channel's magnitude is at least `least`. Nearly always, one of the first few is. */
static inline bool pixel_reaches(const char *pixel, int64_t channels, int32_t least) {
    if (channels >= BLOCK) {
        for (int64_t c = 0; c < channels - BLOCK; c += BLOCK)
            if (block_reaches(pixel + c * ELEMENT, least)) return true;
        return block_reaches(pixel + (channels - BLOCK) * ELEMENT, least);
    }
    int32_t bits, below = -1;
    for (int64_t c = 0; c < channels; c++) {
        memcpy(&bits, pixel + c * ELEMENT, sizeof bits);
        below &= (bits & INT32_MAX) - least;
    }
    return below >= 0;
}

/* What a window must reach for a transform to be safe beside its tile's largest value. Beside an
 * infinity, or what may become one, only outputs that are NaN anyway come out right. */
static inline int32_t least_beside(int32_t largest) {
    return largest >= MAY_OVERFLOW ? LEAST_NAN : max64(largest - MOST_RATIO, LEAST_NORMAL);
}
