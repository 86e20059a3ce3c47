/* Portable twins of Winograd's transforms. */
#include "base/winograd_matrices.h"
#include "target/kernels.h"

enum { SPAN = WINOGRAD_MAX_SPAN, BYTES = sizeof(float) };

#define AT(base, offset) ((float *)((const char *)(base) + (offset)))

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
            } each = {AT(pixels[i], 0)[c]};
            if ((each.bits & INT32_MAX) > largest) largest = each.bits & INT32_MAX;
        }
    }
    return largest;
}

void winograd_input_twin(const winograd_input_args *args, int lanes, int tile) {
    (void)lanes;
    int span = winograd_span(tile);
    *args->largest = largest_bits(args->pixels, span * span, args->length / BYTES);
    for (int64_t offset = 0; offset < args->length; offset += BYTES) {
        float square[SPAN][SPAN], half[SPAN][SPAN];
        for (int x = 0; x < span; x++)
            for (int y = 0; y < span; y++) square[y][x] = *AT(args->pixels[x * span + y], offset);
        transform(WINOGRAD_INPUT[tile], span, span, span, square, half);
        transform(WINOGRAD_INPUT[tile], span, span, span, half, square);
        for (int y = 0; y < span; y++)
            for (int x = 0; x < span; x++)
                *AT(args->points, (y * span + x) * args->point_stride + offset) = square[y][x];
    }
}

void winograd_output_twin(const winograd_output_args *args, int lanes, int tile) {
    (void)lanes;
    int span = winograd_span(tile);
    for (int64_t offset = 0; offset < args->length; offset += BYTES) {
        float square[SPAN][SPAN], half[SPAN][SPAN];
        for (int y = 0; y < span; y++)
            for (int x = 0; x < span; x++)
                square[x][y] = *AT(args->points, (y * span + x) * args->point_stride + offset);
        transform(WINOGRAD_OUTPUT[tile], tile, span, span, square, half);
        transform(WINOGRAD_OUTPUT[tile], tile, span, tile, half, square);
        for (int x = 0; x < tile; x++) {
            for (int y = 0; y < span; y++)
                *AT(args->work, (y * span + x) * args->point_stride + offset) = half[y][x];
            for (int y = 0; y < tile; y++) {
                float sum = square[x][y] + *AT(args->bias, offset);
                sum += args->addend_scale * *AT(args->addends[x * tile + y], offset);
                if (sum < args->lower) sum = args->lower;
                if (sum > args->upper) sum = args->upper;
                *AT(args->pixels[x * tile + y], offset) = sum;
            }
        }
    }
}

void winograd_tap_twin(const winograd_tap_args *args, int lanes, int terms) {
    (void)lanes;
    for (int64_t offset = 0; offset < args->length; offset += BYTES) {
        float sum = -0.0f, magnitudes = 0;
        for (int i = 0; i < terms; i++) {
            float term = args->factors[i] * *AT(args->points[i], offset);
            sum += term, magnitudes += __builtin_fabsf(term);
        }
        *AT(args->tap, offset) = __builtin_fabsf(sum) < 0x1p-21f * magnitudes ? 0 : sum;
    }
}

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
                x[i] = c < args->channels ? AT(args->pixels[line * LINE_SPAN + i], 0)[c] : 0;
            for (int p = 0; p < LINE_SPAN; p++) AT(args->points, p * args->point_stride)
            [line * args->channels + c] = combine(LINE_INPUT[0][p], x);
        }
    }
}

void winograd_line_output_twin(const line_output_args *args, int lanes, int tile) {
    (void)lanes;
    for (int64_t c = 0; c < args->channels; c++) {
        float m[LINE_SPAN];
        for (int p = 0; p < LINE_SPAN; p++) m[p] = AT(args->points, p * args->point_stride)[c];
        for (int i = 0; i < tile; i++) {
            float sum = tile == LINE_SPAN ? m[i] : combine(LINE_OUTPUT[tile - LINE_MIN_TILE][i], m);
            sum += AT(args->bias, 0)[c];
            sum += args->addend_scale * AT(args->addends[i], 0)[c];
            if (sum < args->lower) sum = args->lower;
            if (sum > args->upper) sum = args->upper;
            AT(args->pixels[i], 0)[c] = sum;
        }
    }
}
