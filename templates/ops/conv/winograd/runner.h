/* One thread's part of a Winograd convolution, and the two ways to transform its tiles. */
#pragma once
#include "ops/conv/winograd/plan.h"

typedef struct {
    const winograd_plan *plan;
    const winograd_split *split;
    void *const *data;
    /* A matrix for each point, with a row for each tile, and one matrix more. The inputs start at
     * the second, and each point's sums replace the inputs of the point before, still cached. */
    char *points;
    int64_t point_stride, *rows;
    char *stage, *post_scratch;
    staged_pixel pixel;
    char *zeros, *discard, *bias; /* a pixel each: beyond src's edge, beyond dst's, and the bias */
    const void **line_pixels;
    int64_t box_tiles;
    panel slab;
} runner;

/* Between a batch of tiles and the points. Tiles are numbered by place, and then by phase. */
typedef struct {
    void (*to_points)(const runner *r, range tiles);
    void (*to_pixels)(const runner *r, range tiles);
} winograd_form;

extern const winograd_form SQUARES, LINES;

/* The epilogue's steps that the transforms do not do, on some of the slab's pixels. */
void winograd_post_ops(const runner *r, const pixel_box *box, void *first, int64_t pixel_stride);

/* Its bounds, as the output transforms take them. */
static inline float lower_of(const epilogue *after) {
    return after->clip ? after->lower : -__builtin_inff();
}
static inline float upper_of(const epilogue *after) {
    return after->clip ? after->upper : __builtin_inff();
}
