#include "ops/rnn/product.h"

#include <string.h>

#include "gemm/gemm.h"

static void multiply_few_rows(const backend *kernels, const product *p) {
    const f32_gemv_kernel *by_width = kernels->f32_gemv[p->b_dtype][p->rows];
    int64_t width = by_width[p->blocks] ? p->blocks : p->blocks / 2;
    int64_t b_block = p->b_block * dtype_size(p->b_dtype);
    for (int64_t s = 0; s < p->blocks; s += width) {
        float *c = p->c + s * p->c_block;
        by_width[width](&(gemv_args){
            .a = p->a,
            .b = (const char *)p->b + s * b_block,
            .c = c,
            .k = p->depth,
            .bias = p->bias ? p->bias + s * BLOCK : NULL,
            .addend = p->add ? c : NULL,
            .a_row = p->a_row * ELEMENT,
            .b_block = b_block,
            .c_row = p->c_row * ELEMENT,
            .c_block = p->c_block * ELEMENT,
        });
    }
}

static void multiply_in_tiles(const backend *kernels, const product *p) {
    gemm_kind kind = gemm_widening(kernels, p->b_dtype);
    int64_t size = dtype_size(p->b_dtype), lanes = kind.lanes;
    /* A tile covers the panel if a block is one vector, and one block if that is two. */
    bool whole = lanes == BLOCK;
    int64_t width = whole ? p->blocks : 1;
    fetch_list ahead;
    ahead.count = 0;
    if (p->ahead) {
        int64_t bytes = p->depth * BLOCK * size;
        fetch_later(&ahead, p->ahead, bytes * p->blocks, 1, 0);
        int vectors = (int)(width * BLOCK / lanes);
        ahead.step = div_up(bytes * width, gemm_turns(&kind, p->rows, vectors, p->depth));
    }
    gemm_product part = {
        .rows = p->rows,
        .columns = width * BLOCK,
        .k = p->depth,
        .a = {p->a, .row = p->a_row * ELEMENT, .step = p->a_step * ELEMENT},
        .b = {.step = p->b_row * size, .vector = (whole ? p->b_block : lanes) * size},
        .c = {.row = p->c_row * ELEMENT, .vector = (whole ? p->c_block : lanes) * ELEMENT},
        .ahead = p->ahead ? &ahead : NULL,
    };
    /* If the sums are short, listing the rows for each block would take as long as they do. */
    enum { LISTED_ROWS = 256 };
    int64_t a_rows[LISTED_ROWS], c_rows[LISTED_ROWS];
    if (width < p->blocks && p->rows <= LISTED_ROWS) {
        for (int64_t r = 0; r < p->rows; r++)
            a_rows[r] = r * part.a.row, c_rows[r] = r * part.c.row;
        part.a.rows = a_rows, part.c.rows = c_rows;
    }
    for (int64_t b = 0; b < p->blocks; b += width) {
        part.b.data = (const char *)p->b + b * p->b_block * size;
        part.c.data = p->c + b * p->c_block;
        part.ends = gemm_add_to(p->add ? part.c.data : NULL);
        part.ends.bias = p->bias ? p->bias + b * BLOCK : NULL;
        gemm_multiply(&kind, &part);
    }
}

void run_product(const backend *kernels, const product *p) {
    if (!p->rows) return;
    bool few = p->rows <= GEMV_ROWS && p->depth && p->a_step == 1 && p->b_row == BLOCK;
    (few ? multiply_few_rows : multiply_in_tiles)(kernels, p);
}

void dots_begin(dots *sums, int64_t rows) {
    sums->rows = rows;
    memset(sums->lanes, 0, rows * sizeof *sums->lanes);
}

void dots_add(const backend *kernels, dots *sums, const float *rows, int64_t stride,
              const float *vector, int64_t columns) {
    enum { STREAMS = 8 }; /* blocks that are read side by side, for the CPU to fetch ahead */
    gemm_kind kind = gemm_lanewise(kernels);
    int64_t row = sizeof *sums->lanes, lanes = kind.lanes * sizeof(float);
    for (int64_t block = 0, count; block * BLOCK < columns; block += count) {
        int64_t left = columns - block * BLOCK;
        count = clamp64(left / BLOCK, 1, STREAMS); /* a partial block goes alone, under a mask */
        gemm_multiply(&kind,
                      &(gemm_product){
                          .rows = sums->rows,
                          .columns = min64(left, BLOCK),
                          .k = count,
                          .a = {rows + block * stride, .row = row, .step = stride * sizeof(float)},
                          .b = {vector + block * BLOCK, row, lanes, .ragged = true},
                          .c = {sums->lanes, .row = row, .vector = lanes},
                          .ends = gemm_add_to(sums->lanes),
                      });
    }
}

void dots_end(const dots *sums, float *results, bool add) {
    for (int64_t r = 0; r < sums->rows; r++) {
        const float *lanes = sums->lanes[r];
        float parts[4];
        for (int j = 0; j < 4; j++)
            parts[j] = (lanes[j] + lanes[j + 4]) + (lanes[j + 8] + lanes[j + 12]);
        float sum = (parts[0] + parts[2]) + (parts[1] + parts[3]);
        results[r] = add ? results[r] + sum : sum;
    }
}

void sum_columns(const backend *kernels, float *sums, bool add, matrix terms, matrix factors,
                 int64_t rows, int64_t columns) {
    static const float one = 1;
    gemm_kind kind = factors.data ? gemm_lanewise(kernels) : gemm_plain(kernels, DRUPE_F32);
    int64_t vector = kind.lanes * ELEMENT, widest = gemm_widest(&kind) * kind.lanes;
    for (int64_t j = 0; j < columns; j += widest)
        gemm_multiply(
            &kind, &(gemm_product){
                       .rows = 1,
                       .columns = min64(columns - j, widest),
                       .k = rows,
                       .a = {factors.data ? factors.data + j : &one, .step = factors.row * ELEMENT},
                       .b = {terms.data + j, terms.row * ELEMENT, vector},
                       .c = {sums + j, .vector = vector},
                       .ends = gemm_add_to(add ? sums + j : NULL),
                   });
}

void add_rows(const backend *kernels, matrix to, matrix from, range rows, range blocks) {
    for (int64_t r = rows.begin; r < rows.end; r++)
        sum_columns(kernels, from_row(to, r).data + blocks.begin * BLOCK, true,
                    (matrix){from_row(from, r).data + blocks.begin * BLOCK, 0}, (matrix){0}, 1,
                    size_of(blocks) * BLOCK);
}
