#include "ops/rnn/product.h"

#include "gemm/gemm.h"

static void multiply_few_rows(const backend *kernels, const product *p) {
    const f32_gemv_kernel *by_width = kernels->f32_gemv[p->rows];
    int64_t width = by_width[p->strips] ? p->strips : p->strips / 2;
    for (int64_t s = 0; s < p->strips; s += width) {
        float *c = p->c + s * p->c_strip;
        by_width[width](&(gemv_args){
            .a = p->a,
            .b = p->b + s * p->b_strip,
            .c = c,
            .k = p->depth,
            .bias = p->bias ? p->bias + s * STRIP : NULL,
            .addend = p->add ? c : NULL,
            .a_row = p->a_row * ELEMENT,
            .b_strip = p->b_strip * ELEMENT,
            .c_row = p->c_row * ELEMENT,
            .c_strip = p->c_strip * ELEMENT,
        });
    }
}

static void multiply_in_tiles(const backend *kernels, const product *p) {
    gemm_kind kind = gemm_plain(kernels, DRUPE_F32);
    /* A tile spans the panel if a strip is one vector, and a strip if that is two. */
    bool spans = kernels->lanes == STRIP;
    int width = spans ? p->strips : 1, vectors = width * STRIP / kernels->lanes;
    fetch_list ahead = {0};
    if (p->ahead) {
        int64_t bytes = p->depth * STRIP * ELEMENT;
        fetch_later(&ahead, p->ahead, bytes * p->strips, 1, 0);
        ahead.step = div_up(bytes * width, gemm_turns(&kind, p->rows, vectors, p->depth));
    }
    gemm_product part = {
        .rows = p->rows,
        .columns = width * STRIP,
        .k = p->depth,
        .a = {p->a, .row = p->a_row * ELEMENT, .step = p->a_step * ELEMENT},
        .b = {.step = p->b_row * ELEMENT, .vector = (spans ? p->b_strip : kind.lanes) * ELEMENT},
        .c = {.row = p->c_row * ELEMENT, .vector = (spans ? p->c_strip : kind.lanes) * ELEMENT},
        .ahead = p->ahead ? &ahead : NULL,
    };
    for (int64_t s = 0; s < p->strips; s += width) {
        part.b.data = p->b + s * p->b_strip;
        part.c.data = p->c + s * p->c_strip;
        part.ends = gemm_add_to(p->add ? part.c.data : NULL);
        part.ends.bias = p->bias ? p->bias + s * STRIP : NULL;
        gemm_multiply(&kind, &part);
    }
}

void multiply(const backend *kernels, const product *p) {
    if (!p->rows) return;
    bool few = p->rows <= GEMV_ROWS && p->depth && p->a_step == 1 && p->b_row == STRIP;
    (few ? multiply_few_rows : multiply_in_tiles)(kernels, p);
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

void add_rows(const backend *kernels, matrix to, matrix from, range rows, range strips) {
    for (int64_t r = rows.begin; r < rows.end; r++)
        sum_columns(kernels, from_row(to, r).data + strips.begin * STRIP, true,
                    (matrix){from_row(from, r).data + strips.begin * STRIP, 0}, (matrix){0}, 1,
                    size_of(strips) * STRIP);
}
