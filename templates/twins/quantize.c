/* The portable twins of dynamic quantisation. */
#include <math.h>
#include <string.h>

#include "base/elements.h"
#include "target/kernels.h"

void f32_extremes_twin(const extremes_args *a, int lanes) {
    (void)lanes;
    uint32_t ends[2], bits;
    memcpy(ends, a->extremes, sizeof ends);
    for (int64_t i = 0; i < a->count; i++) {
        memcpy(&bits, a->from + i, sizeof bits);
        uint32_t *end = &ends[!signbit(a->from[i])];
        if (bits > *end) *end = bits;
    }
    memcpy(a->extremes, ends, sizeof ends);
}

void f32_quantize_twin(const quantize_args *a, int lanes) {
    (void)lanes;
    int zero = (int)a->zero_point;
    for (int64_t i = 0; i < a->count; i++) {
        float steps = a->from[i] / a->scale;
        int whole = round_to_integer(steps, -UINT8_MAX, UINT8_MAX) + zero;
        a->to[i] = isnan(steps) || whole < 0 ? 0 : whole > UINT8_MAX ? UINT8_MAX : whole;
    }
}
