/* Backward data is a sweep with the two sides swapped. The forward's weights serve: each panel is
 * transposed into scratch just before it is used. */
#include "ops/conv/direct/sweep.h"
#include "ops/conv/forward.h"
#include "ops/conv/training/training.h"

typedef struct {
    drupe_primitive base;
    conv_problem problem;
    sweep_plan sweep;
    const filtering_plan *training; /* or NULL */
} conv_backward_data;

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const conv_backward_data *self = (const conv_backward_data *)base;
    bool done = false;
    if (self->training) TRY(filtering_run(self->training, data, &done));
    if (done) return DRUPE_OK;
    sweep_args args = {DRUPE_ARG_DIFF_DST, DRUPE_ARG_WEIGHTS, DRUPE_ARG_DIFF_SRC};
    return sweep_run(&(sweep_call){&self->sweep, args, .data = data});
}

static void describe(const drupe_primitive *base, text *out) {
    conv_describe(&((const conv_backward_data *)base)->problem, out);
}

static void explain(const drupe_primitive *base, text *out) {
    const conv_backward_data *self = (const conv_backward_data *)base;
    if (self->training) filtering_explain(self->training, out);
    sweep_explain(&self->sweep, 1, out);
}

static const primitive_class backward_data_class = {"conv_backward_data", run, describe, explain};

drupe_status drupe_conv_backward_data_create(drupe_primitive **out,
                                             const drupe_primitive *forward) {
    const conv_problem *problem;
    if (out) *out = NULL;
    TRY(conv_problem_of(forward, &problem));
    TRY(primitive_new(out, &backward_data_class, sizeof(conv_backward_data), 3));
    conv_backward_data *self = (conv_backward_data *)*out;
    self->base.backend = forward->backend;
    self->problem = *problem;
    primitive_add_arg(*out, DRUPE_ARG_DIFF_DST, ARG_INPUT, &problem->dst);
    primitive_add_arg(*out, DRUPE_ARG_WEIGHTS, ARG_INPUT,
                      drupe_query_md(forward, DRUPE_ARG_WEIGHTS));
    primitive_add_arg(*out, DRUPE_ARG_DIFF_SRC, ARG_OUTPUT, &problem->src);
    self->sweep.epilogue.bias = NO_ARG;
    drupe_status status =
        filtering_plan_new(&self->training, *out, problem, true, &self->sweep.epilogue);
    if (status == DRUPE_OK) status = sweep_plan_pass(&self->sweep, *out, problem, true);
    return primitive_finish(out, status);
}
