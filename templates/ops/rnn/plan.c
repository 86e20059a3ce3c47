/* Chooses a recurrent primitive's spans, the packing of its weights and its memory. */
#include "ops/rnn/plan.h"

#include <string.h>

#include "gemm/fixed.h"

/* Enough rows that a span's products hide the fetching of their weights. */
enum { SPAN_ROWS = 256 };

/* ---- Memory ---- */

/* The scratch or the workspace, while its regions are being laid out. */
typedef struct {
    double size; /* exact up to the limit, and cannot overflow beyond it */
    int stacks;
} space;

static const double MAX_FLOATS = MAX_BYTES / ELEMENT;

static region reserve(space *memory, double rows, int64_t row, int64_t layers) {
    double start = memory->size, each = rows * row;
    memory->size += each * layers * memory->stacks;
    if (memory->size > MAX_FLOATS) return (region){0};
    return (region){start, each * layers, layers > 1 ? each : 0};
}

static void plan_history(rnn *self, space *memory) {
    const rnn_shape *s = &self->shape;
    double rows = s->training ? s->steps * s->batch : self->span_rows;
    int64_t kept = s->training ? s->layers : 1;
    self->history.gates = reserve(memory, rows, self->gates_row, kept);
    if (s->projected) self->history.unprojected = reserve(memory, rows, self->c_row, kept);
    for (int state = 0; state < s->cell->states; state++) {
        int64_t row = state_row(self, state);
        self->history.states[state] = reserve(memory, s->batch + rows, row, s->layers);
        self->history.states[state].start += s->batch * row;
    }
}

static void plan_diffs(rnn *self, space *scratch) {
    const rnn_shape *s = &self->shape;
    int64_t rows = self->span_rows;
    self->diff.gates = reserve(scratch, rows, self->gates_row, 1);
    if (s->cell->separate_sums) self->diff.recurrent = reserve(scratch, rows, self->gates_row, 1);
    for (int state = 0; state < s->cell->states; state++)
        self->diff.states[state] = reserve(scratch, s->batch, state_row(self, state), s->layers);
    if (step_products(s) > 1) self->diff.inner = reserve(scratch, s->batch, self->c_row, 1);
    self->diff.x = reserve(scratch, rows, self->x_row, 1);
    self->diff.y = reserve(scratch, rows, self->h_row, min64(s->layers, 2));
    self->diff.before[STATE_H] = reserve(scratch, rows, self->h_row, 1);
    if (s->peephole) self->diff.before[STATE_C] = reserve(scratch, rows, self->c_row, 1);
    if (s->directions == 2) {
        scratch->stacks = 1;
        self->diff.second_x = reserve(scratch, s->steps * s->batch, self->x_row, 1);
    }
}

/* ---- Weights ---- */

/* Whether narrow weights are better packed as f32 than widened by the kernels as they load them:
 * if many rows share each load, or if they are used so often that the widening would be the cost.
 */
static bool widens_first(const rnn *self, const drupe_md *md, int64_t uses, int64_t rows) {
    enum { MANY_ROWS = 17, MANY_USES = 8 };
    const target *cpu = self->base.target;
    int64_t bytes = md_element_count(md) / (md->dims[0] * md->dims[1]) * sizeof(float);
    return rows >= MANY_ROWS ||
           (uses >= MANY_USES && bytes <= (cpu->slow_widening ? cpu->l3 / 2 : cpu->l1));
}

/* Plans one argument's packing. A call multiplies by those weights `uses` times, with at most
 * `rows` rows. */
static drupe_status plan_weights(rnn *self, weights_plan *plan, int arg, bool transposed,
                                 int64_t uses, int64_t rows, space *scratch) {
    const drupe_md *md = self->md[arg];
    if (!md) return DRUPE_OK;
    drupe_dtype dtype = widens_first(self, md, uses, rows) ? DRUPE_F32 : md->dtype;
    enum { FEW_ROWS = 4 }; /* in a whole call; too few to pay for a transposition */
    plan->by_dots = transposed && (double)uses * rows <= FEW_ROWS &&
                    md_matches(md, packed_tag(md->ndims, false));
    if (md->kind == MD_FIXED) plan->packed = *md;
    else
        TRY(md_init(&plan->packed, name_of_arg(arg).chars, md->ndims, md->dims, dtype,
                    packed_tag(md->ndims, transposed && !plan->by_dots)));
    int64_t inputs = md->dims[2], outputs = md->dims[md->ndims - 1];
    plan->arg = arg;
    plan->transposed = transposed;
    plan->gates = md->ndims == 5 ? self->shape.cell->gates : 1;
    plan->depth = transposed ? outputs : inputs;
    plan->columns = transposed ? inputs : outputs;
    plan->packing = md_equal(md, &plan->packed) ? IN_PLACE
                    : uses > 1                  ? PACKED_ONCE
                                                : PACKED_BY_PANEL;

    /* With one span, each layer ends before the next starts, so all layers share one packed
     * copy. */
    int64_t layers = self->shape.steps > self->span_steps ? self->shape.layers : 1;
    if (plan->packing == PACKED_ONCE)
        plan->kept = reserve(scratch, 1, plan->packed.strides[1], layers);
    /* A panel of one gate has the other gates' places between its blocks. */
    int64_t blocks = PANEL_BLOCKS * (self->shape.cell->recurrent_products > 1 ? plan->gates : 1);
    if (plan->packing == PACKED_BY_PANEL)
        self->panel_size = max64(self->panel_size, blocks * block_size(plan));
    return DRUPE_OK;
}

