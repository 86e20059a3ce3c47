/* Random convolutions, against a direct loop. */
#include "harness.h"

typedef struct {
    int axes;
    drupe_dtype dtype;
    int64_t batch, groups, ic, oc;
    int64_t in[3], kernel[3], stride[3], dilation[3], before[3], after[3], out[3];
} shape;

static shape random_shape(int axes) {
    static const int64_t channels[] = {1, 1, 2, 3, 8, 15, 16, 17, 33, 70}, groups[] = {1, 1, 2, 19};
    shape s = {.axes = axes, .dtype = DRUPE_F32, .groups = PICK(groups)};
    s.batch = between(0, 15) ? between(1, 3) : 0;
    s.ic = s.groups > 2 ? between(1, 2) : PICK(channels);
    s.oc = s.groups > 2 ? between(1, 2) : PICK(channels);
    bool pointwise = !between(0, 2);
    for (int i = 0; i < 3; i++) {
        bool used = i < axes, padded = used && (!pointwise || !between(0, 4));
        s.kernel[i] = used && !pointwise ? between(1, 3) : 1;
        s.stride[i] = used && between(0, 1) ? between(1, 3) : 1;
        s.dilation[i] = used && !between(0, 3) ? 2 : 1;
        s.before[i] = padded ? between(0, 2) : 0;
        s.after[i] = padded ? between(0, 2) : 0;
        int64_t reach = (s.kernel[i] - 1) * s.dilation[i];
        s.in[i] = used ? reach + between(1, axes == 1 ? 90 : axes == 2 ? 12 : 3) : 1;
        s.out[i] = (s.before[i] + s.in[i] + s.after[i] - reach - 1) / s.stride[i] + 1;
    }
    return s;
}

/* "any", a dense layout, or rows with gaps between them. */
static drupe_md *random_md(int ndims, const int64_t *dims, drupe_dtype dtype, bool activations) {
    static const char *const layouts[][4] = {
        {"abc", "acb", "aBc8b", "aBc16b"},
        {"abcd", "acdb", "aBcd8b", "aBcd16b"},
        {"abcde", "acdeb", "aBcde8b", "aBcde16b"},
        {"abcdef", "acdefb", "aBcdef8b", "fedcba"},
    };
    if (!between(0, activations ? 7 : 1)) return new_md(ndims, dims, dtype, "any");
    if (between(0, 5)) return new_md(ndims, dims, dtype, PICK(layouts[ndims - 3]));
    int64_t strides[DRUPE_MAX_DIMS], step = between(1, 2);
    for (int axis = ndims - 1; axis >= 0; step *= dims[axis--] + between(0, 1))
        strides[axis] = step;
    drupe_md *md;
    OK(drupe_md_create_strided(&md, ndims, dims, dtype, strides));
    return md;
}

static drupe_status create(drupe_primitive **conv, const shape *s, drupe_conv_options options) {
    int64_t src_dims[] = {s->batch, s->groups * s->ic, s->in[0], s->in[1], s->in[2]};
    int64_t dims[] = {s->groups, s->oc, s->ic, s->kernel[0], s->kernel[1], s->kernel[2]};
    int grouped = s->groups > 1, ndims = s->axes + 2;
    drupe_md *src = random_md(ndims, src_dims, s->dtype, true);
    drupe_md *weights = options.algorithm != DRUPE_ALGORITHM_WINOGRAD
                            ? random_md(ndims + grouped, dims + !grouped, s->dtype, false)
                            : new_md(ndims + grouped, dims + !grouped, s->dtype, "any");
    options.stride = s->stride;
    options.dilation = s->dilation;
    options.padding_before = s->before;
    options.padding_after = s->after;
    drupe_status status = drupe_conv_forward_create(conv, src, weights, &options);
    drupe_md_destroy(src);
    drupe_md_destroy(weights);
    return status;
}

static int64_t volume(const int64_t *size) { return size[0] * size[1] * size[2]; }

