/* The portable twin of the kernels of batch normalisation. */
#include "target/kernels.h"

static float number(const batch_norm_args *a, int which, int64_t channel) {
    return ((const float *)((const char *)a->numbers + which * a->numbers_row))[channel];
}

static void on_channel(const batch_norm_args *a, int pass, int64_t channel, int64_t columns) {
    double sum = 0, product = 0;
    for (int64_t r = 0; r < a->rows; r++)
        for (int64_t j = channel; j < channel + columns; j++) {
            int64_t at = r * a->row / (int64_t)sizeof(float) + j;
            double d = a->from[at] - number(a, NUMBER_MEAN, channel), g = d;
            if (pass != BATCH_MEASURE) {
                float y = d * number(a, NUMBER_GAIN, channel) + number(a, NUMBER_OFFSET, channel);
                if (pass == BATCH_NORMALIZE) {
                    y = y < a->low ? a->low : y;
                    a->to[at] = y > a->high ? a->high : y;
                    continue;
                }
                g = y <= a->low || y >= a->high ? 0 : a->gradient[at];
            }
            if (pass == BATCH_PROPAGATE) {
                float rest = d * number(a, NUMBER_SLOPE, channel) + number(a, NUMBER_BASE, channel);
                a->to[at] = g * number(a, NUMBER_GAIN, channel) + rest;
            }
            sum += g, product += g * d;
        }
    if (pass == BATCH_MEASURE || pass == BATCH_CORRELATE)
        a->sums[channel] += sum, a->products[channel] += product;
}

void f32_batch_norm_twin(const batch_norm_args *a, int lanes, int pass, int channels) {
    (void)lanes;
    if (channels == CHANNELS_FIRST) return on_channel(a, pass, 0, a->columns);
    for (int64_t channel = 0; channel < a->columns; channel++) on_channel(a, pass, channel, 1);
}
