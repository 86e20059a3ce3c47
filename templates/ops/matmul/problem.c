#include "ops/matmul/problem.h"

#include "tensor/fixed.h"

/* Axes are counted as in dst. A tensor with fewer has size 1 along the first. */
static int own_axis(const drupe_md *md, int ndims, int axis) {
    return axis == NEW_AXIS || axis < ndims - md->ndims ? NEW_AXIS : axis - (ndims - md->ndims);
}

static int64_t dim_along(const drupe_md *md, int ndims, int axis) {
    int own = own_axis(md, ndims, axis);
    return own == NEW_AXIS ? 1 : md->dims[own];
}

static drupe_status refuse_shapes(const drupe_md *src, const drupe_md *weights, const char *why) {
    char chars[768];
    text both = {chars, sizeof chars, 0};
    md_describe(weights, &both);
    text_add(&both, " do not fit src ");
    md_describe(src, &both);
    return fail(DRUPE_INVALID_ARGUMENT, "weights: %s: %s", chars, why);
}

drupe_status matmul_check_layout(const drupe_md *md, const char *name) {
    REQUIRE(!md_is_opaque(md), "%s: it has the layout of Winograd's or int16 weights", name);
    for (int b = 0; b < md->block_count; b++)
        if (md->blocks[b].axis < md->ndims - 2)
            return fail(DRUPE_UNSUPPORTED,
                        "%s: only the last two axes of a matrix product's tensors may be blocked",
                        name);
    return DRUPE_OK;
}

static drupe_status choose_dst(matmul_problem *problem, drupe_dtype dtype, const char *format) {
    const drupe_md *src = &problem->src, *weights = &problem->weights;
    if (src->ndims < 2 || weights->ndims < 2)
        return refuse_shapes(src, weights, "each needs at least 2 dims");
    if (src->dims[src->ndims - 1] != weights->dims[weights->ndims - 2])
        return refuse_shapes(src, weights, "(..., K, N) and (..., M, K) must have the same K");
    int ndims = (int)max64(src->ndims, weights->ndims);
    int64_t dims[DRUPE_MAX_DIMS];
    for (int axis = 0; axis < ndims - 2; axis++) {
        int64_t left = dim_along(src, ndims, axis), right = dim_along(weights, ndims, axis);
        if (left != right && left != 1 && right != 1)
            return refuse_shapes(src, weights, "their leading axes must be equal, or 1");
        dims[axis] = left == 1 ? right : left;
    }
    dims[ndims - 2] = src->dims[src->ndims - 2];
    dims[ndims - 1] = weights->dims[weights->ndims - 1];
    TRY(md_init(&problem->dst, format ? "dst_format" : "dst", ndims, dims, dtype,
                format ? format : "any"));
    return problem->dst.kind == MD_ANY ? lay_out_row_major(&problem->dst, "dst") : DRUPE_OK;
}

static void deal_axes(matmul_problem *problem) {
    const drupe_md *dst = &problem->dst;
    int *axes = problem->dst_axes, free_axis = LAST_AXIS - 1;
    for (int j = 0; j < LAST_AXIS; j++) axes[tensor_axis(j)] = NEW_AXIS;
    axes[tensor_axis(LAST_AXIS)] = dst->ndims - 2;
    axes[CHANNEL_AXIS] = dst->ndims - 1;
    problem->batch_count = md_element_count(dst) > 0;
    for (int axis = dst->ndims - 3; axis >= 0; axis--) {
        if (dst->dims[axis] == 1) continue;
        if (free_axis >= 0 && dim_along(&problem->weights, dst->ndims, axis) == 1) {
            axes[tensor_axis(free_axis--)] = axis;
        } else {
            problem->batch_axes[problem->batch_ndims++] = axis;
            problem->batch_count *= dst->dims[axis];
        }
    }
}

/* The part of a tensor that one product of the batch uses. */
static drupe_md view_one(const matmul_problem *problem, const drupe_md *md, const int *axes) {
    int source[ACTIVATION_AXES];
    for (int i = 0; i < ACTIVATION_AXES; i++) source[i] = own_axis(md, problem->dst.ndims, axes[i]);
    drupe_md view = rearrange(md, ACTIVATION_AXES, source);
    if (problem->batch_count > 1) view.size = md_element_count(&view) * dtype_size(md->dtype);
    *view.tag = 0;
    return view;
}

