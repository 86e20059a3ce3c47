#include "gemm/fixed.h"

drupe_status check_precision(drupe_precision precision) {
    REQUIRE(precision == DRUPE_PRECISION_F32 || precision == DRUPE_PRECISION_INT16,
            "precision: %d is not a drupe_precision", (int)precision);
    return DRUPE_OK;
}

static bool has_vnni(const target *cpu, const backend *kernels) {
    return kernels == cpu->backend && cpu->features & DRUPE_FEATURE_VNNI;
}

gemm_kind gemm_fixed(const target *cpu, const backend *kernels) {
    gemm_kind kind = gemm_plain(kernels, DRUPE_F32);
    kind.family = "fixed_gemm", kind.kernels = kernels->fixed_gemm;
    if (has_vnni(cpu, kernels))
        kind.family = "fixed_vnni_gemm", kind.kernels = kernels->fixed_vnni_gemm;
    kind.a = kind.b = CONVERT_I16, kind.a_size = kind.b_size = 2;
    kind.k_pack = 2, kind.fixed = true;
    return kind;
}

double fixed_share(const target *cpu, const backend *kernels, int64_t terms, int64_t columns) {
    enum { LONGEST_SUM = 1 << 15 };
    /* In FMAs: to round a vector of a row, to find a row's scale, and to scale a vector of sums. */
    const double ROUNDING = 9, ROW = 40, SCALING = 4;
    bool vnni = has_vnni(cpu, kernels);
    if ((cpu->slow_words && !vnni) || terms > LONGEST_SUM || terms == 0 || columns == 0) return 2;
    double vectors = (double)div_up(columns, kernels->lanes);
    double products = (vnni ? 0.52 : 0.63) * terms + SCALING;
    return (vectors * products + ROUNDING * div_up(terms, kernels->lanes) + ROW) / vectors / terms;
}

void fixed_round_rows(const backend *kernels, const void *from, const int64_t *rows, int64_t count,
                      int64_t terms, char *to, int64_t pitch) {
    static const int64_t whole = 0;
    kernels->fixed_round(&(fixed_round_args){from, rows, &whole, to, count, 1, terms, pitch});
}

void fixed_round_matrix(const backend *kernels, const void *from, int64_t from_pitch, int64_t count,
                        int64_t terms, char *to, int64_t pitch) {
    enum { LISTED = 64 };
    int64_t rows[LISTED];
    for (int64_t r = 0; r < min64(count, LISTED); r++) rows[r] = r * from_pitch;
    for (int64_t r = 0; r < count; r += LISTED)
        fixed_round_rows(kernels, (const char *)from + r * from_pitch, rows,
                         min64(count - r, LISTED), terms, to + r * pitch, pitch);
}
