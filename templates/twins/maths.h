/* Elementary functions for the twins, which have no libm. They work in double precision, and are
 * good to 1e-9, so a twin that rounds once at its end is as good as exact. They keep a NaN. */
#pragma once
#include <stdint.h>

#define TWIN_LN2 0.6931471805599453

typedef union {
    double value;
    uint64_t bits;
} twin_double;

/* Writes exp(x) as *power * (1 + result). Past ±700, far beyond any float, x counts as ±700. */
static inline double twin_split_exp(double x, double *power) {
    x = x < -700 ? -700 : x > 700 ? 700 : x;
    const double rounder = 0x1.8p52 + 1023; /* leaves a biased exponent in the low bits */
    twin_double n = {x * (1 / TWIN_LN2) + rounder};
    double r = x - (n.value - rounder) * TWIN_LN2, r2 = r * r;
    *power = (twin_double){.bits = n.bits << 52}.value;
    double odd = 1 + r2 * (1. / 6 + r2 * (1. / 120 + r2 * (1. / 5040 + r2 * (1. / 362880))));
    double even = 1. / 2 + r2 * (1. / 24 + r2 * (1. / 720 + r2 * (1. / 40320)));
    return r * (odd + r * even);
}

static inline double twin_exp(double x) {
    double power, rest = twin_split_exp(x, &power);
    return power * (1 + rest);
}

static inline double twin_expm1(double x) {
    double power, rest = twin_split_exp(x, &power);
    return power * rest + (power - 1);
}

static inline double twin_logistic(double x) { return 1 / (1 + twin_exp(-x)); }

static inline double twin_tanh(double x) {
    double e = twin_expm1(2 * x);
    return e / (e + 2);
}

/* log((1 + s) / (1 - s)), for |s| up to 1/3. */
static inline double twin_log_ratio(double s) {
    double sum = 0;
    for (int k = 21; k > 0; k -= 2) sum = sum * (s * s) + 2. / k;
    return s * sum;
}

static inline double twin_log(double x) {
    if (x == 0) return -__builtin_inf();
    if (x < 0) return __builtin_nan("");
    if (!(x < __builtin_inf())) return x;
    twin_double m = {x};
    int64_t exponent = (int64_t)(m.bits - (twin_double){0.75}.bits) >> 52;
    m.bits -= (uint64_t)exponent << 52; /* now from 0.75 to 1.5 */
    return exponent * TWIN_LN2 + twin_log_ratio((m.value - 1) / (m.value + 1));
}

/* log(1 + exp(x)) */
static inline double twin_softplus(double x) {
    double e = twin_exp(-__builtin_fabs(x));
    return (x > 0 ? x : 0) + twin_log_ratio(e / (2 + e));
}

/* The chance that a standard normal exceeds `a`, which is at least 0; 0 past 15. */
static inline double twin_normal_tail(double a) {
    static const double fitted[] = {
        0.6724080049940555,    -0.6628088914121811,  0.11518939327527628,  0.2937480494734129,
        -0.007509339465824871, -0.21525416771849962, -0.1250277902871115,  0.101680652130136,
        0.21476818006631168,   0.09444016788738933,  -0.14989720117233757, -0.21631156809281732,
        -0.02044488883544198,  0.07735785364875376,
    };
    if (a > 15) return 0;
    double q = a / (a + 2) - 0.5, sum = 0;
    for (int k = sizeof fitted / sizeof *fitted; k--;) sum = sum * q + fitted[k];
    return sum / (a + 2) * twin_exp(-a * a / 2);
}
