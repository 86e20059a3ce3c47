/* Random transposed convolutions, for the sanitizers and the comparison of thread counts. */
#include "harness.h"

void test_transposed(void) {
    static const int64_t channels[] = {1, 1, 3, 8, 21, 70};
    static const char *const layouts[] = {"any", "any", "nchw", "nChw8c"};
    int64_t groups = between(0, 2) ? 1 : between(2, 9), ic = PICK(channels), oc = PICK(channels);
    if (groups > 1) ic = ic % 9, oc = oc % 9;
    int64_t src_dims[4] = {between(0, 2), groups * ic}, dims[5] = {groups, ic, oc};
    int64_t stride[2], dilation[2], before[2], after[2], extra[2];
    for (int j = 0; j < 2; j++) {
        src_dims[2 + j] = between(1, 14), dims[3 + j] = between(1, 4);
        stride[j] = between(1, 3), dilation[j] = between(1, 2),
        extra[j] = between(0, stride[j] - 1);
        int64_t reach = (dims[3 + j] - 1) * dilation[j];
        before[j] = between(0, reach), after[j] = between(0, reach - before[j]);
    }
    drupe_conv_transpose_options options = {sizeof options,
                                            stride,
                                            dilation,
                                            before,
                                            after,
                                            .output_padding = extra,
                                            .dst_format = PICK(layouts)};
    drupe_md *src = new_md(4, src_dims, DRUPE_F32, PICK(layouts));
    drupe_md *weights = new_md(5, dims, DRUPE_F32, between(0, 1) ? "any" : "abcde");
    drupe_primitive *passes[3];
    OK(drupe_conv_transpose_create(&passes[0], src, weights, &options));
    OK(drupe_conv_backward_data_create(&passes[1], passes[0]));
    OK(drupe_conv_backward_weights_create(&passes[2], passes[0], 0));

    tensors all = {0};
    for (int i = 0; i < COUNT(passes); i++) {
        run(passes[i], &all);
        drupe_primitive_destroy(passes[i]);
    }
    /* Each backward pass is the adjoint of the forward one. */
    double expected = dot(&all, DRUPE_ARG_DST, DRUPE_ARG_DIFF_DST);
    CHECK(dot(&all, DRUPE_ARG_SRC, DRUPE_ARG_DIFF_SRC) == expected);
    CHECK(dot(&all, DRUPE_ARG_WEIGHTS, DRUPE_ARG_DIFF_WEIGHTS) == expected);

    options.size = 8;
    REFUSED(drupe_conv_transpose_create(&passes[0], src, weights, &options), "size");
    drupe_md_destroy(src);
    drupe_md_destroy(weights);
    release(&all);
}
