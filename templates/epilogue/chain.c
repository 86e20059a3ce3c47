/* Builds chains of post-ops, and refuses those that no primitive could run. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "epilogue/post_ops.h"

drupe_step post_op_step(post_op_type type, int kind, float alpha, float beta) {
    if (type == POST_ELTWISE) return (drupe_step){1, kind, .alpha = alpha, .beta = beta};
    if (type == POST_SUM) return (drupe_step){2, DRUPE_BINARY_ADD, .alpha = alpha};
    return (drupe_step){2, kind, .alpha = 1};
}

const char *post_step_name(const post_step *step) {
    drupe_step plain = post_op_step(step->type, step->kind, step->alpha, step->beta);
    return step->type == POST_SUM ? "sum" : step_name(&plain);
}

drupe_status drupe_post_ops_create(drupe_post_ops **ops) {
    REQUIRE(ops, "ops is NULL");
    drupe_post_ops *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return fail(DRUPE_OUT_OF_MEMORY, "no memory for a chain of post-ops");
    *ops = fresh;
    return DRUPE_OK;
}

void drupe_post_ops_destroy(drupe_post_ops *ops) { free(ops); }

static drupe_status append(drupe_post_ops *ops, const post_op *op) {
    REQUIRE(ops, "ops is NULL");
    REQUIRE(ops->count < DRUPE_MAX_POST_OPS, "post_ops: a chain holds at most %d post-ops",
            DRUPE_MAX_POST_OPS);
    for (int i = 0; op->type == POST_DEPTHWISE && i < ops->count; i++) {
        REQUIRE(ops->ops[i].type != POST_DEPTHWISE,
                "post_ops[%d] is a second depthwise post-op; a chain holds at most one",
                ops->count);
        REQUIRE(ops->ops[i].type != POST_SUM,
                "post_ops[%d] is a sum post-op before a depthwise post-op; dst is the depthwise "
                "post-op's output, so a sum post-op can only follow it",
                i);
    }
    ops->ops[ops->count++] = *op;
    return DRUPE_OK;
}

drupe_status drupe_post_ops_add_eltwise(drupe_post_ops *ops, drupe_eltwise kind, float alpha,
                                        float beta) {
    TRY(step_check(&(drupe_step){1, kind, .alpha = alpha, .beta = beta}));
    post_op op = {.type = POST_ELTWISE, .kind = kind, .alpha = alpha, .beta = beta};
    return append(ops, &op);
}

drupe_status drupe_post_ops_add_sum(drupe_post_ops *ops, float scale) {
    REQUIRE(isfinite(scale), "the sum post-op needs a finite scale, not %g", scale);
    return append(ops, &(post_op){.type = POST_SUM, .alpha = scale});
}

drupe_status drupe_post_ops_add_binary_quantized(drupe_post_ops *ops, drupe_binary kind,
                                                 const drupe_md *md, float scale, int zero_point) {
    TRY(step_check(&(drupe_step){.arity = 2, .kind = kind}));
    REQUIRE(md, "md is NULL");
    REQUIRE(!md_is_opaque(md),
            "the binary post-op's md is that of Winograd or int16 weights, which are opaque");
    TRY(refuse_i64(md->dtype, "the binary post-op's operand"));
    REQUIRE(dtype_size(md->dtype) == 1 || (scale == 1 && zero_point == 0),
            "the binary post-op's scale and zero_point need an operand of u8 or i8, not %s",
            dtype_name(md->dtype));
    REQUIRE(isnormal(scale) && scale > 0,
            "the binary post-op needs a positive, finite scale, not %g", scale);
    int least = md->dtype == DRUPE_I8 ? -128 : 0;
    REQUIRE(least <= zero_point && zero_point <= least + 255,
            "the binary post-op's zero_point is %d, but %s is from %d to %d", zero_point,
            dtype_name(md->dtype), least, least + 255);
    return append(ops,
                  &(post_op){POST_BINARY, kind, .alpha = scale, .beta = zero_point, .md = *md});
}

drupe_status drupe_post_ops_add_binary(drupe_post_ops *ops, drupe_binary kind, const drupe_md *md) {
    return drupe_post_ops_add_binary_quantized(ops, kind, md, 1, 0);
}

static drupe_status check_range(const char *name, int64_t value, int least) {
    REQUIRE(least <= value && value <= MAX_EXTENT,
            "the depthwise post-op's %s is %" PRId64 "; it must be from %d to %" PRId64, name,
            value, least, MAX_EXTENT);
    return DRUPE_OK;
}

drupe_status drupe_post_ops_add_depthwise_padded(drupe_post_ops *ops, int64_t kernel,
                                                 int64_t stride, const int64_t *before,
                                                 const int64_t *after, int bias) {
    TRY(check_range("kernel", kernel, 1));
    TRY(check_range("stride", stride, 1));
    REQUIRE(before && after, "the depthwise post-op's padding is NULL");
    for (int axis = 0; axis < 2; axis++) {
        TRY(check_range("padding", before[axis], 0));
        TRY(check_range("padding", after[axis], 0));
    }
    return append(ops, &(post_op){.type = POST_DEPTHWISE,
                                  .kernel = kernel,
                                  .stride = stride,
                                  .before = {before[0], before[1]},
                                  .after = {after[0], after[1]},
                                  .bias = bias});
}

drupe_status drupe_post_ops_add_depthwise(drupe_post_ops *ops, int64_t kernel, int64_t stride,
                                          int64_t padding, int bias) {
    const int64_t even[] = {padding, padding};
    return drupe_post_ops_add_depthwise_padded(ops, kernel, stride, even, even, bias);
}
