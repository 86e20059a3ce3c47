/* Random layers in fixed point, for the sanitizers and the comparison of thread counts. */
#include <stddef.h>

#include "harness.h"

/* Runs both on the same small integers. Their difference is a small part of the result. */
static void compare(drupe_primitive *exact, drupe_primitive *rounded) {
    tensors first = {0}, second = {0};
    drupe_buffer list[ARG_IDS];
    run(exact, &first);
    int count = supply(exact, &first, list);
    for (const drupe_buffer *from = list; from < list + count; from++) {
        if (from->arg == DRUPE_ARG_DST) continue;
        const drupe_md *md = drupe_query_md(rounded, from->arg);
        drupe_md *own;
        OK(drupe_md_clone(&own, md));
        second.at[from->arg] = (drupe_buffer){from->arg, own, malloc(drupe_md_size(md))};
        OK(drupe_reorder(from->md, from->data, md, second.at[from->arg].data));
    }
    run(rounded, &second);
    double *wanted = values(&first.at[DRUPE_ARG_DST]), *found = values(&second.at[DRUPE_ARG_DST]);
    double error = 0;
    for (int64_t i = element_count(first.at[DRUPE_ARG_DST].md); i--;)
        error += (found[i] - wanted[i]) * (found[i] - wanted[i]);
    CHECK(error <= 1e-4 * dot(&first, DRUPE_ARG_DST, DRUPE_ARG_DST) + 1e-2);
    free(wanted), free(found);
    release(&first), release(&second);
    drupe_primitive_destroy(exact), drupe_primitive_destroy(rounded);
}

static void random_conv(void) {
    static const char *const layouts[] = {"any", "any", "any", "nchw", "nChw8c"};
    static const drupe_algorithm algorithms[] = {DRUPE_ALGORITHM_DIRECT, DRUPE_ALGORITHM_INFERENCE};
    int64_t groups = between(0, 3) ? 1 : 2, ic = 2 * between(20, 40), oc = between(50, 90);
    bool transposed = !between(0, 3), square = between(0, 1);
    int64_t src_dims[4] = {between(0, 4) > 0, groups * ic};
    int64_t dims[5] = {groups, transposed ? ic : oc, transposed ? oc : ic}, stride[2], padding[2];
    for (int j = 0; j < 2; j++) {
        dims[3 + j] = square ? 3 : between(1, 2 + 2 * j), src_dims[2 + j] = between(4, 6 + 10 * j);
        stride[j] = between(0, 3) ? 1 : 2, padding[j] = between(0, 1);
    }
    drupe_md *src = new_md(4, src_dims, DRUPE_F32, PICK(layouts));
    drupe_md *weights = new_md(4 + (groups > 1), dims + (groups == 1), DRUPE_F32, "any");
    drupe_primitive *exact, *rounded;
    if (transposed) {
        drupe_conv_transpose_options options = {sizeof options, stride, .padding_before = padding,
                                                .precision = DRUPE_PRECISION_INT16};
        OK(drupe_conv_transpose_create(&rounded, src, weights, &options));
        options.size = offsetof(drupe_conv_transpose_options, precision); /* as once released */
        OK(drupe_conv_transpose_create(&exact, src, weights, &options));
    } else {
        drupe_conv_options options = {stride, .padding_before = padding, .bias = 1};
        OK(drupe_conv_forward_create_with(&exact, src, weights, NULL, &options, NULL));
        drupe_conv_extras extras = {sizeof extras, .precision = DRUPE_PRECISION_INT16};
        options.algorithm = PICK(algorithms);
        OK(drupe_conv_forward_create_with(&rounded, src, weights, NULL, &options, &extras));
    }
    CHECK(!strstr(drupe_primitive_impl(exact), "int16"));
    compare(exact, rounded);
    drupe_md_destroy(src), drupe_md_destroy(weights);
}

static void random_product(void) {
    int64_t batch = between(1, 2), k = between(60, 150), n = between(50, 100);
    drupe_md *src = new_md(3, (int64_t[]){batch, between(1, 60), k}, DRUPE_F32, "abc");
    drupe_md *weights = new_md(3, (int64_t[]){between(1, batch), k, n}, DRUPE_F32, "any");
    drupe_matmul_options options = {sizeof options, .precision = DRUPE_PRECISION_INT16};
    drupe_primitive *exact, *rounded;
    OK(drupe_matmul_create(&rounded, src, weights, NULL, &options));
    options.size = offsetof(drupe_matmul_options, precision); /* as once released */
    OK(drupe_matmul_create(&exact, src, weights, NULL, &options));
    CHECK(!strstr(drupe_primitive_impl(exact), "int16"));
    compare(exact, rounded);
    drupe_md_destroy(src), drupe_md_destroy(weights);
}

void test_int16(void) {
    random_conv();
    random_product();
}
