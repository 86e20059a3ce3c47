/* Walks the square tiles of a tensor, and stages them a box at a time if its layout needs that. */
#pragma once
#include "ops/conv/winograd/squares.h"

/* Only F(4x4) is used. As it skips the points that a tile at an edge does not need, F(2x2) would
 * hardly ever be faster. */
enum { TILE = WINOGRAD_MAX_TILE, SPAN = WINOGRAD_MAX_SPAN, POINTS = SPAN * SPAN };

/* The last row of points serves only a tile's last row of outputs, and likewise the last column. */
enum { LAST_COLUMN = 1, LAST_ROW = 2, EDGE_SETS = 4 };

static inline int edges_of_point(int point) {
    return (point % SPAN == SPAN - 1) * LAST_COLUMN | (point / SPAN == SPAN - 1) * LAST_ROW;
}

/* Which of those lie beyond the image. */
static inline int missing_edges(const winograd_plan *plan, int64_t tile) {
    const conv_axis *places = plan->shape.places;
    int64_t x = tile % places[WIDTH_AXIS].out;
    int64_t y = tile / places[WIDTH_AXIS].out % places[HEIGHT_AXIS].out;
    return ((x + 1) * TILE > plan->axes[WIDTH_AXIS].out) * LAST_COLUMN |
           ((y + 1) * TILE > plan->axes[HEIGHT_AXIS].out) * LAST_ROW;
}

/* How many points a tile needs, on average. */
double needed_points(const winograd_plan *plan);

typedef enum {
    READ_INPUTS,   /* all that a tile's outputs see, in the plan's src */
    READ_OUTPUTS,  /* the outputs, in its dst */
    WRITE_OUTPUTS, /* and finish them with the plan's post-ops */
} tile_access;

/* A thread's memory for walks, which take turns. */
typedef struct {
    const winograd_plan *plan;
    void *const *data;
    int64_t box_tiles;
    staged_pixel pixel;
    char *stage, *post_scratch;
    char *zeros, *discard; /* a pixel each, which stand for those beyond a tensor's edge */
} tile_room;

/* For walks of up to so many tiles and channels. */
tile_room tile_room_open(const winograd_plan *plan, int64_t tiles, int64_t channels,
                         scratch_area *scratch);

typedef struct {
    const tile_room *room;
    tile_access access;
    void *tensor;
    range channels, tiles; /* the tiles of the boxes that are still to come */

    pixel_box box; /* of tiles */
    window view;
    place at;
    void *pixels[POINTS]; /* the tile's, column by column, each of whole vectors */
} tile_walk;

/* Moves to the first tile, and then to each next. A walk must be taken to its end. */
bool next_tile(tile_walk *walk);

/* The addresses of the same pixels, `bytes` further on. */
static inline void move_pixels(void **pixels, int count, int64_t bytes) {
    for (int i = 0; i < count; i++) pixels[i] = (char *)pixels[i] + bytes;
}

/* From point to point. An odd number of lines spreads a tile's points over the cache's sets. */
static inline int64_t spread_stride(int64_t bytes) {
    return round_up(bytes, CACHE_LINE) | CACHE_LINE;
}

/* Whether the problem allows the transforms, and they can do it. */
bool suits_training(const conv_problem *problem);

/* Completes a plan whose epilogue is set. */
static inline void plan_tiles_of(winograd_plan *plan, const conv_problem *problem) {
    winograd_plan_init(plan, problem,
                       (winograd_layout){.tile = TILE, .lanes = problem->kernels->lanes});
}

/* If `cycles` beat the direct algorithm's, returns a copy of the plan that lives as long as
 * `owner`, and says so in its name. Otherwise NULL. */
drupe_status keep_if_faster(const void **kept, const void *plan, size_t bytes, double cycles,
                            const conv_problem *problem, drupe_primitive *owner);

static inline const char *route_of(const winograd_tensor *tensor) {
    return tensor->staged ? "staged channels-last" : "in place";
}
