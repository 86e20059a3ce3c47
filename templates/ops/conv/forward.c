#include "ops/conv/forward.h"

#include "ops/conv/depthwise/fused_depthwise.h"
#include "ops/conv/direct/sweep.h"
#include "ops/conv/int16.h"
#include "ops/conv/training/training.h"
#include "ops/conv/winograd/winograd.h"

typedef struct {
    drupe_primitive base;
    conv_problem problem;
    sweep_plan sweep;
    const filtering_plan *training; /* or NULL */
} conv_forward;

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const conv_forward *self = (const conv_forward *)base;
#ifndef WITHOUT_TRAINING
    bool done = false;
    if (self->training) TRY(filtering_run(self->training, data, &done));
    if (done) return DRUPE_OK;
#endif
    return sweep_run(&(sweep_call){&self->sweep, FORWARD_ARGS, .data = data});
}

static void describe(const drupe_primitive *base, text *out) {
    conv_describe(&((const conv_forward *)base)->problem, out);
}

static void explain(const drupe_primitive *base, text *out) {
    const conv_forward *self = (const conv_forward *)base;
#ifndef WITHOUT_TRAINING
    if (self->training) filtering_explain(self->training, out);
#endif
    sweep_explain(&self->sweep, 1, out);
}

static const primitive_class forward_class = {"conv_forward", run, describe, EXPLAINER(explain)};

static drupe_status sweep_create(drupe_primitive **out, const conv_problem *problem,
                                 const drupe_post_ops *chain) {
    if (find_post_op(chain, POST_DEPTHWISE) >= 0)
        return fail(DRUPE_UNSUPPORTED,
                    "post_ops: the depthwise post-op is offered for f32 only, and src is %s",
                    dtype_name(problem->src.dtype));
    REQUIRE(!is_narrow(problem) || problem->weights.kind != MD_WINOGRAD,
            "weights: they have the layout of Winograd's f32");
    int post_ops = chain ? chain->count : 0;
    TRY(primitive_new(out, &forward_class, sizeof(conv_forward),
                      sweep_arg_count(problem) + post_ops));
    conv_forward *self = (conv_forward *)*out;
    self->problem = *problem;
    add_forward_args(*out, problem, chain, &problem->dst);
    drupe_status status =
        epilogue_init(&self->sweep.epilogue, *out, problem->bias ? DRUPE_ARG_BIAS : NO_ARG, chain,
                      (range){0, post_ops}, &problem->dst);
#ifndef WITHOUT_TRAINING
    if (status == DRUPE_OK)
        status = filtering_plan_new(&self->training, *out, problem, false, &self->sweep.epilogue);
#endif
    if (status == DRUPE_OK) status = sweep_plan_pass(&self->sweep, *out, problem, false);
    return primitive_finish(out, status);
}

drupe_status direct_create(drupe_primitive **out, const conv_problem *problem,
                           const drupe_post_ops *chain) {
#ifndef WITHOUT_NARROW
    if (is_narrow(problem)) return sweep_create(out, problem, chain);
#endif
#ifndef WITHOUT_TILES
    if (!is_narrow(problem)) return sweep_create(out, problem, chain);
#endif
    return fail_left_out("the direct algorithm");
}

drupe_status drupe_conv_forward_create(drupe_primitive **out, const drupe_md *src,
                                       const drupe_md *weights, const drupe_conv_options *options) {
    return drupe_conv_forward_create_into(out, src, weights, NULL, options, NULL);
}

drupe_status drupe_conv_forward_create_into(drupe_primitive **out, const drupe_md *src,
                                            const drupe_md *weights, const drupe_md *dst,
                                            const drupe_conv_options *options,
                                            const drupe_narrow_options *narrow) {
    drupe_conv_extras extras = {sizeof extras, .narrow = narrow};
    return drupe_conv_forward_create_with(out, src, weights, dst, options, &extras);
}

drupe_status drupe_conv_forward_create_with(drupe_primitive **out, const drupe_md *src,
                                            const drupe_md *weights, const drupe_md *dst,
                                            const drupe_conv_options *options,
                                            const drupe_conv_extras *extras) {
    static const drupe_conv_options defaults;
    CHECK_OPTIONS(out, extras);
    if (!options) options = &defaults;
    TRY(check_algorithm(options->algorithm));
    unsigned allowed = drupe_algorithms_of(options->algorithm);
    TRY(int16_allow(&allowed, options->algorithm, extras->precision));
    return conv_create(out, src, weights, dst, options, extras->narrow, allowed);
}

drupe_status conv_create(drupe_primitive **out, const drupe_md *src, const drupe_md *weights,
                         const drupe_md *dst, const drupe_conv_options *options,
                         const drupe_narrow_options *narrow, unsigned allowed) {
    conv_problem problem;
    TRY(conv_problem_init(&problem, this_target(), src, weights, options, NULL, narrow, allowed));
    const drupe_post_ops *chain = options->post_ops;
    if (chain && chain->count && src->dtype == DRUPE_I32)
        return fail(DRUPE_UNSUPPORTED, "post_ops: they are offered for f32 only, and src is i32");
    TRY(check_allowed(&problem));
#ifndef WITHOUT_INT16
    TRY(int16_check(&problem, weights->kind));
#endif
    int depthwise = is_narrow(&problem) ? -1 : find_post_op(chain, POST_DEPTHWISE);
    if (depthwise < 0) TRY(accept_dst(&problem.dst, dst));
#ifndef WITHOUT_WINOGRAD
    winograd_layout winograd = {0};
    if (!is_narrow(&problem)) TRY(winograd_choose(&winograd, &problem, weights, chain));
    if (winograd.tile) return winograd_create(out, &problem, chain, winograd);
#endif
#ifndef WITHOUT_INT16
    if (depthwise < 0) TRY(int16_choose(&problem, weights->kind));
    else if (weights->kind == MD_FIXED)
        return fail(DRUPE_UNSUPPORTED,
                    "post_ops: the depthwise post-op needs weights that are not rounded");
#endif
    if (depthwise < 0) return direct_create(out, &problem, chain);
#ifndef WITHOUT_POST_DEPTHWISE
    return fused_depthwise_create(out, &problem, dst, options, depthwise);
#else
    return fail_left_out("the depthwise post-op");
#endif
}

drupe_status conv_problem_of(const drupe_primitive *forward, const conv_problem **problem) {
    REQUIRE(forward, "forward: the primitive is NULL");
    const conv_forward *self = (const conv_forward *)forward;
    if (forward->class == &forward_class && is_narrow(&self->problem))
        return fail(DRUPE_UNSUPPORTED,
                    "forward: backward passes are offered for f32 only, not for 8 or 16 bits");
    if (forward->class == &forward_class && self->problem.allowed & DRUPE_ALLOW_INT16)
        return fail(DRUPE_UNSUPPORTED,
                    "forward: precision DRUPE_PRECISION_INT16 has no backward passes");
    REQUIRE(!is_winograd(forward),
            "forward: it runs Winograd's algorithm, but a backward pass needs a direct forward "
            "convolution with no post-ops; create it with the algorithm DRUPE_ALGORITHM_DIRECT or "
            "DRUPE_ALGORITHM_TRAINING");
    REQUIRE(forward->class == &forward_class && self->sweep.epilogue.count == 0,
            "forward: a backward pass needs a direct forward convolution with no post-ops");
    if (self->problem.src.dtype != DRUPE_F32)
        return fail(DRUPE_UNSUPPORTED,
                    "forward: backward passes are offered for f32 only, not i32");
    *problem = &self->problem;
    return DRUPE_OK;
}
