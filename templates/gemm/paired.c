#include "gemm/paired.h"

enum { HEADER = 2 }; /* a start and a scale */

static int64_t terms_in_step(const backend *kernels) {
    return kernels->lanes == 8 ? PAIRED_TERMS_8 : PAIRED_TERMS_16;
}

gemm_kind gemm_paired(const backend *kernels) {
    gemm_kind kind = gemm_plain(kernels, DRUPE_F32);
    kind.family = "f32_paired";
    kind.kernels = kernels->f32_paired;
    kind.paired = true;
    kind.turn_steps = 2 * (int)terms_in_step(kernels);
    return kind;
}

/* AVX2's tile is so short that L2 cannot feed it, and its panel must stay in L1. */
int64_t paired_chunk(const target *cpu, const backend *kernels, int64_t k) {
    gemm_kind kind = gemm_paired(kernels);
    int64_t room = kernels->lanes == 8 ? cpu->budget.l1_block : cpu->budget.stage;
    int64_t block = terms_in_step(kernels) * kernels->lanes;
    int64_t most = max64(room / (gemm_widest(&kind) * kind.lanes * ELEMENT) / block, 1) * block;
    return min64(round_up(even_piece(k, most), block), max64(k, 1));
}

/* An odd number of lines spreads the rows over the cache's sets. The first has the header. */
static int64_t row_pitch(int64_t chunk) { return (chunk / LINE + 2) * CACHE_LINE | CACHE_LINE; }

int64_t paired_rows(const target *cpu, int64_t chunk) {
    enum { FEW = 48, MANY = 512 };
    return clamp64(cpu->budget.resident / row_pitch(chunk), FEW, MANY);
}

void paired_open(paired_operands *packed, const backend *kernels, int64_t rows, int64_t chunk,
                 scratch_area *scratch) {
    gemm_kind kind = gemm_paired(kernels);
    *packed = (paired_operands){kernels, .row_pitch = row_pitch(chunk),
                                .vector_pitch = (HEADER + chunk) * kernels->lanes * ELEMENT};
    packed->rows = area_take(scratch, rows, packed->row_pitch);
    packed->panel = area_take(scratch, gemm_widest(&kind), packed->vector_pitch);
}

char *paired_row(const paired_operands *packed, int64_t row) {
    return packed->rows + row * packed->row_pitch + CACHE_LINE;
}

void paired_pack_rows(const paired_operands *packed, int64_t first, const gemm_product *product) {
    packed->kernels->f32_paired_rows(
        &(paired_pack_args){product->a.data, product->a.rows, product->rows, product->k,
                            .dst = paired_row(packed, first), .dst_pitch = packed->row_pitch});
}

void paired_pack_panel(const paired_operands *packed, const gemm_product *product) {
    int64_t offsets[GEMM_MAX_VECTORS];
    for (int v = 0; v < GEMM_MAX_VECTORS; v++) offsets[v] = v * product->b.vector;
    packed->kernels->f32_paired_columns(&(paired_pack_args){
        product->b.data, offsets, div_up(product->columns, packed->kernels->lanes), product->k,
        product->b.step, packed->panel, packed->vector_pitch});
}

void paired_multiply(const paired_operands *packed, int64_t first, const gemm_product *product) {
    gemm_kind kind = gemm_paired(packed->kernels);
    gemm_product on_packed = *product;
    on_packed.a = (gemm_a){paired_row(packed, first), .row = packed->row_pitch, .step = ELEMENT};
    on_packed.b = (gemm_b){packed->panel, .vector = packed->vector_pitch};
    on_packed.batch = NULL;
    gemm_multiply(&kind, &on_packed);
}
