/* Chooses an LSTM's chunks, the homes of its weights, its memory and its threads. */
#include "ops/rnn/plan.h"

#include "threads/threads.h"

/* Enough rows that a chunk's products hide the fetching of their weights. */
enum { CHUNK_ROWS = 256 };

/* ---- Memory ---- */

typedef struct {
    double size; /* exact up to the limit, and cannot overflow beyond it */
    int stacks;
} arena;

static const double MAX_FLOATS = MAX_BYTES / ELEMENT;

static region reserve(arena *memory, double rows, int64_t row, int64_t layers) {
    double start = memory->size, each = rows * row;
    memory->size += each * layers * memory->stacks;
    if (memory->size > MAX_FLOATS) return (region){0};
    return (region){start, each * layers, layers > 1 ? each : 0};
}

static void plan_history(lstm *self, arena *memory) {
    const lstm_shape *s = &self->shape;
    double rows = s->training ? s->steps * s->batch : self->chunk_rows;
    int64_t kept = s->training ? s->layers : 1;
    self->history.gates = reserve(memory, rows, self->gates_row, kept);
    if (s->projected) self->history.unprojected = reserve(memory, rows, self->c_row, kept);
    self->history.c = reserve(memory, s->batch + rows, self->c_row, s->layers);
    self->history.h = reserve(memory, s->batch + rows, self->h_row, s->layers);
    self->history.c.start += s->batch * self->c_row;
    self->history.h.start += s->batch * self->h_row;
}

static void plan_diffs(lstm *self, arena *scratch) {
    const lstm_shape *s = &self->shape;
    int64_t rows = self->chunk_rows;
    self->diff.gates = reserve(scratch, rows, self->gates_row, 1);
    self->diff.c = reserve(scratch, s->batch, self->c_row, s->layers);
    self->diff.h = reserve(scratch, s->batch, self->h_row, s->layers);
    if (s->projected) self->diff.unprojected = reserve(scratch, s->batch, self->c_row, 1);
    self->diff.x = reserve(scratch, rows, self->x_row, 1);
    self->diff.y = reserve(scratch, rows, self->h_row, min64(s->layers, 2));
    self->diff.h_before = reserve(scratch, rows, self->h_row, 1);
    if (s->peephole) self->diff.c_before = reserve(scratch, rows, self->c_row, 1);
    if (s->directions == 2) {
        scratch->stacks = 1;
        self->diff.second_x = reserve(scratch, s->steps * s->batch, self->x_row, 1);
    }
}

/* ---- Weights ---- */

/* `uses` is how often a call goes through them. */
static drupe_status plan_weights(lstm *self, weights_plan *plan, int arg, bool transposed,
                                 int64_t uses, arena *scratch) {
    const drupe_md *md = self->md[arg];
    if (!md) return DRUPE_OK;
    TRY(md_init(&plan->strips, "an LSTM's weights", md->ndims, md->dims, DRUPE_F32,
                strips_tag(md->ndims, transposed)));
    int64_t inputs = md->dims[2], outputs = md->dims[md->ndims - 1];
    plan->arg = arg;
    plan->transposed = transposed;
    plan->gates = md->ndims == 5 ? GATES : 1;
    plan->depth = transposed ? outputs : inputs;
    plan->columns = transposed ? inputs : outputs;
    plan->home = md_equal(md, &plan->strips) ? IN_PLACE : uses > 1 ? KEPT : PER_PANEL;

    /* With one chunk, a layer is done with before the next starts. */
    int64_t layers = self->shape.steps > self->chunk_steps ? self->shape.layers : 1;
    if (plan->home == KEPT) plan->kept = reserve(scratch, 1, plan->strips.strides[1], layers);
    if (plan->home == PER_PANEL)
        self->panel_size = max64(self->panel_size, plan->depth * PANEL * STRIP);
    return DRUPE_OK;
}

static void plan_gradient_blocks(lstm *self) {
    const lstm_shape *s = &self->shape;
    int64_t row = row_of(min64(self->chunk_rows, GRADIENT_ROWS));
    int64_t fit = this_target()->l2 * 5 / 8 / (row * ELEMENT);
    self->gradient_depth = clamp64(fit, 1, max64(s->inputs, max64(s->cells, s->outputs)));
    self->own_size += (PANEL * STRIP + self->gradient_depth) * row;
}

static drupe_status plan_all_weights(lstm *self, arena *scratch) {
    static const int args[WEIGHTS_KINDS][2] = {
        [LAYER] = {DRUPE_ARG_WEIGHTS_LAYER, DRUPE_ARG_DIFF_WEIGHTS_LAYER},
        [ITER] = {DRUPE_ARG_WEIGHTS_ITER, DRUPE_ARG_DIFF_WEIGHTS_ITER},
        [PROJECTION] = {DRUPE_ARG_WEIGHTS_PROJECTION, DRUPE_ARG_DIFF_WEIGHTS_PROJECTION},
    };
    int64_t steps = self->shape.steps, chunks = div_up(steps, self->chunk_steps);
    int64_t pieces = chunks * div_up(self->chunk_rows, GRADIENT_ROWS);
    for (int kind = 0; kind < WEIGHTS_KINDS; kind++) {
        TRY(plan_weights(self, &self->weights[kind], args[kind][0], self->backward,
                         kind == LAYER ? chunks : steps, scratch));
        TRY(plan_weights(self, &self->gradients[kind], args[kind][1], false, pieces, scratch));
    }
    self->own_size = self->panel_size;
    if (self->backward) plan_gradient_blocks(self);
    return DRUPE_OK;
}

