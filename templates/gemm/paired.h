/* The paired product: a0 * b0 + a1 * b1 as (a0 + b1) * (a1 + b0), less two products that each
 * depend on one operand. Both operands are packed, a chunk of the reduction at a time. */
#pragma once
#include "gemm/gemm.h"
#include "target/target.h"
#include "threads/scratch_area.h"

gemm_kind gemm_paired(const backend *kernels);

/* The terms in a chunk, when `k` is cut into the fewest even chunks whose panels stay cached. */
int64_t paired_chunk(const target *cpu, const backend *kernels, int64_t k);

/* The rows of A that are packed at a time. */
int64_t paired_rows(const target *cpu, int64_t chunk);

/* A thread's packed rows of A, and panel of B. */
typedef struct {
    const backend *kernels;
    char *rows, *panel;
    int64_t row_pitch, vector_pitch;
} paired_operands;

void paired_open(paired_operands *packed, const backend *kernels, int64_t rows, int64_t chunk,
                 scratch_area *scratch);

/* Where a row's terms go. */
char *paired_row(const paired_operands *packed, int64_t row);

/* Packs a product's A, whose rows must be tabulated and dense, as rows from `first` on. They may
 * lie there already. */
void paired_pack_rows(const paired_operands *packed, int64_t first, const gemm_product *product);

/* Packs a product's B, which must not be ragged. */
void paired_pack_panel(const paired_operands *packed, const gemm_product *product);

/* Multiplies the packed rows from `first` on by the packed panel. The product has no batch. */
void paired_multiply(const paired_operands *packed, int64_t first, const gemm_product *product);
