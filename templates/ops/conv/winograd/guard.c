/* An output's error follows the largest value in its tile, not in its own window. The guard finds
 * the tiles where that matters. */
#include "ops/conv/winograd/magnitudes.h"
#include "ops/conv/winograd/runner.h"

/* What each window must hold: a magnitude that, less its channel's discount, is `least`. */
typedef struct {
    const int32_t *discounts;
    int32_t least;
} demand;

static inline bool reaches(const runner *r, const char *pixel, demand asked) {
    return pixel != r->zeros &&
           pixel_reaches(pixel, asked.discounts, r->plan->windows.channels, asked.least);
}

static inline int last_of(pixel_set set) { return 63 - __builtin_clzll(set); }

/* Finds a pixel in an output's window that meets the demand, and returns all outputs that see that
 * pixel; none if there is none. The window's last pixels are seen by most of the later outputs. */
static inline pixel_set outputs_seeing_as_much(const runner *r, const void *const *pixels,
                                               int output, demand asked) {
    const tile_windows *windows = &r->plan->windows;
    for (int64_t line = 0, part = 0; line < windows->lines; line++, pixels += LINE_SPAN) {
        pixel_set window = window_in(windows, part);
        for (pixel_set left = window << output; left; left ^= (pixel_set)1 << last_of(left)) {
            if (reaches(r, pixels[last_of(left)], asked))
                return window << last_of(left) >> last_of(window); /* a window is symmetric */
        }
        if (++part == windows->segments) part = 0;
    }
    return 0;
}

static bool all_windows_meet(const runner *r, const void *const *pixels, pixel_set outputs,
                             demand asked) {
    const tile_windows *windows = &r->plan->windows;
    const int *witness = windows->witnesses, *end = witness + windows->witness_count;
    while (witness < end && reaches(r, pixels[*witness], asked)) witness++;
    while (witness < end && outputs) {
        pixel_set safe = outputs_seeing_as_much(r, pixels, __builtin_ctzll(outputs), asked);
        if (!safe) return false;
        outputs &= ~safe;
    }
    return true;
}

static bool transform_is_safe(const runner *r, const void *const *pixels, pixel_set outputs,
                              int32_t largest) {
    if (largest < LEAST_NORMAL) return true;
    const winograd_plan *plan = r->plan;
    int32_t least = least_beside(largest);
    /* Rounded points have fewer bits to spare, so their ratio is 8. */
    if (plan->shape.channels.kind.fixed) least = (int32_t)max64(least, largest - 3 * DOUBLING);
    /* The windows must meet a plain demand and a weighted one. This one implies both, and is nearly
     * always met, so that the largest weighted magnitude need not be found. */
    if (all_windows_meet(r, pixels, outputs, (demand){r->discounts, least})) return true;
    const int32_t *no_discounts = (const int32_t *)r->zeros;
    if (!all_windows_meet(r, pixels, outputs, (demand){no_discounts, least})) return false;
    largest = largest_weighted(pixels, plan->windows.lines * plan->shape.points, r->discounts,
                               plan->windows.channels);
    return all_windows_meet(r, pixels, outputs, (demand){r->discounts, least_beside(largest)});
}

void guard_group(runner *r, const drupe_md *weights, int64_t group) {
    winograd_gauges(weights, r->data[DRUPE_ARG_WEIGHTS], group, r->discounts);
    gauges_to_discounts(r->discounts, r->plan->windows.channels);
}

void guard_tile(const runner *r, const void *const *pixels, pixel_set outputs, uint32_t largest) {
    sorted_batch *batch = r->batch;
    if (!transform_is_safe(r, pixels, outputs, (int32_t)largest)) {
        direct_tiles_add(r, pixels, outputs);
        return;
    }
    batch->tiles[batch->transformed + batch->direct] =
        (tile_sums){r->points + r->rows[batch->transformed], false};
    batch->outputs[batch->transformed++] = outputs;
}
