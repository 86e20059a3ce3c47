/* The kinds of GEMM for weights of 8 or 16 bits. */
#pragma once
#include "gemm/kind.h"
#include "target/target.h"

/* A step takes ELEMENT bytes of A. Without the CPU's help, both operands are widened. For
 * `few_rows`, which would not repay a copy, the kernels widen B themselves. That changes neither
 * its layout nor any bits. */
gemm_kind gemm_narrow(const target *cpu, drupe_dtype a, drupe_dtype b, bool few_rows);

/* The kind for a depthwise layer. It multiplies bytes if the CPU has VNNI, and else f32. */
gemm_kind gemm_narrow_lanewise(const target *cpu, drupe_dtype a, drupe_dtype b);

/* Finishes rows of f32 sums, and stores them as `dtype`. */
void gemm_store(const gemm_kind *kind, drupe_dtype dtype, int vectors, finish_args *rows);

/* The variant of an 8-bit or bf16 kind whose kernels also finish the sums, and store that type.
 * Those for bytes take byte_gemm_args. Each width has a tile of one height, or no tile. */
gemm_kind gemm_finishing(const gemm_kind *kind);
