/* Portable twins of the GEMMs of 8 and 16 bits, and of the kernels that finish their sums. */
#include "base/elements.h"
#include "twins/twin.h"

#define AS_IS(element) (element)

/* The terms of a step are added from the last, as vdpbf16ps adds them. */
#define GEMM_TWIN(name, sum_type, a_type, read_a, b_type, read_b, k_pack, dense, lanewise)    \
    void name##_twin(const gemm_args *g, int lanes, int rows, int vectors) {                  \
        int64_t a_k = dense ? 4 : g->a_k, b_k = dense ? 4 * lanes : g->b_k;                   \
        for (int64_t r = 0; r < g->tiles * rows; r++)                                         \
            for (int v = 0; v < vectors; v++) {                                               \
                sum_type sum[MAX_LANES];                                                      \
                for (int l = 0; l < lanes; l++)                                               \
                    sum[l] = g->bias ? AT(sum_type, g->bias, 0)[v * lanes + l] : 0;           \
                for (const int64_t *p = g->batch; p < g->batch + 2 * g->batch_count; p += 2)  \
                    for (int64_t s = 0; s < g->k; s++) {                                      \
                        const a_type *a = AT(a_type, g->a, g->a_rows[r] + p[0] + s * a_k);    \
                        const b_type *b = AT(b_type, g->b, p[1] + s * b_k + v * g->b_vector); \
                        for (int l = 0; l < lanes; l++)                                       \
                            for (int i = k_pack - 1; i >= 0; i--)                             \
                                sum[l] += read_a(a[lanewise ? v * lanes + l : i]) *           \
                                          read_b(b[l * k_pack + i]);                          \
                    }                                                                         \
                int64_t offset = g->c_rows[r] + v * g->c_vector;                              \
                sum_type *c = AT(sum_type, g->c, offset);                                     \
                for (int l = 0; l < lanes; l++)                                               \
                    c[l] = g->addend ? sum[l] + AT(sum_type, g->addend, offset)[l] : sum[l];  \
            }                                                                                 \
    }

GEMM_TWIN(u8_gemm, uint32_t, uint8_t, AS_IS, int8_t, AS_IS, 4, true, false)
GEMM_TWIN(u8_lanewise, uint32_t, uint8_t, AS_IS, int8_t, AS_IS, 1, false, true)
GEMM_TWIN(i16_gemm, uint32_t, int16_t, AS_IS, int16_t, AS_IS, 2, true, false)
GEMM_TWIN(i16_i8_gemm, uint32_t, int16_t, AS_IS, int8_t, AS_IS, 2, false, false)
GEMM_TWIN(bf16_gemm, float, uint16_t, widen_bf16, uint16_t, widen_bf16, 2, true, false)
GEMM_TWIN(f32_bf16_gemm, float, float, AS_IS, uint16_t, widen_bf16, 1, false, false)
GEMM_TWIN(f32_f16_gemm, float, float, AS_IS, uint16_t, widen_f16, 1, false, false)

static uint8_t quantize(const finish_args *f, float y) {
    if (f->flags & FINISH_DIVIDE) y /= f->divisor;
    int rounded = y == y ? round_to_integer(y, -1024, 1024) + f->zero_point : 0;
    return (rounded < 0 ? 0 : rounded > 255 ? 255 : rounded) ^ (f->flags & FINISH_SIGNED ? 128 : 0);
}

static float snap(const finish_args *f, float y) {
    y = y < f->grid_lower ? f->grid_lower : y > f->grid_upper ? f->grid_upper : y;
    return (float)round_to_integer(y / f->grid, -1024, 1024) * f->grid;
}

