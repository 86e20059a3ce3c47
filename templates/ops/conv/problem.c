#include "ops/conv/problem.h"

#include <inttypes.h>
#include <string.h>

#include "gemm/narrow.h"
#include "primitive/narrow.h"

static double lane_use(int64_t count, int lanes) {
    return (double)count / (double)round_up(count, lanes);
}

/* Whether the narrow depthwise can take the layer. Without VNNI it sums bytes in f32, which is
 * exact up to EXACT_TAPS. It also stages all that a pixel's taps span, padding included. */
static bool is_narrow_depthwise(const conv_problem *problem) {
    enum { EXACT_TAPS = (1 << 24) / (255 * 128), MOST_SPANNED = 1 << 14 };
    double spanned = 1;
    for (int j = 0; j < PIXEL_AXES; j++)
        spanned *= (problem->axes[j].taps - 1.0) * problem->axes[j].dilation + 1;
    return problem->allowed & DRUPE_ALLOW_NARROW_DEPTHWISE && problem->ic == 1 &&
           problem->oc == 1 && !problem->transposed && spanned <= MOST_SPANNED &&
           (problem->weights.dtype != DRUPE_I8 || kernel_taps(problem->axes) <= EXACT_TAPS);
}

bool conv_is_lanewise(const conv_problem *problem) {
    if (problem->groups < 2 || problem->ic == 0 || problem->oc == 0 ||
        problem->weights.kind == MD_FIXED)
        return false;
    if (is_narrow(problem)) return is_narrow_depthwise(problem);
    if (problem->weights.dtype != DRUPE_F32 || !(problem->allowed & DRUPE_ALLOW_LANEWISE))
        return false;
    if (problem->ic == 1 && problem->oc == 1) return true;
    /* Shares of the FMA peak. A lanewise kernel loads an operand for each FMA, and needs its
     * channels regrouped; a GEMM wastes lanes, and about two steps for each tap. */
    double lanewise = 0.3 * lane_use(problem->groups, problem->kernels->lanes);
    double gemm =
        lane_use(problem->oc, problem->kernels->lanes) * problem->ic / (problem->ic + 2.0);
    return lanewise > gemm;
}

const backend *conv_kernels(const conv_problem *problem, int64_t outs) {
    const backend *widest = problem->kernels;
    if (is_narrow(problem) || problem->weights.kind == MD_FIXED) return widest;
    int64_t columns = conv_is_lanewise(problem) ? problem->groups : outs;
    return widest->narrower && columns <= widest->narrower->lanes ? widest->narrower : widest;
}

/* Layouts */

/* A dense layout with the axes in `order`, outermost first, and `model`'s blocks. */
static drupe_status dense_layout(drupe_md *md, const char *name, const int64_t *dims,
                                 const int *order, const drupe_md *model) {
    char format[32 * DRUPE_MAX_DIMS], *next = format;
    for (int i = 0; i < model->ndims; i++) {
        bool blocked = false;
        for (int b = 0; b < model->block_count; b++) blocked |= model->blocks[b].axis == order[i];
        *next++ = (char)((blocked ? 'A' : 'a') + order[i]);
    }
    for (int b = 0; b < model->block_count; b++) {
        next = put_number(next, model->blocks[b].size);
        *next++ = (char)('a' + model->blocks[b].axis);
    }
    *next = 0;
    return md_init(md, name, model->ndims, dims, md->dtype, format);
}

drupe_status lay_out_row_major(drupe_md *md, const char *name) {
    int order[DRUPE_MAX_DIMS];
    for (int axis = 0; axis < md->ndims; axis++) order[axis] = axis;
    return dense_layout(md, name, md->dims, order, md);
}

static bool strides_descend(const drupe_md *md, const int *order) {
    int64_t previous = INT64_MAX;
    for (int i = 0; i < md->ndims; i++) {
        if (md->dims[order[i]] == 1) continue;
        if (md->strides[order[i]] > previous) return false;
        previous = md->strides[order[i]];
    }
    return true;
}

