/* The kernels of pooling, reduction, softmax, normalisation and resampling, on rows with gaps. */
#include "checker.h"

enum { SIZE = sizeof(float) };

typedef struct {
    int64_t rows, columns, stride; /* in elements */
} matrix;

/* A random shape, whose rows have up to `vectors` whole vectors and then the trial's tail. */
static matrix random_matrix(const trial *t, int vectors) {
    int64_t columns = t->tail + t->lanes * random_count(0, vectors);
    return (matrix){random_count(1, 3), columns, columns + random_int(0, 3)};
}

static matrix with_other_stride(matrix m) { return m.stride = m.columns + random_int(0, 3), m; }
static int64_t span(matrix m) { return (m.rows - 1) * m.stride + m.columns; }

#define FROM(m, values) \
    .from = values, .rows = m.rows, .columns = m.columns, .from_row = m.stride * SIZE
#define TO(m) .to = small_integers(span(m)), .to_row = m.stride * SIZE

/* Random inputs whose reduction is exact in any order. */
static float *fold_values(const trial *t, int64_t count) {
    int kind = t->index[0];
    bool chooses =
        kind == FOLD_MAX || kind == FOLD_MIN || kind == FOLD_GREATEST; /* needs distinct values */
    if (kind == FOLD_MAGNITUDES && !(t->flags & 1) && one_in(4)) return lone_number(count);
    float *values = chooses && !one_in(4) ? random_floats(count, -9, 9) : small_integers(count);
    for (int64_t i = 0; i < count && kind == FOLD_PRODUCT; i++)
        values[i] = one_in(20) ? 2 : values[i] < 0 ? -1 : 1;
    for (int64_t i = 0; i < count && t->flags & 8; i++) values[i] -= kind == FOLD_MAX ? 99 : 0;
    for (int64_t i = 0; i < count && t->flags & 16; i += t->flags & 4 ? 20 : count)
        values[random_int(0, count - 1)] = __builtin_nanf("");
    for (int64_t i = 0; i < count && t->flags == 31; i++) values[i] = __builtin_nanf("");
    return values;
}

void check_f32_fold(const trial *t) {
    matrix m = random_matrix(t, 30);
    if (t->tail % 2 && one_in(2)) m.columns = m.stride = t->lanes * random_int(1, 4);
    matrix out = with_other_stride(m);
    int64_t taps = random_count(1, 3), tap_rows = t->flags % 8 == 7 ? 0 : random_count(1, 3);
    int64_t step = random_int(1, 9), row_step = random_int(1, 30);
    int64_t reach = tap_rows ? (taps - 1) * step + (tap_rows - 1) * row_step : 0;
    fold_args args = {FROM(m, fold_values(t, span(m) + reach)),
                      TO(out),
                      .taps = taps,
                      .tap_step = step * SIZE,
                      .tap_rows = tap_rows,
                      .tap_row_step = row_step * SIZE,
                      .divisor = t->flags & 2 ? 4 : 11,
                      .resume = t->flags & 1};
    COMPARE(args, SAME_VALUE);
}

void check_f32_row_fold(const trial *t) {
    matrix m = random_matrix(t, 16);
    row_fold_args args = {FROM(m, fold_values(t, span(m))), .results = small_integers(m.rows),
                          .scale = t->flags & 1 ? 1 : 0.25f};
    COMPARE(args, SAME_VALUE);
}

void check_f32_row_exp(const trial *t) {
    matrix m = random_matrix(t, 16), out = with_other_stride(m);
    float *values = random_floats(span(m), t->flags & 1 ? -120 : -9, -3);
    if (t->flags & 2) values[random_int(0, span(m) - 1)] = -__builtin_inff();
    if (t->flags & 4) values[random_int(0, span(m) - 1)] = __builtin_nanf("");
    row_exp_args args = {FROM(m, values), TO(out), .shifts = random_floats(m.rows, -3, 1),
                         .results = small_integers(m.rows),
                         .factors = random_floats(m.columns, 0, 1)};
    if (t->flags & 8) args.to = values, args.to_row = args.from_row;
    COMPARE(args, (tolerance){.ulps = 6, .absolute = 2e-38f});
}

void check_f32_moments(const trial *t) {
    matrix m = random_matrix(t, 16);
    int64_t lines = t->index[0] == LINES_ROWS ? m.rows : m.columns;
    bool is_lone = one_in(8);
    float *(*others)(int64_t) = is_lone ? zeros : small_integers;
    moments_args args = {FROM(m, (is_lone ? lone_number : small_integers)(span(m))),
                         .shifts = others(lines), .sums = others(lines), .squares = others(lines)};
    COMPARE(args, SAME_VALUE);
}

void check_f32_normalize(const trial *t) {
    matrix m = random_matrix(t, 16), out = with_other_stride(m);
    int64_t lines = t->index[0] == NORMALIZE_COLUMNS ? m.columns : m.rows;
    normalize_args args = {FROM(m, small_integers(span(m))), TO(out),
                           .means = small_integers(lines),   .gains = small_integers(lines),
                           .offsets = small_integers(lines), .scale = small_integers(m.columns),
                           .bias = small_integers(m.columns)};
    if (t->flags & 1) args.to = (float *)args.from, args.to_row = args.from_row;
    COMPARE(args, SAME_VALUE);
}

static int32_t *random_indices(int64_t count, int64_t limit, bool rising) {
    int32_t *indices = (int32_t *)random_words(count), index = random_int(0, limit / 2);
    for (int64_t p = 0; p < count; p++) {
        indices[p] = rising ? index : random_int(0, limit - 1);
        index += index < limit - 1 && !one_in(4);
    }
    return indices;
}

void check_f32_resample(const trial *t) {
    bool whole = t->index[0] == RESAMPLE_PIXELS, rising = t->index[0] == RESAMPLE_WINDOW;
    int64_t columns = whole ? random_matrix(t, 16).columns : 1, rows = random_count(1, 3);
    int64_t pixels = whole ? random_count(1, 3) : t->lanes * random_count(1, 3) + t->tail - 1;
    int64_t length = whole ? 3 : t->lanes + random_int(0, 30);
    matrix in = {length, columns, columns + whole}, out = {pixels, columns, columns + 2 * whole};
    int64_t below = t->index[1] == 4 ? random_int(1, 50) : 0;
    int64_t in_count = rows * (span(in) + 1) - 1 + below, out_count = rows * (span(out) + 2) - 2;
    float *shares = small_integers(pixels);
    for (int64_t p = 0; p < pixels; p++) shares[p] /= 8;
    resample_args args = {
        .from = t->index[1] == 1 ? (float *)random_words(in_count) : small_integers(in_count),
        .rows = rows,
        .columns = columns,
        .from_row = (span(in) + 1) * SIZE,
        .to = small_integers(out_count),
        .to_row = (span(out) + 2) * SIZE,
        .pixels = pixels,
        .from_pixel = in.stride * SIZE,
        .to_pixel = out.stride * SIZE,
        .first = random_indices(pixels, length, rising),
        .second = random_indices(pixels, length, rising),
        .shares = shares,
        .last_window = length - t->lanes,
        .below = below * SIZE,
        .below_share = 0.375f,
    };
    COMPARE(args, t->index[1] == 1 ? SAME_BITS : SAME_VALUE);
}