/* The input pixel under a tap for an output pixel; -1 in the padding. */
static int64_t pixel_under(const shape *s, int64_t pixel, int64_t tap) {
    int64_t found = 0, step = 1;
    for (int i = 2; i >= 0; step *= s->in[i], pixel /= s->out[i], tap /= s->kernel[i], i--) {
        int64_t at = pixel % s->out[i] * s->stride[i] + tap % s->kernel[i] * s->dilation[i];
        if (at < s->before[i] || at >= s->before[i] + s->in[i]) return -1;
        found += (at - s->before[i]) * step;
    }
    return found;
}

static void check_forward(const shape *s, const tensors *all) {
    double *x = values(&all->at[DRUPE_ARG_SRC]), *w = values(&all->at[DRUPE_ARG_WEIGHTS]);
    double *y = values(&all->at[DRUPE_ARG_DST]);
    double *b = all->at[DRUPE_ARG_BIAS].md ? values(&all->at[DRUPE_ARG_BIAS]) : NULL;
    int64_t pixels = volume(s->out), taps = volume(s->kernel), channels = s->groups * s->oc;
    CHECK(element_count(all->at[DRUPE_ARG_DST].md) == s->batch * channels * pixels);
    for (int64_t i = 0; i < s->batch * channels * pixels; i++) {
        int64_t channel = i / pixels % channels, first = i / pixels / s->oc * s->ic;
        double sum = b ? b[channel] : 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t pixel = pixel_under(s, i % pixels, tap);
            for (int64_t c = 0; c < s->ic && pixel >= 0; c++)
                sum +=
                    x[(first + c) * volume(s->in) + pixel] * w[(channel * s->ic + c) * taps + tap];
        }
        CHECK(y[i] == sum);
    }
    free(x), free(w), free(y), free(b);
}

void test_conv(void) {
    shape s = random_shape(between(1, 3));
    bool integers = !between(0, 5);
    if (integers) s.dtype = DRUPE_I32;
    drupe_primitive *forward, *data = NULL, *weights = NULL;
    tensors all = {0};
    OK(create(&forward, &s, (drupe_conv_options){.bias = between(0, 1)}));
    run(forward, &all);
    check_forward(&s, &all);

    if (!integers) {
        OK(drupe_conv_backward_data_create(&data, forward));
        OK(drupe_conv_backward_weights_create(&weights, forward, 0));
        run(data, &all);
        run(weights, &all);
        /* The backward passes are the forward's adjoints. */
        double linear = dot(&all, DRUPE_ARG_DST, DRUPE_ARG_DIFF_DST) -
                        dot(&all, DRUPE_ARG_BIAS, DRUPE_ARG_DIFF_BIAS);
        CHECK(dot(&all, DRUPE_ARG_SRC, DRUPE_ARG_DIFF_SRC) == linear);
        CHECK(dot(&all, DRUPE_ARG_WEIGHTS, DRUPE_ARG_DIFF_WEIGHTS) == linear);
    }
    drupe_primitive_destroy(forward);
    drupe_primitive_destroy(data);
    drupe_primitive_destroy(weights);
    release(&all);
}

/* Zeroes the start of a tensor and perhaps plants a large value, so that the guards have work. */
static void roughen(const drupe_buffer *buffer) {
    int64_t count = (int64_t)drupe_md_size(buffer->md) / sizeof(float);
    float *data = buffer->data;
    memset(data, 0, between(0, count / 2) * sizeof *data);
    float *one = data + between(0, count - 1);
    if (*one != 0 && between(0, 1)) *one = between(0, 3) ? 300 : 0x1p21f;
}

static void check_close(const tensors *one, const tensors *other, int id) {
    if (!one->at[id].md) return;
    double *a = values(&one->at[id]), *b = values(&other->at[id]), error = 0, size = 0;
    for (int64_t i = 0; i < element_count(one->at[id].md); i++)
        error += (a[i] - b[i]) * (a[i] - b[i]), size += b[i] * b[i];
    CHECK(error <= 1e-8 * size);
    free(a), free(b);
}

