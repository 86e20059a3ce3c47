/* Chooses backward weights' tile, shares and blocks from the shape and the caches, and its threads.
 */
#include <math.h>

#include "ops/conv/explain.h"
#include "ops/conv/training/correlating.h"

/* A share is long enough that finishing its sum costs little. Together the sums are of bounded
 * size. */
enum { SHARE_TILES = 192, ALL_SUMS_BYTES = 5 << 20, MOST_SHARES = 64 };

/* The points of so many channels take a small part of the time that their GEMMs do. */
enum { SLAB_CHANNELS = 256 };

/* A panel of so many tiles fits L1, and is worth transforming the sums for. */
enum { TALL_BATCH = 128, BLOCK_DEPTH = 64 };

static void plan_blocks(correlating_plan *plan) {
    int lanes = plan->tiles.shape.channels.lanes;
    const channel_plan *channels = &plan->tiles.shape.channels;
    int64_t tiles = tile_count(&plan->tiles.shape);
    int64_t most = min64(tiles / SHARE_TILES, ALL_SUMS_BYTES / plan->direct->sum_bytes);
    for (plan->shares = 1; 2 * plan->shares <= min64(most, MOST_SHARES);) plan->shares *= 2;
    plan->batch_tiles = even_piece(div_up(tiles, plan->shares), TALL_BATCH);

    int64_t slab = even_piece(div_up(channels->depth, lanes), SLAB_CHANNELS / lanes);
    plan->slab_depth = min64(slab * lanes, channels->depth);
    /* Few tiles would not pay for sums that outgrow L2. */
    int64_t block = 2 * plan->batch_tiles > TALL_BATCH ? 2 * BLOCK_DEPTH : BLOCK_DEPTH;
    plan->block_depth = even_piece(slab, block / lanes) * lanes;
}

static double split_cycles(const void *context, const grid *threads) {
    const double TILE_POINT = 6, FILTER_POINT = 4; /* cycles for each vector */
    const correlating_plan *plan = context;
    const winograd_shape *shape = &plan->tiles.shape;
    double tiles = (double)tile_count(shape) / plan->shares, depth = (double)plan->slab_depth;
    int64_t vectors = div_up(threads->columns, threads->across);
    double inputs = (double)div_up(plan->slab_depth, shape->channels.lanes) *
                    div_up(vectors, shape->channels.vectors);
    return (double)div_up(threads->rows, threads->down) *
           (depth * vectors *
                (needed_points(&plan->tiles) * tiles / 2 +
                 POINTS * FILTER_POINT * ceil(tiles / plan->batch_tiles)) +
            tiles * POINTS * TILE_POINT * (inputs + vectors + 2));
}

static grid one_thread(const correlating_plan *plan) {
    const channel_plan *channels = &plan->tiles.shape.channels;
    return (grid){plan->shares * depth_slabs(plan), channels->matrices * channels->vectors, 1,
                  .across = 1};
}

grid correlating_share(const correlating_plan *plan) {
    grid alone = one_thread(plan);
    return grid_choose(alone.rows, alone.columns, threads_for(split_cycles(plan, &alone)),
                       split_cycles, plan);
}

/* The guard would turn every call down if a tap saw only padding. */
static bool all_taps_see_pixels(const conv_problem *problem) {
    for (const conv_axis *axis = problem->axes; axis < problem->axes + PIXEL_AXES; axis++)
        if (axis->out <= axis->pad || axis->taps - 1 - axis->pad >= axis->in) return false;
    return true;
}

drupe_status correlating_plan_new(const correlating_plan **out, drupe_primitive *owner,
                                  const conv_problem *problem, const gradient_plan *direct) {
    if (!suits_training(problem) || !all_taps_see_pixels(problem)) return DRUPE_OK;
    correlating_plan plan = {.direct = direct, .in_place = direct->in_place && !direct->accumulate};
    plan_tiles_of(&plan.tiles, problem);
    plan_blocks(&plan);
    if (problem->bias) gradient_plan_bias(&plan.bias, problem, direct->accumulate);
    grid alone = one_thread(&plan);
    double cycles = split_cycles(&plan, &alone) +
                    multiply_cycles(problem->cpu, problem->kernels, 0, direct->sum_bytes, 1) / 2;
    return keep_if_faster((const void **)out, &plan, sizeof plan, cycles, problem, owner);
}

void correlating_explain(const correlating_plan *plan, text *out) {
    const winograd_shape *shape = &plan->tiles.shape;
    int lanes = shape->channels.lanes;
    const char *like = shape->backend->like;
    text_add(out, "algorithm: Winograd F(3x3, 4x4), " I64 " tiles of %d points\n",
             tile_count(shape), POINTS);
    text_add(out,
             "for each of " I64 " share(s) of the tiles, whose sums are then added in order:\n",
             plan->shares);
    text_add(out, "  for each slab of " I64 " input channels, and batch of " I64 " tiles:\n",
             plan->slab_depth, plan->batch_tiles);
    text_add(out, "    transform src, %s\n", route_of(&plan->tiles.src));
    text_add(out, "    for each panel of " I64 " output channels:\n", panel_vectors(plan) * lanes);
    text_add(out, "      transform diff_dst, %s\n", route_of(&plan->tiles.dst));
    text_add(out, "      for each block of " I64 " input channels:\n", plan->block_depth);
    text_add(out, "        a GEMM for each point\n        transform to the gradient, %s\n",
             plan->in_place ? "in place" : "packed");
    text_add(out,
             "kernels: winograd_input_4x4_%s, winograd_diff_output_%s, f32_gemm, "
             "winograd_diff_filter_%s%s\n",
             like, like, like, twin_remark(shape->backend));
    grid threads = correlating_share(plan);
    grid_explain(&threads, "shares and input channels", "output channels",
                 correlating_thread_scratch(plan), out);
    text_add(out, "-- if a channel's or a tap's gradient is lost in its rounding, or not finite\n");
}
