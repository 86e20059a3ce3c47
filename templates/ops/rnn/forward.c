/* The forward pass: directions, spans, layers and steps. The cell says what a step does. */
#include "ops/rnn/layer.h"

void layer_open(rnn_layer *l, const crew *us, const span *part, int64_t index) {
    const rnn *p = us->run->plan;
    l->plan = p, l->us = us, l->part = part, l->index = index;
    l->history = history_of(us, index, part->origin);
    l->cells = step_share(us, p->shape.cells);
    l->outputs = step_share(us, p->shape.outputs);
    for (int kind = 0; kind < WEIGHTS_KINDS; kind++)
        l->weights[kind] = weights_of(us, &p->weights[kind], index);
}

/* ---- The bias ---- */

static float *staged_bias(const rnn_layer *l) {
    return in_scratch(l->us, l->plan->bias, l->index, 0).data;
}

const float *recurrent_bias(const rnn_layer *l) {
    return staged_bias(l) + l->plan->shape.cell->gates * l->plan->gate_size;
}

/* Orders the gates' biases as the blocks of weights_layer are. Any further bias follows them. */
static void stage_bias(const rnn_layer *l) {
    const rnn_shape *s = &l->plan->shape;
    const float *bias = layer_of(l->us, DRUPE_ARG_BIAS, l->index);
    float *staged = staged_bias(l);
    int gates = s->cell->gates, interleaved = is_rounded(l->weights[LAYER].plan) ? 0 : gates;
    range mine = my_part(l->us, l->plan->gate_size / BLOCK);
    for (int gate = bias ? 0 : gates; gate < s->cell->biases; gate++) {
        int64_t run = (gate < interleaved ? 1 : size_of(mine)) * BLOCK;
        for (int64_t cell = mine.begin * BLOCK; cell < mine.end * BLOCK; cell += run) {
            int64_t at =
                gate < interleaved ? cell * gates + gate * BLOCK : gate * l->plan->gate_size + cell;
            copy_padded(staged + at, run, bias ? bias + gate * s->cells + cell : NULL,
                        min64(s->cells - cell, run));
        }
    }
}

/* ---- Steps ---- */

typedef void (*finish_function)(const rnn_layer *l, step_tile tile);

/* A step of one sequence is bound by reading weights_iter. This form reads half of it.
 *
 * Cells are finished a block at a time, upwards in even steps and downwards in odd ones. So when a
 * block's turn comes, this step's output is already known for the cells on one side of it. The rows
 * of the weights that belong to those cells (the late rows) are multiplied by it too, for the next
 * step. That step goes the other way, calls them its early rows, and need not read them.
 *
 * Threads that share a step cannot wait for each other's cells, so they read all rows. They add
 * them up in the same order, which keeps the bits the same. */
static void multiply_looking_ahead(const rnn_layer *l, int64_t step, const product_job *job,
                                   finish_function finish) {
    const rnn *p = l->plan;
    const weights *w = &l->weights[ITER];
    drupe_dtype dtype = w->plan->packed.dtype;
    bool alone = l->us->count == 1 || l->us->by_sequence,
         ahead = alone && step + 1 < l->part->steps;
    recurrence_args args = {
        .h = job->a.data,
        .h_next = from_row(l->history.states[STATE_H], step).data,
        .b_block = block_size(w->plan) * dtype_size(dtype),
        .gate = p->gate_size * sizeof(float),
        .early_known = alone && step > 0,
        .add = job->add,
    };
    step_tile mine = my_cells(l, step);
    if (is_empty(mine)) return;
    for (int64_t i = 0; i < size_of(mine.blocks); i++) {
        int64_t block = job->backwards ? mine.blocks.end - 1 - i : mine.blocks.begin + i;
        range own = {block * BLOCK, min64((block + 1) * BLOCK, p->shape.cells)};
        range below = {0, own.begin}, above = {own.end, p->shape.cells};
        range early = job->backwards ? below : above, late = job->backwards ? above : below;
        args.early_first = early.begin, args.early_count = size_of(early);
        args.late_first = late.begin, args.late_count = size_of(late);
        args.own_first = own.begin, args.own_count = size_of(own);
        args.b = gates_panel(w, block);
        args.gates = job->c.data + own.begin;
        args.early = in_scratch(l->us, p->early, 0, 0).data + own.begin * w->plan->gates;
        p->base.backend->f32_recurrence[dtype][w->plan->gates][ahead](&args);
        if (ahead) finish(l, (step_tile){step, mine.rows, {block, block + 1}});
    }
    if (!ahead) finish(l, mine);
}

