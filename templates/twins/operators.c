/* Portable twins of the kernels of pooling, reduction, softmax, normalisation and resampling. */
#include <stdbool.h>

#include "twins/maths.h"
#include "twins/twin.h"

static float identity(int kind) {
    if (kind == FOLD_MAX || kind == FOLD_GREATEST) return -__builtin_inff();
    return kind == FOLD_MIN ? __builtin_inff() : kind == FOLD_PRODUCT;
}

static double fold(int kind, double total, double x) {
    switch (kind) {
    case FOLD_MAX: return x > total || x != x ? x : total;
    case FOLD_MIN: return x < total || x != x ? x : total;
    case FOLD_GREATEST: return x > total ? x : total;
    case FOLD_PRODUCT: return total * x;
    case FOLD_SQUARES: return total + x * x;
    case FOLD_MAGNITUDES: return total + __builtin_fabs(x);
    default: return total + x;
    }
}

void f32_fold_twin(const fold_args *a, int lanes, int kind) {
    (void)lanes;
    for (int64_t r = 0; r < a->rows; r++)
        for (int64_t j = 0; j < a->columns; j++) {
            float *to = AT(float, a->to, r * a->to_row) + j,
                  total = a->resume ? *to : identity(kind);
            for (int64_t u = 0; u < a->tap_rows; u++) {
                const float *row = AT(float, a->from, r * a->from_row + u * a->tap_row_step);
                for (int64_t t = 0; t < a->taps; t++)
                    total = fold(kind, total, AT(float, row, t * a->tap_step)[j]);
            }
            *to = total / (kind == FOLD_SUM ? a->divisor : 1);
        }
}

void f32_row_fold_twin(const row_fold_args *a, int lanes, int kind) {
    (void)lanes;
    for (int64_t r = 0; r < a->rows; r++) {
        double total = identity(kind);
        for (int64_t j = 0; j < a->columns; j++)
            total = fold(kind, total, AT(float, a->from, r * a->from_row)[j]);
        a->results[r] = (float)total * (kind == FOLD_SUM ? a->scale : 1);
    }
}

void f32_row_exp_twin(const row_exp_args *a, int lanes, int kind) {
    (void)lanes;
    for (int64_t r = 0; r < a->rows; r++) {
        double total = 0;
        for (int64_t j = 0; j < a->columns; j++) {
            float term = twin_exp(AT(float, a->from, r * a->from_row)[j] - a->shifts[r]);
            if (kind == EXP_KEEP) AT(float, a->to, r * a->to_row)[j] = term;
            if (kind == EXP_WEIGH) AT(float, a->to, r * a->to_row)[j] = term * a->factors[j];
            total += term;
        }
        a->results[r] = total;
    }
}

void f32_moments_twin(const moments_args *a, int lanes, int kind) {
    (void)lanes;
    bool rows = kind == LINES_ROWS;
    for (int64_t line = 0; line < (rows ? a->rows : a->columns); line++) {
        double sum = 0, squares = 0;
        for (int64_t i = 0; i < (rows ? a->columns : a->rows); i++) {
            double d = AT(float, a->from, (rows ? line : i) * a->from_row)[rows ? i : line] -
                       a->shifts[line];
            sum += d, squares += d * d;
        }
        a->sums[line] += sum, a->squares[line] += squares;
    }
}

void f32_normalize_twin(const normalize_args *a, int lanes, int kind) {
    (void)lanes;
    for (int64_t r = 0; r < a->rows; r++)
        for (int64_t j = 0; j < a->columns; j++) {
            int64_t i = kind == NORMALIZE_COLUMNS ? j : r;
            double d = AT(float, a->from, r * a->from_row)[j] - a->means[i];
            float y = d * a->gains[i] + a->offsets[i];
            if (kind == NORMALIZE_SCALED) y *= a->scale[j];
            if (kind == NORMALIZE_SCALED_SHIFTED) y = (double)y * a->scale[j] + a->bias[j];
            AT(float, a->to, r * a->to_row)[j] = y;
        }
}

void f32_resample_twin(const resample_args *a, int lanes, int mode, int taps) {
    (void)lanes;
    bool whole = mode == RESAMPLE_PIXELS;
    int64_t columns = whole ? a->columns : 1;
    int64_t from_pixel = whole ? a->from_pixel : 4, to_pixel = whole ? a->to_pixel : 4;
    for (int64_t r = 0; r < a->rows; r++)
        for (int64_t p = 0; p < a->pixels; p++) {
            const char *row = (const char *)a->from + r * a->from_row;
            const char *first = row + a->first[p] * from_pixel;
            char *to = (char *)a->to + r * a->to_row + p * to_pixel;
            for (int64_t j = 0; j < columns; j++) {
                if (taps == 1) {
                    __builtin_memcpy(to + 4 * j, first + 4 * j, 4);
                    continue;
                }
                const char *second = row + a->second[p] * from_pixel;
                double right = a->shares[p], down = taps == 4 ? a->below_share : 0;
                double blend =
                    (1 - right) * AT(float, first, 0)[j] + right * AT(float, second, 0)[j];
                if (taps == 4)
                    blend =
                        (1 - down) * blend + down * ((1 - right) * AT(float, first, a->below)[j] +
                                                     right * AT(float, second, a->below)[j]);
                AT(float, to, 0)[j] = blend;
            }
        }
}
