/* Wrong calls get a status and a message, and change nothing. */
#include "harness.h"

static void null_handles(void) {
    drupe_primitive *primitive = NULL;
    drupe_call *call = NULL;
    drupe_arg_info info;
    char buffer[4] = "x";
    REFUSED(drupe_get_info(NULL), "NULL");
    REFUSED(drupe_set_num_threads(0), "from 1");
    REFUSED(drupe_set_num_threads(DRUPE_MAX_THREADS + 1), "1024");
    REFUSED(drupe_set_thread_pool(&(drupe_thread_pool){0}), "NULL");
    CHECK(drupe_use_openmp("libnone.so") == DRUPE_UNSUPPORTED);
    REFUSED(drupe_conv_forward_create(NULL, NULL, NULL, NULL), "NULL");
    REFUSED(drupe_conv_forward_create(&primitive, NULL, NULL, NULL), "NULL");
    REFUSED(drupe_conv_backward_data_create(&primitive, NULL), "NULL");
    REFUSED(drupe_conv_backward_weights_create(&primitive, NULL, 0), "NULL");
    REFUSED(drupe_lstm_forward_create(&primitive, NULL, NULL, NULL, NULL), "NULL");
    REFUSED(drupe_lstm_backward_create(&primitive, NULL, 0), "NULL");
    REFUSED(drupe_execute(NULL, 0, NULL), "NULL");
    REFUSED(drupe_call_create(NULL, NULL, 0, NULL), "NULL");
    REFUSED(drupe_call_create(&call, NULL, 0, NULL), "NULL");
    REFUSED(drupe_call_run(NULL), "NULL");
    REFUSED(drupe_primitive_arg(NULL, 0, &info), "NULL");
    CHECK(!primitive && !call);
    CHECK(!drupe_query_md(NULL, 0) && !drupe_primitive_arg_count(NULL));
    CHECK(!*drupe_primitive_impl(NULL));
    CHECK(!drupe_primitive_explain(NULL, buffer, sizeof buffer) && !*buffer);
    drupe_call_destroy(NULL);
    drupe_primitive_destroy(NULL);
}

/* `forward` is NULL, or of a kind that none of them follows. */
static void wrong_forward(const drupe_primitive *forward, const char *word) {
    drupe_primitive *primitive = NULL;
    REFUSED(drupe_batch_norm_backward_create(&primitive, forward, 0), word);
    REFUSED(drupe_elementwise_backward_create(&primitive, forward), word);
    REFUSED(drupe_pooling_backward_create(&primitive, forward), word);
    REFUSED(drupe_softmax_backward_create(&primitive, forward), word);
    REFUSED(drupe_matmul_backward_data_create(&primitive, forward), word);
    REFUSED(drupe_matmul_backward_weights_create(&primitive, forward, 0), word);
    CHECK(!primitive);
}

static void batch_norm_options(const drupe_md *src) {
    drupe_primitive *norm;
    drupe_batch_norm_options zeroed = {0}, missized = {.size = 3};
    REFUSED(drupe_batch_norm_forward_create(NULL, src, NULL, NULL), "NULL");
    REFUSED(drupe_batch_norm_forward_create(&norm, NULL, NULL, NULL), "src is NULL");
    REFUSED(drupe_batch_norm_forward_create(&norm, src, NULL, &missized), "size");
    OK(drupe_batch_norm_forward_create(&norm, src, NULL, &zeroed));
    REFUSED(drupe_batch_norm_backward_create(NULL, norm, 0), "NULL");
    drupe_primitive_destroy(norm);
}

static drupe_status with_src(const drupe_primitive *conv, const tensors *all, drupe_buffer src) {
    const drupe_buffer *at = all->at;
    drupe_buffer list[] = {at[DRUPE_ARG_DST], at[DRUPE_ARG_WEIGHTS], at[DRUPE_ARG_BIAS], src};
    return drupe_execute(conv, COUNT(list), list);
}

