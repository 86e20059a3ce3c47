/* A transposed convolution is a direct one whose axes are `transposed`: the stride deals its
 * outputs into phases, each with taps of its own, so no inserted zero is multiplied. */
#include <inttypes.h>

#include "ops/conv/forward.h"
#include "ops/conv/int16.h"

static drupe_status check_tensors(const drupe_md *src, const drupe_md *weights) {
    REQUIRE(src, "src: the descriptor is NULL");
    REQUIRE(weights, "weights: the descriptor is NULL");
    REQUIRE(src->ndims >= 3 && src->ndims <= 5,
            "src: expected 3 to 5 dims (N, C, and 1 to 3 spatial axes), got %d", src->ndims);
    int grouped = weights->ndims - src->ndims;
    REQUIRE(grouped == 0 || grouped == 1,
            "weights: expected %d dims (IC, OC, kernel...) or %d (G, IC/G, OC/G, kernel...) "
            "as src has %d, got %d",
            src->ndims, src->ndims + 1, src->ndims, weights->ndims);
    REQUIRE(weights->kind != MD_WINOGRAD, "weights: they have the layout of Winograd's weights");
    int64_t groups = grouped ? weights->dims[0] : 1, each = weights->dims[grouped];
    REQUIRE((double)groups * each == src->dims[1],
            "weights: they take %" PRId64 " group(s) of %" PRId64
            " input channels, but src has %" PRId64
            " channels; dims are in logical order, (N, C, ...) and (IC, OC, ...), "
            "whatever the layout",
            groups, each, src->dims[1]);
    return DRUPE_OK;
}

static drupe_status check_post_ops(const drupe_post_ops *chain, const drupe_md *src) {
    for (int i = 0; chain && i < chain->count; i++) {
        if (src->dtype == DRUPE_I32)
            return fail(DRUPE_UNSUPPORTED, "post_ops: they are not offered for i32");
        if (chain->ops[i].type == POST_DEPTHWISE)
            return fail(DRUPE_UNSUPPORTED,
                        "post_ops: a depthwise cannot follow a transposed convolution");
    }
    return DRUPE_OK;
}

drupe_status drupe_conv_transpose_create(drupe_primitive **out, const drupe_md *src,
                                         const drupe_md *weights,
                                         const drupe_conv_transpose_options *options) {
    return drupe_conv_transpose_create_into(out, src, weights, NULL, options);
}

drupe_status drupe_conv_transpose_create_into(drupe_primitive **out, const drupe_md *src,
                                              const drupe_md *weights, const drupe_md *dst,
                                              const drupe_conv_transpose_options *options) {
    CHECK_GROWN_OPTIONS(out, drupe_conv_transpose_options, options, precision);
    unsigned allowed = drupe_algorithms_of(DRUPE_ALGORITHM_DIRECT);
    TRY(int16_allow(&allowed, DRUPE_ALGORITHM_DIRECT, options->precision));
    return conv_transpose_create(out, src, weights, dst, options, allowed);
}

drupe_status conv_transpose_create(drupe_primitive **out, const drupe_md *src,
                                   const drupe_md *weights, const drupe_md *dst,
                                   const drupe_conv_transpose_options *options, unsigned allowed) {
    static const int64_t none[PIXEL_AXES];
    TRY(check_tensors(src, weights));
    TRY(check_post_ops(options->post_ops, src));

    drupe_md swapped = conv_swap_channels(weights, src->ndims);
    drupe_conv_options shared = {
        .stride = options->stride,
        .dilation = options->dilation,
        .padding_before = options->padding_before,
        .padding_after = options->padding_after,
        .bias = options->bias,
        .dst_format = options->dst_format,
    };
    conv_problem problem;
    TRY(conv_problem_init(&problem, this_target(), src, &swapped, &shared,
                          options->output_padding ? options->output_padding : none, options->narrow,
                          allowed));
    TRY(check_allowed(&problem));
    TRY(accept_dst(&problem.dst, dst));
#ifndef WITHOUT_INT16
    TRY(int16_check(&problem, weights->kind));
    TRY(int16_choose(&problem, weights->kind));
#endif
    return direct_create(out, &problem, options->post_ops);
}
