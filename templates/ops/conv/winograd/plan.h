/* How a Winograd convolution is cut up. The order of a sum depends on the input channels alone. */
#pragma once
#include "ops/conv/epilogue.h"
#include "ops/conv/staging.h"
#include "tensor/winograd.h"

enum { HEIGHT_AXIS = LAST_AXIS - 1, WIDTH_AXIS = LAST_AXIS };

/* The part of a plan that its cost depends on. */
typedef struct {
    const target *cpu;
    const backend *backend;
    int tile, points;
    /* A dilation deals a line's outputs into phases. A place of the grid has a tile for each. */
    conv_axis places[PIXEL_AXES];
    int64_t phases;
    int axis;        /* of pixels, that lines run along */
    line_shape line; /* all zeros for squares */
    channel_plan channels;
    double share; /* the products' time, as a share of that in f32 */
} winograd_shape;

winograd_shape winograd_shape_of(const conv_problem *problem, winograd_layout layout);

static inline int64_t tile_count(const winograd_shape *shape) {
    return output_pixels(shape->places) * shape->phases;
}

/* A tensor, and how the transforms reach it. */
typedef struct {
    drupe_md view;
    addressing at;
    bool staged;
} winograd_tensor;

/* How one tap of the original weights follows from a few points of the transformed ones. */
typedef struct {
    int terms, points[WINOGRAD_TAP_TERMS];
    float factors[WINOGRAD_TAP_TERMS];
} tap_recipe;

enum { MOST_TILE_TAPS = WINOGRAD_TAPS * WINOGRAD_TAPS };

/* Which of a tile's pixels its outputs see. The pixels are listed in lines, and a square is one
 * line, column by column. A set of a line's pixels has a bit for each. An output goes by the first
 * pixel that it sees, so its window is the first output's, shifted by that. */
typedef uint64_t pixel_set;

typedef struct {
    int64_t lines, segments, channels; /* the channels of a pixel */
    int outputs;
    pixel_set window, last_window;   /* the last segment of a long kernel may have fewer taps */
    int witnesses[4], witness_count; /* a few pixels of the first line: each output sees one */
    tap_recipe taps[MOST_TILE_TAPS]; /* in the order of the window's bits */
    int64_t chunk;                   /* input channels whose taps are recovered at a time */
} tile_windows;

tile_windows tile_windows_of(const winograd_shape *shape, const conv_problem *problem);

static inline pixel_set window_in(const tile_windows *windows, int64_t part) {
    return part == windows->segments - 1 ? windows->last_window : windows->window;
}

typedef struct {
    winograd_shape shape;
    tile_windows windows;
    conv_axis axes[PIXEL_AXES];
    winograd_tensor src, dst;
    epilogue epilogue;
    int64_t chunk;     /* input channels that are summed at a time */
    int64_t box_tiles; /* that are staged at a time */
} winograd_plan;

/* Completes a plan whose epilogue is set. */
void winograd_plan_init(winograd_plan *plan, const conv_problem *problem, winograd_layout layout);

/* Whether the tensor is channels-last, as the transforms of lines need: they stage nothing. */
bool suits_lines(const drupe_md *md);

/* A grid of threads over places and vectors, and the most that each holds at once. */
typedef struct {
    grid threads;
    int64_t batch_tiles, slab_vectors;
    int panel_vectors;
    bool weights_stay; /* a slab's weights fit L2 */
    double cycles;     /* of one thread */
} winograd_split;

winograd_split winograd_split_into(const winograd_shape *shape, int tile_parts, int vector_parts);

/* The best split, for as many threads as pay. */
winograd_split winograd_share(const winograd_shape *shape);

/* The cycles to multiply `rows` rows by `bytes` of weights, which are read `passes` times. */
double multiply_cycles(const target *cpu, const backend *kernels, double rows, double bytes,
                       double passes);

int64_t winograd_scratch(const winograd_plan *plan, const winograd_split *split); /* a thread's */
drupe_status winograd_run(const winograd_plan *plan, const drupe_md *weights, void *const *data);
