/* For the cases that toolkit/ writes, of kernels that are compiled for one shape. */
#pragma once
#include "base/elements.h"
#include "checker.h"
#include "twins/maths.h" /* for the formula of a custom step */

typedef struct {
    const void *a, *b;
    void *c;
    const float *bias, *addend, *scale;
} matmul_args;

static inline float eltwise_of(int kind, float x, float alpha, float beta) {
    eltwise_args args = {.data = &x, .rows = 1, .columns = 1, .alpha = alpha, .beta = beta};
    f32_eltwise_twin(&args, 1, kind);
    return x;
}

/* Any bytes; or quarters, whose sums of products are exact and yet do not saturate a function. */
static inline void *exact_operand(int64_t count, drupe_dtype dtype) {
    void *values = random_elements(count, type_name(dtype));
    if (dtype == DRUPE_I8 || dtype == DRUPE_U8) return values;
    for (int64_t i = 0; i < count; i++) write_element(values, i, dtype, random_int(-5, 5) / 4.f);
    return values;
}
