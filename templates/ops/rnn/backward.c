/* The backward pass: the forward pass's loops, each run from its end. */
#include <inttypes.h>

#include "ops/rnn/layer.h"
#include "ops/rnn/product.h"
#include "tensor/copy.h"

void recurrent_product_back(const rnn_layer *l, int64_t step, product_job job) {
    step_barrier(l->us);
    /* No barrier follows: a thread goes on with the columns that it writes here. */
    job.rows = step_rows(l->part, step);
    job.backwards = runs_backwards(l->part, step);
    multiply_share(&l->weights[ITER], job, l->outputs);
}

void add_cell_gradient(const rnn_layer *l, int arg, int row, matrix terms, matrix factors) {
    const rnn *p = l->plan;
    float *sums = layer_of(l->us, arg, l->index);
    range mine = my_part(l->us, p->gate_size / BLOCK);
    int64_t cell = mine.begin * BLOCK, cells = min64(mine.end * BLOCK, p->shape.cells) - cell;
    if (!sums || cells <= 0) return;
    terms.data += cell;
    if (factors.data) factors.data += cell;
    sum_columns(p->base.backend, sums + row * p->shape.cells + cell,
                p->accumulate || !l->part->is_last, terms, factors, span_rows(l->part), cells);
}

void add_weights_gradient(const rnn_layer *l, int kind, range gates, matrix inputs, matrix diffs) {
    weights gradient = weights_of(l->us, &l->plan->gradients[kind], l->index);
    add_gradient(&gradient, (gradient_job){inputs, diffs, gates, span_rows(l->part),
                                           .first = l->part->is_last, .last = l->part->is_first});
}

static void begin_layer(const rnn_layer *l) {
    for (int state = 0; state < l->plan->shape.cell->states; state++)
        read_states(l->us, DRUPE_ARG_DIFF_DST_ITER + state, l->index, l->diff_states[state]);
    stage_peephole(l->us, l->index);
    for (int kind = 0; kind < WEIGHTS_KINDS; kind++) pack_once(&l->weights[kind]);
}

/* Turns dy into dx, unless dx.data is NULL. Other threads may be writing dy until the first
 * barrier. */
static void run_layer(const crew *us, const span *part, int64_t index, matrix x, matrix dy,
                      matrix dx) {
    const rnn *p = us->run->plan;
    const rnn_cell *cell = p->shape.cell;
    rnn_layer l;
    layer_open(&l, us, part, index);
    l.dy = dy;
    l.diff_gates = in_scratch(us, p->diff.gates, 0, p->gates_row);
    for (int state = 0; state < cell->states; state++) {
        int64_t row = state_row(p, state);
        l.diff_states[state] = in_scratch(us, p->diff.states[state], index, row);
        if (state == STATE_H || p->shape.peephole)
            l.before[state] = rows_before(us, part, l.history.states[state],
                                          in_scratch(us, p->diff.before[state], 0, row));
    }
    if (part->is_last) begin_layer(&l);
    crew_barrier(us);

    for (int64_t step = part->steps - 1; step >= 0; step--) cell->step_back(&l, step);
    if (us->by_sequence) crew_barrier(us);

    int64_t rows = span_rows(part);
    range gates = {0, cell->gates};
    if (dx.data)
        multiply_share(&l.weights[LAYER], (product_job){l.diff_gates, dx, gates, .rows = rows},
                       share_of(us, rows, p->shape.inputs));
    for (int gate = 0; gate < cell->gates; gate++)
        add_cell_gradient(&l, DRUPE_ARG_DIFF_BIAS, gate, gate_of(&l, l.diff_gates, gate),
                          (matrix){0});
    add_weights_gradient(&l, LAYER, gates, x, l.diff_gates);
    cell->add_gradients(&l);
    crew_barrier(us);

    for (int state = 0; part->is_first && state < cell->states; state++)
        write_states(us, DRUPE_ARG_DIFF_SRC_ITER + state, index, l.diff_states[state]);
}

/* Where the first layer puts its input's gradient for this span and direction. */
static matrix first_dx(const crew *us, const span *part) {
    const rnn *p = us->run->plan;
    if (!us->run->data[DRUPE_ARG_DIFF_SRC_LAYER]) return (matrix){0};
    if (us->direction == 0) return in_scratch(us, p->diff.x, 0, p->x_row);
    matrix all = {region_at(us->run->scratch, p->diff.second_x, 0, 0), p->x_row};
    return from_row(all, part->origin);
}

static void run_stack(const crew *us) {
    const rnn *p = us->run->plan;
    bool writes = us->direction == 0 && us->run->data[DRUPE_ARG_DIFF_SRC_LAYER];
    if (writes) zero_past_lengths(us, DRUPE_ARG_DIFF_SRC_LAYER);
    span part;
    for (int64_t c = span_count(us->run) - 1; c >= 0; c--) {
        find_span(us->run, c, &part);
        int64_t top = p->shape.layers - 1;
        matrix x = in_scratch(us, p->x, 0, p->x_row);
        matrix dy = in_scratch(us, p->diff.y, top % 2, p->h_row);
        read_steps(us, &part, DRUPE_ARG_SRC_LAYER, x);
        read_steps(us, &part, DRUPE_ARG_DIFF_DST_LAYER, dy);
        for (int64_t index = top; index > 0; index--) {
            matrix dx = in_scratch(us, p->diff.y, (index - 1) % 2, p->h_row);
            run_layer(us, &part, index, history_of(us, index - 1, part.origin).states[STATE_H], dy,
                      dx);
            dy = dx;
        }
        run_layer(us, &part, 0, x, dy, first_dx(us, &part));
        if (writes) write_steps(us, &part, DRUPE_ARG_DIFF_SRC_LAYER, first_dx(us, &part));
    }
}

static void add_second_direction(const execution *run, const worker *me) {
    crew all = {run, me, me->index, me->count, .direction = 1};
    span part;
    for (int64_t c = 0; c < span_count(run); c++) {
        crew_barrier(&all);
        find_span(run, c, &part);
        add_to_steps(&all, &part, DRUPE_ARG_DIFF_SRC_LAYER, first_dx(&all, &part),
                     in_scratch(&all, run->plan->x, 0, run->plan->x_row));
    }
}

static void run_on_thread(void *context, const worker *me) {
    const execution *run = context;
    each_direction(run, me, run_stack);
    if (run->plan->shape.directions == 2 && run->data[DRUPE_ARG_DIFF_SRC_LAYER])
        add_second_direction(run, me);
}

drupe_status rnn_run_backward(const drupe_primitive *primitive, void *const *data) {
    const rnn *self = (const rnn *)primitive;
    execution run;
    TRY(execution_begin(&run, self, data));
    const uint32_t *workspace = data[DRUPE_ARG_WORKSPACE];
    for (int64_t n = 0; n < self->shape.batch; n++)
        REQUIRE(workspace[n] == length_mark(&run, n),
                "workspace is not from a forward pass with these lengths (see sequence %" PRId64
                "): pass what the forward pass took and gave",
                n);

    parallel_with_barriers(run.threads, self->cycles, run_on_thread, &run);
    for (const weights_plan *w = self->gradients; w < self->gradients + WEIGHTS_KINDS; w++)
        if (w->gates) zero_padding(self->md[w->arg], data[w->arg]);
    if (data[DRUPE_ARG_DIFF_SRC_LAYER])
        zero_padding(self->md[DRUPE_ARG_DIFF_SRC_LAYER], data[DRUPE_ARG_DIFF_SRC_LAYER]);
    return DRUPE_OK;
}