/* The algorithm "training", against the direct one that test_conv vouches for. */
void test_training(void) {
    static const int64_t channels[] = {16, 33, 48, 90};
    static const int inputs[] = {DRUPE_ARG_SRC, DRUPE_ARG_WEIGHTS, DRUPE_ARG_DIFF_DST};
    shape s = random_shape(2);
    s.batch = between(1, 3), s.groups = between(0, 3) ? 1 : 2;
    s.ic = PICK(channels), s.oc = PICK(channels);
    for (int i = 0; i < 2; i++)
        s.kernel[i] = 3, s.stride[i] = s.dilation[i] = 1, s.in[i] = between(5, 14);
    int bias = between(0, 1), accumulate = between(0, 1);
    int64_t layouts = between(0, 1 << 30);
    tensors all[2] = {0};
    for (int i = 0; i < 2; i++) {
        seed(layouts); /* for the same layouts and values */
        drupe_primitive *passes[3];
        drupe_buffer unused[ARG_IDS];
        drupe_algorithm algorithm = i ? DRUPE_ALGORITHM_DIRECT : DRUPE_ALGORITHM_TRAINING;
        OK(create(&passes[0], &s, (drupe_conv_options){.bias = bias, .algorithm = algorithm}));
        OK(drupe_conv_backward_data_create(&passes[1], passes[0]));
        OK(drupe_conv_backward_weights_create(&passes[2], passes[0], accumulate));
        for (int p = 0; p < 3; p++) supply(passes[p], &all[i], unused);
        for (int j = 0; j < COUNT(inputs); j++) roughen(&all[i].at[inputs[j]]);
        for (int p = 0; p < 3; p++) run(passes[p], &all[i]), drupe_primitive_destroy(passes[p]);
    }
    for (int id = 0; id < ARG_IDS; id++) check_close(&all[0], &all[1], id);
    release(&all[0]), release(&all[1]);
}

static void add_random_post_op(drupe_post_ops *ops, const shape *s, bool may_sum) {
    int64_t choice = between(0, 2), dims[] = {s->batch, s->groups * s->oc, s->out[0], s->out[1]};
    if (choice == 0 && may_sum) {
        OK(drupe_post_ops_add_sum(ops, between(1, 2)));
    } else if (choice == 1) {
        for (int axis = 0; axis < 4; axis++) dims[axis] = between(0, 1) ? dims[axis] : 1;
        drupe_md *md = random_md(4, dims, DRUPE_F32, true);
        OK(drupe_post_ops_add_binary(ops, between(DRUPE_BINARY_ADD, DRUPE_BINARY_MIN), md));
        drupe_md_destroy(md);
    } else {
        OK(drupe_post_ops_add_eltwise(ops, between(0, DRUPE_ELTWISE_HARDSWISH), 1, 2));
    }
}

/* For the sanitizers and the comparison of thread counts. The Python tests check the values. */
void test_post_ops(void) {
    shape s = random_shape(2);
    int64_t style = between(0, 3);
    bool fused = style == 0, winograd = style == 1;
    for (int i = 0; i < 2 && (fused || winograd); i++) {
        s.stride[i] = s.dilation[i] = s.groups = 1;
        s.kernel[i] = winograd ? 3 : 1;
        s.before[i] = s.after[i] = winograd;
        s.out[i] = s.in[i];
    }
    drupe_post_ops *ops;
    OK(drupe_post_ops_create(&ops));
    for (int64_t n = between(0, 3); n > 0; n--) add_random_post_op(ops, &s, !fused);
    if (fused) OK(drupe_post_ops_add_depthwise(ops, 3, between(1, 2), 1, between(0, 1)));

    drupe_conv_options options = {.bias = between(0, 1), .post_ops = ops};
    if (winograd) options.algorithm = DRUPE_ALGORITHM_WINOGRAD;
    drupe_primitive *forward;
    drupe_status status = create(&forward, &s, options);
    drupe_post_ops_destroy(ops);
    if (winograd && status == DRUPE_UNSUPPORTED) return;
    OK(status);
    tensors all = {0};
    run(forward, &all);
    drupe_primitive_destroy(forward);
    release(&all);
}