drupe_status layout_like(drupe_md *md, const char *name, const int64_t *dims,
                         const drupe_md *model) {
    static const char *const last_tags[] = {"acb", "acdb", "acdeb"};
    static const char *const first_tags[] = {"abc", "abcd", "abcde"};
    int ndims = model->ndims;
    const char *last_tag = last_tags[ndims - 3], *first_tag = first_tags[ndims - 3];
    if (model->kind == MD_ANY || md_matches(model, last_tag))
        return md_init(md, name, ndims, dims, md->dtype, last_tag);
    if (md_matches(model, first_tag)) return md_init(md, name, ndims, dims, md->dtype, first_tag);

    int order[DRUPE_MAX_DIMS];
    for (int i = 0; i < ndims; i++) order[i] = last_tag[i] - 'a';
    if (model->block_count || !strides_descend(model, order))
        for (int i = 0; i < ndims; i++) order[i] = i;
    if (!strides_descend(model, order))
        for (int i = 1; i < ndims; i++)
            for (int j = i; j > 0 && model->strides[order[j]] > model->strides[order[j - 1]]; j--) {
                int outer = order[j];
                order[j] = order[j - 1];
                order[j - 1] = outer;
            }
    return dense_layout(md, name, dims, order, model);
}

/* A vector's weights are one stream, [taps][input channel][lane], so a tile of any width can read
 * them, and so can every pass. */
drupe_status conv_choose_weights(conv_problem *problem) {
    drupe_md model = problem->weights;
    int oc_axis = model.ndims - problem->src.ndims, count = 0, order[DRUPE_MAX_DIMS];
    model.block_count = 1;
    model.blocks[0].axis = conv_is_lanewise(problem) ? 0 : oc_axis;
    model.blocks[0].size = conv_kernels(problem, problem->oc)->lanes;
#ifndef WITHOUT_NARROW
    if (is_narrow(problem) && !conv_is_lanewise(problem)) { /* the terms of a step are neighbours */
        model.blocks[1].axis = oc_axis + 1;
        model.blocks[1].size =
            gemm_narrow(problem->cpu, problem->src.dtype, model.dtype, false).k_pack;
        model.block_count += model.blocks[1].size > 1;
    }
#endif
    int vector_axis = model.blocks[0].axis;
    if (oc_axis) order[count++] = 1 - vector_axis;
    order[count++] = vector_axis;
    for (int axis = oc_axis + 2; axis < model.ndims; axis++) order[count++] = axis;
    order[count] = oc_axis + 1;
    return dense_layout(&problem->weights, "weights", model.dims, order, &model);
}

drupe_md conv_bias_md(const conv_problem *problem) {
    drupe_md md;
    md_init(&md, "bias", 1, &problem->dst.dims[1],
            problem->src.dtype == DRUPE_I32 ? DRUPE_I32 : DRUPE_F32, "a");
    return md;
}

drupe_md conv_swap_channels(const drupe_md *weights, int src_ndims) {
    drupe_md swapped = *weights;
    int first = weights->ndims - src_ndims;
    for (int axis = first; axis < first + 2; axis++) {
        int other = 2 * first + 1 - axis;
        swapped.dims[axis] = weights->dims[other];
        swapped.padded_dims[axis] = weights->padded_dims[other];
        swapped.strides[axis] = weights->strides[other];
        for (int b = 0; b < weights->block_count; b++)
            if (weights->blocks[b].axis == other) swapped.blocks[b].axis = axis;
    }
    if (weights->kind == MD_FIXED) {
        swapped.fixed.column_axis = 2 * first + 1 - weights->fixed.column_axis;
        swapped.fixed.depth_axis = 2 * first + 1 - weights->fixed.depth_axis;
    }
    *swapped.tag = 0;
    return swapped;
}

/* Checks */

static drupe_status check_tensors(const drupe_md *src, const drupe_md *weights) {
    REQUIRE(src, "src: the descriptor is NULL");
    REQUIRE(weights, "weights: the descriptor is NULL");
    REQUIRE(!md_is_opaque(src), "src: it has the layout of Winograd's or int16 weights");
    REQUIRE(src->ndims >= 3 && src->ndims <= 5,
            "src: expected 3 to 5 dims (N, C, and 1 to 3 spatial axes), got %d", src->ndims);
    REQUIRE(weights->ndims == src->ndims || weights->ndims == src->ndims + 1,
            "weights: expected %d dims (OC, IC, kernel...) or %d (G, OC/G, IC/G, kernel...) "
            "as src has %d, got %d",
            src->ndims, src->ndims + 1, src->ndims, weights->ndims);
    return DRUPE_OK;
}

