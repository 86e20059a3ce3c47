/* Winograd's transforms. Their factors are not integers, so the order of a sum shows a little. */
#include "base/winograd_matrices.h"
#include "checker.h"

enum { BYTES = 4 };

#define CLOSE ((tolerance){.absolute = 1e-4f})

static float *values(int64_t bytes) { return random_floats(bytes / BYTES, -1, 1); }

/* The addresses of `count` pixels, which are apart and in any order. */
static void **scattered(int64_t count, int64_t length) {
    int64_t pitch = length + BYTES * random_int(0, 3), first = random_int(0, count - 1);
    char *image = (char *)values((count - 1) * pitch + length);
    void **pixels = (void **)new_offsets(count);
    for (int64_t i = 0; i < count; i++) pixels[i] = image + (first + i) % count * pitch;
    return pixels;
}

/* Makes the greatest magnitude stand out by more than CLOSE allows. */
static void plant_largest(const void *const *pixels, int64_t count, int64_t channels) {
    float *pixel = (float *)pixels[random_int(0, count - 1)];
    pixel[random_int(0, channels - 1)] = random_int(0, 1) ? 2 : -2;
}

void check_winograd_input(const trial *t) {
    int64_t span = winograd_span(t->index[0]), length = t->lanes * BYTES * random_count(1, 3);
    winograd_input_args args = {
        .pixels = (const void *const *)scattered(span * span, length),
        .point_stride = length + BYTES * random_int(0, 3),
        .length = length,
        .largest = (uint32_t *)values(BYTES),
    };
    args.points = values((span * span - 1) * args.point_stride + length);
    if (t->flags & 1) *(float *)args.pixels[random_int(0, span * span - 1)] = __builtin_nanf("");
    if (t->flags & 2) plant_largest(args.pixels, span * span, length / BYTES);
    COMPARE(args, CLOSE);
}

void check_winograd_output(const trial *t) {
    int64_t tile = t->index[0], span = winograd_span(tile);
    int64_t length = t->lanes * BYTES * random_count(1, 3);
    winograd_output_args args = {
        .point_stride = length + BYTES * random_int(0, 3),
        .length = length,
        .pixels = scattered(tile * tile, length),
        .bias = values(length),
        .addend_scale = random_float(-2, 2),
        .lower = t->flags & 1 ? random_float(-3, 0) : -__builtin_inff(),
        .upper = t->flags & 2 ? random_float(0, 3) : __builtin_inff(),
    };
    int64_t bytes = (span * span - 1) * args.point_stride + length;
    float *points = values(bytes);
    args.points = points;
    args.work = t->flags & 4 ? points : values(bytes);
    void *const *addends = t->flags & 8 ? args.pixels : scattered(tile * tile, length);
    args.addends = (const void *const *)addends;
    if (t->flags & 16)
        points[random_int(0, span * span - 1) * args.point_stride / BYTES] = __builtin_nanf("");
    COMPARE(args, CLOSE);
}

void check_winograd_tap(const trial *t) {
    int64_t terms = t->index[0], length = t->lanes * BYTES * random_count(1, 3);
    float **points = (float **)scattered(terms, length), *factors = values(terms * BYTES);
    /* The last term all but cancels the others, so that sums lie on both sides of the limit. */
    for (int64_t i = 0; t->flags & 1 && i < length / BYTES; i++) {
        float sum = 0;
        for (int64_t term = 0; term < terms - 1; term++) sum += factors[term] * points[term][i];
        points[terms - 1][i] = -sum / factors[terms - 1] * (1 + random_float(0, 4e-6f));
    }
    if (t->flags & 2) points[0][0] = t->flags & 4 ? __builtin_nanf("") : __builtin_inff();
    winograd_tap_args args = {(const void *const *)points, factors, values(length), length,
                              .ahead = length};
    COMPARE(args, SAME_VALUE);
}

void check_winograd_filter(const trial *t) {
    int64_t span = WINOGRAD_MAX_SPAN, length = t->lanes * BYTES * random_count(1, 3);
    int64_t pitch = length + BYTES * random_int(0, 3);
    char *taps = (char *)values(8 * pitch + length);
    winograd_filter_args args = {
        .taps = t->flags & 4 ? taps + 8 * pitch : taps,
        .tap_stride = t->flags & 4 ? -pitch : pitch,
        .point_stride = length + BYTES * random_int(0, 3),
        .length = length,
        .largest = (uint32_t *)values(BYTES),
    };
    args.points = values((span * span - 1) * args.point_stride + length);
    const void *one = taps + random_int(0, 8) * pitch;
    if (t->flags & 1) *(float *)one = __builtin_nanf("");
    if (t->flags & 2) plant_largest(&one, 1, length / BYTES);
    COMPARE(args, CLOSE);
}

