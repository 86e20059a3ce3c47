/* ConvForward and ConvTranspose, with weights of 8 or 16 bits. */
#include "ops/conv/forward.h"
#include "ops/conv/narrow/narrow.h"
#include "tensor/copy.h"

typedef struct {
    drupe_primitive base;
    conv_problem problem;
    narrow_plan plan;
} narrow_forward;

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const narrow_forward *self = (const narrow_forward *)base;
    TRY(narrow_run(&self->plan, data, NULL));
    zero_padding(&self->problem.dst, data[DRUPE_ARG_DST]);
    return DRUPE_OK;
}

static void describe(const drupe_primitive *base, text *out) {
    conv_describe(&((const narrow_forward *)base)->problem, out);
}

static void explain(const drupe_primitive *base, text *out) {
    narrow_explain(&((const narrow_forward *)base)->plan, 1, out);
}

static const primitive_class narrow_class = {"conv_forward", run, describe, EXPLAINER(explain)};

bool is_narrow_primitive(const drupe_primitive *primitive) {
    return primitive->class == &narrow_class;
}

static drupe_status plan(narrow_forward *self, const drupe_post_ops *chain) {
    const conv_problem *problem = &self->problem;
    add_forward_args(&self->base, problem, chain, &problem->dst);
    TRY(epilogue_init(&self->plan.epilogue, &self->base, problem->bias ? DRUPE_ARG_BIAS : NO_ARG,
                      chain, (range){0, chain ? chain->count : 0}, &problem->dst));
    return narrow_plan_init(&self->plan, problem, &self->base);
}

drupe_status narrow_create(drupe_primitive **out, const conv_problem *problem,
                           const drupe_post_ops *chain) {
    if (find_post_op(chain, POST_DEPTHWISE) >= 0)
        return fail(DRUPE_UNSUPPORTED, "post_ops: Depthwise is offered for f32 only, and src is %s",
                    dtype_name(problem->src.dtype));
    REQUIRE(problem->weights.kind != MD_WINOGRAD,
            "weights: they have the layout of Winograd's f32");
    TRY(primitive_new(out, &narrow_class, sizeof(narrow_forward),
                      4 + NARROW_ARGS + (chain ? chain->count : 0)));
    narrow_forward *self = (narrow_forward *)*out;
    self->problem = *problem;
    return primitive_finish(out, plan(self, chain));
}
