/* math.h for a custom step's formula under Bochs, where the C library's cannot run. These are good
 * to about 1e-9, for arguments in the range of a float. */
#include "twins/maths.h"

#define PI 3.141592653589793

/* These macros define a function in double and in float. */
#define OF_ONE(name, value)                 \
    double name(double x) { return value; } \
    float name##f(float x) { return (float)name(x); }
#define OF_TWO(name, value)                           \
    double name(double x, double y) { return value; } \
    float name##f(float x, float y) { return (float)name(x, y); }

/* An odd function, from its value at the magnitude of x. */
#define ODD(value) copysign(value, x)

/* The instruction is repeated until it has finished. */
#define X87_REMAINDER(instruction)                                   \
    ({                                                               \
        long double rest;                                            \
        __asm__("1: " instruction "; fnstsw; testb $4, %%ah; jnz 1b" \
                : "=t"(rest)                                         \
                : "0"((long double)x), "u"((long double)y)           \
                : "ax", "cc");                                       \
        (double)rest;                                                \
    })

static double x87_angle(double y, double x) {
    long double angle;
    __asm__("fpatan" : "=t"(angle) : "0"((long double)x), "u"((long double)y) : "st(1)");
    return (double)angle;
}

/* A double is a float and a small rest, and twin_sine takes the rest as a phase. */
static double sine(double x, double phase) {
    return twin_sine((float)x, phase + (x - (float)x) / (2 * PI));
}

/* Stirling's series, from 16 on. x is positive. */
static double log_gamma(double x) {
    double product = 1;
    for (; x < 16; x++) product *= x;
    double r = 1 / (x * x), series = (1. / 12 - r * (1. / 360 - r / 1260)) / x;
    return (x - 0.5) * twin_log(x) - x + twin_log(2 * PI) / 2 + series - twin_log(product);
}

OF_ONE(fabs, __builtin_fabs(x))
OF_ONE(sqrt, __builtin_sqrt(x))
OF_TWO(copysign, __builtin_copysign(x, y))
OF_TWO(fmin, x < y || y != y ? x : y)
OF_TWO(fmax, x > y || y != y ? x : y)
OF_TWO(fdim, x <= y ? 0 : x - y)
OF_TWO(fmod, X87_REMAINDER("fprem"))
OF_TWO(hypot, sqrt((x * x) + (y * y)))

OF_ONE(rint, twin_round(x))
OF_ONE(nearbyint, twin_round(x))
OF_ONE(floor, twin_floor(x))
OF_ONE(ceil, -twin_floor(-x))
OF_ONE(trunc, ODD(twin_floor(fabs(x))))
OF_ONE(round, trunc(x) + trunc(2 * (x - trunc(x))))
OF_TWO(remainder, X87_REMAINDER("fprem1"))

OF_ONE(exp, twin_exp(x))
OF_ONE(exp2, twin_pow(2, x))
OF_ONE(expm1, twin_expm1(x))
OF_ONE(log, twin_log(x))
OF_ONE(log2, twin_log(x) / TWIN_LN2)
OF_ONE(log10, twin_log(x) / twin_log(10))
OF_ONE(log1p, fabs(x) < 0.25 ? twin_log_ratio(x / (2 + x)) : twin_log(1 + x))
OF_TWO(pow, twin_pow(x, y))
OF_ONE(cbrt, ODD(twin_pow(fabs(x), 1. / 3)))

OF_ONE(sin, sine(x, 0))
OF_ONE(cos, sine(x, 0.25))
OF_ONE(tan, sin(x) / cos(x))
OF_TWO(atan2, x87_angle(x, y))
OF_ONE(atan, twin_atan(x))
OF_ONE(asin, atan2(x, sqrt((1 - x) * (1 + x))))
OF_ONE(acos, atan2(sqrt((1 - x) * (1 + x)), x))

OF_ONE(sinh, (expm1(x) - expm1(-x)) / 2)
OF_ONE(cosh, (exp(x) + exp(-x)) / 2)
OF_ONE(tanh, twin_tanh(x))
OF_ONE(asinh, ODD(log1p(fabs(x) + x * x / (1 + hypot(1, x)))))
OF_ONE(acosh, log(x + sqrt(x - 1) * sqrt(x + 1)))
OF_ONE(atanh, (log1p(x) - log1p(-x)) / 2)

OF_ONE(erf, twin_erf(x))
OF_ONE(erfc, x < 0.5 ? 1 - twin_erf(x) : 2 * twin_normal_tail(sqrt(2) * x))
OF_ONE(lgamma, x > 0 ? log_gamma(x) : log(PI / fabs(sine(0, x / 2))) - log_gamma(1 - x))
OF_ONE(tgamma, copysign(exp(lgamma(x)), x > 0 ? 1 : sine(0, x / 2)))

double ldexp(double x, int n) {
    return x * (twin_double){.bits = (uint64_t)(1023 + n) << 52}.value;
}
float ldexpf(float x, int n) { return (float)ldexp(x, n); }
double fma(double x, double y, double z) { return (double)((long double)x * y + z); }
float fmaf(float x, float y, float z) { return (float)fma(x, y, z); }

/* The compiler joins a sine and a cosine into these. */
void sincos(double x, double *s, double *c) { *s = sine(x, 0), *c = sine(x, 0.25); }
void sincosf(float x, float *s, float *c) { *s = (float)sine(x, 0), *c = (float)sine(x, 0.25); }
