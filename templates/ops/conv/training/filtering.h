/* Forward and backward data by Winograd's squares. Backward data is a forward pass over diff_dst,
 * with the weights transposed and their taps reversed.
 *
 * A thread transforms the weights itself, a block at a time. Few weights are one block, which it
 * keeps while the batches of tiles pass. Many would be four times their size and far from the
 * caches, so each batch transforms them again, a panel and a chunk at a time. */
#pragma once
#include "ops/conv/training/tiles.h"
#include "ops/conv/training/training.h"

struct filtering_plan {
    winograd_plan tiles;
    conv_view view; /* for the weights */
    bool backward;
    bool packs; /* the weights are copied before their transform */
    bool keeps; /* the block is all of a slab's weights */
    int64_t block_depth;
};

/* A grid of threads over tiles and vectors, and the most that each holds at once. */
typedef struct {
    grid threads;
    int64_t batch_tiles, slab_vectors, block_vectors;
    double cycles; /* of one thread */
} filtering_split;

filtering_split filtering_share(const filtering_plan *plan);
int64_t filtering_scratch(const filtering_plan *plan, const filtering_split *split);

/* One thread's part */

/* How a tile's outputs are made. Those in neither set come from its row of the points. */
typedef struct {
    int64_t row;     /* or NO_ROW */
    pixel_set empty; /* their windows hold only zeros */
    pixel_set direct;
} tile_route;

enum { NO_ROW = -1 };

/* The outputs of a batch that are summed directly. */
typedef struct {
    int64_t tiles, outputs, finished;
    char *pixels;     /* a copy of each tile that has any */
    int64_t *windows; /* each output's first pixel, as an offset into those */
    char *sums;       /* a pixel for each output */
} direct_outputs;

/* A matrix for each point, with a row for each tile. */
typedef struct {
    char *first;
    int64_t row, point_stride;
    int64_t *rows[EDGE_SETS]; /* the offsets of those that the points on these edges need */
} point_matrices;

/* Some of the weights, as taps and as points. Each is [vector][input channel][lane]. */
typedef struct {
    panel part;
    range depth;
    const char *taps;
    int64_t tap_stride, tap_vector;
    char *packed, *points;
    int64_t point_stride, point_vector;
} weights_block;

typedef struct {
    const filtering_plan *plan;
    const filtering_split *split;
    tile_room room;
    point_matrices inputs, sums;
    int64_t chunk_stride;    /* from the inputs for one block's depth to the next's */
    int64_t rows[EDGE_SETS]; /* how many the batch has listed; with no edges, all that it has */
    tile_route *routes;
    int32_t *discounts; /* of the slab's input channels: see winograd/magnitudes.h */
    direct_outputs direct;
    weights_block block;
    char *bias;
    void *src, *dst;      /* of this pass */
    bool has_huge_weight; /* it has met one that the transforms cannot take */
} filtering_thread;

/* The caller then sets src, dst and the room's data. */
void filtering_open(filtering_thread *t, const filtering_plan *plan, const filtering_split *split,
                    scratch_area *scratch);

void filter_batch(filtering_thread *t, const panel *slab, range tiles);

/* The weights, in filtering_weights.c. */

/* Makes them the thread's block, unless they are that already. */
void transform_weights(filtering_thread *t, const panel *part, range depth);

/* Lists a block's taps for fetching, if they are evenly spaced runs. Returns the bytes listed. */
int64_t fetch_taps(fetch_list *list, const conv_view *view, const float *weights, const panel *part,
                   range depth);

/* Whether each tap is other than zero in some filter. */
bool reads_all_taps(const conv_view *view, const float *weights);

/* Writes the discounts of a group's input channels. */
void find_discounts(const conv_view *view, const float *weights, int64_t group, int32_t *discounts);

/* The guard, in filtering_guard.c. */

void guard_open(filtering_thread *t, scratch_area *scratch);

/* Routes a tile that has just been transformed to the next row. `largest` is what that found. */
tile_route guard_route(filtering_thread *t, const tile_walk *tile, uint32_t largest);

/* Adds what the block of weights gives to the direct outputs. */
void guard_multiply(const filtering_thread *t);

/* Writes the outputs that do not come from the points, over what their transform wrote. */
void guard_finish(filtering_thread *t, const tile_route *route, void *const *pixels,
                  const winograd_output_args *transform);