static void multiply_in_tiles(const rnn_layer *l, int64_t step, product_job *job,
                              finish_function finish) {
    enum { BLOCKS_IN_L1 = 32 }; /* of one row's cells, with all their gates */
    step_tile tile = my_cells(l, step);
    take_rows(&l->weights[ITER], job, tile.rows);
    job->blocks = tile.blocks;
    while (job->rows && size_of(job->blocks)) {
        tile.blocks = multiply_next(&l->weights[ITER], job, div_up(BLOCKS_IN_L1, job->rows));
        finish(l, tile);
    }
}

void recurrent_product(const rnn_layer *l, int64_t step, product_job job, finish_function finish) {
    job.backwards = runs_backwards(l->part, step);
    if (l->plan->looks_ahead) multiply_looking_ahead(l, step, &job, finish);
    else multiply_in_tiles(l, step, &job, finish);
    step_barrier(l->us);
}

/* ---- Layers ---- */

static void begin_layer(const rnn_layer *l) {
    for (int state = 0; state < l->plan->shape.cell->states; state++)
        read_states(l->us, DRUPE_ARG_SRC_ITER + state, l->index,
                    from_row(l->history.states[state], l->part->before));
    stage_bias(l);
    stage_peephole(l->us, l->index);
    pack_once(&l->weights[LAYER]);
    pack_once(&l->weights[PROJECTION]);
}

/* Zeroes the workspace where the layer wrote nothing: past `columns` in each row and, if lengths
 * leave rows unused, past the last span. Like any output, it is then the same in every run. */
static void zero_unused(const rnn_layer *l, matrix kept, int64_t columns) {
    const rnn_shape *s = &l->plan->shape;
    int64_t used = span_rows(l->part), width = round_up(columns, BLOCK);
    range mine = my_part(l->us, l->part->is_last ? s->steps * s->batch - l->part->origin : used);
    for (int64_t r = mine.begin; r < mine.end; r++) {
        int64_t first = r < used ? width : 0;
        copy_padded(from_row(kept, r).data + first, kept.row - first, NULL, 0);
    }
}

static void end_layer(const rnn_layer *l) {
    const rnn_shape *s = &l->plan->shape;
    for (int state = 0; state < s->cell->states; state++) {
        matrix states = l->history.states[state];
        write_last_states(l->us, l->part, DRUPE_ARG_DST_ITER + state, l->index, states);
        if (s->training) zero_unused(l, states, state == STATE_H ? s->outputs : s->cells);
    }
    if (!s->training) return;
    zero_unused(l, l->history.gates, GATE_SLOTS * l->plan->gate_size);
    if (s->projected) zero_unused(l, l->history.unprojected, s->cells);
}

/* Returns the layer's output. Other threads may be writing `x` until the first barrier. */
static matrix run_layer(const crew *us, const span *part, int64_t index, matrix x) {
    const rnn *p = us->run->plan;
    rnn_layer l;
    layer_open(&l, us, part, index);
    if (part->is_first) begin_layer(&l);
    crew_barrier(us);

    product_job inputs = {x,
                          l.history.gates,
                          {0, p->shape.cell->gates},
                          span_rows(part),
                          .bias = us->run->data[DRUPE_ARG_BIAS] ? staged_bias(&l) : NULL};
    /* If steps are split by cells, each thread starts its own cells' sums, and needs no barrier. */
    bool by_cells = l.cells.row_parts == 1;
    share mine = by_cells ? (share){{0, inputs.rows}, l.cells.blocks, 1}
                          : share_of(us, inputs.rows, p->gate_size);
    multiply_share(&l.weights[LAYER], inputs, mine);
    if (part->is_first) pack_once(&l.weights[ITER]); /* last, so that the steps find it cached */
    if (!by_cells) crew_barrier(us);
    for (int64_t step = 0; step < part->steps; step++) {
        p->shape.cell->step(&l, step);
        /* The first step reads the last rows of the span before, which later steps overwrite. */
        if (us->by_sequence && (step == 0 || step == part->steps - 1)) crew_barrier(us);
    }
    end_layer(&l);
    return l.history.states[STATE_H];
}

static void run_stack(const crew *us) {
    const rnn *p = us->run->plan;
    bool adds = p->shape.direction == DRUPE_DIRECTION_SUM && us->direction == 1;
    if (!adds) zero_past_lengths(us, DRUPE_ARG_DST_LAYER);
    span part;
    for (int64_t c = 0; c < span_count(us->run); c++) {
        find_span(us->run, c, &part);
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

drupe_status rnn_run_forward(const drupe_primitive *primitive, void *const *data) {
    execution run;
    TRY(execution_begin(&run, (const rnn *)primitive, data));
    uint32_t *workspace = data[DRUPE_ARG_WORKSPACE];
    int64_t batch = run.plan->shape.batch;
    for (int64_t n = 0; workspace && n < round_up(batch, BLOCK); n++)
        workspace[n] = n < batch ? length_mark(&run, n) : 0;
    parallel_with_barriers(run.threads, run.plan->cycles, run_on_thread, &run);
    return DRUPE_OK;
}
