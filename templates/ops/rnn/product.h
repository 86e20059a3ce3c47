/* A recurrent layer's arithmetic on the GEMM kernels. An element's sum is rounded in the same way
 * whichever kernel computes it, so results do not depend on how the work is split. */
#pragma once
#include "ops/rnn/crew.h"

/* C (+)= A x B, where B and C have from one to PANEL_BLOCKS blocks. */
typedef struct {
    int64_t rows, depth, blocks;
    const float *a;
    const void *b;
    drupe_dtype b_dtype; /* its strides count these */
    float *c;
    int64_t a_row, a_step, b_row, b_block, c_row, c_block;
    const float *bias; /* or NULL */
    bool add;          /* to what C holds */
    const void *ahead; /* as many bytes as B has, to fetch meanwhile; or NULL */
} product;

void run_product(const backend *kernels, const product *p);

/* Dot products of one vector with rows of packed weights. Their lanes are added up at the end. */
enum { DOT_ROWS = 96 };

typedef struct {
    int64_t rows;
    _Alignas(CACHE_LINE) float lanes[DOT_ROWS][BLOCK];
} dots;

void dots_begin(dots *sums, int64_t rows);

/* Adds `columns` terms to each. The rows start at `rows`, in blocks that are `stride` apart. */
void dots_add(const backend *kernels, dots *sums, const float *rows, int64_t stride,
              const float *vector, int64_t columns);

void dots_end(const dots *sums, float *results, bool add);

/* sums[j] (+)= the sum over the rows of terms[j] * factors[j], for j < columns. A factors.data of
 * NULL stands for ones. */
void sum_columns(const backend *kernels, float *sums, bool add, matrix terms, matrix factors,
                 int64_t rows, int64_t columns);

/* to += from, in those rows and blocks. */
void add_rows(const backend *kernels, matrix to, matrix from, range rows, range blocks);