static void plan_gradient_depth(rnn *self) {
    const rnn_shape *s = &self->shape;
    int64_t row = row_of(min64(self->span_rows, GRADIENT_ROWS));
    int64_t fit = self->base.target->l2 * 5 / 8 / (row * ELEMENT);
    self->gradient_depth = clamp64(fit, 1, max64(s->inputs, max64(s->cells, s->outputs)));
    self->own_size += (PANEL_BLOCKS * BLOCK + self->gradient_depth) * row;
}

/* A thread rounds the rows of one product at a time. */
static void plan_rounding(rnn *self) {
#ifndef WITHOUT_INT16
    int64_t most = 0;
    for (int kind = 0; kind < WEIGHTS_KINDS; kind++) {
        if (!is_rounded(&self->weights[kind])) continue;
        scratch_area counted = {0};
        fixed_take_rows(&counted, kind == LAYER ? self->span_rows : self->shape.batch,
                        self->weights[kind].depth);
        most = max64(most, counted.used);
    }
    if (!most) return;
    self->own_size += most / ELEMENT;
    self->fixed = gemm_fixed(self->base.target, self->base.backend);
    strcat(self->base.impl, ":int16");
#endif
}

static drupe_status plan_all_weights(rnn *self, space *scratch) {
    static const int args[WEIGHTS_KINDS][2] = {
        [LAYER] = {DRUPE_ARG_WEIGHTS_LAYER, DRUPE_ARG_DIFF_WEIGHTS_LAYER},
        [ITER] = {DRUPE_ARG_WEIGHTS_ITER, DRUPE_ARG_DIFF_WEIGHTS_ITER},
        [PROJECTION] = {DRUPE_ARG_WEIGHTS_PROJECTION, DRUPE_ARG_DIFF_WEIGHTS_PROJECTION},
    };
    int64_t steps = self->shape.steps, spans = div_up(steps, self->span_steps);
    int64_t additions = spans * div_up(self->span_rows, GRADIENT_ROWS);
    for (int kind = 0; kind < WEIGHTS_KINDS; kind++) {
        TRY(plan_weights(self, &self->weights[kind], args[kind][0], self->backward,
                         kind == LAYER ? spans : steps,
                         kind == LAYER ? self->span_rows : self->shape.batch, scratch));
        TRY(plan_weights(self, &self->gradients[kind], args[kind][1], false, additions,
                         self->span_rows, scratch));
    }
    self->own_size = self->panel_size;
    if (self->backward) plan_gradient_depth(self);
    plan_rounding(self);
    return DRUPE_OK;
}

/* Looking ahead pays where reading the weights bounds a step. It changes the rounding, so the
 * choice must not depend on T or the threads. */
static void plan_look_ahead(rnn *self, space *scratch) {
    const rnn_shape *s = &self->shape;
    int64_t bytes = self->weights[ITER].packed.strides[1] * ELEMENT;
    if (self->backward || s->batch != 1 || step_products(s) > 1) return;
    if (is_rounded(&self->weights[ITER]) || bytes < 4 * self->base.target->l1) return;
    self->looks_ahead = true;
    self->early = reserve(scratch, s->cell->gates, self->gate_size, 1);
}

drupe_status rnn_plan(rnn *self) {
    const rnn_shape *s = &self->shape;
    self->gate_size = round_up(s->cells, BLOCK);
    self->x_row = row_of(s->inputs);
    self->gates_row = row_of(GATE_SLOTS * self->gate_size);
    self->c_row = row_of(s->cells);
    self->h_row = row_of(s->outputs);

    /* A span has two steps or more, so that its first does not overwrite the state it reads. */
    int64_t most_steps = clamp64(SPAN_ROWS / max64(s->batch, 1), 2, MAX_SPAN_STEPS);
    self->span_steps = max64(even_piece(s->steps, most_steps), 1);
    self->span_rows = self->span_steps * s->batch;

    space workspace = {round_up(s->batch, BLOCK), s->directions}, scratch = {0, 1};
    self->sequences = reserve(&scratch, div_up(s->batch, BLOCK), 4 * BLOCK, 1);
    scratch.stacks = rnn_splits_directions(self, 2) ? 2 : 1;
    TRY(plan_all_weights(self, &scratch));
    plan_look_ahead(self, &scratch);
    rnn_estimate_work(self);
    plan_history(self, s->training ? &workspace : &scratch);
    self->x = reserve(&scratch, self->span_rows, self->x_row, 1);
    if (s->peephole) self->peephole = reserve(&scratch, PEEPHOLES, self->gate_size, s->layers);
    if (self->backward) plan_diffs(self, &scratch);
    else self->bias = reserve(&scratch, s->cell->biases, self->gate_size, s->layers);
    if (!self->backward && s->cell->separate_sums)
        self->recurrent = reserve(&scratch, s->batch, self->gates_row, 1);
    if (!self->backward && s->direction == DRUPE_DIRECTION_SUM)
        self->spare = reserve(&scratch, self->span_rows, self->h_row, 1);

    REQUIRE(scratch.size <= MAX_FLOATS && workspace.size <= MAX_EXTENT,
            "this is too large for %s: the limits are 2^46 bytes of scratch and 2^42 of workspace",
            s->cell->name);
    self->scratch_size = scratch.size;
    self->workspace_size = workspace.size;
    return DRUPE_OK;
}