static drupe_md view_weights(const matmul_problem *problem) {
    int n = problem->dst.ndims - 1;
    drupe_md view =
        view_one(problem, &problem->weights, (int[]){n, n - 1, NEW_AXIS, NEW_AXIS, NEW_AXIS});
    if (view.kind == MD_FIXED) { /* whose axes are the last two, backwards */
        int last = problem->weights.ndims - 1;
        view.fixed.column_axis = last - view.fixed.column_axis;
        view.fixed.depth_axis = last - view.fixed.depth_axis;
    }
    return view;
}

drupe_status matmul_problem_init(matmul_problem *problem, const drupe_md *src,
                                 const drupe_md *weights, const drupe_md *dst,
                                 drupe_dtype dst_dtype, const drupe_matmul_options *options) {
    *problem = (matmul_problem){.src = *src, .weights = *weights};
    TRY(choose_dst(problem, dst_dtype, options->dst_format));
    TRY(accept_dst(&problem->dst, dst));
    TRY(matmul_check_layout(src, "src"));
    if (weights->kind != MD_FIXED) TRY(matmul_check_layout(weights, "weights"));
    TRY(matmul_check_layout(&problem->dst, "dst"));
    if (src->kind == MD_ANY) TRY(lay_out_row_major(&problem->src, "src"));

    deal_axes(problem);
    conv_problem *each = &problem->each;
    *each = (conv_problem){.groups = 1,
                           .ic = src->dims[src->ndims - 1],
                           .oc = weights->dims[weights->ndims - 1],
                           .bias = options->bias != 0,
                           .src = view_one(problem, &problem->src, problem->dst_axes),
                           .weights = view_weights(problem),
                           .dst = view_one(problem, &problem->dst, problem->dst_axes)};
    for (int j = 0; j < PIXEL_AXES; j++)
        each->axes[j] = pointwise_axis(each->dst.dims[tensor_axis(j)]);
    return DRUPE_OK;
}

drupe_status matmul_follow_weights(matmul_problem *problem) {
    const drupe_md *one = &problem->each.weights;
    drupe_md *all = &problem->weights;
    int n = all->ndims - 1, order[DRUPE_MAX_DIMS];
#ifndef WITHOUT_INT16
    if (one->kind == MD_FIXED)
        return fixed_lay_out(all, "weights", (fixed_layout){one->fixed.lanes, n, n - 1});
#endif
    for (int axis = 0; axis < n - 1; axis++) order[axis] = axis;
    order[n - 1] = n, order[n] = n - 1;
    all->kind = MD_STRIDED;
    all->block_count = one->block_count;
    for (int b = 0; b < one->block_count; b++) {
        all->blocks[b].axis = n - one->blocks[b].axis;
        all->blocks[b].size = one->blocks[b].size;
    }
    *all->tag = 0;
    return md_lay_out(all, "weights", order);
}

bool matmul_shares(const matmul_problem *problem, const drupe_md *operand) {
    for (int i = 0; i < problem->batch_ndims; i++)
        if (dim_along(operand, problem->dst.ndims, problem->batch_axes[i]) == 1) return true;
    return false;
}

void matmul_move(const matmul_problem *problem, const drupe_primitive *primitive, int64_t index,
                 void *const *first, void **data) {
    const primitive_arg *args = primitive->args, *end = args + primitive->arg_count;
    for (const primitive_arg *arg = args; arg < end; arg++) data[arg->id] = first[arg->id];
    for (int i = 0; i < problem->batch_ndims && index; i++) {
        int axis = problem->batch_axes[i];
        int64_t at = index % problem->dst.dims[axis];
        index /= problem->dst.dims[axis];
        for (const primitive_arg *arg = args; arg < end; arg++) {
            int own = own_axis(&arg->md, problem->dst.ndims, axis);
            if (own == NEW_AXIS || arg->md.dims[own] == 1 || !data[arg->id]) continue;
            data[arg->id] =
                (char *)data[arg->id] + at * arg->md.strides[own] * dtype_size(arg->md.dtype);
        }
    }
}

void matmul_describe(const matmul_problem *problem, text *out) {
    text_add(out, "src ");
    md_describe(&problem->src, out);
    text_add(out, ", weights ");
    md_describe(&problem->weights, out);
    text_add(out, ", dst ");
    md_describe(&problem->dst, out);
}
