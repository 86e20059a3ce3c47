/* Softmax: each line's greatest element, the exponentials and their sum, and a last pass in L1. */
#include "ops/norm/softmax.h"

#include <string.h>

#include "tensor/copy.h"

enum {
    TILE_ELEMENTS = 2048,
    LEAST_COLUMNS = 64, /* so that a tile's rows are a few cache lines long */
};

typedef struct {
    const softmax *self;
    const float *from;
    float *to;
} softmax_job;

/* Turns each line's sum into its reciprocal or, for log-softmax, its logarithm. */
static void finish_sums(const softmax *self, step_output sums) {
    drupe_eltwise kind = DRUPE_ELTWISE_RECIPROCAL;
#ifndef WITHOUT_LOG_SOFTMAX
    if (self->log) kind = DRUPE_ELTWISE_LOG;
#endif
    step_apply_eltwise(self->base.backend, kind, 0, 0, sums);
}

static void of_rows(const softmax *self, const lines_matrix *m, float *scratch) {
    const backend *kernels = self->base.backend;
    int64_t rows = m->to.rows, padded = round_up(rows, LINE);
    float *greatest = scratch, *sums = greatest + padded;
    kernels->f32_row_fold[FOLD_GREATEST](&(row_fold_args){FROM_MATRIX(*m), greatest, 1});
    kernels->f32_row_exp[self->log ? EXP_SUM : EXP_KEEP](
        &(row_exp_args){FROM_MATRIX(*m), TO_MATRIX(*m), greatest, sums, NEXT_MATRIX(*m)});
    finish_sums(self, (step_output){sums, 1, padded, padded});
    if (!self->log) {
        step_apply_binary(kernels, DRUPE_BINARY_MUL, m->to, input_of(m->to),
                          (step_input){sums, 1, true});
        return;
    }
    float *ones = sums + padded;
    for (int64_t r = 0; r < rows; r++) ones[r] = 1, sums[r] = -sums[r];
    kernels->f32_normalize[NORMALIZE_ROWS](&(normalize_args){
        FROM_MATRIX(*m), TO_MATRIX(*m), .means = greatest, ones, sums, NEXT_MATRIX(*m)});
}

static void of_columns(const softmax *self, const lines_matrix *m, float *scratch) {
    const backend *kernels = self->base.backend;
    int64_t columns = m->to.columns, padded = round_up(columns, LINE);
    float *greatest = scratch, *block_sums = greatest + padded;
    step_output sums = {block_sums + padded, 1, columns, 0};
    lines_fold_columns(kernels, FOLD_MAX, m, 1, false, greatest);
    memset(sums.data, 0, columns * ELEMENT);
    for (int64_t row = 0; row < m->to.rows; row += SOFTMAX_BLOCK_ROWS) {
        lines_matrix block = lines_part(m, row, 0, SOFTMAX_BLOCK_ROWS, columns);
        step_apply_binary(kernels, DRUPE_BINARY_SUB, block.to, block.from,
                          (step_input){greatest, 0, false});
        step_input shifted = input_of(block.to);
        if (self->log) block.to.data = sums.data + padded, block.to.stride = columns;
        step_apply(kernels, &(drupe_step){1, .kind = DRUPE_ELTWISE_EXP}, block.to, &shifted);
        block.from = input_of(block.to);
        lines_fold_columns(kernels, FOLD_SUM, &block, 1, false, block_sums);
        step_apply_binary(kernels, DRUPE_BINARY_ADD, sums, input_of(sums),
                          (step_input){block_sums, 0, false});
    }
    finish_sums(self, sums);
    step_apply_binary(kernels, self->log ? DRUPE_BINARY_SUB : DRUPE_BINARY_MUL, m->to,
                      input_of(m->to), input_of(sums));
}

static void run_tiles(const void *context, range tiles, void *scratch) {
    const softmax_job *job = context;
    const lines *plan = &job->self->plan;
    for (int64_t number = tiles.begin; number < tiles.end; number++) {
        loops_tile tile;
        loops_seek(&plan->nest, number, &tile);
        lines_matrix m = lines_at(plan, &tile, job->from, job->to);
        (plan->vertical ? of_columns : of_rows)(job->self, &m, scratch);
    }
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const softmax *self = (const softmax *)base;
    if (!self->load.items) return DRUPE_OK;
    int threads = workload_threads(&self->load);
    int64_t copy_bytes = lines_copy_bytes(&self->plan);
    void *scratch;
    TRY(scratch_take(copy_bytes + workload_scratch(&self->load, threads), &scratch));
    softmax_job job = {.self = self};
    lines_begin(&self->plan, base->backend, self->src, data, scratch, &job.from, &job.to);
    workload_run(&self->load, threads, (char *)scratch + copy_bytes, run_tiles, &job);
    if (self->plan.stages_dst)
        copy_tensor(base->backend, &self->plan.copy, scratch, self->dst, data[DRUPE_ARG_DST]);
    return DRUPE_OK;
}

void softmax_describe(const drupe_primitive *base, text *out) {
    const softmax *self = (const softmax *)base;
    describe_numbers(out, self->src->ndims, self->src->dims);
    text_add(out, " along axis %d%s", self->axis, self->log ? ", log" : "");
}

void softmax_explain(const drupe_primitive *base, text *out) {
    const softmax *self = (const softmax *)base;
    if (self->load.items) lines_explain(&self->plan, out);
    workload_explain(&self->load, "tiles", out);
}

const primitive_class softmax_class = {"softmax", run, softmax_describe,
                                       EXPLAINER(softmax_explain)};

drupe_status softmax_plan(softmax *self) {
    if (!self->src->size) return DRUPE_OK;
    lines *all = &self->plan;
    TRY(lines_plan(all,
                   &(lines_problem){.src = self->src, .dst = self->dst, .axes = 1u << self->axis}));
    int64_t length = all->nest.tile[all->along] = all->nest.extent[all->along];
    int64_t most = div_up(TILE_ELEMENTS, length);
    if (all->vertical) most = round_up(most, LEAST_COLUMNS);
    int64_t count = all->nest.tile[all->across] = min64(most, all->nest.extent[all->across]);
    int64_t arrays = 3 + (all->vertical && self->log ? min64(length, SOFTMAX_BLOCK_ROWS) : 0);
    self->load = (workload){loops_tile_count(&all->nest), 1.5 * md_element_count(self->src),
                            arrays * round_up(count, LINE) * ELEMENT};
    return DRUPE_OK;
}

static drupe_status plan(softmax *self, const drupe_md *given_src, const drupe_md *given_dst,
                         const drupe_softmax_options *options) {
    drupe_md src, dst;
    TRY(operator_input(&src, given_src, "src", false));
    TRY(operator_axis(&self->axis, options->axis, "axis", &src));
    TRY(operator_output(&dst, given_dst, src.ndims, src.dims, &src));
    self->log = options->log;
    self->src = primitive_add_arg(&self->base, DRUPE_ARG_SRC, ARG_INPUT | ARG_MAY_BE_DST, &src);
    self->dst = primitive_add_arg(&self->base, DRUPE_ARG_DST, ARG_OUTPUT, &dst);
    return softmax_plan(self);
}

drupe_status drupe_softmax_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst,
                                  const drupe_softmax_options *options) {
    CHECK_OPTIONS(out, options);
    TRY(primitive_new(out, &softmax_class, sizeof(softmax), 2));
    return primitive_finish(out, plan((softmax *)*out, src, dst, options));
}
