/* The LSTM's backward pass: the forward pass's loops, each run from its end. */
#include <inttypes.h>

#include "ops/rnn/product.h"
#include "ops/rnn/sequences.h"
#include "ops/rnn/weights.h"
#include "tensor/copy.h"

/* One layer, during one chunk. */
typedef struct {
    const crew *us;
    const chunk *part;
    int64_t index;
    history was;
    weights weights[WEIGHTS_KINDS];
    grid cells, outputs;   /* this thread's, in a step */
    matrix dy, diff_gates; /* a row for each step of each sequence */
    matrix dh, dc;         /* a row for each sequence, carried from step to step */
} layer;

static void begin_layer(const layer *l) {
    read_states(l->us, DRUPE_ARG_DIFF_DST_ITER, l->index, l->dh);
    read_states(l->us, DRUPE_ARG_DIFF_DST_ITER_C, l->index, l->dc);
    stage_peephole(l->us, l->index);
    for (int kind = 0; kind < WEIGHTS_KINDS; kind++) keep_weights(&l->weights[kind]);
}

/* The gradient of the cell's output is diff_h + more, where more.data may be NULL. */
static void run_cells(const layer *l, int64_t step, matrix diff_h, matrix more) {
    const lstm *p = l->us->run->plan;
    range rows = my_rows(l->cells, step_rows(l->part, step)), strips = l->cells.strips;
    int64_t row = l->part->row[step] + rows.begin, cell = strips.begin * STRIP;
    if (!size_of(rows) || !size_of(strips)) return;
    p->base.backend->f32_lstm_backward(&(lstm_backward_args){
        .rows = size_of(rows),
        .cells = size_of(strips) * STRIP,
        .gate = p->gate * ELEMENT,
        .gates_row = p->gates_row * ELEMENT,
        .state_row = p->c_row * ELEMENT,
        .peephole = staged_peephole(l->us, l->index, cell),
        .c_before = from_row(l->was.c, row_before(l->part, step) + rows.begin).data + cell,
        .gates = from_row(l->was.gates, row).data + cell,
        .c = from_row(l->was.c, row).data + cell,
        .diff_h = from_row(diff_h, rows.begin).data + cell,
        .diff_h_more = more.data ? from_row(more, rows.begin).data + cell : NULL,
        .diff_c = from_row(l->dc, rows.begin).data + cell,
        .diff_gates = from_row(l->diff_gates, row).data + cell,
    });
}

static void run_step(const layer *l, int64_t step) {
    const lstm *p = l->us->run->plan;
    int64_t row = l->part->row[step], rows = step_rows(l->part, step);
    matrix dy = from_row(l->dy, row);
    if (p->shape.projected) {
        matrix unprojected = in_scratch(l->us, p->diff.unprojected, 0, p->c_row);
        add_rows(p->base.backend, dy, l->dh, my_rows(l->outputs, rows), l->outputs.strips);
        meet_in_step(l->us);
        sweep_whole(&l->weights[PROJECTION], (sweep){dy, unprojected, .rows = rows}, l->cells);
        run_cells(l, step, unprojected, (matrix){0});
    } else {
        run_cells(l, step, dy, l->dh);
    }
    meet_in_step(l->us);
    /* The next step needs no meeting, as a thread goes on with the part of dh that it wrote. */
    bool backwards = (l->part->first + step) % 2;
    sweep pass = {from_row(l->diff_gates, row), l->dh, rows, .backwards = backwards};
    sweep_whole(&l->weights[ITER], pass, l->outputs);
}

/* Adds up a gate's gradients times `factors` in row `row` of a parameter of dims (L, D, _, H). */
static void add_cell_gradient(const layer *l, int arg, int row, int gate, matrix factors) {
    const lstm *p = l->us->run->plan;
    float *sums = layer_of(l->us, arg, l->index);
    range mine = my_part(l->us, p->gate / STRIP);
    int64_t cell = mine.begin * STRIP, cells = min64(mine.end * STRIP, p->shape.cells) - cell;
    if (!sums || cells <= 0) return;
    if (factors.data) factors.data += cell;
    sum_columns(p->base.backend, sums + row * p->shape.cells + cell,
                p->accumulate || !l->part->is_last,
                (matrix){l->diff_gates.data + gate * p->gate + cell, l->diff_gates.row}, factors,
                chunk_rows(l->part), cells);
}

static void add_weights_gradient(const layer *l, int kind, matrix inputs, matrix diffs) {
    weights gradient = weights_of(l->us, &l->us->run->plan->gradients[kind], l->index);
    add_gradient(&gradient, inputs, diffs, chunk_rows(l->part), l->part->is_last,
                 l->part->is_first);
}

