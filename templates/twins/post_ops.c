/* Portable twins of the eltwise, binary and ternary kernels. */
#include "drupe.h"
#include "twins/eltwise.h"
#include "twins/twin.h"

#define ROW(base, row, stride) AT(float, base, (row) * (stride))
#define SOURCE_ROW(args, row)                                         \
    ((args)->source ? ROW((args)->source, row, (args)->source_stride) \
                    : ROW((args)->data, row, (args)->row_stride))

/* As fmodf. */
static double remainder_of(double x, double y) {
    double rest = __builtin_fabs(x), size = __builtin_fabs(y), divisor = size;
    if (!(rest < __builtin_inf() && size > 0)) return __builtin_nan("");
    while (2 * divisor <= rest) divisor *= 2;
    for (; rest >= size; divisor /= 2)
        if (rest >= divisor) rest -= divisor;
    return __builtin_copysign(rest, x);
}

static float binary(int kind, float x, float y, double scale) {
    switch (kind) {
    case DRUPE_BINARY_ADD: return x + scale * y;
    case DRUPE_BINARY_MUL: return x * y;
    case DRUPE_BINARY_MAX: return y > x || y != y ? y : x;
    case DRUPE_BINARY_MIN: return y < x || y != y ? y : x;
    case DRUPE_BINARY_DIV: return x / y;
    case DRUPE_BINARY_SUB: return x - y;
    case DRUPE_BINARY_GE: return x >= y;
    case DRUPE_BINARY_GT: return x > y;
    case DRUPE_BINARY_LE: return x <= y;
    case DRUPE_BINARY_LT: return x < y;
    case DRUPE_BINARY_EQ: return x == y;
    case DRUPE_BINARY_NE: return x != y;
    case DRUPE_BINARY_PRELU: return x < 0 ? x * y : x;
    case DRUPE_BINARY_POW: return twin_pow(x, y);
    case DRUPE_BINARY_FMOD: return remainder_of(x, y);
    case DRUPE_BINARY_AND: return x != 0 && y != 0;
    case DRUPE_BINARY_OR: return x != 0 || y != 0;
    case DRUPE_BINARY_XOR: return (x != 0) != (y != 0);
    }
    __builtin_unreachable();
}

void f32_eltwise_twin(const eltwise_args *args, int lanes, int kind) {
    (void)lanes;
    for (int64_t r = 0; r < args->rows; r++) {
        float *result = ROW(args->data, r, args->row_stride);
        const float *x = SOURCE_ROW(args, r);
        for (int64_t j = 0; j < args->columns; j++)
            result[j] = twin_eltwise(kind, x[j], args->alpha, args->beta);
    }
}

void f32_binary_twin(const binary_args *args, int lanes, int kind) {
    (void)lanes;
    for (int64_t r = 0; r < args->rows; r++) {
        float *result = ROW(args->data, r, args->row_stride);
        const float *x = SOURCE_ROW(args, r), *y = ROW(args->operand, r, args->operand_stride);
        for (int64_t j = 0; j < args->columns; j++)
            result[j] = binary(kind, x[j], y[args->scalar ? 0 : j], args->scale);
    }
}

void f32_ternary_twin(const ternary_args *args, int lanes, int kind) {
    (void)lanes;
    for (int64_t r = 0; r < args->rows; r++) {
        float *result = ROW(args->data, r, args->row_stride);
        const float *x = SOURCE_ROW(args, r), *ys = ROW(args->operand, r, args->operand_stride);
        const float *zs = ROW(args->third, r, args->third_stride);
        for (int64_t j = 0; j < args->columns; j++) {
            double y = ys[args->scalar ? 0 : j], z = zs[args->third_scalar ? 0 : j];
            result[j] = kind == DRUPE_TERNARY_FMA ? x[j] * y + z : x[j] != 0 ? y : z;
        }
    }
}
