/* The fixed-point product: the rounding of rows, and the GEMMs. */
#include "base/elements.h"
#include "checker.h"

static float power_of_two(int64_t low, int64_t high) {
    return float_of_bits((uint32_t)(127 + random_int(low, high)) << 23);
}

/* Scales a row by zero or a power of two. Now and then, makes one element huge or not finite. */
static void vary_row(float *row, int64_t count, int64_t outlier) {
    float size = one_in(12) ? 0 : one_in(4) ? power_of_two(-126, 126) : power_of_two(-8, 8);
    for (int64_t i = 0; i < count; i++) row[i] *= size;
    if (one_in(4)) row[outlier] *= 100;
    if (one_in(12)) row[outlier] = one_in(2) ? -__builtin_inff() : __builtin_nanf("");
}

void check_fixed_round(const trial *t) {
    fixed_round_args f = {
        .rows = 1 + t->flags % 4 + 4 * random_count(0, 3),
        .piece_count = random_count(1, 3),
        .length = (one_in(3) ? 0 : random_steps(1, 3)) * t->lanes + t->tail,
    };
    int64_t piece = f.length + random_int(0, 2), pitch = (f.piece_count - 1) * piece + f.length;
    int64_t *rows = new_offsets(f.rows), *pieces = new_offsets(f.piece_count);
    int64_t first = random_int(0, f.rows - 1);
    float *from = random_floats(f.rows * pitch, -2, 2);
    for (int64_t p = 0; p < f.piece_count; p++) pieces[p] = 4 * (f.piece_count - 1 - p) * piece;
    for (int64_t r = 0; r < f.rows; r++) {
        rows[r] = 4 * ((first + f.rows - r) % f.rows) * pitch;
        vary_row(from + r * pitch, pitch, random_int(0, pitch - 1));
    }
    int64_t written = 4 + 2 * (f.piece_count * f.length + t->lanes - t->tail);
    f.to_row = (written + 3) / 4 * 4 + 4 * random_int(0, 1);
    f.from = from, f.from_rows = rows, f.pieces = pieces;
    f.to = (char *)random_elements((f.rows - 1) * f.to_row / 2 + (written + 3) / 4 * 2, "i16") + 4;
    COMPARE(f, SAME_BITS);
}

/* `count` runs of `words`, each of which starts with `scales` powers of two, so that no product
 * with them is rounded. Returns the address after the first run's scales. */
static const void *scaled_operand(int64_t count, int64_t words, int scales) {
    uint32_t *operand = random_words(count * words);
    for (int64_t i = 0; i < count; i++)
        for (int s = 0; s < scales; s++)
            operand[i * words + s] = bits_of_float(power_of_two(-15, -11));
    return operand + scales;
}

void check_fixed_gemm(const trial *t) {
    int64_t vectors = t->index[1], vector = 4 * t->lanes, skipped = random_int(0, 3);
    gemm_args g = {
        .flags = t->flags | (one_in(2) ? GEMM_FETCH_MORE : 0),
        .tiles = random_count(1, 3),
        .batch_count = one_in(8) ? 0 : random_count(1, 3),
        .k = one_in(2) ? random_steps(5, 13) : random_int(1, 5),
        .last_lanes = t->tail,
        .ahead_step = wild_offset() % 512,
        .addend_scale = random_int(-2, 3),
        .lower = random_int(-40, 0),
        .upper = random_int(1, 40),
    };
    int64_t rows = g.tiles * t->index[0], first = random_int(0, rows - 1);
    int64_t words = 1 + skipped + g.k; /* of a row or a column, with its scale */
    g.b_vector = words * vector, g.c_vector = vector + 4 * random_int(0, 1);
    int64_t c_width = (vectors - 1) * g.c_vector + 4 * g.last_lanes;
    int64_t c_pitch = c_width + 4 * random_int(0, 1);
    int64_t *a_rows = new_offsets(rows), *c_rows = new_offsets(rows);
    int64_t *batch = new_offsets(2 * g.batch_count);
    for (int64_t r = 0; r < rows; r++)
        a_rows[r] = 4 * ((first + rows - r) % rows) * words,
        c_rows[r] = (first + r) % rows * c_pitch;
    for (int64_t i = 0; i < 2 * g.batch_count; i++)
        batch[i] = (i % 2 ? vector : 4) * random_int(0, skipped);
    g.a_rows = a_rows, g.c_rows = c_rows, g.batch = batch;
    g.a = scaled_operand(rows, words, 1);
    g.b = scaled_operand(vectors, words * t->lanes, t->lanes);
    if (one_in(4)) ((uint32_t *)g.a)[-1] = bits_of_float(__builtin_nanf(""));

    int64_t c_count = ((rows - 1) * c_pitch + c_width) / 4;
    g.c = small_integers(c_count);
    g.bias = one_in(4) ? NULL : small_integers((vectors - 1) * t->lanes + g.last_lanes);
    g.addend = one_in(3) ? NULL : one_in(2) ? g.c : small_integers(c_count);
    g.ahead = (const char *)g.b + wild_offset();
    COMPARE(g, SAME_VALUE);
}

void check_fixed_vnni_gemm(const trial *t) { check_fixed_gemm(t); }
