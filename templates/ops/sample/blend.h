/* Weighted sums of pixels: the last stage of grid sampling, RoiAlign and filtered resizing. */
#pragma once
#include "ops/strided/operator.h"

/* Offsets and strides count elements. */
typedef struct {
    int64_t at;
    float weight;
} sample_tap;

typedef struct {
    int64_t at, end; /* its offset in `to`; its taps run from the previous pixel's `end` */
} sample_pixel;

typedef struct {
    const float *from;
    float *to;
    int64_t channels, from_channel, to_channel;
    int64_t pixel_count;
    const sample_pixel *pixels;
    const sample_tap *taps;
} blending;

/* Adds each pixel's taps in their order, so that every layout gives the same bits. */
void blend_pixels(const blending *job);

/* Keys' cubic, for a distance from 0 to 1 and from 1 to 2. */
#define CUBIC_NEAR(a, distance) ((((a) + 2) * (distance) - ((a) + 3)) * (distance) * (distance) + 1)
#define CUBIC_FAR(a, distance) ((a) * ((((distance) - 5) * (distance) + 8) * (distance) - 4))
