/* One thread's view of one layer during one span, and what the two passes offer a cell. */
#pragma once
#include "ops/rnn/sequences.h"
#include "ops/rnn/weights.h"

struct rnn_layer {
    const rnn *plan;
    const crew *us;
    const span *part;
    int64_t index;
    history history;
    weights weights[WEIGHTS_KINDS];
    share cells, outputs; /* this thread's, in a step */

    /* The backward pass's. */
    matrix dy, diff_gates;          /* a row for each step of each sequence */
    matrix before[MAX_STATES];      /* likewise: the states that each step started from */
    matrix diff_states[MAX_STATES]; /* a row for each sequence, carried from step to step */
};

void layer_open(rnn_layer *l, const crew *us, const span *part, int64_t index);

/* Some of a step's sequences, and some blocks of their cells: what one call of a kernel covers. */
typedef struct {
    int64_t step;
    range rows, blocks;
} step_tile;

/* This thread's cells in a step. It may be empty. */
static inline step_tile my_cells(const rnn_layer *l, int64_t step) {
    return (step_tile){step, my_rows(l->cells, step_rows(l->part, step)), l->cells.blocks};
}

static inline bool is_empty(step_tile tile) { return !size_of(tile.rows) || !size_of(tile.blocks); }

/* A tile's first cell, in a matrix that has a row for each sequence. */
static inline float *at_sequences(matrix m, step_tile tile) {
    return from_row(m, tile.rows.begin).data + tile.blocks.begin * BLOCK;
}

/* The same in one that has such rows for each step of the span, and in the step before. */
static inline float *at_step(const rnn_layer *l, matrix m, step_tile tile) {
    return at_sequences(from_row(m, l->part->row[tile.step]), tile);
}

static inline float *at_step_before(const rnn_layer *l, matrix m, step_tile tile) {
    return at_sequences(from_row(m, row_before(l->part, tile.step)), tile);
}

/* The members that the arguments of every cell's kernels start with. */
#define CELL_SHAPE(l, tile)                                                \
    .rows = size_of((tile).rows), .cells = size_of((tile).blocks) * BLOCK, \
    .gate = (l)->plan->gate_size * sizeof(float),                          \
    .gates_row = (l)->plan->gates_row * sizeof(float),                     \
    .state_row = (l)->plan->c_row * sizeof(float)

/* ---- Forward ---- */

/* Computes sums (+)= a x weights_iter for this thread's cells, and calls `finish` on each tile
 * while its sums are in L1. The matrices start at the step's first row. Ends with a barrier. */
void recurrent_product(const rnn_layer *l, int64_t step, product_job job,
                       void (*finish)(const rnn_layer *l, step_tile tile));

/* The bias of the recurrent product's last gate, for a cell with separate_sums. */
const float *recurrent_bias(const rnn_layer *l);

/* ---- Backward ---- */

/* Computes c (+)= a x weights_iter', where `a` has the gradients of a step's gates. */
void recurrent_product_back(const rnn_layer *l, int64_t step, product_job job);

/* Adds up the span's rows of `terms` times `factors` in row `row` of the gradient `arg`, whose dims
 * are (L, D, _, H). A factors.data of NULL stands for ones. */
void add_cell_gradient(const rnn_layer *l, int arg, int row, matrix terms, matrix factors);

/* Adds inputs' x diffs, over the span's rows, to the gradient of some gates' weights. */
void add_weights_gradient(const rnn_layer *l, int kind, range gates, matrix inputs, matrix diffs);

static inline matrix gate_of(const rnn_layer *l, matrix gates, int gate) {
    return (matrix){gates.data + gate * l->plan->gate_size, gates.row};
}
