/* An LSTM's problem, and its plan.
 *
 * Each direction is a stack of layers of its own. A stack runs a chunk of steps at a time through
 * all of its layers, so scratch does not grow with T and what does not depend on the previous step
 * is one large product. Activations are row-major matrices with a row for each step of each
 * sequence (sequences.h). Weights are strips of 16 columns (weights.h). Sizes, offsets and strides
 * count floats unless they say otherwise. */
#pragma once
#include "primitive/primitive.h"

enum {
    STRIP = 16, /* columns: a cache line */
    PANEL = 4,  /* strips that are multiplied at once */
    GATES = 4,
    PEEPHOLES = 3,
    MAX_CHUNK_STEPS = 256,
    GRADIENT_ROWS = 256, /* of the inputs, for one block of a gradient */
};

/* An odd count of cache lines, so that a column of a matrix spreads over all the cache's sets. */
static inline int64_t row_of(int64_t columns) { return (div_up(columns, STRIP) | 1) * STRIP; }

typedef struct {
    int64_t steps, batch, inputs, cells, outputs, layers; /* T, N, C, H, P and L */
    int directions;
    drupe_direction direction;
    bool projected, peephole, training;
} lstm_shape;

/* A part of the scratch or of the workspace. A stride is 0 where all share one copy. */
typedef struct {
    int64_t start, per_stack, per_layer;
} region;

static inline float *region_at(float *base, region part, int64_t stack, int64_t layer) {
    return base + part.start + stack * part.per_stack + layer * part.per_layer;
}

enum { LAYER, ITER, PROJECTION, WEIGHTS_KINDS };

/* Where the strips of some weights, or of their gradient, are. */
typedef enum {
    IN_PLACE,  /* in the caller's tensor, whose layout they are */
    KEPT,      /* in scratch for the whole call, since they are used more than once */
    PER_PANEL, /* in each thread's scratch, a panel at a time */
} weights_home;

typedef struct {
    int arg;
    weights_home home;
    bool transposed;               /* strips run along the inputs, not the outputs */
    int64_t gates, depth, columns; /* of one layer: `gates` matrices of depth by columns */
    drupe_md strips;               /* the layout of the strips */
    region kept;
} weights_plan;

/* For each gate. */
static inline int64_t strip_count(const weights_plan *plan) { return div_up(plan->columns, STRIP); }

typedef struct {
    drupe_primitive base;
    lstm_shape shape;
    bool backward, accumulate;
    const drupe_md *md[DRUPE_ARG_DIFF_DST_ITER_C + 1]; /* by argument id */

    int64_t chunk_steps, chunk_rows;
    int64_t gate;                           /* H in whole strips: from one gate to the next */
    int64_t x_row, gates_row, c_row, h_row; /* from row to row of a matrix of C, 4H, H and P */
    double step_cycles, cycles;             /* a thread's, for one step of a layer and for all */
    weights_plan weights[WEIGHTS_KINDS], gradients[WEIGHTS_KINDS];
    bool paired;            /* see run_paired_step */
    int64_t gradient_depth; /* rows of a gradient in a block, whose inputs then fit L2 */

    /* What the forward pass computes: in the workspace for all steps, or in scratch for a chunk.
     * N rows of initial states lie before row 0 of c and of h. */
    struct {
        region gates, c, h, unprojected;
    } history;
    int64_t workspace_size; /* it starts with a word for each sequence's length */

    /* The rest of the scratch. */
    region sequences, x, bias, peephole, spare, early;
    struct {
        region gates, c, h, unprojected, x, y;
        region second_x;           /* for all steps: the second direction's, until it is added */
        region c_before, h_before; /* see rows_before */
    } diff;
    int64_t scratch_size;
    /* Each thread's own scratch follows: a panel, then the operands of a gradient's block. */
    int64_t own_size, panel_size;
} lstm;

/* Fills in all that follows `md`, given the descriptors of the weights. */
drupe_status lstm_plan(lstm *self);

int lstm_threads(const lstm *self);

static inline int64_t scratch_bytes(const lstm *self, int threads) {
    return (self->scratch_size + threads * self->own_size) * ELEMENT;
}

/* Whether so many threads run the two directions side by side. */
bool lstm_splits_directions(const lstm *self, int threads);

/* Whether so many threads of a direction each take some sequences through all steps alone. */
bool lstm_splits_sequences(const lstm *self, int threads);

void lstm_describe(const drupe_primitive *primitive, text *out);
void lstm_explain(const drupe_primitive *primitive, text *out);

drupe_status lstm_run_forward(const drupe_primitive *primitive, void *const *data);
drupe_status lstm_run_backward(const drupe_primitive *primitive, void *const *data);

/* The tags of the layouts that are used in place, for weights of `ndims` dims. */
static inline const char *strips_tag(int ndims, bool transposed) {
    if (ndims == 4) return transposed ? "abCd16c" : "abDc16d";
    return transposed ? "abdCe16c" : "abEdc16e";
}
