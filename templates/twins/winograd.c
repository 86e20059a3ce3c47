/* Portable twins of Winograd's transforms. */
#include "base/winograd_matrices.h"
#include "twins/twin.h"

enum { TAPS = WINOGRAD_TAPS, SPAN = WINOGRAD_MAX_SPAN };

/* to = (matrix * from)'. Zeroes of the matrix are skipped, as they must not carry a NaN. */
static void transform(const float matrix[][SPAN], int rows, int span, int columns,
                      float from[][SPAN], float to[][SPAN]) {
    for (int r = 0; r < rows; r++) {
        for (int c = 0; c < columns; c++) {
            float sum = 0;
            for (int i = 0; i < span; i++)
                if (matrix[r][i] != 0) sum += matrix[r][i] * from[i][c];
            to[c][r] = sum;
        }
    }
}

static uint32_t largest_bits(const void *const *pixels, int64_t count, int64_t channels) {
    uint32_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        for (int64_t c = 0; c < channels; c++) {
            union {
                float value;
                uint32_t bits;
            } each = {AT(float, pixels[i], 0)[c]};
            if ((each.bits & INT32_MAX) > largest) largest = each.bits & INT32_MAX;
        }
    }
    return largest;
}

void winograd_input_twin(const winograd_input_args *args, int lanes, int tile) {
    (void)lanes;
    int span = winograd_span(tile);
    *args->largest = largest_bits(args->pixels, span * span, args->length / FLOAT_BYTES);
    for (int64_t offset = 0; offset < args->length; offset += FLOAT_BYTES) {
        float square[SPAN][SPAN], half[SPAN][SPAN];
        for (int x = 0; x < span; x++)
            for (int y = 0; y < span; y++)
                square[y][x] = *AT(float, args->pixels[x * span + y], offset);
        transform(WINOGRAD_INPUT[tile], span, span, span, square, half);
        transform(WINOGRAD_INPUT[tile], span, span, span, half, square);
        for (int y = 0; y < span; y++)
            for (int x = 0; x < span; x++)
                *AT(float, args->points, (y * span + x) * args->point_stride + offset) =
                    square[y][x];
    }
}

void winograd_output_twin(const winograd_output_args *args, int lanes, int tile) {
    (void)lanes;
    int span = winograd_span(tile);
    for (int64_t offset = 0; offset < args->length; offset += FLOAT_BYTES) {
        float square[SPAN][SPAN], half[SPAN][SPAN];
        for (int y = 0; y < span; y++)
            for (int x = 0; x < span; x++)
                square[x][y] =
                    *AT(float, args->points, (y * span + x) * args->point_stride + offset);
        transform(WINOGRAD_OUTPUT[tile], tile, span, span, square, half);
        transform(WINOGRAD_OUTPUT[tile], tile, span, tile, half, square);
        for (int x = 0; x < tile; x++) {
            for (int y = 0; y < span; y++)
                *AT(float, args->work, (y * span + x) * args->point_stride + offset) = half[y][x];
            for (int y = 0; y < tile; y++) {
                float sum = square[x][y] + *AT(float, args->bias, offset);
                sum += args->addend_scale * *AT(float, args->addends[x * tile + y], offset);
                if (sum < args->lower) sum = args->lower;
                if (sum > args->upper) sum = args->upper;
                *AT(float, args->pixels[x * tile + y], offset) = sum;
            }
        }
    }
}

void winograd_tap_twin(const winograd_tap_args *args, int lanes, int terms) {
    (void)lanes;
    for (int64_t offset = 0; offset < args->length; offset += FLOAT_BYTES) {
        float sum = -0.0f, magnitudes = 0;
        for (int i = 0; i < terms; i++) {
            float term = args->factors[i] * *AT(float, args->points[i], offset);
            sum += term, magnitudes += __builtin_fabsf(term);
        }
        *AT(float, args->tap, offset) = __builtin_fabsf(sum) < 0x1p-21f * magnitudes ? 0 : sum;
    }
}

/* Training */

enum { TILE = WINOGRAD_MAX_TILE };

void winograd_filter_twin(const winograd_filter_args *args, int lanes) {
    (void)lanes;
    const double (*g)[SPAN] = WINOGRAD_WEIGHTS[TILE];
    const void *taps[TAPS * TAPS];
    for (int t = 0; t < TAPS * TAPS; t++) taps[t] = AT(float, args->taps, t * args->tap_stride);
    *args->largest = largest_bits(taps, TAPS * TAPS, args->length / FLOAT_BYTES);
    for (int64_t offset = 0; offset < args->length; offset += FLOAT_BYTES) {
        for (int p = 0; p < SPAN * SPAN; p++) {
            double sum = 0;
            for (int t = 0; t < TAPS * TAPS; t++) {
                double factor = g[p / SPAN][t / TAPS] * g[p % SPAN][t % TAPS];
                if (factor != 0) sum += factor * *AT(float, taps[t], offset);
            }
            *AT(float, args->points, p * args->point_stride + offset) = (float)sum;
        }
    }
}