/* Pairs pay where reading the weights bounds a step. They change the rounding, so the choice must
 * not depend on T or the threads. */
static void plan_pairs(lstm *self, arena *scratch) {
    const lstm_shape *s = &self->shape;
    int64_t bytes = self->weights[ITER].strips.strides[1] * ELEMENT;
    if (self->backward || s->batch != 1 || s->projected || bytes < 4 * this_target()->l1) return;
    self->paired = true;
    self->early = reserve(scratch, GATES, self->gate, 1);
}

/* ---- Threads ---- */

static double step_weights(const lstm *self) {
    return (double)self->shape.outputs * self->gate * (GATES + self->shape.projected);
}

static void estimate_cycles(lstm *self) {
    const lstm_shape *s = &self->shape;
    const double cycles_per_cell = 6;
    double per_weight = s->batch / (2.0 * self->base.backend->lanes);
    double layer_weights = (double)s->inputs * self->gate * GATES;
    double all_bytes = (layer_weights + step_weights(self)) * s->layers * s->directions * ELEMENT;
    double cycles_to_read_a_weight = all_bytes <= this_target()->l2 * 3 / 4 ? 0.1 : 0.15;
    self->step_cycles = step_weights(self) * (per_weight + cycles_to_read_a_weight) +
                        cycles_per_cell * s->batch * self->gate;
    double layer = s->steps * (self->step_cycles + layer_weights * per_weight) +
                   layer_weights * cycles_to_read_a_weight;
    self->cycles = layer * s->layers * s->directions * (self->backward ? 2 : 1);
}

bool lstm_splits_directions(const lstm *self, int threads) {
    /* To add the directions' outputs later would take scratch for all steps. */
    bool in_turn = !self->backward && self->shape.direction == DRUPE_DIRECTION_SUM;
    return self->shape.directions == 2 && threads % 2 == 0 && !in_turn;
}

/* Each of them reads all the weights, so these must be cached, and serve a few rows. */
static int64_t most_threads_apart(const lstm *self) {
    const int64_t rows_each = 3;
    bool cached = step_weights(self) * ELEMENT <= this_target()->l2 / 2;
    return cached ? self->shape.batch / rows_each : 0;
}

bool lstm_splits_sequences(const lstm *self, int threads) {
    return threads > 1 && threads <= most_threads_apart(self);
}

int lstm_threads(const lstm *self) {
    /* Against starting threads, a meeting after each step costs a fraction. Working apart costs a
     * multiple, as rows pass from one thread's cache to another's before and after the steps. */
    const double meeting = 1 / 3., apart = 6;
    int stacks = lstm_splits_directions(self, 2) ? 2 : 1;
    int64_t by_cells = threads_for(self->step_cycles / meeting);
    int64_t by_rows = min64(threads_for(self->cycles / stacks / apart), most_threads_apart(self));
    return min64(threads_for(self->cycles), max64(by_cells, by_rows) * stacks);
}

drupe_status lstm_plan(lstm *self) {
    const lstm_shape *s = &self->shape;
    self->gate = round_up(s->cells, STRIP);
    self->x_row = row_of(s->inputs);
    self->gates_row = row_of(GATES * self->gate);
    self->c_row = row_of(s->cells);
    self->h_row = row_of(s->outputs);

    /* With two steps or more, a chunk's first does not overwrite the last of the chunk before. */
    int64_t most_steps = clamp64(CHUNK_ROWS / max64(s->batch, 1), 2, MAX_CHUNK_STEPS);
    self->chunk_steps = max64(even_piece(s->steps, most_steps), 1);
    self->chunk_rows = self->chunk_steps * s->batch;
    estimate_cycles(self);

    arena workspace = {round_up(s->batch, STRIP), s->directions}, scratch = {0, 1};
    self->sequences = reserve(&scratch, div_up(s->batch, STRIP), 4 * STRIP, 1);
    scratch.stacks = lstm_splits_directions(self, 2) ? 2 : 1;
    TRY(plan_all_weights(self, &scratch));
    plan_pairs(self, &scratch);
    plan_history(self, s->training ? &workspace : &scratch);
    self->x = reserve(&scratch, self->chunk_rows, self->x_row, 1);
    if (s->peephole) self->peephole = reserve(&scratch, PEEPHOLES, self->gate, s->layers);
    if (self->backward) plan_diffs(self, &scratch);
    else self->bias = reserve(&scratch, GATES, self->gate, s->layers);
    if (!self->backward && s->direction == DRUPE_DIRECTION_SUM)
        self->spare = reserve(&scratch, self->chunk_rows, self->h_row, 1);

    REQUIRE(scratch.size <= MAX_FLOATS && workspace.size <= MAX_EXTENT,
            "the LSTM is too large: the limits are 2^46 bytes of scratch and 2^42 of workspace");
    self->scratch_size = scratch.size;
    self->workspace_size = workspace.size;
    return DRUPE_OK;
}
