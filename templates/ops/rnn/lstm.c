/* The LSTM's step, forward and backward, with its peepholes and its projection. */
#include "ops/rnn/layer.h"
#include "ops/rnn/product.h"

enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };

static const range ALL_GATES = {0, GATES}, ONE_MATRIX = {0, 1};

static void run_cells(const rnn_layer *l, step_tile tile) {
    const history *is = &l->history;
    l->plan->base.backend->f32_lstm_forward(&(lstm_forward_args){
        CELL_SHAPE(l, tile),
        .peephole = staged_peephole(l->us, l->index, tile.blocks.begin * BLOCK),
        .c_before = at_step_before(l, is->states[STATE_C], tile),
        .gates = at_step(l, is->gates, tile),
        .c = at_step(l, is->states[STATE_C], tile),
        .h = at_step(l, is->unprojected, tile),
    });
}

static void step_forward(const rnn_layer *l, int64_t step) {
    int64_t row = l->part->row[step];
    matrix h = l->history.states[STATE_H];
    product_job gates = {from_row(h, row_before(l->part, step)), from_row(l->history.gates, row),
                         ALL_GATES, .add = true};
    recurrent_product(l, step, gates, run_cells);
    if (!l->plan->shape.projected) return;

    product_job projection = {from_row(l->history.unprojected, row), from_row(h, row), ONE_MATRIX,
                              .rows = step_rows(l->part, step)};
    multiply_share(&l->weights[PROJECTION], projection, l->outputs);
    step_barrier(l->us);
}

/* The gradient of the cell's output is diff_h + more, where more.data may be NULL. */
static void run_cells_back(const rnn_layer *l, int64_t step, matrix diff_h, matrix more) {
    const history *was = &l->history;
    step_tile tile = my_cells(l, step);
    if (is_empty(tile)) return;
    l->plan->base.backend->f32_lstm_backward(&(lstm_backward_args){
        CELL_SHAPE(l, tile),
        .peephole = staged_peephole(l->us, l->index, tile.blocks.begin * BLOCK),
        .c_before = at_step_before(l, was->states[STATE_C], tile),
        .gates = at_step(l, was->gates, tile),
        .c = at_step(l, was->states[STATE_C], tile),
        .diff_h = at_sequences(diff_h, tile),
        .diff_h_more = more.data ? at_sequences(more, tile) : NULL,
        .diff_c = at_sequences(l->diff_states[STATE_C], tile),
        .diff_gates = at_step(l, l->diff_gates, tile),
    });
}

static void step_back(const rnn_layer *l, int64_t step) {
    const rnn *p = l->plan;
    int64_t row = l->part->row[step], rows = step_rows(l->part, step);
    matrix dy = from_row(l->dy, row), dh = l->diff_states[STATE_H];
    if (p->shape.projected) {
        matrix unprojected = in_scratch(l->us, p->diff.inner, 0, p->c_row);
        add_rows(p->base.backend, dy, dh, my_rows(l->outputs, rows), l->outputs.blocks);
        step_barrier(l->us);
        multiply_share(&l->weights[PROJECTION],
                       (product_job){dy, unprojected, ONE_MATRIX, .rows = rows}, l->cells);
        run_cells_back(l, step, unprojected, (matrix){0});
    } else {
        run_cells_back(l, step, dy, dh);
    }
    recurrent_product_back(l, step,
                           (product_job){from_row(l->diff_gates, row), dh, .gates = ALL_GATES});
}

static void add_gradients(const rnn_layer *l) {
    const rnn_shape *s = &l->plan->shape;
    if (s->peephole) {
        const int arg = DRUPE_ARG_DIFF_WEIGHTS_PEEPHOLE;
        add_cell_gradient(l, arg, 0, gate_of(l, l->diff_gates, INPUT), l->before[STATE_C]);
        add_cell_gradient(l, arg, 1, gate_of(l, l->diff_gates, FORGET), l->before[STATE_C]);
        add_cell_gradient(l, arg, 2, gate_of(l, l->diff_gates, OUTPUT), l->history.states[STATE_C]);
    }
    add_weights_gradient(l, ITER, ALL_GATES, l->before[STATE_H], l->diff_gates);
    if (s->projected)
        add_weights_gradient(l, PROJECTION, ONE_MATRIX, l->history.unprojected, l->dy);
}

const rnn_cell LSTM_CELL = {
    .name = "an LSTM",
    .gates = GATES,
    .biases = GATES,
    .states = 2,
    .recurrent_products = 1,
    .step = step_forward,
    .step_back = step_back,
    .add_gradients = add_gradients,
    .kernel = "f32_lstm",
    .step_words = "gates += h x weights_iter, then the cell",
    .step_back_words = "the cell, then diff_gates x weights_iter'",
};
