/* The LSTM's forward pass. */
#include "ops/rnn/sequences.h"
#include "ops/rnn/weights.h"

/* One layer, during one chunk. */
typedef struct {
    const crew *us;
    const chunk *part;
    int64_t index;
    history is;
    weights weights[WEIGHTS_KINDS];
    grid cells, outputs; /* this thread's, in a step */
} layer;

/* Orders the bias as the strips of weights_layer are. */
static void stage_bias(const layer *l, float *staged) {
    const lstm *p = l->us->run->plan;
    const float *bias = layer_of(l->us, DRUPE_ARG_BIAS, l->index);
    range mine = my_part(l->us, p->gate / STRIP);
    for (int64_t cell = mine.begin * STRIP; bias && cell < mine.end * STRIP; cell += STRIP)
        for (int gate = 0; gate < GATES; gate++)
            copy_padded(staged + cell * GATES + gate * STRIP, STRIP,
                        bias + gate * p->shape.cells + cell, min64(p->shape.cells - cell, STRIP));
}

static void begin_layer(const layer *l, float *bias) {
    read_states(l->us, DRUPE_ARG_SRC_ITER, l->index, from_row(l->is.h, l->part->before));
    read_states(l->us, DRUPE_ARG_SRC_ITER_C, l->index, from_row(l->is.c, l->part->before));
    stage_bias(l, bias);
    stage_peephole(l->us, l->index);
    keep_weights(&l->weights[LAYER]);
    keep_weights(&l->weights[PROJECTION]);
}

static void run_cells(const layer *l, int64_t step, range rows, range strips) {
    const lstm *p = l->us->run->plan;
    int64_t row = l->part->row[step] + rows.begin, cell = strips.begin * STRIP;
    p->base.backend->f32_lstm_forward(&(lstm_forward_args){
        .rows = size_of(rows),
        .cells = size_of(strips) * STRIP,
        .gate = p->gate * ELEMENT,
        .gates_row = p->gates_row * ELEMENT,
        .state_row = p->c_row * ELEMENT,
        .peephole = staged_peephole(l->us, l->index, cell),
        .c_before = from_row(l->is.c, row_before(l->part, step) + rows.begin).data + cell,
        .gates = from_row(l->is.gates, row).data + cell,
        .c = from_row(l->is.c, row).data + cell,
        .h = from_row(l->is.unprojected, row).data + cell,
    });
}

/* A step of one sequence, which is bound by reading weights_iter, and here reads half of it.
 *
 * Cells are finished a strip at a time, upwards in even steps and downwards in odd ones. The rows
 * of a strip's weights that belong to cells already finished ("late") can be multiplied by this
 * step's output too. In the next step, which goes the other way, they are the "early" rows, and
 * need not be read. Threads that share a step cannot wait for each other's cells, so they read all
 * rows, and add them up in the same order. */
static void run_paired_step(const layer *l, int64_t step) {
    const lstm *p = l->us->run->plan;
    const chunk *part = l->part;
    bool down = (part->first + step) % 2, alone = l->us->count == 1;
    bool ahead = alone && step + 1 < part->steps;
    recurrence_args args = {
        .h = from_row(l->is.h, row_before(part, step)).data,
        .h_next = from_row(l->is.h, step).data,
        .b_strip = p->shape.cells * CACHE_LINE,
        .gate = p->gate * ELEMENT,
        .early_known = alone && step > 0,
    };
    range mine = l->cells.strips, row = {0, 1};
    for (int64_t i = 0; i < size_of(mine); i++) {
        int64_t strip = down ? mine.end - 1 - i : mine.begin + i;
        range own = {strip * STRIP, min64((strip + 1) * STRIP, p->shape.cells)};
        range below = {0, own.begin}, above = {own.end, p->shape.cells};
        range early = down ? below : above, late = down ? above : below;
        args.early_first = early.begin, args.early_count = size_of(early);
        args.late_first = late.begin, args.late_count = size_of(late);
        args.own_first = own.begin, args.own_count = size_of(own);
        args.b = gates_panel(&l->weights[ITER], strip);
        args.gates = from_row(l->is.gates, step).data + own.begin;
        args.early = in_scratch(l->us, p->early, 0, 0).data + own.begin * GATES;
        p->base.backend->f32_recurrence[ahead](&args);
        if (ahead) run_cells(l, step, row, (range){strip, strip + 1});
    }
    if (!ahead && size_of(mine)) run_cells(l, step, row, mine);
    meet_in_step(l->us);
}

