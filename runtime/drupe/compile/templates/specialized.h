/* Products that run on kernels generated for their own shapes. Offsets and strides are in floats.
 */
#pragma once
#include "base/base.h"

/* The weights lie in panels of so many columns, and a kernel computes one block of a panel. */
enum { PANEL_COLUMNS = 64 };

typedef struct {
    const float *a, *b;
    float *c;
    const float *bias, *addend, *scale;
} specialized_args;

typedef void specialized_kernel(const specialized_args *args);

#ifdef __x86_64__
#define DECLARE_KERNELS(stem) specialized_kernel stem##_avx2, stem##_avx512
#define KERNELS(stem) {stem##_avx2, stem##_avx512}
#else
#define DECLARE_KERNELS(stem) _Static_assert(1, "")
#define KERNELS(stem) {NULL, NULL}
#endif

/* Blocks of one shape: `down` of them in each of `across` panels. */
typedef struct {
    specialized_kernel *kernels[2];
    int32_t rows, columns, k, down, across;
    int64_t a, b, c, column; /* where the first block starts */
} specialized_blocks;

enum { ADD_ADDEND = -1 };

typedef struct {
    int kind; /* a drupe_eltwise, or ADD_ADDEND */
    float alpha, beta;
} specialized_post_op;

typedef struct {
    int64_t a_row, c_row, panel;
    int bias, addend; /* whether there is a DRUPE_ARG_BIAS; and the addend's argument, or 0 */
    int group_count, post_op_count;
    const specialized_blocks *groups;
    const specialized_post_op *post_ops;
} specialized_product;

/* It copies the arrays. */
drupe_status specialized_create(drupe_primitive **out, const specialized_product *product);
