#include "ops/sample/blend.h"

#include "base/quads.h"

enum { WIDE = 8 }; /* vectors that are summed at once */

/* Blends one pixel's `count` vectors of channels, which are contiguous in both tensors. */
INLINED void blend_vectors(int count, const float *from, float *to, const sample_tap *tap,
                           const sample_tap *end) {
    quad sums[WIDE] = {0};
    for (; tap < end; tap++)
#pragma GCC unroll 8
        for (int i = 0; i < count; i++)
            sums[i] += tap->weight * ((const quad *)(from + tap->at))[i];
#pragma GCC unroll 8
    for (int i = 0; i < count; i++) ((quad *)to)[i] = sums[i];
}

/* Blends `count` channels, with any strides, in all pixels. */
INLINED void blend_planes(int count, const blending *job, int64_t first) {
    const int64_t from_step = job->from_channel, to_step = job->to_channel;
    const float *from = job->from + first * from_step;
    float *to = job->to + first * to_step;
    const sample_tap *tap = job->taps;
    for (const sample_pixel *p = job->pixels; p < job->pixels + job->pixel_count; p++) {
        float sums[QUAD] = {0};
        for (; tap < job->taps + p->end; tap++)
#pragma GCC unroll 4
            for (int i = 0; i < count; i++) sums[i] += tap->weight * from[tap->at + i * from_step];
#pragma GCC unroll 4
        for (int i = 0; i < count; i++) to[p->at + i * to_step] = sums[i];
    }
}

void blend_pixels(const blending *job) {
    const bool is_dense = job->from_channel == 1 && job->to_channel == 1;
    int64_t done = is_dense ? job->channels / QUAD * QUAD : 0;
    const sample_tap *tap = job->taps;
    for (const sample_pixel *p = job->pixels; done && p < job->pixels + job->pixel_count; p++) {
        const sample_tap *end = job->taps + p->end;
        int64_t c = 0;
        for (; c + WIDE * QUAD <= done; c += WIDE * QUAD)
            blend_vectors(WIDE, job->from + c, job->to + p->at + c, tap, end);
        for (; c < done; c += QUAD) blend_vectors(1, job->from + c, job->to + p->at + c, tap, end);
        tap = end;
    }
    for (; done + QUAD <= job->channels; done += QUAD) blend_planes(QUAD, job, done);
    switch (job->channels - done) {
    case 3: blend_planes(3, job, done); break;
    case 2: blend_planes(2, job, done); break;
    case 1: blend_planes(1, job, done);
    }
}
