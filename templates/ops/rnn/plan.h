/* The problem and the plan of a recurrent primitive, an LSTM or a GRU.
 *
 * Each direction is a stack of layers of its own. A few words are used throughout this folder:
 *
 *   span    some consecutive steps, which go through all layers together. Scratch thus does not
 *           grow with T, and a span's inputs are multiplied in one large product.
 *   block   16 columns of the weights, over their whole depth; or the 16 cells that they feed.
 *   panel   up to four blocks that are multiplied at once.
 *   crew    the threads that run one direction.
 *
 * Activations are row-major matrices with a row for each step of each sequence (sequences.h).
 * Sizes, offsets and strides count floats unless they say otherwise. */
#pragma once
#include "gemm/kind.h"
#include "primitive/primitive.h"

enum {
    BLOCK = 16, /* columns: a cache line of f32 */
    PANEL_BLOCKS = 4,
    GEMV_ROWS = 2,  /* products of so few rows have kernels of their own */
    GATE_SLOTS = 4, /* in a row of gates: an LSTM's four, or a GRU's three and its m */
    PEEPHOLES = 3,
    MAX_SPAN_STEPS = 256,
    GRADIENT_ROWS = 256, /* that are added to a gradient at a time */
};

/* An odd count of cache lines, so that a column of a matrix spreads over all the cache's sets. */
static inline int64_t row_of(int64_t columns) { return (div_up(columns, BLOCK) | 1) * BLOCK; }

/* What is carried from step to step. Add one to the argument of h to get that of c. */
enum { STATE_H, STATE_C, MAX_STATES };

typedef struct rnn_layer rnn_layer;

/* What differs between the LSTM (lstm.c) and the two forms of the GRU (gru.c). */
typedef struct {
    const char *name;  /* for messages: "an LSTM" */
    int gates, biases; /* that the weights and the bias have */
    int states;
    int recurrent_products; /* in a step: two if one gate's input depends on another gate */
    /* Whether the recurrent product is kept apart from the input's, with its own bias. */
    bool separate_sums;
    void (*step)(const rnn_layer *l, int64_t step);
    void (*step_back)(const rnn_layer *l, int64_t step);
    /* Adds to the gradients of all parameters but weights_layer and the gates' biases. */
    void (*add_gradients)(const rnn_layer *l);
    const char *kernel, *step_words, *step_back_words; /* for explain */
} rnn_cell;

extern const rnn_cell LSTM_CELL, GRU_CELL, LINEAR_GRU_CELL;

typedef struct {
    const rnn_cell *cell;
    int64_t steps, batch, inputs, cells, outputs, layers; /* T, N, C, H, P and L */
    int directions;
    drupe_direction direction;
    drupe_precision precision;
    bool projected, peephole, training, reset_gate_first;
} rnn_shape;

static inline int step_products(const rnn_shape *s) {
    return s->cell->recurrent_products + s->projected;
}

/* A part of the scratch or of the workspace. A stride is 0 where all share one copy. */
typedef struct {
    int64_t start, per_stack, per_layer;
} region;

static inline float *region_at(float *base, region part, int64_t stack, int64_t layer) {
    return base + part.start + stack * part.per_stack + layer * part.per_layer;
}

enum { LAYER, ITER, PROJECTION, WEIGHTS_KINDS };

/* How weights, or their gradient, get into the layout that the kernels read. */
typedef enum {
    IN_PLACE,        /* the caller's tensor has that layout */
    PACKED_ONCE,     /* into scratch for the whole call, since they are used more than once */
    PACKED_BY_PANEL, /* into each thread's scratch, as each panel is needed */
} weights_packing;

typedef struct {
    int arg;
    weights_packing packing;
    bool by_dots;    /* transposed, but read in the forward pass's layout: see multiply_by_dots */
    bool transposed; /* the columns are the inputs, not the outputs */
    int64_t gates, depth, columns; /* of one layer: `gates` matrices of depth by columns */
    drupe_md packed;               /* the layout and the dtype that the kernels read */
    region kept;                   /* if PACKED_ONCE */
} weights_plan;

