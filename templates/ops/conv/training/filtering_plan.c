/* Chooses the tile, the blocks and the threads of forward and backward data. The tile and the order
 * of each sum follow from the shape and the caches alone. */
#include <math.h>

#include "ops/conv/explain.h"
#include "ops/conv/training/filtering.h"

/* Where the weights are not kept: a narrow block leaves room in L2 for a long chunk, and for the
 * sums of so many tiles that transforming the weights again costs little. */
enum { BLOCK_COLUMNS = 32, LONGEST_CHUNK = 128, SHORT_BATCH = 32, TALL_BATCH = 64 };

/* Backward data, as a forward problem in all but its weights. */
static conv_problem mirrored(const conv_problem *problem) {
    conv_problem back = *problem;
    back.ic = problem->oc, back.oc = problem->ic;
    back.src = problem->dst, back.dst = problem->src;
    for (int j = HEIGHT_AXIS; j < PIXEL_AXES; j++) {
        const conv_axis *axis = &problem->axes[j];
        back.axes[j].in = axis->out, back.axes[j].out = axis->in;
        back.axes[j].pad = axis->taps - 1 - axis->pad;
    }
    return back;
}

/* Whether the transform can read the weights where they lie. Their padding may hold anything. */
static bool taps_are_packed(const conv_view *view) {
    const int64_t *strides = view->weights.strides;
    return weights_are_packed(&view->weights, view->channels.lanes) &&
           view->channels.columns % view->channels.lanes == 0 &&
           strides[DEPTH_AXIS] == view->channels.lanes &&
           strides[TAP_AXIS + HEIGHT_AXIS] == WINOGRAD_TAPS * strides[TAP_AXIS + WIDTH_AXIS];
}

static filtering_split split_into(const filtering_plan *plan, int tile_parts, int vector_parts) {
    const double TILE_POINT = 6, WEIGHT_POINT = 3, PACKED_TAP = 4; /* cycles for each vector */
    const winograd_shape *shape = &plan->tiles.shape;
    const channel_plan *channels = &shape->channels;
    int64_t all_vectors = channels->matrices * channels->vectors;
    int64_t tiles = div_up(tile_count(shape), tile_parts);
    int64_t vectors = div_up(all_vectors, vector_parts);
    filtering_split split = {.threads = {tile_count(shape), all_vectors, tile_parts, vector_parts},
                             .slab_vectors = min64(vectors, channels->vectors)};
    if (plan->keeps) {
        split.block_vectors = split.slab_vectors;
        split.batch_tiles =
            min64(tiles, winograd_split_into(shape, tile_parts, vector_parts).batch_tiles);
    } else {
        split.block_vectors = min64(split.slab_vectors, min64(BLOCK_COLUMNS / channels->lanes,
                                                              gemm_widest(&channels->kind)));
        /* Each panel reads the batch's points again, so they should stay in L3. */
        int64_t fitting = shape->cpu->budget.l3_weights / (POINTS * channels->depth * ELEMENT);
        split.batch_tiles = even_piece(tiles, clamp64(fitting, SHORT_BATCH, TALL_BATCH));
    }
    split.threads.row_grain = split.batch_tiles;

    double filters = (double)channels->depth * vectors; /* in vectors */
    double transforms = plan->keeps ? 1 : (double)div_up(tiles, split.batch_tiles);
    double inputs = (double)div_up(channels->depth, channels->lanes) * vectors / split.slab_vectors;
    double bytes = filters * MOST_TILE_TAPS * channels->lanes * ELEMENT;
    split.cycles =
        (double)tiles * (needed_points(&plan->tiles) * filters / 2 +
                         POINTS * TILE_POINT * (inputs + vectors + 2)) +
        transforms * filters * (WEIGHT_POINT * POINTS + plan->packs * PACKED_TAP * MOST_TILE_TAPS) +
        multiply_cycles(shape->cpu, shape->backend, 0, bytes, transforms) / 2;
    return split;
}

