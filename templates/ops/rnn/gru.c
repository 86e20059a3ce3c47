/* The GRU's step in its two forms, forward and backward.
 *
 * The output gate's sum has a term from the input and one from the state, which the reset gate r
 * scales. With linear_before_reset it is r * m, where m = h x weights + bias. Otherwise it is
 * m x weights, where m = r * h: that product must wait for r. Both keep m beside the gates. */
#include "ops/rnn/layer.h"

enum { OUTPUT = 2, GATES, M = GATES };

static const range ALL_GATES = {0, GATES}, FIRST_GATES = {0, OUTPUT}, LAST_GATE = {OUTPUT, GATES};

/* The update gate's offset in a row of gates, in bytes. Only the kernels tell the first two gates
 * apart. */
static int64_t update_offset(const rnn_layer *l) {
    return l->plan->shape.reset_gate_first * l->plan->gate_size * sizeof(float);
}

static matrix recurrent_sums(const rnn_layer *l) {
    return in_scratch(l->us, l->plan->recurrent, 0, l->plan->gates_row);
}

static matrix diff_recurrent(const rnn_layer *l) {
    return in_scratch(l->us, l->plan->diff.recurrent, 0, l->plan->gates_row);
}

static matrix h_before(const rnn_layer *l, int64_t step) {
    return from_row(l->history.states[STATE_H], row_before(l->part, step));
}

static void run_cells(const rnn_layer *l, step_tile tile, enum gru_part part) {
    bool whole = part == GRU_WHOLE;
    l->plan->base.backend->f32_gru_forward[part](&(gru_forward_args){
        CELL_SHAPE(l, tile),
        .update = update_offset(l),
        .h_before = at_sequences(h_before(l, tile.step), tile),
        .gates = at_step(l, l->history.gates, tile),
        .recurrent = whole ? at_sequences(recurrent_sums(l), tile) : NULL,
        .bias = whole ? recurrent_bias(l) + tile.blocks.begin * BLOCK : NULL,
        .h = at_step(l, l->history.states[STATE_H], tile),
    });
}

/* Runs the backward cell kernel on this thread's cells. `diff` has a row for each sequence. */
static void run_cells_back(const rnn_layer *l, int64_t step, matrix diff, enum gru_part part) {
    step_tile tile = my_cells(l, step);
    if (is_empty(tile)) return;
    l->plan->base.backend->f32_gru_backward[part](&(gru_backward_args){
        CELL_SHAPE(l, tile),
        .update = update_offset(l),
        .h_before = at_sequences(h_before(l, step), tile),
        .gates = at_step(l, l->history.gates, tile),
        .diff = at_sequences(diff, tile),
        .diff_h = at_sequences(l->diff_states[STATE_H], tile),
        .diff_gates = at_step(l, l->diff_gates, tile),
        .diff_recurrent = part == GRU_WHOLE ? at_step(l, diff_recurrent(l), tile) : NULL,
    });
}

/* ---- Linear before reset: one product ---- */

static void finish_whole(const rnn_layer *l, step_tile tile) { run_cells(l, tile, GRU_WHOLE); }

static void linear_step(const rnn_layer *l, int64_t step) {
    product_job all = {h_before(l, step), recurrent_sums(l), .gates = ALL_GATES};
    recurrent_product(l, step, all, finish_whole);
}

static void linear_step_back(const rnn_layer *l, int64_t step) {
    int64_t row = l->part->row[step];
    run_cells_back(l, step, from_row(l->dy, row), GRU_WHOLE);
    matrix diffs = from_row(diff_recurrent(l), row), dh = l->diff_states[STATE_H];
    recurrent_product_back(l, step, (product_job){diffs, dh, ALL_GATES, .add = true});
}

static void add_linear_gradients(const rnn_layer *l) {
    matrix diffs = diff_recurrent(l);
    add_cell_gradient(l, DRUPE_ARG_DIFF_BIAS, GATES, gate_of(l, diffs, OUTPUT), (matrix){0});
    add_weights_gradient(l, ITER, ALL_GATES, l->before[STATE_H], diffs);
}

const rnn_cell LINEAR_GRU_CELL = {
    .name = "a GRU",
    .gates = GATES,
    .biases = GATES + 1,
    .states = 1,
    .recurrent_products = 1,
    .separate_sums = true,
    .step = linear_step,
    .step_back = linear_step_back,
    .add_gradients = add_linear_gradients,
    .kernel = "f32_gru",
    .step_words = "h x weights_iter, then the cell",
    .step_back_words = "the cell, then diff_gates x weights_iter'",
};

/* ---- Reset first: two products ---- */

static void finish_reset(const rnn_layer *l, step_tile tile) { run_cells(l, tile, GRU_RESET); }
static void finish_output(const rnn_layer *l, step_tile tile) { run_cells(l, tile, GRU_OUTPUT); }

static void step_forward(const rnn_layer *l, int64_t step) {
    matrix gates = from_row(l->history.gates, l->part->row[step]);
    product_job first = {h_before(l, step), gates, FIRST_GATES, .add = true};
    product_job last = {gate_of(l, gates, M), gates, LAST_GATE, .add = true};
    recurrent_product(l, step, first, finish_reset);
    recurrent_product(l, step, last, finish_output);
}

static void step_back(const rnn_layer *l, int64_t step) {
    int64_t row = l->part->row[step];
    matrix diffs = from_row(l->diff_gates, row), dh = l->diff_states[STATE_H];
    matrix dm = in_scratch(l->us, l->plan->diff.inner, 0, l->plan->c_row);
    run_cells_back(l, step, from_row(l->dy, row), GRU_OUTPUT);
    recurrent_product_back(l, step, (product_job){diffs, dm, .gates = LAST_GATE});
    run_cells_back(l, step, dm, GRU_RESET);
    recurrent_product_back(l, step, (product_job){diffs, dh, FIRST_GATES, .add = true});
}

static void add_gradients(const rnn_layer *l) {
    add_weights_gradient(l, ITER, FIRST_GATES, l->before[STATE_H], l->diff_gates);
    add_weights_gradient(l, ITER, LAST_GATE, gate_of(l, l->history.gates, M), l->diff_gates);
}

const rnn_cell GRU_CELL = {
    .name = "a GRU",
    .gates = GATES,
    .biases = GATES,
    .states = 1,
    .recurrent_products = 2,
    .step = step_forward,
    .step_back = step_back,
    .add_gradients = add_gradients,
    .kernel = "f32_gru",
    .step_words = "u, r += h x weights_iter; o += (r * h) x weights_iter; then the cell",
    .step_back_words = "the output gate and its product, then the reset gate and the other",
};