static drupe_status read_option(int64_t *value, const int64_t *values, int axis, const char *name,
                                int64_t least) {
    if (values) *value = values[axis];
    REQUIRE(*value >= least && *value <= MAX_EXTENT,
            "%s: %" PRId64 " on spatial axis %d is outside the limits, %" PRId64 " to 2^40", name,
            *value, axis, least);
    return DRUPE_OK;
}

/* Sizes the output of a transposed axis that is padded by `after`, and lengthened by `extra`. */
static drupe_status transpose_axis(conv_axis *axis, int64_t after, int64_t extra, int index) {
    REQUIRE(extra >= 0 && extra < max64(axis->stride, axis->dilation),
            "output_padding: %" PRId64 " on spatial axis %d must be at least 0, and less than the "
            "stride (%" PRId64 ") or the dilation (%" PRId64 ")",
            extra, index, axis->stride, axis->dilation);
    REQUIRE(axis->in > 0, "src: it is empty on spatial axis %d", index);
    double whole = (axis->in - 1.0) * axis->stride + (axis->taps - 1.0) * axis->dilation + 1;
    REQUIRE(whole <= MAX_EXTENT, "dst: spatial axis %d would exceed the limit of 2^40", index);
    axis->transposed = true;
    axis->out = (int64_t)whole + extra - axis->pad - after;
    REQUIRE(axis->out > 0,
            "padding: %" PRId64 "+%" PRId64 " on spatial axis %d leaves none of its %" PRId64
            " outputs",
            axis->pad, after, index, (int64_t)whole + extra);
    return DRUPE_OK;
}

static drupe_status read_axis(conv_axis *axis, int64_t *after, int index,
                              const drupe_conv_options *options, const int64_t *output_padding) {
    TRY(read_option(&axis->stride, options->stride, index, "stride", 1));
    TRY(read_option(&axis->dilation, options->dilation, index, "dilation", 1));
    TRY(read_option(&axis->pad, options->padding_before, index, "padding", 0));
    *after = axis->pad;
    TRY(read_option(after, options->padding_after, index, "padding", 0));
    REQUIRE(axis->taps > 0, "weights: the kernel is empty on spatial axis %d", index);
    if (output_padding) return transpose_axis(axis, *after, output_padding[index], index);

    int64_t padded = axis->pad + axis->in + *after, reach;
    REQUIRE(!__builtin_mul_overflow(axis->taps - 1, axis->dilation, &reach) && reach < padded,
            "weights: on spatial axis %d, a kernel of %" PRId64 " with dilation %" PRId64
            " is larger than src's %" PRId64 " pixels with padding; add padding",
            index, axis->taps, axis->dilation, padded);
    axis->out = (padded - reach - 1) / axis->stride + 1;
    return DRUPE_OK;
}

drupe_status conv_problem_init(conv_problem *problem, const target *cpu, const drupe_md *src,
                               const drupe_md *weights, const drupe_conv_options *options,
                               const int64_t *output_padding, const drupe_narrow_options *narrow,
                               unsigned allowed) {
    TRY(check_tensors(src, weights));
    int spatial = src->ndims - 2;
    const int64_t *filter = weights->dims + (weights->ndims - src->ndims);
    *problem = (conv_problem){.cpu = cpu,
                              .kernels = cpu->backend,
                              .groups = filter == weights->dims ? 1 : weights->dims[0],
                              .oc = filter[0],
                              .ic = filter[1],
                              .bias = options->bias != 0,
                              .allowed = allowed,
                              .transposed = output_padding,
                              .src = *src,
                              .weights = *weights};
    TRY(narrow_options_init(&problem->types, narrow, src->dtype, weights->dtype, false));
    REQUIRE(problem->groups > 0, "weights: there are 0 groups; expected at least 1");
    REQUIRE(src->dims[1] % problem->groups == 0 && src->dims[1] / problem->groups == problem->ic,
            "weights: they take %" PRId64 " group(s) of %" PRId64
            " input channels, but src has %" PRId64
            " channels; dims are in logical order, (N, C, ...) and (OC, IC, ...), "
            "whatever the layout",
            problem->groups, problem->ic, src->dims[1]);

    int64_t dims[DRUPE_MAX_DIMS] = {src->dims[0]};
    REQUIRE(!__builtin_mul_overflow(problem->groups, problem->oc, &dims[1]),
            "weights: there are more output channels than the limit of 2^40");
    for (int j = 0; j < PIXEL_AXES; j++) problem->axes[j] = pointwise_axis(j ? 1 : src->dims[0]);
    for (int i = 0, j = PIXEL_AXES - spatial; i < spatial; i++, j++) {
        problem->axes[j].in = src->dims[2 + i];
        problem->axes[j].taps = filter[2 + i];
        TRY(read_axis(&problem->axes[j], &problem->pad_after[j], i, options, output_padding));
        dims[2 + i] = problem->axes[j].out;
    }

    if (src->kind == MD_ANY) TRY(layout_like(&problem->src, "src", src->dims, src));
    if (weights->kind == MD_ANY) TRY(conv_choose_weights(problem));
    TRY(md_init(&problem->dst, "dst", src->ndims, dims, problem->types.dst_dtype, "any"));
    if (options->dst_format && strcmp(options->dst_format, "any") != 0)
        TRY(md_init(&problem->dst, "dst_format", src->ndims, dims, problem->types.dst_dtype,
                    options->dst_format));
    if (problem->dst.kind == MD_ANY) TRY(layout_like(&problem->dst, "dst", dims, src));
    return DRUPE_OK;
}

