/* Where each pixel of dst lies in src, along one axis. */
#pragma once
#include "ops/strided/image.h"

typedef struct {
    drupe_coordinates coordinates;
    int64_t size, outputs;
    double scale; /* as given, or 0 */
} mapping;

static inline double scale_of(const mapping *m) {
    return m->scale ? m->scale : (double)m->outputs / m->size;
}

static inline double exact_place(const mapping *m, int64_t x) {
    double scale = scale_of(m), centred = (x + 0.5) / scale - 0.5;
    switch (m->coordinates) {
    case DRUPE_COORDINATES_ASYMMETRIC: return x / scale;
    case DRUPE_COORDINATES_ALIGN_CORNERS:
        return m->outputs > 1 ? x * (m->size - 1.0) / (m->outputs - 1) : 0;
    case DRUPE_COORDINATES_PYTORCH_HALF_PIXEL: return m->outputs > 1 ? centred : 0;
    case DRUPE_COORDINATES_HALF_PIXEL_SYMMETRIC:
        return (m->size - m->outputs / scale) / 2 + centred;
    default: return centred;
    }
}

/* A cubic or antialiased resize, of tensors and options that have been checked. `maps` has an entry
 * for each of IMAGE_AXES. */
drupe_status filtered_resize_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst,
                                    const mapping *maps, const drupe_resize_options *options);
