#include "ops/matmul/matmul.h"

#include <inttypes.h>

#include "ops/conv/int16.h"
#include "ops/conv/permissions.h"
#include "ops/matmul/primitive.h"
#include "primitive/narrow.h"
#include "tensor/copy.h"

void matmul_move_in_sweep(const void *context, int64_t index, void *const *first, void **data) {
    const matmul *self = context;
    matmul_move(&self->problem, &self->base, index, first, data);
}

void matmul_describe_primitive(const drupe_primitive *base, text *out) {
    matmul_describe(&((const matmul *)base)->problem, out);
}

drupe_status matmul_sweep(const matmul *self, sweep_args args, void *const *data) {
    sweep_batch batch = {self->problem.batch_count, matmul_move_in_sweep, self};
    if (batch.count == 0) return DRUPE_OK;
    TRY(sweep_run(&(sweep_call){&self->sweep, args, data, batch.count > 1 ? &batch : NULL}));
    if (batch.count > 1) zero_padding(drupe_query_md(&self->base, args.dst), data[args.dst]);
    return DRUPE_OK;
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    return matmul_sweep((const matmul *)base, FORWARD_ARGS, data);
}

void matmul_explain(const drupe_primitive *base, text *out) {
    const matmul *self = (const matmul *)base;
    int64_t count = self->problem.batch_count;
    text_add(out, "as %" PRId64 " 1x1 convolution(s), whose pixels are the rows of src\n", count);
    sweep_explain(&self->sweep, max64(count, 1), out);
}

const primitive_class matmul_class = {"matmul", run, matmul_describe_primitive,
                                      EXPLAINER(matmul_explain)};

static drupe_status plan(matmul *self, const drupe_post_ops *chain) {
    drupe_primitive *base = &self->base;
    matmul_problem *problem = &self->problem;
    if (problem->weights.kind == MD_ANY) {
        TRY(conv_choose_weights(&problem->each));
#ifndef WITHOUT_INT16
        if (md_element_count(&problem->weights)) TRY(int16_choose(&problem->each, MD_ANY));
#endif
        TRY(matmul_follow_weights(problem));
    }
    conv_problem whole = problem->each;
    whole.src = problem->src, whole.weights = problem->weights;
    add_forward_args(base, &whole, chain, &problem->dst);
    TRY(epilogue_init_viewed(&self->sweep.epilogue, base, whole.bias ? DRUPE_ARG_BIAS : NO_ARG,
                             chain, (range){0, chain ? chain->count : 0}, &problem->dst,
                             problem->dst_axes));
    self->sweep.in_parts = problem->batch_count > 1;
    return sweep_plan_pass(&self->sweep, base, &problem->each, false);
}

static drupe_status check_post_ops(const drupe_post_ops *chain, drupe_dtype dtype) {
    for (int i = 0; chain && i < chain->count; i++) {
        if (dtype == DRUPE_I32)
            return fail(DRUPE_UNSUPPORTED, "post_ops: they are not offered for i32");
        REQUIRE(chain->ops[i].type != POST_DEPTHWISE,
                "post_ops: the depthwise post-op cannot follow a matrix product");
        if (chain->ops[i].type == POST_BINARY)
            TRY(matmul_check_layout(&chain->ops[i].md, name_of_arg(DRUPE_ARG_POST_SRC + i).chars));
    }
    return DRUPE_OK;
}

drupe_status drupe_matmul_create(drupe_primitive **out, const drupe_md *src,
                                 const drupe_md *weights, const drupe_md *dst,
                                 const drupe_matmul_options *options) {
    CHECK_GROWN_OPTIONS(out, drupe_matmul_options, options, precision);
    REQUIRE(src && weights, "%s: the descriptor is NULL", src ? "weights" : "src");
    TRY(check_algorithm(options->algorithm));
    if (options->algorithm == DRUPE_ALGORITHM_WINOGRAD)
        return fail(DRUPE_UNSUPPORTED, "algorithm: Winograd is for 3x3 convolutions");
    unsigned allowed = drupe_algorithms_of(options->algorithm);
    TRY(int16_allow(&allowed, options->algorithm, options->precision));
    return matmul_create(out, src, weights, dst, options, allowed);
}

drupe_status matmul_create(drupe_primitive **out, const drupe_md *src, const drupe_md *weights,
                           const drupe_md *dst, const drupe_matmul_options *options,
                           unsigned allowed) {
    TRY(check_post_ops(options->post_ops, src->dtype));
    drupe_narrow_options types;
    TRY(narrow_options_init(&types, options->narrow, src->dtype, weights->dtype, true));
    matmul_problem problem;
    TRY(matmul_problem_init(&problem, src, weights, dst, types.dst_dtype, options));
    problem.each.cpu = this_target(), problem.each.kernels = problem.each.cpu->backend;
    problem.each.types = types, problem.each.allowed = allowed;
    TRY(check_allowed(&problem.each));
#ifndef WITHOUT_INT16
    TRY(int16_check(&problem.each, weights->kind));
#endif

    const drupe_post_ops *chain = options->post_ops;
    TRY(primitive_new(out, &matmul_class, sizeof(matmul),
                      sweep_arg_count(&problem.each) + (chain ? chain->count : 0)));
    ((matmul *)*out)->problem = problem;
    return primitive_finish(out, plan((matmul *)*out, chain));
}
