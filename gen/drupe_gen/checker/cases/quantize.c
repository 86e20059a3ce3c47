/* The kernels of dynamic quantisation. */
#include "checker.h"

/* Random inputs. The trial's flags 1, 2 and 4 add rounding ties, a NaN and an infinity. */
static float *values_of(const trial *t, int64_t count) {
    float *values = t->flags & 1 ? small_integers(count) : random_floats(count, -300, 300);
    if (t->flags & 2) values[random_int(0, count - 1)] = __builtin_nanf("");
    if (t->flags & 4) values[random_int(0, count - 1)] = one_in(2) ? 1e30f : -__builtin_inff();
    return values;
}

void check_f32_extremes(const trial *t) {
    int64_t count = QUANTIZE_BLOCK * random_count(1, one_in(16) ? 80 : 3);
    extremes_args args = {values_of(t, count), count, small_integers(2)};
    args.extremes[0] = t->flags & 8 ? -400 : -0.0f, args.extremes[1] = t->flags & 16 ? 400 : 0;
    COMPARE(args, SAME_VALUE);
}

void check_f32_quantize(const trial *t) {
    int64_t count = QUANTIZE_BLOCK * random_count(1, one_in(16) ? 80 : 3);
    quantize_args args = {values_of(t, count), count, random_bytes(count), t->flags & 1 ? 2 : 1.7f,
                          random_int(0, 255)};
    COMPARE(args, SAME_BITS);
}
