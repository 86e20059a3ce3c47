/* Portable twins of a recurrent layer's products. */
#include "base/elements.h"
#include "twins/twin.h"

enum { BLOCK = 16 };

/* Adds x[i] times row i of a block, for `count` rows from `first`. */
static void add_rows(float *sum, const float *x, const char *block, int dtype, int64_t first,
                     int64_t count) {
    for (int64_t i = first; i < first + count; i++) {
        float widened[BLOCK];
        const float *row = dtype == DRUPE_F32 ? (const float *)block + i * BLOCK : widened;
        for (int j = 0; row == widened && j < BLOCK; j++)
            widened[j] = read_element(block, i * BLOCK + j, dtype);
        for (int j = 0; j < BLOCK; j++) sum[j] += x[i] * row[j];
    }
}

void f32_gemv_twin(const gemv_args *g, int lanes, int dtype, int rows, int blocks) {
    (void)lanes;
    for (int r = 0; r < rows; r++) {
        for (int s = 0; s < blocks; s++) {
            const char *block = (const char *)g->b + s * g->b_block;
            float sum[BLOCK];
            for (int j = 0; j < BLOCK; j++) sum[j] = g->bias ? g->bias[s * BLOCK + j] : 0;
            add_rows(sum, g->a + r * g->a_row / FLOAT_BYTES, block, dtype, 0, g->k);
            int64_t at = (r * g->c_row + s * g->c_block) / FLOAT_BYTES;
            for (int j = 0; j < BLOCK; j++)
                g->c[at + j] = g->addend ? sum[j] + g->addend[at + j] : sum[j];
        }
    }
}

void f32_recurrence_twin(const recurrence_args *r, int lanes, int dtype, int gates, int ahead) {
    (void)lanes;
    for (int gate = 0; gate < gates; gate++) {
        const char *block = (const char *)r->b + gate * r->b_block;
        float *early = r->early + gate * BLOCK, *out = r->gates + gate * r->gate / FLOAT_BYTES;
        float sum[BLOCK] = {0};
        if (!r->early_known) {
            for (int j = 0; j < BLOCK; j++) early[j] = 0;
            add_rows(early, r->h, block, dtype, r->early_first, r->early_count);
        }
        add_rows(sum, r->h, block, dtype, r->late_first, r->late_count);
        for (int j = 0; j < BLOCK; j++) sum[j] += early[j];
        add_rows(sum, r->h, block, dtype, r->own_first, r->own_count);
        for (int j = 0; j < BLOCK; j++) out[j] = r->add ? out[j] + sum[j] : sum[j];
        if (!ahead) continue;
        for (int j = 0; j < BLOCK; j++) early[j] = 0;
        add_rows(early, r->h_next, block, dtype, r->late_first, r->late_count);
    }
}

void fixed_gemv_twin(const fixed_gemv_args *g, int lanes) {
    const int16_t *a = g->a;
    for (int64_t v = 0; v < g->vectors; v++) {
        const int16_t *b = (const int16_t *)((const char *)g->b + v * g->b_vector);
        for (int l = 0; l < lanes; l++) {
            uint32_t total = 0;
            for (int64_t i = 0; i < 2 * g->k; i++)
                total += (uint32_t)(a[i] * b[(i / 2 * lanes + l) * 2 + i % 2]);
            int64_t at = v * g->c_vector / FLOAT_BYTES + l;
            float sum = (float)(int32_t)total * ((const float *)b)[l - lanes];
            sum = sum * ((const float *)a)[-1] + (g->bias ? g->bias[at] : 0);
            g->c[at] = g->addend ? sum + g->addend[at] : sum;
        }
    }
}