/* Turns dy, which is complete once the crew has met, into dx, unless dx.data is NULL. */
static void run_layer(const crew *us, const chunk *part, int64_t index, matrix x, matrix dy,
                      matrix dx) {
    const lstm *p = us->run->plan;
    const lstm_shape *s = &p->shape;
    layer l = {
        us,
        part,
        index,
        history_of(us, index, part->origin),
        .cells = step_grid(us, s->cells),
        .outputs = step_grid(us, s->outputs),
        .dy = dy,
        .diff_gates = in_scratch(us, p->diff.gates, 0, p->gates_row),
        .dh = in_scratch(us, p->diff.h, index, p->h_row),
        .dc = in_scratch(us, p->diff.c, index, p->c_row),
    };
    for (int kind = 0; kind < WEIGHTS_KINDS; kind++)
        l.weights[kind] = weights_of(us, &p->weights[kind], index);
    if (part->is_last) begin_layer(&l);
    matrix h_before = rows_before(us, part, l.was.h, in_scratch(us, p->diff.h_before, 0, p->h_row));
    matrix c_before = in_scratch(us, p->diff.c_before, 0, p->c_row);
    if (s->peephole) c_before = rows_before(us, part, l.was.c, c_before);
    meet(us);

    for (int64_t step = part->steps - 1; step >= 0; step--) run_step(&l, step);
    if (us->apart) meet(us);

    int64_t rows = chunk_rows(part);
    if (dx.data)
        sweep_whole(&l.weights[LAYER], (sweep){l.diff_gates, dx, .rows = rows},
                    grid_for(us, rows, s->inputs));
    for (int gate = 0; gate < GATES; gate++)
        add_cell_gradient(&l, DRUPE_ARG_DIFF_BIAS, gate, gate, (matrix){0});
    if (s->peephole) {
        add_cell_gradient(&l, DRUPE_ARG_DIFF_WEIGHTS_PEEPHOLE, 0, 0, c_before);
        add_cell_gradient(&l, DRUPE_ARG_DIFF_WEIGHTS_PEEPHOLE, 1, 1, c_before);
        add_cell_gradient(&l, DRUPE_ARG_DIFF_WEIGHTS_PEEPHOLE, 2, 3, l.was.c);
    }
    add_weights_gradient(&l, LAYER, x, l.diff_gates);
    add_weights_gradient(&l, ITER, h_before, l.diff_gates);
    if (s->projected) add_weights_gradient(&l, PROJECTION, l.was.unprojected, dy);
    meet(us);

    if (!part->is_first) return;
    write_states(us, DRUPE_ARG_DIFF_SRC_ITER, index, l.dh);
    write_states(us, DRUPE_ARG_DIFF_SRC_ITER_C, index, l.dc);
}

/* Where a chunk's part of the crew's direction's diff_src_layer goes. */
static matrix first_dx(const crew *us, const chunk *part) {
    const lstm *p = us->run->plan;
    if (!us->run->data[DRUPE_ARG_DIFF_SRC_LAYER]) return (matrix){0};
    if (us->direction == 0) return in_scratch(us, p->diff.x, 0, p->x_row);
    matrix all = {region_at(us->run->scratch, p->diff.second_x, 0, 0), p->x_row};
    return from_row(all, part->origin);
}

static void run_stack(const crew *us) {
    const lstm *p = us->run->plan;
    bool writes = us->direction == 0 && us->run->data[DRUPE_ARG_DIFF_SRC_LAYER];
    if (writes) zero_past_lengths(us, DRUPE_ARG_DIFF_SRC_LAYER);
    chunk part;
    for (int64_t c = chunk_count(us->run) - 1; c >= 0; c--) {
        find_chunk(us->run, c, &part);
        int64_t top = p->shape.layers - 1;
        matrix x = in_scratch(us, p->x, 0, p->x_row);
        matrix dy = in_scratch(us, p->diff.y, top % 2, p->h_row);
        read_steps(us, &part, DRUPE_ARG_SRC_LAYER, x);
        read_steps(us, &part, DRUPE_ARG_DIFF_DST_LAYER, dy);
        for (int64_t index = top; index > 0; index--) {
            matrix dx = in_scratch(us, p->diff.y, (index - 1) % 2, p->h_row);
            run_layer(us, &part, index, history_of(us, index - 1, part.origin).h, dy, dx);
            dy = dx;
        }
        run_layer(us, &part, 0, x, dy, first_dx(us, &part));
        if (writes) write_steps(us, &part, DRUPE_ARG_DIFF_SRC_LAYER, first_dx(us, &part));
    }
}

static void add_second_direction(const execution *run, const worker *me) {
    crew all = {run, me, me->index, me->count, .direction = 1};
    chunk part;
    for (int64_t c = 0; c < chunk_count(run); c++) {
        meet(&all);
        find_chunk(run, c, &part);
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

drupe_status lstm_run_backward(const drupe_primitive *primitive, void *const *data) {
    const lstm *self = (const lstm *)primitive;
    execution run;
    TRY(execution_begin(&run, self, data));
    const uint32_t *workspace = data[DRUPE_ARG_WORKSPACE];
    for (int64_t n = 0; n < self->shape.batch; n++)
        REQUIRE(workspace[n] == length_mark(&run, n),
                "workspace is not from a forward pass with these lengths (see sequence %" PRId64
                "): pass what the forward pass took and gave",
                n);

    parallel(run.threads, run_on_thread, &run);
    for (const weights_plan *w = self->gradients; w < self->gradients + WEIGHTS_KINDS; w++)
        if (w->gates) zero_padding(self->md[w->arg], data[w->arg]);
    if (data[DRUPE_ARG_DIFF_SRC_LAYER])
        zero_padding(self->md[DRUPE_ARG_DIFF_SRC_LAYER], data[DRUPE_ARG_DIFF_SRC_LAYER]);
    return DRUPE_OK;
}
