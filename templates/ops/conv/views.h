/* Tensors as the planners see them: with the same axes whatever the problem. */
#pragma once
#include "gemm/gemm.h"
#include "gemm/grid.h"
#include "ops/conv/problem.h"

/* Activations have five axes, (N, C, D, H, W), of which all but the channels are pixel axes. */
enum { CHANNEL_AXIS = 1, ACTIVATION_AXES = 5 };
static inline int tensor_axis(int pixel_axis) { return pixel_axis ? pixel_axis + 1 : 0; }

/* Axis i of the view is axis source[i] of `md`, or a new one of size 1. */
enum { NEW_AXIS = -1 };
drupe_md rearrange(const drupe_md *md, int ndims, const int *source);

drupe_md activation_view(const drupe_md *md);

/* How the channels form matrices. Usually each group is a matrix of its own, whose columns are its
 * output channels. A lanewise problem is one matrix whose columns are the groups, with a layer for
 * each output channel of a group. */
typedef struct {
    bool lanewise;
    gemm_kind kind;
    int lanes;
    int64_t matrices, layers; /* one of the two is 1 */
    int64_t columns, depth;   /* the depth is a group's input channels */
    int64_t vectors;          /* that cover one matrix's columns */
} channel_plan;

static inline bool is_regrouped(const channel_plan *channels) { return channels->layers > 1; }

/* Neighbouring vectors of one matrix. Vectors are numbered through all matrices. */
typedef struct {
    int64_t first_vector, matrix, column, columns;
    int vectors;
} panel;

/* The first of the fewest even panels, of at most `widest` vectors, that cover `vectors`. */
static inline panel first_panel(const channel_plan *channels, range vectors, int64_t widest) {
    panel part = {.first_vector = vectors.begin};
    if (channels->matrices > 1) part.matrix = vectors.begin / channels->vectors;
    int64_t start = part.matrix * channels->vectors;
    int64_t count = min64(vectors.end, start + channels->vectors) - vectors.begin;
    part.vectors = (int)even_piece(count, widest);
    part.column = (vectors.begin - start) * channels->lanes;
    part.columns = min64((int64_t)part.vectors * channels->lanes, channels->columns - part.column);
    return part;
}

static inline range output_channels(const channel_plan *channels, const panel *part) {
    int64_t first = (part->matrix * channels->columns + part->column) * channels->layers;
    return (range){first, first + part->columns * channels->layers};
}

/* What a panel reads for a range of the depth. A lanewise panel takes the whole depth. */
range input_channels(const channel_plan *channels, const panel *part, range depth);

/* Weights have seven axes: matrix or layer, column, depth, and a tap for each pixel axis. */
enum { OUTER_AXIS, COLUMN_AXIS, DEPTH_AXIS, TAP_AXIS, WEIGHTS_AXES = TAP_AXIS + PIXEL_AXES };

/* Whether the kernels can use a view of weights as it is. */
bool weights_are_packed(const drupe_md *weights, int lanes);

/* Packed weights for `depth` channels: [vector][layer][taps][depth][lane]. */
drupe_md packed_weights(const channel_plan *channels, const conv_axis *axes, int64_t depth);

/* A pass over a problem: dst is computed from src. */
typedef struct {
    const target *cpu;
    const backend *backend;
    unsigned allowed; /* drupe_allow bits, after check_allowed */
    conv_axis axes[PIXEL_AXES];
    channel_plan channels;
    drupe_md src, weights, dst;
} conv_view;

/* A fused depthwise's ring stands for a tensor that has no memory of its own, and stays cached. */
static inline bool is_ring(const drupe_md *activations) { return activations->size == 0; }

static inline bool has_narrow_weights(const conv_view *view) {
    return dtype_size(view->weights.dtype) < ELEMENT;
}

/* The bytes of one vector for one step of the reduction, in weights that are given packed. */
static inline int64_t given_step_bytes(const conv_view *view) {
    return (int64_t)view->channels.lanes * view->channels.kind.k_pack *
           dtype_size(view->weights.dtype);
}

/* Copies some of the depth of a panel of weights to `to`, whose layout and dtype are `packed`'s. */
void copy_panel(const conv_view *view, const void *weights, const panel *part, range depth,
                const drupe_md *packed, void *to);

/* `transposed` gives backward data: src is diff_dst, and dst is diff_src. */
conv_view view_problem(const conv_problem *problem, bool transposed);

static inline bool is_paired(const conv_view *view) { return view->channels.kind.paired; }

/* Adds ":paired" to the name of the implementation, if it is. */
void name_after_kind(drupe_primitive *primitive, const conv_view *view);

/* Joins neighbouring pointwise axes that are one run in every tensor, then moves the axes of size
 * 1 to the front, so that equal problems look equal. `others` are more views shaped like dst. */
void fold_axes(conv_view *view, drupe_md *const *others, int other_count);

/* Makes pixel axis j what axis order[j] was. */
void reorder_axes(conv_view *view, const int *order, drupe_md *const *others, int other_count);

/* Where activations lie, in bytes, if they have no block but one of channels. */
typedef struct {
    int64_t pixel[PIXEL_AXES];
    int64_t channel;             /* within a block */
    int64_t block, block_stride; /* `block` is UNBLOCKED if there is none */
} addressing;

#define UNBLOCKED ((int64_t)1 << 60)

bool find_addressing(const drupe_md *activations, addressing *found);

static inline int64_t channel_offset(const addressing *at, int64_t channel) {
    if (channel < at->block) return channel * at->channel;
    return channel / at->block * at->block_stride + channel % at->block * at->channel;
}

/* Whether each vector of each matrix's columns is contiguous. */
bool holds_vectors(const addressing *at, const channel_plan *channels);

/* Where holds_vectors: the bytes between a panel's vectors, and how many vectors from `channel` on
 * are that far apart. */
int64_t vector_stride(const addressing *at, int lanes);
int64_t vectors_in_step(const addressing *at, int lanes, int64_t channel);
