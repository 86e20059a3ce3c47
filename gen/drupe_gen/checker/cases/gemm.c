/* The batch-reduce GEMMs, on numbers that make every sum exact. */
#include "gemm.h"

enum { BYTES = 4 };

static int64_t greatest(const int64_t *values, int64_t count, int step) {
    int64_t most = 0;
    for (int64_t i = 0; i < count; i++) most = values[i * step] > most ? values[i * step] : most;
    return most;
}

static void *operand(int64_t bytes, bool integer) {
    return integer ? (void *)random_words(bytes / BYTES) : small_integers(bytes / BYTES);
}

static gemm_args random_gemm(const trial *t, bool integer, bool lanewise, gemm_shape fixed) {
    int64_t vectors = t->index[1], vector = t->lanes * BYTES;
    gemm_args g = {
        .flags = t->flags | (one_in(2) ? GEMM_FETCH_MORE : 0),
        .tiles = random_count(1, 3),
        .batch_count = one_in(8) ? 0 : random_count(1, 3),
        .k = fixed.k     ? fixed.k
             : one_in(2) ? random_steps(5, 16)
                         : random_int(1, 5),
        .ahead_step = wild_offset() % 512,
        .addend_scale = integer ? 1 : random_int(-2, 3),
        .lower = random_int(-40, 0),
        .upper = random_int(1, 40),
    };
    if (fixed.ldc % t->lanes) g.flags &= ~GEMM_STREAM;
    bool stream = g.flags & GEMM_STREAM;
    g.last_lanes = stream ? t->lanes : t->tail;
    int64_t rows = g.tiles * t->index[0], last = g.last_lanes * BYTES;
    int64_t last_read = g.flags & GEMM_MASK_B ? last : vector;

    /* Rows of C are apart and in any order; a stream needs them aligned. */
    int64_t grain = stream ? vector : BYTES;
    g.c_vector = fixed.ldc ? vector : vector + grain * random_int(0, 1);
    int64_t c_width = (vectors - 1) * g.c_vector + last;
    int64_t c_pitch = c_width + grain * random_int(0, 1), first = random_int(0, rows - 1);
    if (fixed.ldc) c_pitch = BYTES * fixed.ldc, first = 0;
    int64_t *a_rows = new_offsets(rows), *c_rows = new_offsets(rows);
    for (int64_t r = 0; r < rows; r++) {
        a_rows[r] = BYTES * (fixed.lda ? r * fixed.lda : random_int(0, 40));
        c_rows[r] = (first + r) % rows * c_pitch;
    }
    int64_t *batch = new_offsets(2 * g.batch_count);
    for (int64_t i = 0; i < 2 * g.batch_count; i++) batch[i] = BYTES * random_int(0, 20);
    g.a_rows = a_rows, g.c_rows = c_rows, g.batch = batch;

    bool is_dense = one_in(3);
    g.a_k = is_dense || one_in(2) ? BYTES : BYTES * random_int(0, 9);
    g.b_vector = one_in(2) ? vector : vector + BYTES * random_int(1, 24);
    g.b_k = is_dense || one_in(2) ? vector : BYTES * random_int(0, 20);
    if (fixed.lda) g.a_k = BYTES;
    if (fixed.ldb) g.a_k = BYTES, g.b_k = BYTES * fixed.ldb;
    int64_t a_width = lanewise ? (vectors - 1) * vector + last_read : BYTES;
    int64_t b_width = (vectors - 1) * g.b_vector + last_read;
    int64_t a_last = greatest(a_rows, rows, 1) + greatest(batch, g.batch_count, 2);
    int64_t b_last = greatest(batch + 1, g.batch_count, 2);
    g.a = operand(a_last + (g.k - 1) * g.a_k + a_width, integer);
    g.b = operand(b_last + (g.k - 1) * g.b_k + b_width, integer);
    if (!integer && one_in(4)) ((float *)g.a)[a_rows[0] / BYTES] = __builtin_nanf("");

    int64_t c_bytes = (rows - 1) * c_pitch + c_width;
    int64_t bias_bytes = g.flags & GEMM_ROW_BIAS ? rows * BYTES : (vectors - 1) * vector + last;
    g.c = operand(c_bytes, integer);
    g.bias = one_in(4) ? NULL : operand(bias_bytes, integer);
    g.addend = one_in(3) ? NULL : one_in(2) ? g.c : operand(c_bytes, integer);
    g.ahead = (const char *)g.b + wild_offset();
    return g;
}

void check_shaped_gemm(const trial *t, bool integer, gemm_shape fixed, tolerance allowed) {
    gemm_args g = random_gemm(t, integer, false, fixed);
    COMPARE(g, allowed);
}

void check_f32_gemm(const trial *t) { check_shaped_gemm(t, false, (gemm_shape){0}, SAME_VALUE); }
void check_i32_gemm(const trial *t) { check_shaped_gemm(t, true, (gemm_shape){0}, SAME_BITS); }

void check_f32_lanewise(const trial *t) {
    gemm_args g = random_gemm(t, false, true, (gemm_shape){0});
    COMPARE(g, SAME_VALUE);
}

void check_f32_thin_gemm(const trial *t) {
    int lanes = t->index[0] ? t->lanes : t->lanes / 2;
    trial thin = {lanes, t->index + 1, (t->tail - 1) % lanes + 1,
                  t->flags & (GEMM_LOWER | GEMM_UPPER)};
    gemm_args g = random_gemm(&thin, false, false, (gemm_shape){.ldb = lanes});
    if (one_in(4)) ((float *)g.a)[g.a_rows[0] / BYTES + g.k - 1] = __builtin_inff();
    COMPARE(g, SAME_VALUE);
}
