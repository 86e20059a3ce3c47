/* Portable twins of the eltwise, binary and ternary kernels. */
#include <stdbool.h>

#include "drupe.h"
#include "target/kernels.h"
#include "twins/maths.h"

#define ROW(base, row, stride) ((float *)((const char *)(base) + (row) * (stride)))
#define SOURCE_ROW(args, row)                                         \
    ((args)->source ? ROW((args)->source, row, (args)->source_stride) \
                    : ROW((args)->data, row, (args)->row_stride))

static double clip(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

static double round_to_even(double x) {
    double size = __builtin_fabs(x);
    return size < 0x1p52 ? __builtin_copysign(size + 0x1p52 - 0x1p52, x) : x;
}

static double round_down(double x) {
    double nearest = round_to_even(x);
    return nearest > x ? nearest - 1 : nearest;
}

/* As powf. */
static double power(double x, double exponent) {
    if (exponent == 0 || x == 1) return 1;
    exponent = clip(exponent, -0x1p128, 0x1p128);
    bool whole = round_to_even(exponent) == exponent;
    bool odd = whole && round_to_even(exponent / 2) != exponent / 2;
    if (!whole && x < 0 && x > -__builtin_inf()) return __builtin_nan("");
    double size = twin_exp(exponent * twin_log(__builtin_fabs(x)));
    return odd ? __builtin_copysign(size, x) : size;
}

/* As fmodf. */
static double remainder_of(double x, double y) {
    double rest = __builtin_fabs(x), size = __builtin_fabs(y), divisor = size;
    if (!(rest < __builtin_inf() && size > 0)) return __builtin_nan("");
    while (2 * divisor <= rest) divisor *= 2;
    for (; rest >= size; divisor /= 2)
        if (rest >= divisor) rest -= divisor;
    return __builtin_copysign(rest, x);
}

/* sin(x + phase turns), of a float x. */
static double sine(double x, double phase) {
    /* 1 / 2 pi, in parts whose products with a float are exact */
    static const double parts[] = {0x1.45f306cp-3,  0x1.c9c882ap-31,  0x1.4fe13a8p-61,
                                   0x1.f47d4d3p-88, 0x1.dc0db62p-118, 0x1.2b3278872084p-147};
    double turns = 0;
    for (int k = 0; k < 6; k++) {
        turns += x * parts[k] - round_to_even(x * parts[k]) + (k ? 0 : phase);
        turns -= round_to_even(turns);
    }
    if (__builtin_fabs(turns) > 0.25) turns = __builtin_copysign(0.5, turns) - turns;
    double r = 6.283185307179586 * turns, sum = 1;
    for (int k = 16; k > 0; k -= 2) sum = 1 - sum * r * r / (k * (k + 1));
    return r * sum;
}

/* Euler's series, which gains at least a bit with each term. */
static double arc_tangent(double x) {
    double a = __builtin_fabs(x), t = a > 1 ? 1 / a : a, ratio = t * t / (1 + t * t), sum = 1;
    for (int k = 64; k > 0; k -= 2) sum = 1 + sum * ratio * k / (k + 1);
    sum *= t / (1 + t * t);
    return __builtin_copysign(a > 1 ? 1.5707963267948966 - sum : sum, x);
}

static double error_function(double x) {
    double a = __builtin_fabs(x), sum = 0;
    if (a > 0.5) return __builtin_copysign(1 - 2 * twin_normal_tail(1.4142135623730951 * a), x);
    for (int k = 9; k >= 0; k--) sum = 1. / (2 * k + 1) - sum * x * x / (k + 1);
    return 1.1283791670955126 * x * sum;
}

/* x times a share from 0 to 1. A share too small to lift any float gives 0, even of infinity. */
static double gated(double x, double share) { return share < 1e-100 ? 0 : x * share; }

static double eltwise(int kind, double x, double alpha, double beta) {
    switch (kind) {
    case DRUPE_ELTWISE_RELU: return !(x < 0) ? x : alpha == 0 ? 0 : alpha * x;
    case DRUPE_ELTWISE_TANH: return twin_tanh(x);
    case DRUPE_ELTWISE_ELU: return x < 0 ? alpha * twin_expm1(x) : x;
    case DRUPE_ELTWISE_SQUARE: return x * x;
    case DRUPE_ELTWISE_ABS: return __builtin_fabs(x);
    case DRUPE_ELTWISE_SQRT: return __builtin_sqrt(x);
    case DRUPE_ELTWISE_LINEAR: return alpha * x + beta;
    case DRUPE_ELTWISE_SOFT_RELU: return twin_softplus(alpha * x) / alpha;
    case DRUPE_ELTWISE_HARDSIGMOID: return clip(alpha * x + beta, 0, 1);
    case DRUPE_ELTWISE_LOGISTIC: return twin_logistic(x);
    case DRUPE_ELTWISE_EXP: return twin_exp(x);
    case DRUPE_ELTWISE_GELU_TANH_COARSE:
    case DRUPE_ELTWISE_GELU_TANH: /* the constant is sqrt(8 / pi) */
        return gated(x, twin_logistic(1.5957691216057308 * x * (1 + 0.044715 * x * x)));
    case DRUPE_ELTWISE_SWISH: return gated(x, twin_logistic(alpha * x));
    case DRUPE_ELTWISE_LOG: return twin_log(x);
    case DRUPE_ELTWISE_CLIP: return clip(x, alpha, beta);
    case DRUPE_ELTWISE_POW: return alpha * power(x, beta);
    case DRUPE_ELTWISE_GELU_ERF_COARSE:
    case DRUPE_ELTWISE_GELU_ERF:
        return gated(x, x < 0 ? twin_normal_tail(-x) : 1 - twin_normal_tail(x));
    case DRUPE_ELTWISE_ROUND: return round_to_even(x);
    case DRUPE_ELTWISE_MISH: return gated(x, twin_tanh(twin_softplus(x)));
    case DRUPE_ELTWISE_HARDSWISH: return gated(x, clip(alpha * x + beta, 0, 1));
    case DRUPE_ELTWISE_SILU_COARSE:
    case DRUPE_ELTWISE_SILU: return gated(x, twin_logistic(x));
    case DRUPE_ELTWISE_ERF: return error_function(x);
    case DRUPE_ELTWISE_SIN: return sine(x, 0);
    case DRUPE_ELTWISE_COS: return sine(x, 0.25);
    case DRUPE_ELTWISE_ATAN: return arc_tangent(x);
    case DRUPE_ELTWISE_FLOOR: return round_down(x);
    case DRUPE_ELTWISE_CEIL: return -round_down(-x);
    case DRUPE_ELTWISE_TRUNC: return __builtin_copysign(round_down(__builtin_fabs(x)), x);
    case DRUPE_ELTWISE_SIGN: return x > 0 ? 1 : x < 0 ? -1 : x;
    case DRUPE_ELTWISE_NEG: return -x;
    case DRUPE_ELTWISE_RECIPROCAL: return 1 / x;
    case DRUPE_ELTWISE_RSQRT: return 1 / __builtin_sqrt(x);
    case DRUPE_ELTWISE_SOFTSIGN:
        return clip(x, -1e30, 1e30) / (1 + clip(__builtin_fabs(x), 0, 1e30));
    case DRUPE_ELTWISE_NOT: return x == 0;
    case DRUPE_ELTWISE_SELU: return beta * (x < 0 ? alpha * twin_expm1(x) : x);
    case DRUPE_ELTWISE_CELU: return x < 0 ? alpha * twin_expm1(x / alpha) : x;
    case DRUPE_ELTWISE_QUANTIZE: return round_to_even((float)(x / alpha)) + beta;
    case DRUPE_ELTWISE_DEQUANTIZE: return (float)(x - beta) * alpha;
    }
    __builtin_unreachable();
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
    case DRUPE_BINARY_POW: return power(x, y);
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
            result[j] = eltwise(kind, x[j], args->alpha, args->beta);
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
