/* An output's error follows the largest value in its tile, not in its own window. The guard finds
 * the tiles where that matters. Magnitudes are compared by their bits, which puts NaN above all. */
#include <string.h>

#include "ops/conv/winograd/runner.h"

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
static inline bool reaches(const runner *r, const char *pixel, int32_t least) {
    int64_t channels = r->plan->windows.channels;
    if (pixel == r->zeros) return false;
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

static inline int last_of(pixel_set set) { return 63 - __builtin_clzll(set); }

/* Finds a pixel in an output's window that reaches `least`, and returns all outputs that see that
 * pixel; none if there is none. The window's last pixels are seen by most of the later outputs. */
static inline pixel_set seeing_as_much(const runner *r, const void *const *pixels, int output,
                                       int32_t least) {
    const tile_windows *windows = &r->plan->windows;
    for (int64_t line = 0, part = 0; line < windows->lines; line++, pixels += LINE_SPAN) {
        pixel_set window = window_in(windows, part);
        for (pixel_set left = window << output; left; left ^= (pixel_set)1 << last_of(left)) {
            if (reaches(r, pixels[last_of(left)], least))
                return window << last_of(left) >> last_of(window); /* a window is symmetric */
        }
        if (++part == windows->segments) part = 0;
    }
    return 0;
}

/* Beside an infinity, or what may become one, only outputs that are NaN anyway come out right. */
static bool transform_is_safe(const runner *r, const void *const *pixels, pixel_set outputs,
                              int32_t largest) {
    if (largest < LEAST_NORMAL) return true;
    int32_t least = largest >= MAY_OVERFLOW ? LEAST_NAN : max64(largest - MOST_RATIO, LEAST_NORMAL);
    const tile_windows *windows = &r->plan->windows;
    const int *witness = windows->witnesses, *end = witness + windows->witness_count;
    while (witness < end && reaches(r, pixels[*witness], least)) witness++;
    while (witness < end && outputs) {
        pixel_set safe = seeing_as_much(r, pixels, __builtin_ctzll(outputs), least);
        if (!safe) return false;
        outputs &= ~safe;
    }
    return true;
}

void guard_tile(const runner *r, const void *const *pixels, pixel_set outputs, uint32_t largest) {
    sorted_batch *batch = r->batch;
    if (!transform_is_safe(r, pixels, outputs, (int32_t)largest)) {
        direct_tiles_add(r, pixels, outputs);
        return;
    }
    batch->tiles[batch->transformed + batch->direct] =
        (tile_sums){r->points + r->rows[batch->transformed], false};
    batch->transformed++;
}
