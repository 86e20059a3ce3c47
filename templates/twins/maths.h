/* Elementary functions for the twins, which have no libm. They work in double precision, and are
 * good to 1e-9, so a twin that rounds once at its end is as good as exact. They keep a NaN. */
#pragma once
#include <stdbool.h>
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

static inline double twin_clip(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

static inline double twin_round(double x) {
    double size = __builtin_fabs(x);
    return size < 0x1p52 ? __builtin_copysign(size + 0x1p52 - 0x1p52, x) : x;
}

static inline double twin_floor(double x) {
    double nearest = twin_round(x);
    return nearest > x ? nearest - 1 : nearest;
}

/* As powf. */
static inline double twin_pow(double x, double exponent) {
    if (exponent == 0 || x == 1) return 1;
    exponent = twin_clip(exponent, -0x1p128, 0x1p128);
    bool whole = twin_round(exponent) == exponent;
    bool odd = whole && twin_round(exponent / 2) != exponent / 2;
    if (!whole && x < 0 && x > -__builtin_inf()) return __builtin_nan("");
    double size = twin_exp(exponent * twin_log(__builtin_fabs(x)));
    return odd ? __builtin_copysign(size, x) : size;
}

/* sin(x + phase turns), of a float x. */
static inline double twin_sine(double x, double phase) {
    /* 1 / 2 pi, in parts whose products with a float are exact */
    static const double parts[] = {0x1.45f306cp-3,  0x1.c9c882ap-31,  0x1.4fe13a8p-61,
                                   0x1.f47d4d3p-88, 0x1.dc0db62p-118, 0x1.2b3278872084p-147};
    double turns = 0;
    for (int k = 0; k < 6; k++) {
        turns += x * parts[k] - twin_round(x * parts[k]) + (k ? 0 : phase);
        turns -= twin_round(turns);
    }
    if (__builtin_fabs(turns) > 0.25) turns = __builtin_copysign(0.5, turns) - turns;
    double r = 6.283185307179586 * turns, sum = 1;
    for (int k = 16; k > 0; k -= 2) sum = 1 - sum * r * r / (k * (k + 1));
    return r * sum;
}

/* Euler's series, which gains at least a bit with each term. */
static inline double twin_atan(double x) {
    double a = __builtin_fabs(x), t = a > 1 ? 1 / a : a, ratio = t * t / (1 + t * t), sum = 1;
    for (int k = 64; k > 0; k -= 2) sum = 1 + sum * ratio * k / (k + 1);
    sum *= t / (1 + t * t);
    return __builtin_copysign(a > 1 ? 1.5707963267948966 - sum : sum, x);
}

static inline double twin_erf(double x) {
    double a = __builtin_fabs(x), sum = 0;
    if (a > 0.5) return __builtin_copysign(1 - 2 * twin_normal_tail(1.4142135623730951 * a), x);
    for (int k = 9; k >= 0; k--) sum = 1. / (2 * k + 1) - sum * x * x / (k + 1);
    return 1.1283791670955126 * x * sum;
}

/* x times a share from 0 to 1. A share too small to lift any float gives 0, even of infinity. */
static inline double twin_gated(double x, double share) { return share < 1e-100 ? 0 : x * share; }
