/* Creation from hostile numbers and text: refused with a message, or planned with no overflow. */
#include "harness.h"

static int64_t any_number(void) {
    static const int64_t edges[] = {INT64_MIN, -1, 0, INT32_MAX, INT64_MAX};
    int64_t kind = between(0, 39);
    if (kind == 0) return PICK(edges);
    return kind < 7 ? ((int64_t)1 << between(8, 41)) - between(0, 1) : between(1, 3);
}

static void fill(int64_t *numbers, int count) {
    for (int i = 0; i < count; i++) numbers[i] = any_number();
}

static bool made(drupe_status status, const void *handle) {
    CHECK(status == DRUPE_OK ? handle != NULL : !handle && *drupe_last_error());
    return status == DRUPE_OK;
}

static drupe_md *any_md(int ndims, const int64_t *dims) {
    char plain[] = "abcdefg", blocked[16] = "aBcdefg";
    plain[ndims] = blocked[ndims] = 0;
    const char *formats[] = {"any", "any", plain, strcat(blocked, "16b")};
    int64_t strides[DRUPE_MAX_DIMS];
    fill(strides, ndims);
    drupe_md *md = NULL;
    drupe_status status = between(0, 4)
                              ? drupe_md_create(&md, ndims, dims, DRUPE_F32, PICK(formats))
                              : drupe_md_create_strided(&md, ndims, dims, DRUPE_F32, strides);
    made(status, md);
    return md;
}

/* Explaining a primitive plans it. */
static bool planned(drupe_status status, drupe_primitive *const *primitive) {
    if (!made(status, *primitive)) return false;
    OK(drupe_set_num_threads(between(0, 1) ? 1 : between(2, DRUPE_MAX_THREADS)));
    CHECK(drupe_primitive_explain(*primitive, NULL, 0) > 0);
    return true;
}

/* Plans a convolution and its backward passes, and destroys them. */
static void plan_passes(drupe_status status, drupe_primitive *forward) {
    drupe_primitive *data = NULL, *gradients = NULL;
    if (planned(status, &forward)) {
        planned(drupe_conv_backward_data_create(&data, forward), &data);
        planned(drupe_conv_backward_weights_create(&gradients, forward, 1), &gradients);
    }
    drupe_primitive_destroy(forward);
    drupe_primitive_destroy(data);
    drupe_primitive_destroy(gradients);
}

static void absurd_conv(bool transposed, drupe_precision precision) {
    int64_t src_dims[5], dims[6], numbers[4][3];
    fill(src_dims, 5), fill(dims, 6);
    for (int i = 0; i < 4; i++) fill(numbers[i], 3);
    int ndims = between(3, 5), grouped = between(0, 1);
    for (int i = 1; i < 3 && precision; i++) /* wide enough to be rounded */
        if (dims[i] > 0 && dims[i] < 4) dims[i] *= 64;
    src_dims[1] = (uint64_t)dims[2 - transposed] * (grouped ? dims[0] : 1);
    drupe_md *src = any_md(ndims, src_dims), *weights = any_md(ndims + grouped, dims + !grouped);
    drupe_conv_options options = {
        .stride = between(0, 1) ? numbers[0] : NULL,
        .dilation = between(0, 1) ? numbers[1] : NULL,
        .padding_before = between(0, 1) ? numbers[2] : NULL,
        .padding_after = between(0, 1) ? numbers[3] : NULL,
        .bias = between(-1, 1),
        .algorithm = between(0, 2) ? 0 : between(-1, 3 + (precision != 0)),
    };
    drupe_primitive *forward = NULL;
    drupe_conv_transpose_options mirrored = {sizeof mirrored, options.stride, options.dilation,
                                             options.padding_before, .bias = options.bias};
    if (transposed && between(0, 1)) mirrored.output_padding = numbers[3];
    drupe_conv_extras extras = {sizeof extras, .precision = precision};
    mirrored.precision = precision;
    drupe_status status =
        transposed
            ? drupe_conv_transpose_create(&forward, src, weights, &mirrored)
            : drupe_conv_forward_create_with(&forward, src, weights, NULL, &options, &extras);
    plan_passes(status, forward);
    drupe_md_destroy(src);
    drupe_md_destroy(weights);
}

/* A 3x3 with enough channels for the algorithm "training" to transform it. */
static void absurd_training(void) {
    int64_t groups = any_number(), ic = any_number(), oc = any_number(), padding[2];
    fill(padding, 2);
    if (ic > 0 && ic < 4) ic *= 40;
    if (oc > 0 && oc < 4) oc *= 40;
    drupe_md *src =
        any_md(4, (int64_t[]){any_number(), (uint64_t)groups * ic, any_number(), any_number()});
    drupe_md *weights = any_md(5, (int64_t[]){groups, oc, ic, 3, 3});
    drupe_conv_options options = {
        .padding_before = padding, .bias = 1, .algorithm = DRUPE_ALGORITHM_TRAINING};
    drupe_primitive *forward = NULL;
    drupe_status status = drupe_conv_forward_create(&forward, src, weights, &options);
    plan_passes(status, forward);
    drupe_md_destroy(src);
    drupe_md_destroy(weights);
}

