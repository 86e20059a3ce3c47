/* One thread's part of a Winograd convolution, and the two ways to transform its tiles. */
#pragma once
#include "ops/conv/winograd/plan.h"

/* Where a tile's sums will be: a row of the points or, if it is summed directly, its outputs. */
typedef struct {
    const char *first;
    bool direct;
} tile_sums;

/* A batch's tiles, as the guard has sorted them. Transformed tiles take the rows of the points from
 * the first on. The others leave their pixels in the rows from the last on. */
typedef struct {
    int64_t transformed, direct, direct_outputs, finished;
    tile_sums *tiles;
    pixel_set *outputs; /* of each transformed tile: those that lie in dst */
    int64_t *needed;    /* room for rows_needing */
    int64_t *windows;   /* each direct output's first pixel, as an offset into the points */
    char *sums;         /* a pixel for each direct output */
    char *taps;         /* a panel and a chunk of the original weights */
} sorted_batch;

typedef struct {
    const winograd_plan *plan;
    const winograd_split *split;
    void *const *data;
    /* A matrix for each point, with a row for each tile, and one matrix more. The inputs start at
     * the second, and each point's sums replace the inputs of the point before, still cached. */
    char *points;
    int64_t point_stride, *rows;
    sorted_batch *batch;
    char *src_stage, *dst_stage, *post_scratch;
    staged_pixel pixel;
    char *zeros, *discard, *bias; /* a pixel each: beyond src's edge, beyond dst's, and the bias */
    int32_t *discounts;           /* of the slab's input channels: see magnitudes.h */
    const void **line_pixels;
    char *rounded; /* in fixed point: one point of each tile */
    int64_t *rounded_rows, box_tiles;
    panel slab;
} runner;

/* Between a batch of tiles and the points. Tiles are numbered by place, and then by phase. */
typedef struct {
    void (*to_points)(const runner *r, range tiles);
    void (*to_pixels)(const runner *r, range tiles);
    /* Lists what to fetch while the batch is multiplied, and returns its bytes. It may be NULL. */
    int64_t (*list_ahead)(const runner *r, range tiles, fetch_list *ahead);
} winograd_form;

extern const winograd_form SQUARES, LINES;

/* Where the batch's next tile is to be transformed to. */
static inline char *next_points(const runner *r) {
    return r->points + r->point_stride + r->rows[r->batch->transformed];
}

static inline tile_sums next_sums(const runner *r) { return r->batch->tiles[r->batch->finished++]; }

/* Some of the rows of a point's matrix. */
typedef struct {
    const int64_t *offsets;
    int64_t count;
} point_rows;

/* The transformed tiles whose outputs read that point. A square's last row and column of points
 * serve only its last row and column of outputs, which at dst's edge may not exist. */
static inline point_rows rows_needing(const runner *r, int point) {
    const winograd_shape *shape = &r->plan->shape;
    const sorted_batch *batch = r->batch;
    if (shape->line.lines) return (point_rows){r->rows, batch->transformed};
    int span = winograd_span(shape->tile), last = shape->tile - 1;
    /* Points are numbered by rows, and outputs by columns. */
    int reader = (point / span == span - 1) * last + (point % span == span - 1) * last * span;
    if (!reader) return (point_rows){r->rows, batch->transformed};
    int64_t count = 0;
    for (int64_t row = 0; row < batch->transformed; row++)
        batch->needed[count] = r->rows[row], count += batch->outputs[row] >> reader & 1;
    return (point_rows){batch->needed, count};
}

/* The transformed weights of one point, from vector `vector` of the slab on. */
static inline const char *weights_of(const runner *r, int point, int64_t vector) {
    const winograd_shape *shape = &r->plan->shape;
    const channel_plan *channels = &shape->channels;
    vector += (r->slab.matrix * shape->points + point) * channels->vectors;
    return (const char *)r->data[DRUPE_ARG_WEIGHTS] +
           (vector * channels->lanes + r->slab.column) * channels->depth * ELEMENT;
}

/* Readies the guard for the slabs of a group. */
void guard_group(runner *r, const drupe_md *weights, int64_t group);

/* Adds a tile that has just been transformed to the batch: as its points or, if those would spoil
 * one of `outputs`, as its pixels. `largest` is what the transform found. */
void guard_tile(const runner *r, const void *const *pixels, pixel_set outputs, uint32_t largest);

/* The direct algorithm, for the tiles that the guard turns down. */
void direct_tiles_open(sorted_batch *batch, const runner *r, scratch_area *scratch);
void direct_tiles_add(const runner *r, const void *const *pixels, pixel_set outputs);
void direct_tiles_multiply(const runner *r);

/* For fixed point: take the scratch, multiply all points, and sum the tiles that the guard turns
 * down. */
void rounded_open(runner *r, scratch_area *scratch);
void rounded_multiply(const runner *r, fetch_list *pixels);
void rounded_direct_tiles(const runner *r);

/* Stands in for a tile's output transform, and takes the same lists of pixels and addends. */
void direct_tiles_finish(const runner *r, const char *sums, void *const *pixels,
                         const void *const *addends);

/* The epilogue's steps that the transforms do not do, on some of the slab's pixels. */
static inline void winograd_post_ops(const runner *r, const pixel_box *box, void *first,
                                     int64_t pixel_stride) {
    const winograd_plan *plan = r->plan;
    epilogue_apply(&plan->epilogue, plan->shape.backend, box,
                   output_channels(&plan->shape.channels, &r->slab), first, pixel_stride, r->data,
                   r->post_scratch);
}

/* The bounds of the epilogue's clip, as the output transforms take them. */
static inline float lower_of(const epilogue *after) {
    return after->clip ? after->lower : -__builtin_inff();
}
static inline float upper_of(const epilogue *after) {
    return after->clip ? after->upper : __builtin_inff();
}

/* What a line's output transform takes of the slab and the epilogue. */
static inline line_output_args line_ends(const runner *r) {
    const epilogue *after = &r->plan->epilogue;
    return (line_output_args){.channels = r->slab.columns,
                              .bias = r->bias,
                              .addend_scale = after->addend != NO_ARG ? after->addend_scale : 0,
                              .lower = lower_of(after),
                              .upper = upper_of(after)};
}
