/* The backward weights primitive. Its loop nest is in gradient.c. */
#include "ops/conv/explain.h"

typedef struct {
    drupe_primitive base;
    conv_problem problem;
    gradient_plan plans[MOST_GRADIENT_PLANS];
    int plan_count;
} conv_backward_weights;

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const conv_backward_weights *self = (const conv_backward_weights *)base;
    return gradient_run(self->plans, self->plan_count, data);
}

static void describe(const drupe_primitive *base, text *out) {
    conv_describe(&((const conv_backward_weights *)base)->problem, out);
}

static void explain(const drupe_primitive *base, text *out) {
    const conv_backward_weights *self = (const conv_backward_weights *)base;
    for (int i = 0; i < self->plan_count; i++) {
        if (i) text_add(out, "-- then the bias alone\n");
        gradient_explain(&self->plans[i], out);
    }
}

static const primitive_class backward_weights_class = {"conv_backward_weights", run, describe,
                                                       explain};

drupe_status drupe_conv_backward_weights_create(drupe_primitive **out,
                                                const drupe_primitive *forward, int accumulate) {
    const conv_problem *problem;
    if (out) *out = NULL;
    TRY(conv_problem_of(forward, &problem));
    TRY(primitive_new(out, &backward_weights_class, sizeof(conv_backward_weights), 4));
    conv_backward_weights *self = (conv_backward_weights *)*out;
    self->base.backend = forward->backend;
    self->problem = *problem;
    int role = accumulate ? ARG_INPUT | ARG_OUTPUT : ARG_OUTPUT;
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT, &problem->src);
    primitive_add_arg(*out, DRUPE_ARG_DIFF_DST, ARG_INPUT, &problem->dst);
    primitive_add_arg(*out, DRUPE_ARG_DIFF_WEIGHTS, role,
                      drupe_query_md(forward, DRUPE_ARG_WEIGHTS));
    if (problem->bias) {
        drupe_md bias = conv_bias_md(problem);
        primitive_add_arg(*out, DRUPE_ARG_DIFF_BIAS, role, &bias);
    }
    self->plan_count = gradient_plans_init(self->plans, problem, accumulate);
    name_after_kind(*out, &self->plans[0].view);
    return primitive_finish(out, DRUPE_OK);
}