void finish_twin(const finish_args *f, int lanes, int store, int vectors) {
    bool byte_addend = f->addend_dtype == DRUPE_I8 || f->addend_dtype == DRUPE_U8;
    for (int64_t r = 0; r < f->rows; r++) {
        const void *sums = AT(char, f->sums, r * f->sums_row);
        void *to = AT(char, f->to, r * f->to_row);
        for (int64_t j = 0; j < (vectors - 1) * lanes + f->last_lanes; j++) {
            float y = read_element(sums, j, f->flags & FINISH_INTEGERS ? DRUPE_I32 : DRUPE_F32);
            y = y * f->scale[j] + f->bias[j];
            if (f->flags & FINISH_SNAP && y == y) y = snap(f, y);
            if (f->addend) {
                float term =
                    read_element(AT(char, f->addend, r * f->addend_row), j, f->addend_dtype);
                y += (byte_addend ? term - f->addend_zero : term) * f->addend_scale;
            }
            if (y < f->lower) y = f->lower;
            if (y > f->upper) y = f->upper;
            if (store == STORE_BYTES) ((uint8_t *)to)[j] = quantize(f, y);
            else write_element(to, j, store == STORE_WORDS ? DRUPE_F32 : DRUPE_BF16, y);
        }
    }
}

void u8_depthwise_twin(const byte_depthwise_args *d, int lanes, int stride, int vectors) {
    enum { TAPS = BYTE_DEPTHWISE_TAPS };
    for (int64_t o = 0; o < d->rows * d->outputs; o++) {
        int64_t along = o % d->outputs;
        const uint8_t *a = d->a + d->a_rows[o - along] + along * stride * d->a_pixel;
        for (int j = 0; j < vectors * lanes; j++) {
            uint32_t sum = d->start[j];
            for (int x = 0; x < TAPS; x++)
                for (int y = 0; y < TAPS; y++)
                    sum += a[y * d->a_row + x * d->a_pixel + j] *
                           d->b[((j / lanes * TAPS + x) * lanes + j % lanes) * 4 + y];
            AT(uint32_t, d->c, o * d->c_pixel)[j] = sum;
        }
    }
}

void u8_byte_gemm_twin(const byte_gemm_args *g, int lanes, int rows, int vectors) {
    uint32_t sums[GEMM_MAX_VECTORS * MAX_LANES];
    gemm_args row = {
        g->a,           g->b,           sums, .c_rows = &(int64_t){0}, .tiles = 1,
        g->batch,       g->batch_count, g->k, .b_vector = g->b_vector, .c_vector = 4 * lanes,
        .bias = g->bias};
    finish_args bytes = {sums,
                         .scale = g->scale,
                         .bias = g->shift,
                         .rows = 1,
                         .last_lanes = lanes,
                         .lower = -__builtin_inff(),
                         .upper = g->upper,
                         .divisor = g->divisor,
                         .zero_point = g->zero_point,
                         .flags = g->finish_flags | FINISH_INTEGERS};
    for (int64_t r = 0; r < g->tiles * rows; r++) {
        row.a_rows = g->a_rows + r, bytes.to = AT(char, g->c, g->c_rows[r]);
        u8_gemm_twin(&row, lanes, 1, vectors);
        finish_twin(&bytes, lanes, STORE_BYTES, vectors);
    }
}

void bf16_rounding_gemm_twin(const gemm_args *g, int lanes, int rows, int vectors) {
    float sums[GEMM_MAX_VECTORS * MAX_LANES];
    gemm_args row = *g;
    row.c = sums, row.c_rows = &(int64_t){0}, row.c_vector = 4 * lanes;
    row.tiles = 1, row.bias = row.addend = NULL;
    for (int64_t r = 0; r < g->tiles * rows; r++, row.a_rows++) {
        bf16_gemm_twin(&row, lanes, 1, vectors);
        for (int j = 0; j < vectors * lanes; j++) {
            float y = sums[j] + AT(float, g->bias, 0)[j];
            if (g->flags & GEMM_LOWER && y < g->lower) y = g->lower;
            if (g->flags & GEMM_UPPER && y > g->upper) y = g->upper;
            AT(uint16_t, g->c, g->c_rows[r])[j] = round_to_bf16(y);
        }
    }
}