void winograd_diff_output_twin(const winograd_diff_output_args *args, int lanes) {
    (void)lanes;
    *args->largest = largest_bits(args->pixels, TILE * TILE, args->length / FLOAT_BYTES);
    float adjoint[SPAN][SPAN];
    for (int p = 0; p < SPAN; p++)
        for (int i = 0; i < TILE; i++) adjoint[p][i] = WINOGRAD_OUTPUT[TILE][i][p];
    for (int64_t offset = 0; offset < args->length; offset += FLOAT_BYTES) {
        float square[SPAN][SPAN], half[SPAN][SPAN];
        for (int x = 0; x < TILE; x++)
            for (int y = 0; y < TILE; y++)
                square[y][x] = *AT(float, args->pixels[x * TILE + y], offset);
        transform(adjoint, SPAN, TILE, TILE, square, half);
        transform(adjoint, SPAN, TILE, SPAN, half, square);
        for (int p = 0; p < SPAN * SPAN; p++)
            *AT(float, args->points, p * args->point_stride + offset) = square[p / SPAN][p % SPAN];
    }
}

static void raise_to(float value, float *most) {
    if (!(value <= *most) && *most == *most) *most = value;
}

void winograd_diff_filter_twin(const winograd_diff_filter_args *args, int lanes) {
    const double (*g)[SPAN] = WINOGRAD_WEIGHTS[TILE];
    float gains[SPAN] = {0};
    for (int p = 0; p < SPAN; p++)
        for (int t = 0; t < TAPS; t++) raise_to(__builtin_fabsf((float)g[p][t]), &gains[p]);
    for (int64_t i = 0; i < args->length / FLOAT_BYTES; i++) {
        double sums[TAPS * TAPS] = {0};
        float reach = 0, size = 0;
        for (int p = 0; p < SPAN * SPAN; p++) {
            float point = AT(float, args->points, p * args->point_stride)[i];
            reach += gains[p / SPAN] * gains[p % SPAN] * __builtin_fabsf(point);
            for (int t = 0; t < TAPS * TAPS; t++) {
                double factor = g[p / SPAN][t / TAPS] * g[p % SPAN][t % TAPS];
                if (factor != 0) sums[t] += factor * point;
            }
        }
        int64_t lane = i % lanes;
        for (int t = 0; t < TAPS * TAPS; t++) {
            float magnitude = __builtin_fabsf((float)sums[t]);
            float *tap = AT(float, args->taps, t * args->tap_stride) + i;
            *tap = (args->adds ? *tap : 0) + (magnitude <= 0x1p-22f * reach ? 0 : (float)sums[t]);
            raise_to(magnitude, &size);
            raise_to(magnitude, (float *)args->by_tap + t * lanes + lane);
        }
        float *both[] = {(float *)args->by_vector + 2 * (i - lane), args->by_lane};
        for (int j = 0; j < 2; j++)
            raise_to(reach, both[j] + lane), raise_to(size, both[j] + lanes + lane);
    }
}

/* Lines */

static float combine(const float *factors, const float *values) {
    float sum = 0;
    for (int i = 0; i < LINE_SPAN; i++)
        if (factors[i] != 0) sum += factors[i] * values[i];
    return sum;
}

void winograd_line_input_twin(const line_input_args *args, int lanes) {
    int64_t written = (args->channels + lanes - 1) / lanes * lanes;
    *args->largest = largest_bits(args->pixels, args->lines * LINE_SPAN, args->channels);
    for (int64_t line = 0; line < args->lines; line++) {
        for (int64_t c = 0; c < written; c++) {
            float x[LINE_SPAN];
            for (int i = 0; i < LINE_SPAN; i++)
                x[i] = c < args->channels ? AT(float, args->pixels[line * LINE_SPAN + i], 0)[c] : 0;
            for (int p = 0; p < LINE_SPAN; p++) {
                float *points = AT(float, args->points, p * args->point_stride);
                points[line * args->channels + c] = combine(LINE_INPUT[0][p], x);
            }
        }
    }
}

void winograd_line_output_twin(const line_output_args *args, int lanes, int tile) {
    (void)lanes;
    for (int64_t c = 0; c < args->channels; c++) {
        float m[LINE_SPAN];
        for (int p = 0; p < LINE_SPAN; p++)
            m[p] = AT(float, args->points, p * args->point_stride)[c];
        for (int i = 0; i < tile; i++) {
            float sum = tile == LINE_SPAN ? m[i] : combine(LINE_OUTPUT[tile - LINE_MIN_TILE][i], m);
            sum += AT(float, args->bias, 0)[c];
            sum += args->addend_scale * AT(float, args->addends[i], 0)[c];
            if (sum < args->lower) sum = args->lower;
            if (sum > args->upper) sum = args->upper;
            AT(float, args->pixels[i], 0)[c] = sum;
        }
    }
}