static double split_cost(const void *plan, const grid *threads) {
    /* Threads side by side each keep the same tiles' points in the cache that they share. */
    return split_into(plan, threads->down, threads->across).cycles *
           (1 + 0.075 * log2(threads->across));
}

filtering_split filtering_share(const filtering_plan *plan) {
    filtering_split alone = split_into(plan, 1, 1);
    grid best = grid_choose(alone.threads.rows, alone.threads.columns, threads_for(alone.cycles),
                            split_cost, plan);
    return grid_threads(&best) == 1 ? alone : split_into(plan, best.down, best.across);
}

static void plan_blocks(filtering_plan *plan) {
    const winograd_shape *shape = &plan->tiles.shape;
    const channel_plan *channels = &shape->channels;
    double bytes = (double)POINTS * channels->depth * channels->vectors * channels->lanes * ELEMENT;
    plan->keeps = bytes <= shape->cpu->budget.l3_weights;
    int64_t fitting = shape->cpu->budget.resident / (POINTS * BLOCK_COLUMNS * ELEMENT);
    int64_t most = min64(round_up(fitting, 2 * LINE), LONGEST_CHUNK);
    int64_t chunk = round_up(even_piece(channels->depth, most), channels->lanes);
    plan->block_depth = plan->keeps ? channels->depth : min64(chunk, channels->depth);
    plan->packs = !taps_are_packed(&plan->view);
}

/* A call may have to be done again, so nothing may read what dst held. */
static bool is_repeatable(const epilogue *after) {
    for (int i = 0; i < after->count; i++)
        if (after->steps[i].type != POST_ELTWISE) return false;
    return true;
}

drupe_status filtering_plan_new(const filtering_plan **out, drupe_primitive *owner,
                                const conv_problem *problem, bool backward, const epilogue *after) {
    if (!suits_training(problem) || !is_repeatable(after)) return DRUPE_OK;
    conv_problem pass = backward ? mirrored(problem) : *problem;
    filtering_plan plan = {
        .tiles.epilogue = *after, .view = view_problem(problem, backward), .backward = backward};
    plan_tiles_of(&plan.tiles, &pass);
    plan_blocks(&plan);
    return keep_if_faster((const void **)out, &plan, sizeof plan, split_into(&plan, 1, 1).cycles,
                          &pass, owner);
}

void filtering_explain(const filtering_plan *plan, text *out) {
    const winograd_shape *shape = &plan->tiles.shape;
    filtering_split split = filtering_share(plan);
    int lanes = shape->channels.lanes;
    const char *like = shape->backend->like;
    text_add(out, "algorithm: Winograd F(4x4, 3x3), " I64 " tiles of %d points\n",
             tile_count(shape), POINTS);
    text_add(out, "for each slab of " I64 " output channels, and batch of " I64 " tiles:\n",
             split.slab_vectors * lanes, split.batch_tiles);
    text_add(out, "  transform %s, %s\n", plan->backward ? "diff_dst" : "src",
             route_of(&plan->tiles.src));
    text_add(out, "  for each block of " I64 " input by " I64 " output channels:\n",
             plan->block_depth, split.block_vectors * lanes);
    text_add(out, "    %stransform its weights%s\n", plan->packs ? "pack and " : "",
             plan->keeps ? ", once for all batches" : "");
    text_add(out, "    a GEMM for each point\n"
                  "    outputs beside a value far beyond their window's are summed directly\n");
    text_add(out, "  transform to %s, %s\n", plan->backward ? "diff_src" : "dst",
             route_of(&plan->tiles.dst));
    text_add(
        out,
        "kernels: winograd_filter_%s, winograd_input_4x4_%s, f32_gemm, winograd_output_4x4_%s%s\n",
        like, like, like, twin_remark(shape->backend));
    epilogue_explain(&plan->tiles.epilogue, out);
    grid_explain(&split.threads, "tiles", "output channels", filtering_scratch(plan, &split), out);
    text_add(out, "-- with a tap that is zero in all filters, or a weight of 2^20 or more\n");
}
