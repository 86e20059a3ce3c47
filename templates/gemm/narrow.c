#include "gemm/narrow.h"

#include "tensor/convert.h"

static void pack_a(const gemm_kind *kind, drupe_dtype dtype, convert_args *rows) {
    int64_t size = kind->a_size;
    if (kind->a != (int)dtype) convert_rows(kind->backend, dtype, kind->a, rows);
    else
        convert_matrix(&(copier){kind->backend, .from = dtype, .to = dtype},
                       (loop){rows->rows, rows->from_row, rows->to_row},
                       (loop){rows->length, size, size}, rows->from, rows->to);
}

static void pack_b(const gemm_kind *kind, drupe_dtype dtype, convert_args *rows) {
    convert_rows(kind->backend, dtype, kind->b, rows);
}

void gemm_store(const gemm_kind *kind, drupe_dtype dtype, int vectors, finish_args *rows) {
    int store = dtype_size(dtype) == 1 ? STORE_BYTES
                : dtype != DRUPE_BF16  ? STORE_WORDS
                : kind->rounds_to_bf16 ? STORE_BF16_NATIVELY
                                       : STORE_BF16;
    kind->backend->finish[store][vectors](rows);
}

static void finish_integers(const gemm_kind *kind, drupe_dtype dtype, int vectors,
                            finish_args *rows) {
    rows->flags |= FINISH_INTEGERS;
    gemm_store(kind, dtype, vectors, rows);
}

static int size_of_form(int form) {
    return form == CONVERT_SHIFTED ? 1 : form == CONVERT_I16 ? 2 : dtype_size(form);
}

static gemm_kind kind_of(const target *cpu, const char *family, gemm_table kernels, int a, int b,
                         drupe_dtype sums) {
    gemm_kind kind = gemm_plain(cpu->backend, DRUPE_F32);
    kind.family = family, kind.kernels = kernels, kind.backend = cpu->backend;
    kind.a = a, kind.a_size = size_of_form(a), kind.pack_a = pack_a;
    kind.b = b, kind.b_size = size_of_form(b), kind.pack_b = pack_b;
    kind.k_pack = ELEMENT / kind.a_size;
    kind.sums = sums, kind.finish_sums = sums == DRUPE_I32 ? finish_integers : gemm_store;
    kind.rounds_to_bf16 =
        cpu->features & DRUPE_FEATURE_BF16 && cpu->backend->finish[STORE_BF16_NATIVELY][1];
    return kind;
}

gemm_kind gemm_narrow(const target *cpu, drupe_dtype a, drupe_dtype b, bool few_rows) {
    const backend *kernels = cpu->backend;
#ifndef WITHOUT_I8
    if (b == DRUPE_I8 && cpu->features & DRUPE_FEATURE_VNNI)
        return kind_of(cpu, "u8_gemm", kernels->u8_gemm, a == DRUPE_I8 ? CONVERT_SHIFTED : (int)a,
                       b, DRUPE_I32);
    if (b == DRUPE_I8 && few_rows)
        return kind_of(cpu, "i16_i8_gemm", kernels->i16_i8_gemm, CONVERT_I16, b, DRUPE_I32);
    if (b == DRUPE_I8)
        return kind_of(cpu, "i16_gemm", kernels->i16_gemm, CONVERT_I16, CONVERT_I16, DRUPE_I32);
#endif
#ifndef WITHOUT_BF16
    if (a == DRUPE_BF16 && cpu->features & DRUPE_FEATURE_BF16 && kernels->bf16_gemm[1][1])
        return kind_of(cpu, "bf16_gemm", kernels->bf16_gemm, a, b, DRUPE_F32);
#endif
    gemm_kind wide = gemm_widening(kernels, few_rows ? b : DRUPE_F32);
    return kind_of(cpu, wide.family, wide.kernels, DRUPE_F32, wide.b, DRUPE_F32);
}

gemm_kind gemm_narrow_lanewise(const target *cpu, drupe_dtype a, drupe_dtype b) {
    gemm_kind kind = gemm_narrow(cpu, a, b, false), wide = gemm_lanewise(cpu->backend);
    if (kind.a_size > 1)
        kind = kind_of(cpu, wide.family, wide.kernels, DRUPE_F32, DRUPE_F32, DRUPE_F32);
#ifndef WITHOUT_I8
    if (kind.a_size == 1) kind.family = "u8_lanewise", kind.kernels = cpu->backend->u8_lanewise;
#endif
    kind.lanewise = true, kind.k_pack = 1;
    return kind;
}

gemm_kind gemm_finishing(const gemm_kind *kind) {
    gemm_kind finishing = *kind;
#ifndef WITHOUT_I8
    finishing.family = "u8_byte_gemm", finishing.kernels = (gemm_table)kind->backend->u8_byte_gemm;
#endif
#ifndef WITHOUT_BF16
    if (kind->a == DRUPE_BF16)
        finishing.family = "bf16_rounding_gemm",
        finishing.kernels = kind->backend->bf16_rounding_gemm;
#endif
    return finishing;
}
