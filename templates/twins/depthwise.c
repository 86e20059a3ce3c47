/* The portable twin of the depthwise strip. */
#include "base/elements.h"
#include "twins/twin.h"

static int is_padding(const depthwise_args *d, int taps, int stride, int64_t input) {
    return input < d->skip_first || input >= (d->outputs - 1) * stride + taps - d->skip_last;
}

static float output_sum(const depthwise_args *d, drupe_dtype dtype, int taps, int stride, int64_t a,
                        int64_t b, int lane, int64_t output, float bias) {
    float sum = dtype == DRUPE_BF16 ? 0 : bias;
    for (const int64_t *pair = d->batch; pair < d->batch + 2 * d->batch_count; pair += 2)
        for (int64_t tap = 0, i = output * stride; tap < taps; tap++, i++)
            if (!is_padding(d, taps, stride, i))
                sum += read_element(AT(char, d->a, a + pair[0] + i * d->a_pixel), lane, dtype) *
                       AT(float, d->b, b + pair[1] + tap * d->b_tap)[lane];
    if (dtype == DRUPE_BF16) sum += bias;
    if (d->flags & GEMM_LOWER && sum < d->lower) sum = d->lower;
    if (d->flags & GEMM_UPPER && sum > d->upper) sum = d->upper;
    return sum;
}

/* `dtype` is that of A and of C. */
static void convolve(const depthwise_args *d, drupe_dtype dtype, int lanes, int taps, int stride,
                     int masked) {
    const float *bias = d->bias;
    for (int64_t r = 0; r < d->rows; r++)
        for (int64_t o = 0; o < d->outputs; o++)
            for (int64_t v = 0; v < d->vectors; v++)
                for (int l = 0; l < (masked ? d->lanes : lanes); l++) {
                    float sum = output_sum(d, dtype, taps, stride, d->a_rows[r] + v * d->a_vector,
                                           v * d->b_vector, l, o, bias ? bias[v * lanes + l] : 0);
                    write_element(AT(char, d->c, d->c_rows[r] + o * d->c_pixel + v * d->c_vector),
                                  l, dtype, sum);
                }
}

void f32_depthwise_twin(const depthwise_args *d, int lanes, int taps, int stride, int masked) {
    convolve(d, DRUPE_F32, lanes, taps, stride, masked);
}

void bf16_depthwise_twin(const depthwise_args *d, int lanes, int taps, int stride, int masked) {
    convolve(d, DRUPE_BF16, lanes, taps, stride, masked);
}

static void add_gradient(const depthwise_args *d, int taps, int stride, int64_t a, int64_t b,
                         int64_t output, float gradient) {
    for (const int64_t *pair = d->batch; pair < d->batch + 2 * d->batch_count; pair += 2)
        for (int64_t tap = 0, i = output * stride; tap < taps; tap++, i++)
            if (!is_padding(d, taps, stride, i))
                *AT(float, d->b, b + pair[1] + tap * d->b_tap) +=
                    *AT(float, d->a, a + pair[0] + i * d->a_pixel) * gradient;
}

void f32_depthwise_gradient_twin(const depthwise_args *d, int lanes, int taps, int stride,
                                 int masked) {
    for (int64_t r = 0; r < d->rows; r++)
        for (int64_t o = 0; o < d->outputs; o++)
            for (int64_t v = 0; v < d->vectors; v++)
                for (int l = 0; l < (masked ? d->lanes : lanes); l++) {
                    float gradient =
                        AT(float, d->c, d->c_rows[r] + o * d->c_pixel + v * d->c_vector)[l];
                    add_gradient(d, taps, stride, d->a_rows[r] + v * d->a_vector + 4 * l,
                                 v * d->b_vector + 4 * l, o, gradient);
                    if (d->bias) ((float *)d->bias)[v * lanes + l] += gradient;
                }
}
