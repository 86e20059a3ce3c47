/* A recurrent layer's products of few rows. */
#include "base/dtypes.h"
#include "base/elements.h"
#include "checker.h"

enum { BYTES = 4, BLOCK = 16 };

static const void *weights(int dtype, int64_t count) {
    if (dtype == DRUPE_F32) return small_integers(count);
    return dtype == DRUPE_F16 ? f16_integers(count) : bf16_integers(count);
}

void check_f32_gemv(const trial *t) {
    int dtype = t->index[0];
    int64_t rows = t->index[1], blocks = t->index[2], k = random_count(1, 16);
    int64_t a_row = random_int(0, 20), b_block = k * BLOCK + random_int(0, 5);
    int64_t c_block = BLOCK + random_int(0, 3), width = (blocks - 1) * c_block + BLOCK;
    int64_t c_row = width + random_int(0, 3), c_size = (rows - 1) * c_row + width;
    gemv_args g = {
        .a = small_integers((rows - 1) * a_row + k),
        .b = weights(dtype, (blocks - 1) * b_block + k * BLOCK),
        .c = small_integers(c_size),
        .bias = t->flags & 1 ? small_integers(blocks * BLOCK) : NULL,
        .k = k,
        .a_row = a_row * BYTES,
        .b_block = b_block * dtype_size(dtype),
        .c_row = c_row * BYTES,
        .c_block = c_block * BYTES,
    };
    g.addend = t->flags & 2 ? NULL : t->flags & 4 ? g.c : small_integers(c_size);
    COMPARE(g, SAME_VALUE);
}

void check_f32_recurrence(const trial *t) {
    int dtype = t->index[0], gates = t->index[1];
    int64_t early = random_count(0, 7), late = random_count(0, 7), own = random_count(0, 7);
    int64_t rows = 1 + early + late + own, b_block = rows * BLOCK + random_int(0, 5);
    int64_t gate = BLOCK + random_int(0, 3);
    bool rising = t->flags & 1;
    recurrence_args r = {
        .h = small_integers(rows),
        .h_next = small_integers(rows),
        .b = weights(dtype, (gates - 1) * b_block + rows * BLOCK),
        .b_block = b_block * dtype_size(dtype),
        .gates = small_integers((gates - 1) * gate + BLOCK),
        .gate = gate * BYTES,
        .early = small_integers(gates * BLOCK),
        .early_known = t->flags & 2,
        .early_first = rising ? rows - early : 1,
        .early_count = early,
        .late_first = rising ? 1 : rows - late,
        .late_count = late,
        .own_first = 1 + (rising ? late : early),
        .own_count = own,
        .add = t->flags & 4,
    };
    COMPARE(r, SAME_VALUE);
}

void check_fixed_gemv(const trial *t) {
    int64_t vectors = random_count(1, 36), k = random_count(1, 6), lanes = t->lanes;
    int64_t b_vector = (1 + k) * lanes, c_vector = lanes + random_int(0, 1);
    int64_t c_size = (vectors - 1) * c_vector + lanes;
    int64_t first = t->flags & 8 ? vectors - 1 : 0, way = first ? -1 : 1;
    uint32_t *a = random_words(1 + k), *b = random_words(vectors * b_vector);
    a[0] = bits_of_float(0x1p-12f); /* scales are powers of two, so no product with them rounds */
    for (int64_t i = 0; i < vectors * lanes; i++)
        b[i / lanes * b_vector + i % lanes] = (uint32_t)(127 - random_int(11, 15)) << 23;
    fixed_gemv_args g = {
        .a = a + 1,
        .b = b + first * b_vector + lanes,
        .c = (float *)small_integers(c_size) + first * c_vector,
        .bias = t->flags & 1 ? (float *)small_integers(c_size) + first * c_vector : NULL,
        .k = k,
        .vectors = vectors,
        .b_vector = way * b_vector * BYTES,
        .c_vector = way * c_vector * BYTES,
    };
    g.addend = t->flags & 2   ? NULL
               : t->flags & 4 ? g.c
                              : (float *)small_integers(c_size) + first * c_vector;
    COMPARE(g, SAME_VALUE);
}
