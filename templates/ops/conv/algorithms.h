/* The algorithms of convolutions and matrix products, as permissions: a planner chooses among those
 * that it is allowed. It is no part of drupe.h, and may change in any version. */
#pragma once
#include "drupe.h"

typedef enum {
    /* The sweep, for f32 and i32. With none of its other algorithms it runs on tiles. */
    DRUPE_ALLOW_TILES = 1 << 0,
    DRUPE_ALLOW_LANEWISE = 1 << 1, /* groups in the lanes, where each has few channels */
    DRUPE_ALLOW_PLANES = 1 << 2,
    DRUPE_ALLOW_PAIRS = 1 << 3, /* taken whenever it is allowed */
    DRUPE_ALLOW_STRIPS = 1 << 4,
    DRUPE_ALLOW_DOTS = 1 << 5,
    DRUPE_ALLOW_TAPS = 1 << 6,
    DRUPE_ALLOW_ROWS = 1 << 7,

    /* Winograd's algorithm, on a 3x3 or along one axis. */
    DRUPE_ALLOW_SQUARES = 1 << 8,
    DRUPE_ALLOW_LINES = 1 << 9,
    /* Its tile may follow the image's size. Otherwise the weights alone decide it, so that all
     * sizes together need two layouts of them: that tile's, and the sweep's. */
    DRUPE_ALLOW_ANY_TILE = 1 << 10,
    /* For a layer whose batch alone varies. If squares win on one image, they serve all batches,
     * and the two layouts are those of their two tiles. */
    DRUPE_ALLOW_TILE_BY_BATCH = 1 << 11,

    /* For weights of 8 or 16 bits. */
    DRUPE_ALLOW_NARROW = 1 << 12,
    DRUPE_ALLOW_NARROW_DEPTHWISE = 1 << 13,
    DRUPE_ALLOW_NARROW_WINOGRAD = 1 << 14,

    /* The fixed-point product, in the sweep and for Winograd's points. A precision adds it. */
    DRUPE_ALLOW_INT16 = 1 << 20,

    /* Winograd's squares in all three passes, on weights that each call transforms anew. */
    DRUPE_ALLOW_TRAINING = 1 << 21,
} drupe_allow;

/* What a layer is at all of its sizes. A matrix product is a layer with one tap. */
typedef struct {
    drupe_dtype src, weights;
    int is_packed; /* whether the primitive chooses the weights' layout */
    int is_transposed;
    int64_t groups, oc, ic; /* channels are counted per group */
    int spatial_axes;
    int64_t kernel[3], stride[3], dilation[3];
} drupe_layer;

/* The drupe_allow bits that `algorithm` stands for. */
DRUPE_API unsigned drupe_algorithms_of(drupe_algorithm algorithm);

/* Those of them that the layer can take at some size, on some CPU. A layer that cannot take
 * "winograd" or "paired" gets the direct algorithm's. */
DRUPE_API unsigned drupe_algorithms_for(drupe_algorithm algorithm, const drupe_layer *layer);
