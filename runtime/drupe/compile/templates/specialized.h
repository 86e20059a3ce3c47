/* Products that run on kernels generated for their own shapes. Offsets and strides are in floats.
 */
#pragma once
#include "model/recipe.h"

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

/* NAME.c lists its kernels here, for AVX2 and for AVX-512. A step names them by their index. */
extern specialized_kernel *const specialized_kernels[][2];

maker make_specialized;