static void run_step(const layer *l, int64_t step) {
    /* The cell runs whenever there are this many strips of gates, which are then still in L1. */
    const int64_t strips_in_l1 = 128;
    const chunk *part = l->part;
    int64_t row = part->row[step];
    range rows = my_rows(l->cells, step_rows(part, step));
    sweep pass = {
        .a = from_row(l->is.h, row_before(part, step) + rows.begin),
        .c = from_row(l->is.gates, row + rows.begin),
        .rows = size_of(rows),
        .strips = l->cells.strips,
        .backwards = (part->first + step) % 2,
        .add = true,
    };
    while (pass.rows && size_of(pass.strips)) {
        int64_t most = div_up(strips_in_l1 / GATES, pass.rows);
        run_cells(l, step, rows, sweep_on(&l->weights[ITER], &pass, most));
    }
    meet_in_step(l->us);
    if (!l->us->run->plan->shape.projected) return;

    sweep projection = {from_row(l->is.unprojected, row), from_row(l->is.h, row),
                        .rows = step_rows(part, step)};
    sweep_whole(&l->weights[PROJECTION], projection, l->outputs);
    meet_in_step(l->us);
}

/* Zeroes what a part of the workspace has beyond the chunk's columns and, if lengths leave rows
 * unused, beyond the last chunk. Like any output, the workspace is then the same in every run. */
static void blank_unused(const layer *l, matrix kept, int64_t columns) {
    const lstm_shape *s = &l->us->run->plan->shape;
    int64_t used = chunk_rows(l->part), width = round_up(columns, STRIP);
    range mine = my_part(l->us, l->part->is_last ? s->steps * s->batch - l->part->origin : used);
    for (int64_t r = mine.begin; r < mine.end; r++) {
        int64_t first = r < used ? width : 0;
        copy_padded(from_row(kept, r).data + first, kept.row - first, NULL, 0);
    }
}

/* Returns the layer's output. `x` is complete once the crew has met. */
static matrix run_layer(const crew *us, const chunk *part, int64_t index, matrix x) {
    const lstm *p = us->run->plan;
    layer l = {us,
               part,
               index,
               history_of(us, index, part->origin),
               .cells = step_grid(us, p->shape.cells),
               .outputs = step_grid(us, p->shape.outputs)};
    for (int kind = 0; kind < WEIGHTS_KINDS; kind++)
        l.weights[kind] = weights_of(us, &p->weights[kind], index);
    float *bias = in_scratch(us, p->bias, index, 0).data;
    if (part->is_first) begin_layer(&l, bias);
    meet(us);

    sweep inputs = {x, l.is.gates, chunk_rows(part),
                    .bias = us->run->data[DRUPE_ARG_BIAS] ? bias : NULL};
    /* Unless a step's rows are split, a thread begins the very gates that it goes on with. */
    bool goes_on = l.cells.row_parts == 1;
    grid mine = {.rows = {0, inputs.rows}, l.cells.strips, 1};
    sweep_whole(&l.weights[LAYER], inputs, goes_on ? mine : grid_for(us, inputs.rows, p->gate));
    if (part->is_first) keep_weights(&l.weights[ITER]); /* last, so that the steps find it cached */
    if (!goes_on) meet(us);
    for (int64_t step = 0; step < part->steps; step++) {
        (p->paired ? run_paired_step : run_step)(&l, step);
        /* The first step reads the last rows of the chunk before, which later ones overwrite. */
        if (us->apart && (step == 0 || step == part->steps - 1)) meet(us);
    }

    write_last_states(us, part, DRUPE_ARG_DST_ITER, index, l.is.h);
    write_last_states(us, part, DRUPE_ARG_DST_ITER_C, index, l.is.c);
    if (p->shape.training) {
        blank_unused(&l, l.is.gates, GATES * p->gate);
        blank_unused(&l, l.is.c, p->shape.cells);
        blank_unused(&l, l.is.h, p->shape.outputs);
        if (p->shape.projected) blank_unused(&l, l.is.unprojected, p->shape.cells);
    }
    return l.is.h;
}

static void run_stack(const crew *us) {
    const lstm *p = us->run->plan;
    bool adds = p->shape.direction == DRUPE_DIRECTION_SUM && us->direction == 1;
    if (!adds) zero_past_lengths(us, DRUPE_ARG_DST_LAYER);
    chunk part;
    for (int64_t c = 0; c < chunk_count(us->run); c++) {
        find_chunk(us->run, c, &part);
        matrix x = in_scratch(us, p->x, 0, p->x_row);
        read_steps(us, &part, DRUPE_ARG_SRC_LAYER, x);
        for (int64_t index = 0; index < p->shape.layers; index++)
            x = run_layer(us, &part, index, x);
        if (adds)
            add_to_steps(us, &part, DRUPE_ARG_DST_LAYER, x, in_scratch(us, p->spare, 0, x.row));
        else write_steps(us, &part, DRUPE_ARG_DST_LAYER, x);
    }
}

static void run_on_thread(void *run, const worker *me) { each_direction(run, me, run_stack); }

drupe_status lstm_run_forward(const drupe_primitive *primitive, void *const *data) {
    execution run;
    TRY(execution_begin(&run, (const lstm *)primitive, data));
    uint32_t *workspace = data[DRUPE_ARG_WORKSPACE];
    int64_t batch = run.plan->shape.batch;
    for (int64_t n = 0; workspace && n < round_up(batch, STRIP); n++)
        workspace[n] = n < batch ? length_mark(&run, n) : 0;
    parallel(run.threads, run_on_thread, &run);
    return DRUPE_OK;
}
