#include <string.h>

#include "ops/conv/forward.h"
#include "ops/conv/winograd/plan.h"
#include "ops/conv/winograd/winograd.h"

typedef struct {
    drupe_primitive base;
    conv_problem problem;
    winograd_plan plan;
} winograd_forward;

static drupe_status run(const drupe_primitive *base, void *const *data) {
    return winograd_run(&((const winograd_forward *)base)->plan, data);
}

static void describe(const drupe_primitive *base, text *out) {
    conv_describe(&((const winograd_forward *)base)->problem, out);
}

static void explain(const drupe_primitive *base, text *out) {
    winograd_explain(&((const winograd_forward *)base)->plan, out);
}

static const primitive_class winograd_class = {"conv_forward", run, describe, EXPLAINER(explain)};

bool is_winograd(const drupe_primitive *primitive) { return primitive->class == &winograd_class; }

drupe_status winograd_create(drupe_primitive **out, const conv_problem *problem,
                             const drupe_post_ops *chain, winograd_layout layout) {
    drupe_md weights = problem->weights;
    TRY(md_init(&weights, "weights", weights.ndims, weights.dims, DRUPE_F32, "any"));
    TRY(winograd_lay_out(&weights, "weights", layout));

    int post_ops = chain ? chain->count : 0;
    TRY(primitive_new(out, &winograd_class, sizeof(winograd_forward), 4 + post_ops));
    winograd_forward *self = (winograd_forward *)*out;
    self->problem = *problem;
    self->problem.weights = weights;
    add_forward_args(*out, &self->problem, chain, &problem->dst);
    drupe_status status =
        epilogue_init(&self->plan.epilogue, *out, problem->bias ? DRUPE_ARG_BIAS : NO_ARG, chain,
                      (range){0, post_ops}, &problem->dst);
    if (status == DRUPE_OK) winograd_plan_init(&self->plan, problem, layout);
    char *end = put_number(stpcpy(strchr(self->base.impl, 0), ":winograd"), layout.tile);
    if (!layout.line) put_number(stpcpy(end, "x"), layout.tile);
    return primitive_finish(out, status);
}
