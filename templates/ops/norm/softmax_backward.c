/* The backward pass of softmax, from its result y and that result's gradient g:
 *
 *     y * (g - sum(g * y)),  or for the logarithm  g - exp(y) * sum(g) */
#include <string.h>

#include "ops/norm/softmax.h"
#include "tensor/copy.h"

typedef struct {
    const softmax *self;
    const float *result, *gradient;
    float *to;
} backward_job;

/* The sum of each line of m->from, as an operand for the whole tile. */
static step_input sum_lines(const softmax *self, const lines_matrix *m, float *scratch) {
    const backend *kernels = self->base.backend;
    if (!self->plan.vertical) {
        kernels->f32_row_fold[FOLD_SUM](&(row_fold_args){FROM_MATRIX(*m), scratch, 1});
        return (step_input){scratch, 1, true};
    }
    step_output sums = {scratch, 1, m->to.columns, 0};
    float *of_block = scratch + round_up(sums.columns, LINE);
    memset(scratch, 0, sums.columns * ELEMENT);
    for (int64_t row = 0; row < m->to.rows; row += SOFTMAX_BLOCK_ROWS) {
        lines_matrix block = lines_part(m, row, 0, SOFTMAX_BLOCK_ROWS, sums.columns);
        lines_fold_columns(kernels, FOLD_SUM, &block, 1, false, of_block);
        step_apply_binary(kernels, DRUPE_BINARY_ADD, sums, input_of(sums),
                          (step_input){of_block, 0, false});
    }
    return input_of(sums);
}

static void run_tiles(const void *context, range tiles, void *scratch) {
    const backward_job *job = context;
    const softmax *self = job->self;
    const backend *kernels = self->base.backend;
    for (int64_t number = tiles.begin; number < tiles.end; number++) {
        loops_tile tile;
        loops_seek(&self->plan.nest, number, &tile);
        lines_matrix m = lines_at(&self->plan, &tile, job->gradient, job->to);
        step_input g = m.from, y = lines_at(&self->plan, &tile, job->result, job->to).from;
        step_input so_far = input_of(m.to);
        if (self->log) {
            step_apply(kernels, &(drupe_step){1, .kind = DRUPE_ELTWISE_EXP}, m.to, &y);
            step_apply_binary(kernels, DRUPE_BINARY_MUL, m.to, so_far,
                              sum_lines(self, &m, scratch));
            step_apply_binary(kernels, DRUPE_BINARY_SUB, m.to, g, so_far);
        } else {
            step_apply_binary(kernels, DRUPE_BINARY_MUL, m.to, g, y);
            m.from = so_far;
            step_apply_binary(kernels, DRUPE_BINARY_SUB, m.to, g, sum_lines(self, &m, scratch));
            step_apply_binary(kernels, DRUPE_BINARY_MUL, m.to, so_far, y);
        }
    }
}

static const float *staged(const softmax *self, const void *data, void *copy) {
    if (!self->plan.stages_src) return data;
    copy_tensor(self->base.backend, self->src, data, &self->plan.copy, copy);
    return copy;
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const softmax *self = (const softmax *)base;
    if (!self->load.items) return DRUPE_OK;
    int threads = workload_threads(&self->load);
    int64_t each = lines_copy_bytes(&self->plan), copies = self->plan.stages_src ? 3 * each : each;
    void *memory;
    TRY(scratch_take(copies + workload_scratch(&self->load, threads), &memory));
    char *scratch = memory;
    backward_job job = {self, staged(self, data[DRUPE_ARG_DST], scratch + copies - each),
                        staged(self, data[DRUPE_ARG_DIFF_DST], scratch + each),
                        self->plan.stages_dst ? memory : data[DRUPE_ARG_DIFF_SRC]};
    workload_run(&self->load, threads, scratch + copies, run_tiles, &job);
    if (self->plan.stages_dst)
        copy_tensor(base->backend, &self->plan.copy, memory, self->dst, data[DRUPE_ARG_DIFF_SRC]);
    return DRUPE_OK;
}

static const primitive_class CLASS = {"softmax_backward", run, softmax_describe, softmax_explain};

drupe_status drupe_softmax_backward_create(drupe_primitive **out, const drupe_primitive *given) {
    TRY(operator_check_forward(out, given, &softmax_class));
    TRY(primitive_new(out, &CLASS, sizeof(softmax), 3));
    const softmax *forward = (const softmax *)given;
    softmax *self = (softmax *)*out;
    self->axis = forward->axis, self->log = forward->log;
    self->src = primitive_add_arg(*out, DRUPE_ARG_DST, ARG_INPUT, forward->dst);
    primitive_add_arg(*out, DRUPE_ARG_DIFF_DST, ARG_INPUT, forward->dst);
    self->dst = primitive_add_arg(*out, DRUPE_ARG_DIFF_SRC, ARG_OUTPUT, forward->src);
    return primitive_finish(out, softmax_plan(self));
}
