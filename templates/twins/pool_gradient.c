/* The portable twin of the kernels of pooling's backward pass. */
#include "drupe.h"
#include "twins/twin.h"

static int64_t greatest_tap(const pool_gradient_args *a, const float *window) {
    int64_t found = 0;
    float greatest = -__builtin_inff();
    for (int64_t t = 0; t < a->taps; t++) {
        float x = *AT(float, window, a->offsets[t]);
        if (x != x) x = __builtin_inff();
        if (x > greatest) greatest = x, found = t;
    }
    return found;
}

void f32_pool_gradient_twin(const pool_gradient_args *a, int lanes, int kind) {
    (void)lanes;
    for (int64_t r = 0; r < a->rows; r++)
        for (int64_t j = 0; j < a->columns; j++) {
            float gradient = AT(float, a->gradient, r * a->gradient_row)[j];
            float *to = AT(float, a->to, r * a->row) + j;
            if (kind == DRUPE_POOLING_MAX)
                *AT(float, to, a->offsets[greatest_tap(a, AT(float, a->from, r * a->row) + j)]) +=
                    gradient;
            else
                for (int64_t t = 0; t < a->taps; t++)
                    *AT(float, to, a->offsets[t]) += gradient / a->divisor;
        }
}