/* The blocks of one gate. */
static inline int64_t block_count(const weights_plan *plan) { return div_up(plan->columns, BLOCK); }

static inline bool is_rounded(const weights_plan *plan) { return plan->packed.kind == MD_FIXED; }

/* The size of a block, in elements of the packed dtype. */
static inline int64_t block_size(const weights_plan *plan) { return plan->depth * BLOCK; }

typedef struct {
    drupe_primitive base;
    rnn_shape shape;
    bool backward, accumulate;
    const drupe_md *md[DRUPE_ARG_DIFF_DST_ITER_C + 1]; /* by argument id */

    int64_t span_steps, span_rows;
    int64_t gate_size;                      /* H in whole blocks: from one gate to the next */
    int64_t x_row, gates_row, c_row, h_row; /* from row to row of a matrix of C, 4H, H and P */
    double cycles, input_cycles; /* on one thread: the whole call, and the inputs' products */
    int64_t step_threads;        /* the threads that one step keeps busy between barriers */
    weights_plan weights[WEIGHTS_KINDS], gradients[WEIGHTS_KINDS];
    gemm_kind fixed;        /* for the weights that are rounded */
    bool looks_ahead;       /* one reading of weights_iter serves two steps: see forward.c */
    int64_t gradient_depth; /* rows of a gradient that are made at a time: their inputs fit L2 */

    /* What the forward pass computes: in the workspace for all steps, or in scratch for a span.
     * N rows of initial states lie before row 0 of each state. */
    struct {
        region gates, states[MAX_STATES], unprojected;
    } history;
    int64_t workspace_size; /* it starts with a word for each sequence's length */

    /* The rest of the scratch. */
    region sequences, x, bias, peephole, spare, early;
    region recurrent; /* a step's recurrent product, if the cell has separate_sums */
    struct {
        region gates, recurrent, states[MAX_STATES], x, y;
        region inner;    /* of the second product's input, in a step that has two products */
        region second_x; /* for all steps: the second direction's, until it is added */
        region before[MAX_STATES]; /* see rows_before */
    } diff;
    int64_t scratch_size;
    /* Each thread's own scratch follows: a panel, then rounded rows or the packed operands of a
     * gradient. */
    int64_t own_size, panel_size;
} rnn;

static inline int64_t state_row(const rnn *self, int state) {
    return state == STATE_H ? self->h_row : self->c_row;
}

/* Fills in all that follows `md`, given the descriptors of the weights. */
drupe_status rnn_plan(rnn *self);

/* Fills in the estimates that the choice of threads rests on. */
void rnn_estimate_work(rnn *self);

int rnn_threads(const rnn *self);

static inline int64_t scratch_bytes(const rnn *self, int threads) {
    return (self->scratch_size + threads * self->own_size) * (int64_t)sizeof(float);
}

/* Whether the two directions run at the same time, each on half of the threads. */
bool rnn_splits_directions(const rnn *self, int threads);

/* Whether a crew of `threads` divides the batch, and not the cells. Its threads then need no
 * barrier between steps, as no sequence depends on another. A thread that gets no sequence still
 * helps with the large products before and after the steps. */
bool rnn_splits_sequences(const rnn *self, int threads);

void rnn_describe(const drupe_primitive *primitive, text *out);
void rnn_explain(const drupe_primitive *primitive, text *out);

drupe_status rnn_run_forward(const drupe_primitive *primitive, void *const *data);
drupe_status rnn_run_backward(const drupe_primitive *primitive, void *const *data);

/* The tag of the layout that the kernels read, for weights of `ndims` dims. */
static inline const char *packed_tag(int ndims, bool transposed) {
    if (ndims == 4) return transposed ? "abCd16c" : "abDc16d";
    return transposed ? "abdCe16c" : "abEdc16e";
}
