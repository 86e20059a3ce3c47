/* Portable twins of the fixed-point product's kernels. */
#include "base/elements.h"
#include "twins/twin.h"

/* The scale of a row times `factor`, rounded as the kernel rounds it: the squares are added lane by
 * lane, and then the lanes, neighbours first. */
static float measure_row(const fixed_round_args *f, const void *row, int lanes, float factor,
                         float *largest_square) {
    float totals[MAX_LANES], peak = 0;
    for (int l = 0; l < lanes; l++) totals[l] = 0;
    for (int64_t p = 0; p < f->piece_count; p++)
        for (int64_t i = 0; i < f->length; i++) {
            float x = AT(float, row, f->pieces[p])[i] * factor, square = x * x;
            totals[i & (lanes - 1)] += square;
            if (square > peak) peak = square;
        }
    for (int apart = 1; apart < lanes; apart *= 2)
        for (int l = 0; l < lanes; l += 2 * apart) totals[l] += totals[l + apart];
    float terms = (float)(f->piece_count * f->length);
    float longest = 46340 - __builtin_sqrtf(terms) / 2 - terms / 512;
    float by_length = totals[0] * (1 / (longest * longest));
    float by_peak = peak * (float)(1. / (32767 * 32767));
    *largest_square = peak;
    return __builtin_sqrtf(by_peak > by_length ? by_peak : by_length);
}

static float row_scale(const fixed_round_args *f, const void *row, int lanes) {
    float peak, scale = measure_row(f, row, lanes, 1, &peak);
    float factor = peak < 0x1p-80f ? 0x1p80f : peak > 0x1p80f ? 0x1p-80f : 1;
    if (factor != 1) scale = measure_row(f, row, lanes, factor, &peak) / factor;
    if (!(scale < __builtin_inff())) return __builtin_nanf("");
    return scale < 0x1p-126f ? 0x1p-126f : scale;
}

void fixed_round_twin(const fixed_round_args *f, int lanes) {
    int64_t padded = (f->length + lanes - 1) / lanes * lanes;
    for (int64_t r = 0; r < f->rows; r++) {
        const void *row = AT(char, f->from, f->from_rows[r]);
        float scale = row_scale(f, row, lanes), inverse = 1 / scale;
        int16_t *to = AT(int16_t, f->to, r * f->to_row);
        *AT(float, to, -4) = scale;
        for (int64_t p = 0; p < f->piece_count; p++, to += f->length)
            for (int64_t i = 0; i < padded; i++) {
                float x = (i < f->length ? AT(float, row, f->pieces[p])[i] : 0) * inverse;
                to[i] = (int16_t)(x == x ? round_to_integer(x, INT16_MIN, INT16_MAX) : INT16_MIN);
            }
    }
}

/* The wrapping sums of a row of A with one vector of B. */
static void sum_products(const gemm_args *g, const void *row, const void *vector, int lanes,
                         uint32_t *totals) {
    for (int l = 0; l < lanes; l++) totals[l] = 0;
    for (const int64_t *pair = g->batch; pair < g->batch + 2 * g->batch_count; pair += 2) {
        const int16_t *a = AT(int16_t, row, pair[0]), *b = AT(int16_t, vector, pair[1]);
        for (int64_t s = 0; s < g->k; s++, a += 2, b += 2 * lanes)
            for (int l = 0; l < lanes; l++)
                totals[l] += (uint32_t)(a[0] * b[2 * l]) + (uint32_t)(a[1] * b[2 * l + 1]);
    }
}

void fixed_gemm_twin(const gemm_args *g, int lanes, int rows, int vectors) {
    for (int64_t r = 0; r < g->tiles * rows; r++)
        for (int v = 0; v < vectors; v++) {
            const float *row = AT(float, g->a, g->a_rows[r]);
            const float *vector = AT(float, g->b, v * g->b_vector);
            uint32_t totals[MAX_LANES];
            sum_products(g, row, vector, lanes, totals);
            int64_t offset = g->c_rows[r] + v * g->c_vector;
            for (int l = 0; l < (v == vectors - 1 ? g->last_lanes : lanes); l++) {
                float sum = (float)(int32_t)totals[l] * vector[l - lanes] * row[-1];
                sum += g->bias ? AT(float, g->bias, 0)[v * lanes + l] : 0;
                if (g->addend) sum += g->addend_scale * AT(float, g->addend, offset)[l];
                if (g->flags & GEMM_LOWER && sum < g->lower) sum = g->lower;
                if (g->flags & GEMM_UPPER && sum > g->upper) sum = g->upper;
                AT(float, g->c, offset)[l] = sum;
            }
        }
}

void fixed_vnni_gemm_twin(const gemm_args *g, int lanes, int rows, int vectors) {
    fixed_gemm_twin(g, lanes, rows, vectors);
}
