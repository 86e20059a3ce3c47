/* Portable twins of the eltwise and binary kernels. */
#include <stdbool.h>

#include "drupe.h"
#include "target/kernels.h"
#include "twins/maths.h"

#define ROW(base, row, stride) ((float *)((const char *)(base) + (row) * (stride)))

static double clip(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

static double round_to_even(double x) {
    double size = __builtin_fabs(x);
    return size < 0x1p52 ? __builtin_copysign(size + 0x1p52 - 0x1p52, x) : x;
}

/* As powf, for a finite `exponent`. */
static double power(double x, double exponent) {
    if (exponent == 0) return 1;
    bool whole = round_to_even(exponent) == exponent;
    bool odd = whole && round_to_even(exponent / 2) != exponent / 2;
    if (!whole && x < 0 && x > -__builtin_inf()) return __builtin_nan("");
    double size = twin_exp(exponent * twin_log(__builtin_fabs(x)));
    return odd ? __builtin_copysign(size, x) : size;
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
    case DRUPE_ELTWISE_GELU_TANH: /* the constant is sqrt(8 / pi) */
        return gated(x, twin_logistic(1.5957691216057308 * x * (1 + 0.044715 * x * x)));
    case DRUPE_ELTWISE_SWISH: return gated(x, twin_logistic(alpha * x));
    case DRUPE_ELTWISE_LOG: return twin_log(x);
    case DRUPE_ELTWISE_CLIP: return clip(x, alpha, beta);
    case DRUPE_ELTWISE_POW: return alpha * power(x, beta);
    case DRUPE_ELTWISE_GELU_ERF:
        return gated(x, x < 0 ? twin_normal_tail(-x) : 1 - twin_normal_tail(x));
    case DRUPE_ELTWISE_ROUND: return round_to_even(x);
    case DRUPE_ELTWISE_MISH: return gated(x, twin_tanh(twin_softplus(x)));
    case DRUPE_ELTWISE_HARDSWISH: return gated(x, clip(alpha * x + beta, 0, 1));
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
    }
    __builtin_unreachable();
}

void f32_eltwise_twin(const eltwise_args *args, int lanes, int kind) {
    (void)lanes;
    for (int64_t r = 0; r < args->rows; r++) {
        float *x = ROW(args->data, r, args->row_stride);
        for (int64_t j = 0; j < args->columns; j++)
            x[j] = eltwise(kind, x[j], args->alpha, args->beta);
    }
}

void f32_binary_twin(const binary_args *args, int lanes, int kind) {
    (void)lanes;
    for (int64_t r = 0; r < args->rows; r++) {
        float *x = ROW(args->data, r, args->row_stride);
        const float *y = ROW(args->operand, r, args->operand_stride);
        for (int64_t j = 0; j < args->columns; j++)
            x[j] = binary(kind, x[j], y[args->scalar ? 0 : j], args->scale);
    }
}