static void wrong_precisions(void) {
    drupe_md *src = new_md(3, (int64_t[]){1, 8, 8}, DRUPE_F32, "any");
    drupe_md *weights = new_md(3, (int64_t[]){8, 8, 1}, DRUPE_F32, "any");
    drupe_md *rounded = new_md(3, (int64_t[]){8, 8, 1}, DRUPE_F32, "int16v1_8ab");
    drupe_primitive *made = NULL;
    drupe_conv_extras extras = {.size = 3, .precision = 2};
    REFUSED(drupe_conv_forward_create_with(&made, src, weights, NULL, NULL, &extras), "size");
    extras.size = sizeof extras;
    REFUSED(drupe_conv_forward_create_with(&made, src, weights, NULL, NULL, &extras), "precision");
    drupe_conv_transpose_options transposed = {sizeof transposed, .precision = -1};
    REFUSED(drupe_conv_transpose_create(&made, src, weights, &transposed), "precision");
    drupe_matmul_options product = {sizeof product, .precision = 7};
    REFUSED(drupe_matmul_create(&made, src, weights, NULL, &product), "precision");
    product.precision = DRUPE_PRECISION_INT16;
    REFUSED(drupe_matmul_create(&made, src, rounded, NULL, &product), "another kind of layer");
    REFUSED(drupe_conv_forward_create(&made, src, rounded, NULL), "the precision must be");
    CHECK(!made);
    drupe_md_destroy(src), drupe_md_destroy(weights), drupe_md_destroy(rounded);
}

void test_misuse(void) {
    null_handles();
    wrong_precisions();
    drupe_primitive *conv = sample_conv();
    tensors all = {0};
    drupe_buffer list[ARG_IDS];
    int count = supply(conv, &all, list), id = DRUPE_ARG_SRC;
    const drupe_md *md = all.at[id].md;
    char *data = all.at[id].data, *dst = all.at[DRUPE_ARG_DST].data;
    drupe_md *other = new_md(4, drupe_md_dims(md), DRUPE_F32, "nchw");

    REFUSED(drupe_execute(conv, -1, list), "count");
    REFUSED(drupe_execute(conv, count, NULL), "NULL");
    REFUSED(drupe_execute(conv, count - 1, list), "missing");
    REFUSED(with_src(conv, &all, (drupe_buffer){id, NULL, data}), "descriptor of src");
    REFUSED(with_src(conv, &all, (drupe_buffer){id, md, NULL}), "data of src is NULL");
    REFUSED(with_src(conv, &all, (drupe_buffer){id, md, data + 1}), "aligned");
    REFUSED(with_src(conv, &all, (drupe_buffer){id, md, dst + 64}), "dst overlaps src");
    REFUSED(with_src(conv, &all, (drupe_buffer){id, other, data}), "drupe_reorder");
    REFUSED(with_src(conv, &all, all.at[DRUPE_ARG_BIAS]), "bias is passed twice");
    REFUSED(with_src(conv, &all, (drupe_buffer){DRUPE_ARG_POST_BIAS + 2, md, data}), "post2_bias");
    int unknown[] = {INT32_MIN, -1, 63, ARG_IDS, INT32_MAX};
    for (int i = 0; i < COUNT(unknown); i++) {
        REFUSED(with_src(conv, &all, (drupe_buffer){unknown[i], md, data}), "no argument");
        CHECK(!drupe_query_md(conv, unknown[i]));
        REFUSED(drupe_primitive_arg(conv, unknown[i], &(drupe_arg_info){0}), "index");
    }
    CHECK(dot(&all, DRUPE_ARG_DST, DRUPE_ARG_DST) == 0);
    REFUSED(drupe_lstm_backward_create(&(drupe_primitive *){0}, conv, 0), "forward");
    wrong_forward(NULL, "NULL");
    wrong_forward(conv, "conv_forward");
    batch_norm_options(md);

    char start[8];
    CHECK(drupe_primitive_explain(conv, start, sizeof start) > 8 && !strcmp(start, "conv_fo"));

    drupe_call *call;
    OK(drupe_call_create(&call, conv, count, list));
    drupe_primitive_destroy(conv); /* the call keeps it */
    OK(drupe_call_run(call));
    CHECK(dot(&all, DRUPE_ARG_DST, DRUPE_ARG_DST) > 0);
    drupe_call_destroy(call);
    drupe_md_destroy(other);
    release(&all);
}
