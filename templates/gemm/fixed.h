/* The fixed-point product, for precision "int16". Rows of f32 are rounded just before they are
 * multiplied, and the weights once, by `reorder`. tensor/fixed.h has both layouts. */
#pragma once
#include "gemm/gemm.h"
#include "target/target.h"
#include "tensor/fixed.h"

drupe_status check_precision(drupe_precision precision);

/* A product's `k` counts pairs of terms. The kernels scale the sums, and go on as those of f32. */
gemm_kind gemm_fixed(const target *cpu, const backend *kernels);

/* The time of the products of a row with `columns` columns, its rounding included, as a share of
 * their time in f32. It is over 1 where the CPU gains nothing, or a sum is so long that it would
 * err as much as bf16. */
double fixed_share(const target *cpu, const backend *kernels, int64_t terms, int64_t columns);

/* Rounds `count` rows, which lie at the offsets `rows` from `from`. `to` is scratch from
 * fixed_take_rows, and gets them `pitch` bytes apart. */
void fixed_round_rows(const backend *kernels, const void *from, const int64_t *rows, int64_t count,
                      int64_t terms, char *to, int64_t pitch);

/* The same, for rows that lie `from_pitch` bytes apart. */
void fixed_round_matrix(const backend *kernels, const void *from, int64_t from_pitch, int64_t count,
                        int64_t terms, char *to, int64_t pitch);

/* The weights from vector `first` on, which is counted through all matrices. */
static inline gemm_b fixed_weights(const void *data, int lanes, int64_t terms, int64_t first) {
    int64_t step = lanes * ELEMENT, vector = fixed_vector_bytes(lanes, terms);
    return (gemm_b){(const char *)data + first * vector + step, step, .vector = vector};
}
