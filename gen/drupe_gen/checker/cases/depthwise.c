/* The depthwise strips, on numbers that make every sum exact. */
#include "base/elements.h"
#include "checker.h"

enum { BYTES = 4 };

static void *activations(int64_t bytes, int size) {
    return size == BYTES ? (void *)small_integers(bytes / size) : bf16_integers(bytes / size);
}

/* `size` is that of an element of A and of C. */
static void check_strips(const trial *t, int size, bool gradient) {
    int taps = t->index[0], stride = t->index[1];
    bool masked = t->index[2];
    int64_t vector = t->lanes * BYTES, lanes = masked ? t->tail : t->lanes, last = lanes * size;
    depthwise_args d = {
        .flags = t->flags & (GEMM_LOWER | GEMM_UPPER | (masked ? 0 : GEMM_STREAM)),
        .rows = random_count(1, 3),
        .outputs = DEPTHWISE_STRIP + random_count(0, 2 * DEPTHWISE_STRIP),
        .vectors = random_count(1, 3),
        .batch_count = one_in(8) ? 0 : random_count(1, 3),
        .skip_first = random_int(0, taps / 2),
        .skip_last = random_int(0, taps / 2),
        .lanes = t->tail,
        .a_ahead = wild_offset(),
        .c_ahead = wild_offset(),
        .a_lines = random_int(0, 3),
        .c_lines = random_int(0, 3),
        .a_row = wild_offset(),
        .lower = random_int(-20, 0),
        .upper = random_int(1, 20),
        .a_pixel =
            BYTES * random_int(1, one_in(2) ? 2 : 40), /* close ones bring all to the guard */
        .b_tap = one_in(2) ? vector : -vector,
        .a_vector = vector + BYTES * random_int(0, 3),
        .b_vector = taps * vector,
        .c_vector = vector * random_int(1, 2),
    };
    d.c_pixel = d.vectors * d.c_vector + (d.flags & GEMM_STREAM ? 0 : BYTES);

    /* A starts at the first input that is not skipped, and ends with the last. */
    int64_t *a_rows = new_offsets(d.rows), *c_rows = new_offsets(d.rows);
    for (int64_t r = 0; r < d.rows; r++) {
        a_rows[r] = (3 * r - d.skip_first) * d.a_pixel;
        c_rows[r] = (d.rows - 1 - r) * d.outputs * d.c_pixel;
    }
    int64_t *batch = new_offsets(2 * d.batch_count), rows = d.batch_count ? d.batch_count - 1 : 0;
    for (int64_t row = 0; row < d.batch_count; row++) {
        batch[2 * row] = 5 * BYTES * row;
        batch[2 * row + 1] = BYTES * row + (d.b_tap < 0 ? (taps - 1) * vector : 0);
    }
    d.a_rows = a_rows, d.c_rows = c_rows, d.batch = batch;
    int64_t inputs = (d.outputs - 1) * stride + taps;
    int64_t a_last = a_rows[d.rows - 1] + 5 * BYTES * rows + (inputs - 1 - d.skip_last) * d.a_pixel;
    int64_t c_last = (d.rows * d.outputs - 1) * d.c_pixel;
    int64_t bias_bytes = (d.vectors - 1) * vector + (gradient ? vector : lanes * BYTES);
    d.a = activations(a_last + (d.vectors - 1) * d.a_vector + last, size);
    d.b = small_integers(d.vectors * d.b_vector / BYTES + rows);
    d.c = activations(c_last + (d.vectors - 1) * d.c_vector + last, size);
    d.bias = one_in(4) ? NULL : small_integers(bias_bytes / BYTES);
    if (one_in(4))
        write_element((void *)d.a, 0, size == BYTES ? DRUPE_F32 : DRUPE_BF16, __builtin_nanf(""));
    COMPARE(d, SAME_VALUE);
}

void check_f32_depthwise(const trial *t) { check_strips(t, BYTES, false); }
void check_bf16_depthwise(const trial *t) { check_strips(t, 2, false); }
void check_f32_depthwise_gradient(const trial *t) { check_strips(t, BYTES, true); }