static void absurd_lstm(void) {
    int64_t steps = any_number(), batch = any_number(), layers = any_number(), ways = between(1, 2);
    int64_t cells = any_number(), outputs = between(0, 1) ? cells : any_number();
    int64_t inputs = between(0, 1) ? outputs : any_number();
    drupe_md *mds[] = {
        any_md(3, (int64_t[]){steps, batch, inputs}),
        any_md(5, (int64_t[]){layers, ways, inputs, 4, cells}),
        any_md(5, (int64_t[]){layers, ways, outputs, 4, cells}),
        outputs == cells ? NULL : any_md(4, (int64_t[]){layers, ways, cells, outputs}),
    };
    drupe_lstm_options options = {mds[3], between(0, 1), between(-1, 4), between(0, 1)};
    drupe_primitive *forward = NULL, *backward = NULL;
    drupe_lstm_extras extras = {sizeof extras, between(0, 1) ? 0 : between(0, 2)};
    if (planned(drupe_lstm_forward_create_with(&forward, mds[0], mds[1], mds[2], &options, &extras),
                &forward))
        planned(drupe_lstm_backward_create(&backward, forward, 0), &backward);
    drupe_primitive_destroy(forward);
    drupe_primitive_destroy(backward);
    for (int i = 0; i < COUNT(mds); i++) drupe_md_destroy(mds[i]);
}

void test_absurd_shapes(void) {
    absurd_conv(false, DRUPE_PRECISION_F32);
    absurd_lstm();
    absurd_conv(true, DRUPE_PRECISION_F32);
    absurd_conv(between(0, 1), between(0, 19) ? DRUPE_PRECISION_INT16 : between(-1, 2));
    absurd_training();
}

/* Makes the text at most 45 characters longer. */
static void damage(char *text, const char *pieces) {
    for (int64_t edits = between(0, 3); edits > 0; edits--) {
        int64_t length = strlen(text), at = between(0, length);
        int64_t removed = at < length && between(0, 1), added = between(0, 9) ? between(0, 1) : 15;
        memmove(text + at + added, text + at + removed, length - at - removed + 1);
        memset(text + at, pieces[between(0, strlen(pieces) - 1)], added);
    }
}

/* A tag that is accepted names a layout whose own tag gives it again. */
void test_tags(void) {
    static const char *const tags[] = {
        "abcd",       "aBcd8b",       "nChw16c",           "OIhw4i16o4i",
        "ABcd2b8a2b", "int16v1_16ab", "winograd4x4v2_16o", "winograd6v1_8o_int16"};
    char tag[80];
    strcpy(tag, PICK(tags));
    damage(tag, "abcdABCDnchwoiOIgGz0123456789999 -_%\n\xff");
    int64_t dims[4];
    fill(dims, 4);
    drupe_md *md = NULL;
    drupe_status status = drupe_md_create(&md, 4, dims, DRUPE_F32, tag);
    if (!made(status, md)) return;
    char format[512];
    drupe_md_format(md, format, sizeof format);
    drupe_md *again = new_md(4, dims, DRUPE_F32, format);
    CHECK(drupe_md_equal(md, again) && drupe_md_hash(md) == drupe_md_hash(again));
    drupe_md_destroy(md);
    drupe_md_destroy(again);
}

/* Whatever is accepted leaves the results right. */
void test_tuning(void) {
    drupe_info info;
    OK(drupe_get_info(&info));
    drupe_primitive *plain = sample_conv();
    char key[512], text[1024];
    drupe_tuning_key(plain, key, sizeof key);
    snprintf(text, sizeof text,
             "drupe-tuning 1\ncpu %s\n%s: vectors %d, pixels %d, channels %d\nend", info.cpu, key,
             (int)between(0, 4), (int)between(0, 500), 16 * (int)between(0, 2));
    damage(text, "0123456789:,#e \r\n\xc2\xa0\xef");
    char *exact = strdup(text); /* so that reading past its end is seen */
    if (drupe_set_tuning(exact) == DRUPE_OK && !between(0, 19)) {
        drupe_primitive *tuned = sample_conv();
        tensors all = {0};
        run(plain, &all);
        double expected = dot(&all, DRUPE_ARG_DST, DRUPE_ARG_DST);
        memset(all.at[DRUPE_ARG_DST].data, 0, drupe_md_size(all.at[DRUPE_ARG_DST].md));
        run(tuned, &all);
        CHECK(dot(&all, DRUPE_ARG_DST, DRUPE_ARG_DST) == expected);
        drupe_primitive_destroy(tuned);
        release(&all);
    }
    OK(drupe_set_tuning(NULL));
    free(exact);
    drupe_primitive_destroy(plain);
}
