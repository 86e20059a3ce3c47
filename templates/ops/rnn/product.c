#include "ops/rnn/product.h"

#include "gemm/gemm.h"

enum {
    ROW_GROUP = 48, /* rows whose offsets are tabulated: whole tiles of 4, 6 or 8 */
    MAX_AHEAD_STEP = 128,
};

static const int64_t NO_OFFSETS[2];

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
    int64_t a_rows[ROW_GROUP], c_rows[ROW_GROUP];
    for (int64_t r = 0; r < min64(p->rows, ROW_GROUP); r++) {
        a_rows[r] = r * p->a_row * ELEMENT;
        c_rows[r] = r * p->c_row * ELEMENT;
    }
    /* A tile spans the panel if a strip is one vector, and a strip if that is two. */
    bool spans = kernels->lanes == STRIP;
    int width = spans ? p->strips : 1, vectors = width * STRIP / kernels->lanes;
    int64_t tiles = div_up(p->rows, gemm_tallest(kernels->f32_gemm, vectors));
    gemm_args args = {
        .a_rows = a_rows,
        .c_rows = c_rows,
        .batch = NO_OFFSETS,
        .batch_count = p->depth > 0,
        .k = max64(p->depth, 1),
        .a_k = p->a_step * ELEMENT,
        .b_k = p->b_row * ELEMENT,
        .b_vector = (spans ? p->b_strip : kernels->lanes) * ELEMENT,
        .c_vector = (spans ? p->c_strip : kernels->lanes) * ELEMENT,
        .last_lanes = kernels->lanes,
        .addend_scale = 1,
        .ahead = p->ahead ? p->ahead : p->b,
        .ahead_step = p->ahead ? min64(div_up(4 * width * CACHE_LINE, tiles), MAX_AHEAD_STEP) : 0,
    };
    for (int64_t s = 0; s < p->strips; s += width) {
        args.b = p->b + s * p->b_strip;
        args.bias = p->bias ? p->bias + s * STRIP : NULL;
        for (int64_t r = 0, rows; r < p->rows; r += rows) {
            int64_t left = p->rows - r; /* the last group is not left much shorter than a tile */
            rows = left <= ROW_GROUP ? left : left < ROW_GROUP * 3 / 2 ? ROW_GROUP / 2 : ROW_GROUP;
            args.a = p->a + r * p->a_row;
            args.c = p->c + r * p->c_row + s * p->c_strip;
            args.addend = p->add ? args.c : NULL;
            gemm_run(kernels->f32_gemm, &args, rows, vectors);
        }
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
    gemm_table table = factors.data ? kernels->f32_lanewise : kernels->f32_gemm;
    int lanes = kernels->lanes, widest = GEMM_MAX_VECTORS;
    while (!table[1][widest]) widest--;
    gemm_args args = {
        .a_rows = NO_OFFSETS,
        .c_rows = NO_OFFSETS,
        .tiles = 1,
        .batch = NO_OFFSETS,
        .batch_count = rows > 0,
        .k = max64(rows, 1),
        .a_k = factors.row * ELEMENT,
        .b_k = terms.row * ELEMENT,
        .b_vector = lanes * ELEMENT,
        .c_vector = lanes * ELEMENT,
        .addend_scale = 1,
        .ahead = sums,
    };
    for (int64_t j = 0; j < columns; j += widest * lanes) {
        int count = min64(columns - j, widest * lanes), vectors = div_up(count, lanes);
        args.a = factors.data ? factors.data + j : &one;
        args.b = terms.data + j;
        args.c = sums + j;
        args.addend = add ? args.c : NULL;
        args.last_lanes = count - (vectors - 1) * lanes;
        table[1][vectors](&args);
    }
}

void add_rows(const backend *kernels, matrix to, matrix from, range rows, range strips) {
    for (int64_t r = rows.begin; r < rows.end; r++)
        sum_columns(kernels, from_row(to, r).data + strips.begin * STRIP, true,
                    (matrix){from_row(from, r).data + strips.begin * STRIP, 0}, (matrix){0}, 1,
                    size_of(strips) * STRIP);
}