drupe_status accept_dst(drupe_md *chosen, const drupe_md *dst) {
    if (!dst) return DRUPE_OK;
    if (dst->ndims != chosen->ndims || dst->dtype != chosen->dtype || md_is_opaque(dst) ||
        memcmp(dst->dims, chosen->dims, (size_t)dst->ndims * sizeof *dst->dims) != 0) {
        char chars[512];
        text both = {chars, sizeof chars, 0};
        md_describe(dst, &both);
        text_add(&both, ", but the result is ");
        md_describe(chosen, &both);
        return fail(DRUPE_INVALID_ARGUMENT, "dst: it is %s", chars);
    }
    if (dst->kind != MD_ANY) *chosen = *dst;
    return DRUPE_OK;
}

void conv_describe(const conv_problem *problem, text *out) {
    drupe_md tensors[] = {problem->src, conv_given_weights(problem), problem->dst};
    const char *names[] = {"src ", ", weights ", ", dst "};
    for (int i = 0; i < 3; i++) {
        text_add(out, "%s", names[i]);
        *tensors[i].tag = 0; /* one spelling for each layout, as this is a tuning file's key too */
        md_describe(&tensors[i], out);
    }
    int first = PIXEL_AXES + 2 - problem->src.ndims;
    for (int j = first; j < PIXEL_AXES; j++)
        text_add(out, "%s%" PRId64, j == first ? ", stride " : "x", problem->axes[j].stride);
    for (int j = first; j < PIXEL_AXES; j++)
        text_add(out, "%s%" PRId64, j == first ? ", dilation " : "x", problem->axes[j].dilation);
    for (int j = first; j < PIXEL_AXES; j++)
        text_add(out, "%s%" PRId64 "+%" PRId64, j == first ? ", padding " : "x",
                 problem->axes[j].pad, problem->pad_after[j]);
    if (problem->transposed) text_add(out, ", transposed");
}

int find_post_op(const drupe_post_ops *chain, post_op_type type) {
    for (int i = 0; chain && i < chain->count; i++)
        if (chain->ops[i].type == type) return i;
    return -1;
}

void add_forward_args(drupe_primitive *primitive, const conv_problem *problem,
                      const drupe_post_ops *chain, const drupe_md *dst) {
    primitive_add_arg(primitive, DRUPE_ARG_SRC, ARG_INPUT, &problem->src);
    drupe_md weights = conv_given_weights(problem);
    primitive_add_arg(primitive, DRUPE_ARG_WEIGHTS, ARG_INPUT, &weights);
    if (problem->bias) {
        drupe_md bias = conv_bias_md(problem);
        primitive_add_arg(primitive, DRUPE_ARG_BIAS, ARG_INPUT, &bias);
    }
    bool sums = find_post_op(chain, POST_SUM) >= 0;
    primitive_add_arg(primitive, DRUPE_ARG_DST, sums ? ARG_INPUT | ARG_OUTPUT : ARG_OUTPUT, dst);
}