void check_winograd_diff_output(const trial *t) {
    int64_t tile = WINOGRAD_MAX_TILE, span = WINOGRAD_MAX_SPAN;
    int64_t length = t->lanes * BYTES * random_count(1, 3);
    winograd_diff_output_args args = {
        .pixels = (const void *const *)scattered(tile * tile, length),
        .point_stride = length + BYTES * random_int(0, 3),
        .length = length,
        .largest = (uint32_t *)values(BYTES),
    };
    args.points = values((span * span - 1) * args.point_stride + length);
    if (t->flags & 1) *(float *)args.pixels[random_int(0, tile * tile - 1)] = __builtin_nanf("");
    if (t->flags & 2) plant_largest(args.pixels, tile * tile, length / BYTES);
    COMPARE(args, CLOSE);
}

void check_winograd_diff_filter(const trial *t) {
    int64_t span = WINOGRAD_MAX_SPAN, count = t->lanes * random_count(1, 3);
    winograd_diff_filter_args args = {
        .point_stride = BYTES * (count + random_int(0, 3)),
        .tap_stride = BYTES * (count + random_int(0, 3)),
        .length = BYTES * count,
        .by_vector = random_floats(2 * count, 0, 4),
        .by_lane = random_floats(2 * t->lanes, 0, 4),
        .by_tap = random_floats(9 * t->lanes, 0, 1),
        .adds = t->flags & 4 ? -1 : 0,
    };
    args.taps = values(8 * args.tap_stride + args.length);
    float *points = values((span * span - 1) * args.point_stride + args.length);
    args.points = points;
    /* The last point is in the last tap alone, and leaves the others as mere rounding. */
    if (t->flags & 1)
        points[(span * span - 1) * args.point_stride / BYTES + random_int(0, count - 1)] = 0x1p40f;
    if (t->flags & 2)
        points[random_int(0, span * span - 1) * args.point_stride / BYTES] = __builtin_nanf("");
    COMPARE(args, CLOSE);
}

void check_winograd_line_input(const trial *t) {
    int64_t vectors = random_count(0, 3), channels = vectors * t->lanes + t->tail;
    line_input_args args = {.lines = random_count(1, 3), .channels = channels};
    args.largest = (uint32_t *)values(BYTES);
    int64_t length = ((args.lines - 1) * channels + (vectors + 1) * t->lanes) * BYTES;
    args.pixels = (const void *const *)scattered(args.lines * LINE_SPAN, channels * BYTES);
    args.point_stride = length + BYTES * random_int(0, 3);
    args.points = values((LINE_SPAN - 1) * args.point_stride + length);
    if (t->flags & 1) *(float *)args.pixels[random_int(0, LINE_SPAN - 1)] = __builtin_nanf("");
    if (t->flags & 2) plant_largest(args.pixels, args.lines * LINE_SPAN, channels);
    COMPARE(args, CLOSE);
}

void check_winograd_line_output(const trial *t) {
    int64_t vectors = random_count(0, 3), channels = vectors * t->lanes + t->tail;
    int64_t length = (vectors + 1) * t->lanes * BYTES;
    line_output_args args = {
        .point_stride = length + BYTES * random_int(0, 3),
        .channels = channels,
        .pixels = scattered(t->index[0], channels * BYTES),
        .bias = values(length),
        .addend_scale = random_float(-2, 2),
        .lower = t->flags & 1 ? random_float(-3, 0) : -__builtin_inff(),
        .upper = t->flags & 2 ? random_float(0, 3) : __builtin_inff(),
    };
    float *points = values((LINE_SPAN - 1) * args.point_stride + length);
    args.points = points;
    void *const *addends = t->flags & 8 ? args.pixels : scattered(t->index[0], channels * BYTES);
    args.addends = (const void *const *)addends;
    if (t->flags & 16)
        points[random_int(0, LINE_SPAN - 1) * args.point_stride / BYTES] = __builtin_nanf("");
    COMPARE(args, CLOSE);
}
