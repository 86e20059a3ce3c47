/* The kinds of GEMM for weights of 8 or 16 bits. */
#pragma once
#include "gemm/kind.h"
#include "target/target.h"

/* A step takes ELEMENT bytes of A. Without the CPU's help, both operands are widened. For
 * `few_rows`, which would not repay a copy, the kernels widen B themselves. That changes neither
 * its layout nor any bits. */
gemm_kind gemm_narrow(const target *cpu, drupe_dtype a, drupe_dtype b, bool few_rows);

/* On bytes with VNNI, and else on f32. */
gemm_kind gemm_narrow_lanewise(const target *cpu, drupe_dtype a, drupe_dtype b);

/* As a kind's finish_sums, for rows of f32. */
void gemm_store(const gemm_kind *kind, drupe_dtype dtype, int vectors, finish_args *rows);

/* For a kind of bytes: the one that also finishes its sums, to bytes. Its kernels take
 * byte_gemm_args. It has one height for each width, and may have none. */
gemm_kind gemm_of_bytes(const gemm_kind *kind);
