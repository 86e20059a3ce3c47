/* Runs a map's tiles. */
#include "ops/strided/map.h"

#include <string.h>

/* One thread's place in the work. */
typedef struct {
    const map *plan;
    float *scratch;
    loops_tile tile;
    int64_t rows, columns; /* of the tile, as the kernels see it */
    step_output result;
    uint64_t bars_from_dst; /* the bits of read_later that bar a step's result from dst */
    step_input values[MAP_INPUTS + MAP_STEPS];
    struct {
        const void *from;
        int64_t rows, columns;
    } staged[MAX_TENSORS]; /* what each tensor's slot holds, so that a repeat is not copied again */
} mapper;

static float *slot_at(const mapper *m, int slot) { return m->scratch + slot * m->plan->slot_size; }

static step_input read_input(mapper *m, int tensor, const void *data) {
    const map *plan = m->plan;
    const loops *nest = &plan->nest;
    const int64_t *stride = nest->of[tensor].stride;
    const void *from = loops_at(nest, tensor, data, &m->tile);
    if (plan->tensor_slot[tensor] == NO_SLOT)
        return (step_input){from, plan->flat ? 0 : stride[1], .scalar = !stride[0]};

    loops_tile part = m->tile;
    step_input value = {.data = slot_at(m, plan->tensor_slot[tensor])};
    if (!plan->flat) {
        if (!stride[0]) part.extent[0] = 1, value.scalar = true;
        if (!stride[1]) part.extent[1] = 1;
        else value.stride = part.extent[0];
    }
    typeof(*m->staged) now = {from, m->tile.extent[0], m->rows * m->columns};
    if (memcmp(&now, &m->staged[tensor], sizeof now))
        loops_read(plan->kernels, nest, tensor, part.extent, from, (float *)value.data);
    m->staged[tensor] = now;
    return value;
}

/* Writes each row's one element to all its columns. */
static void spread(const backend *kernels, step_input from, step_output to) {
    int log_width = 63 - __builtin_clzll(min64(to.columns, kernels->lanes));
    kernels->copy_rows[log_width ? ROWS_FILL : ROWS_COPY][log_width](
        &(copy_args){.from = from.data,
                     .to = to.data,
                     .length = to.columns,
                     .rows = to.rows,
                     .from_row = from.stride * ELEMENT,
                     .to_row = to.stride * ELEMENT,
                     .matrices = 1});
}

static bool commutes(const drupe_step *step) {
    if (step->arity == 3) return step->kind == DRUPE_TERNARY_FMA;
    return step->arity == 2 && step->alpha == 1 &&
           (step->kind == DRUPE_BINARY_ADD || step->kind == DRUPE_BINARY_MUL);
}

static void compute(const mapper *m, const drupe_step *step, step_output to) {
    const backend *kernels = m->plan->kernels;
    if (!step->arity) return spread(kernels, (step_input){.data = &step->alpha}, to);
    step_input from[3] = {0};
    for (int i = 0; i < step->arity; i++) from[i] = m->values[step->operands[i]];
    if (from[0].scalar && commutes(step)) from[0] = from[1], from[1] = m->values[step->operands[0]];
    if (from[0].scalar && to.columns > 1) {
        step_output wide = {slot_at(m, m->plan->spare_slot), from[0].stride ? to.rows : 1,
                            to.columns, to.columns};
        spread(kernels, from[0], wide);
        from[0] = (step_input){wide.data, from[0].stride ? to.columns : 0, .scalar = false};
    }
    from[0].scalar = false;
    step_apply(kernels, step, to, from);
}

/* A step before the last is computed only once for the rows or columns that it repeats. */
static step_input compute_value(const mapper *m, int s) {
    const drupe_step *step = &m->plan->steps[s];
    if (!step->arity) return (step_input){&step->alpha, 0, .scalar = true};
    bool one_row = true, scalar = true;
    for (int i = 0; i < step->arity; i++) {
        one_row &= !m->values[step->operands[i]].stride;
        scalar &= m->values[step->operands[i]].scalar;
    }
    int64_t columns = scalar ? 1 : m->columns;
    if (!scalar && (!one_row || m->rows == 1) && !(m->plan->read_later[s] & m->bars_from_dst)) {
        compute(m, step, m->result);
        return (step_input){m->result.data, m->rows == 1 ? 0 : m->result.stride, .scalar = false};
    }
    float *data = slot_at(m, m->plan->step_slot[s]);
    compute(m, step, (step_output){data, one_row ? 1 : m->rows, columns, columns});
    return (step_input){data, one_row ? 0 : columns, scalar};
}

void map_tiles(const void *context, range tiles, void *scratch) {
    const map_job *job = context;
    const map *plan = job->plan;
    const loops *nest = &plan->nest;
    int inputs = plan->input_count, last = plan->step_count - 1;
    mapper m; /* no initialiser, which would clear all the values */
    m.plan = plan, m.scratch = scratch;
    memset(m.staged, 0, nest->tensors * sizeof *m.staged);
    m.bars_from_dst = STAYS_IN_SCRATCH;
    for (int i = 0; i < inputs; i++)
        m.bars_from_dst |= (uint64_t)(job->data[1 + i] == job->data[0]) << i;

    for (int64_t number = tiles.begin; number < tiles.end; number++) {
        loops_seek(nest, number, &m.tile);
        m.rows = 1, m.columns = m.tile.extent[0];
        for (int l = 1; l < nest->count; l++)
            *(plan->flat ? &m.columns : &m.rows) *= m.tile.extent[l];
        for (int i = 0; i < inputs; i++) m.values[i] = read_input(&m, 1 + i, job->data[1 + i]);

        void *dst = loops_at(nest, 0, job->data[0], &m.tile);
        bool staged = plan->tensor_slot[0] != NO_SLOT;
        m.result = (step_output){dst, m.rows, m.columns, nest->of[0].stride[1]};
        if (staged) m.result.data = slot_at(&m, plan->tensor_slot[0]), m.result.stride = m.columns;
        for (int s = 0; s < last; s++) m.values[inputs + s] = compute_value(&m, s);
        compute(&m, &plan->steps[last], m.result);
        if (staged) loops_write(plan->kernels, nest, 0, m.tile.extent, dst, m.result.data);
    }
}
