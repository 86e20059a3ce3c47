/* Pooling's backward pass, on windows that overlap and have ties. */
#include "checker.h"

void check_f32_pool_gradient(const trial *t) {
    int64_t rows = random_count(1, 3), columns = t->tail + t->lanes * random_count(0, 16);
    int64_t pixel = columns + random_int(0, 3), gradient_row = columns + random_int(0, 3);
    int64_t taps = random_count(1, 6), stride = random_int(1, 2), last = -1;
    int64_t *offsets = new_offsets(taps);
    for (int64_t i = 0; i < taps; i++)
        offsets[i] = (last += random_int(1, 2)) * pixel * sizeof(float);
    int64_t span = ((rows - 1) * stride + last) * pixel + columns;
    float *from = small_integers(span);
    for (int64_t i = 0; i < span; i++) {
        if (t->flags & 1 && one_in(9)) from[i] = __builtin_nanf("");
        if (t->flags & 2 && one_in(2)) from[i] = -__builtin_inff();
    }
    pool_gradient_args args = {
        .from = from,
        .to = small_integers(span),
        .gradient = small_integers((rows - 1) * gradient_row + columns),
        .rows = rows,
        .columns = columns,
        .row = stride * pixel * sizeof(float),
        .gradient_row = gradient_row * sizeof(float),
        .offsets = offsets,
        .taps = taps,
        .divisor = t->flags & 4 ? 4 : 11,
    };
    COMPARE(args, SAME_VALUE);
}
