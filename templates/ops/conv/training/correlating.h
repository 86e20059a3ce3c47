/* Backward weights by Winograd's squares: the adjoint of the forward pass. Tiles of src and of
 * diff_dst are transformed to points, each point is a GEMM over the tiles, and each batch's sums
 * are transformed to taps.
 *
 * As in the direct algorithm, the tiles are dealt into shares that depend on the shape alone, and
 * the shares' taps are added in order. */
#pragma once
#include "ops/conv/training/tiles.h"
#include "ops/conv/training/training.h"

struct correlating_plan {
    winograd_plan tiles;
    const gradient_plan *direct; /* for the layout of the sums */
    gradient_plan bias;          /* if there is one */
    int64_t shares, batch_tiles;
    int64_t slab_depth;  /* the input channels that a batch is transformed for */
    int64_t block_depth; /* and those of one GEMM */
    bool in_place;       /* the first share's sum is diff_weights itself */
};

static inline int64_t panel_vectors(const correlating_plan *plan) {
    const channel_plan *channels = &plan->tiles.shape.channels;
    return even_piece(channels->vectors, gemm_widest(&channels->kind));
}

static inline int64_t depth_slabs(const correlating_plan *plan) {
    return div_up(plan->tiles.shape.channels.depth, plan->slab_depth);
}

/* A grid of threads whose rows are the slabs of the depth in each share, and whose columns are
 * vectors. */
grid correlating_share(const correlating_plan *plan);

/* What the guard knows of some filters, as the bits of magnitudes: the greatest reach of their
 * points, of which their rounding is a share, and their greatest tap. */
typedef struct {
    _Atomic uint32_t reach, size;
} filter_bounds;

typedef struct {
    /* For the filters of each input channel, of each output channel, and of all for each tap. */
    filter_bounds *by_input, *by_output, *by_tap;
    _Atomic uint32_t *src_tiles, *diff_dst_tiles; /* each tile's greatest magnitude */
} gradient_bounds;

int64_t correlating_thread_scratch(const correlating_plan *plan);

/* Writes some vectors and some of the depth of one share's `sum`, and raises the bounds. */
void correlate_share(const correlating_plan *plan, void *const *data, int64_t share, range vectors,
                     range depth, char *sum, const gradient_bounds *bounds, scratch_area scratch);
