/* The GEMM's case, for the tiles that `drupe gen --kernel` compiles for a shape. */
#pragma once
#include "checker.h"

/* What a kernel has built in, in elements; 0 for what it reads from its arguments. */
typedef struct {
    int64_t k, lda, ldb, ldc;
} gemm_shape;

void check_shaped_gemm(const trial *t, bool integer, gemm_shape fixed, tolerance allowed);
