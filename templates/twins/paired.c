/* Portable twins of the paired product and its packing. */
#include "twins/twin.h"

static int terms_in_step(int lanes) { return lanes == 8 ? PAIRED_TERMS_8 : PAIRED_TERMS_16; }

/* The terms that lie in whole blocks. */
static int64_t blocked_terms(int64_t k, int lanes) {
    return k - k % (terms_in_step(lanes) * lanes);
}

static float paired_sum(const float *a, const float *b, int64_t k, int lanes) {
    int terms = terms_in_step(lanes);
    float sum = a[-2] + b[0], row_scale = a[-1], column_scale = b[lanes];
    b += 2 * lanes;
    int64_t done = 0;
    for (; done < blocked_terms(k, lanes); done += terms * lanes) {
        for (const float *step = a + done; step < a + done + lanes; step++, b += terms * lanes) {
            sum += (step[0] + b[lanes]) * (step[lanes] + b[0]);
            for (int t = 2; t < terms; t++) sum += step[t * lanes] * b[t * lanes];
        }
    }
    for (; done < k; done++, b += lanes) sum += a[done] * *b;
    return sum * row_scale * column_scale;
}

void f32_paired_twin(const gemm_args *g, int lanes, int rows, int vectors) {
    for (int64_t r = 0; r < g->tiles * rows; r++) {
        for (int v = 0; v < vectors; v++) {
            int64_t offset = g->c_rows[r] + v * g->c_vector;
            for (int l = 0; l < (v == vectors - 1 ? g->last_lanes : lanes); l++) {
                float sum = paired_sum(AT(float, g->a, g->a_rows[r]),
                                       AT(float, g->b, v * g->b_vector) + l, g->k, lanes);
                sum += g->bias ? AT(float, g->bias, 0)[v * lanes + l] : 0;
                if (g->addend) sum += g->addend_scale * AT(float, g->addend, offset)[l];
                if (g->flags & GEMM_LOWER && sum < g->lower) sum = g->lower;
                if (g->flags & GEMM_UPPER && sum > g->upper) sum = g->upper;
                AT(float, g->c, offset)[l] = sum;
            }
        }
    }
}

typedef union {
    float value;
    uint32_t bits;
} word;

typedef struct {
    float start, scale;
} header;

/* Writes k terms, `step` bytes apart, `spacing` floats apart: in their order, or in their steps'.
 */
static header pack_terms(const float *src, int64_t step, int64_t k, int lanes, float *dst,
                         int64_t spacing, int by_steps) {
    enum { EXPONENT = 1 << 23 };
    word total = {0}, greatest = {0};
    for (int64_t i = 0; i < k; i++) {
        float size = __builtin_fabsf(*AT(float, src, i *step));
        total.value += size;
        if (size > greatest.value) greatest.value = size;
    }
    uint32_t exponent = (total.bits + greatest.bits) / 2 / EXPONENT % 256;
    if (exponent > 253) exponent = 253;
    word scale = {.bits = exponent * EXPONENT}, inverse = {.bits = (254 - exponent) * EXPONENT};

    int terms = terms_in_step(lanes);
    float start = 0;
    int64_t done = 0;
    for (; done < blocked_terms(k, lanes); done += terms * lanes) {
        for (int g = 0; g < lanes; g++) {
            float before = 0;
            for (int t = 0; t < terms; t++) {
                float term = *AT(float, src, (done + t * lanes + g) * step) * inverse.value;
                if (t == 0 && g % 2) term = -term;
                if (t == 1) start -= before * term;
                dst[(done + (by_steps ? g * terms + t : t * lanes + g)) * spacing] = before = term;
            }
        }
    }
    for (; done < k; done++) dst[done * spacing] = *AT(float, src, done *step) * inverse.value;
    return (header){start, scale.value};
}

void f32_paired_rows_twin(const paired_pack_args *p, int lanes) {
    for (int64_t r = 0; r < p->count; r++) {
        float *row = AT(float, p->dst, r * p->dst_pitch);
        header made =
            pack_terms(AT(float, p->src, p->offsets[r]), sizeof(float), p->k, lanes, row, 1, 0);
        row[-2] = made.start, row[-1] = made.scale;
        for (int64_t i = p->k; i < (p->k / lanes + 1) * lanes; i++) row[i] = 0;
    }
}

void f32_paired_columns_twin(const paired_pack_args *p, int lanes) {
    for (int64_t v = 0; v < p->count; v++) {
        for (int l = 0; l < lanes; l++) {
            float *column = AT(float, p->dst, v * p->dst_pitch) + l;
            header made = pack_terms(AT(float, p->src, p->offsets[v]) + l, p->src_k, p->k, lanes,
                                     column + 2 * lanes, lanes, 1);
            column[0] = made.start, column[lanes] = made.scale;
        }
    }
}
