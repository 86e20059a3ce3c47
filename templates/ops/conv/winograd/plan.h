/* How a Winograd convolution is cut up. The order of a sum depends on the input channels alone. */
#pragma once
#include "ops/conv/epilogue.h"
#include "ops/conv/staging.h"
#include "tensor/winograd.h"

enum { HEIGHT_AXIS = LAST_AXIS - 1, WIDTH_AXIS = LAST_AXIS };

/* What the cost depends on. */
typedef struct {
    const backend *backend;
    int tile, points;
    /* A dilation deals a line's outputs into phases. A place of the grid has a tile for each. */
    conv_axis places[PIXEL_AXES];
    int64_t phases;
    int axis;        /* of pixels, that lines run along */
    line_shape line; /* all zeros for squares */
    channel_plan channels;
} winograd_shape;

winograd_shape winograd_shape_of(const conv_problem *problem, const backend *kernels,
                                 winograd_layout layout);

static inline int64_t tile_count(const winograd_shape *shape) {
    return output_pixels(shape->places) * shape->phases;
}

/* A tensor, and how the transforms reach it. */
typedef struct {
    drupe_md view;
    addressing at;
    bool staged;
} winograd_tensor;

typedef struct {
    winograd_shape shape;
    conv_axis axes[PIXEL_AXES];
    winograd_tensor src, dst;
    epilogue epilogue;
    int64_t chunk;     /* input channels that are summed at a time */
    int64_t box_tiles; /* that are staged at a time */
} winograd_plan;

/* Completes a plan whose epilogue is set. */
void winograd_plan_init(winograd_plan *plan, const conv_problem *problem, const backend *kernels,
                        winograd_layout layout);

/* Whether a line's transforms can reach the tensor. They stage nothing. */
bool lines_reach(const drupe_md *md);

/* A grid of threads over places and vectors, and the most that each holds at once. */
typedef struct {
    grid threads;
    int64_t batch_tiles, slab_vectors;
    int panel_vectors;
    bool weights_stay; /* a slab's fit L2 */
    double cycles;     /* of one thread */
} winograd_split;

winograd_split winograd_split_into(const winograd_shape *shape, int tile_parts, int vector_parts);

/* The best split, for as many threads as pay. */
winograd_split winograd_share(const winograd_shape *shape);

/* The cycles to multiply `rows` rows by `bytes` of weights, which are read `passes` times. */
double multiply_cycles(const backend *kernels, double rows, double bytes, double passes);

int64_t winograd_scratch(const winograd_plan *plan, const winograd_split *split); /* a thread's */
void winograd_explain(const winograd_plan *plan, text *out);
drupe_status winograd_run(const winograd_plan *plan, void *const *data);
