#include "ops/conv/winograd/plan.h"

#include <math.h>

#include "gemm/fixed.h"

enum {
    WHOLE_ROWS = 12, /* a multiple of the heights of the GEMM's wide tiles */
    TALL_BATCH = 48, /* rows whose FMAs take longer than their weights do from memory */
    CHUNK = 128,     /* a panel of so many channels fits L1, and a shorter sum errs less */
};

/* The size of the smallest even batches of `tiles` that have at least `rows`, or else all tiles. */
static int64_t even_batch_of_at_least(int64_t tiles, int64_t rows) {
    return div_up(tiles, max64(tiles / rows, 1));
}

winograd_shape winograd_shape_of(const conv_problem *problem, winograd_layout layout) {
    const backend *kernels = problem->kernels;
    int tile = layout.tile;
    winograd_shape shape = {
        .cpu = problem->cpu,
        .backend = kernels,
        .tile = tile,
        .points = layout.line ? LINE_SPAN : winograd_span(tile) * winograd_span(tile),
        .phases = 1,
        .share = 1,
        .channels = {.kind = gemm_plain(kernels, DRUPE_F32),
                     .lanes = kernels->lanes,
                     .matrices = problem->groups,
                     .layers = 1,
                     .columns = problem->oc,
                     .depth = problem->ic,
                     .vectors = div_up(problem->oc, kernels->lanes)},
    };
    if (layout.line) {
        shape.line = line_shape_of(&problem->weights, tile);
        shape.axis = shape.line.axis + PIXEL_AXES - problem->weights.ndims;
        shape.phases = problem->axes[shape.axis].dilation;
        shape.channels.depth *= shape.line.lines;
    }
#ifndef WITHOUT_INT16
    if (layout.rounded) {
        shape.channels.kind = gemm_fixed(problem->cpu, kernels);
        /* Short products gain more than that says: see int16_rounds_points. */
        shape.share =
            fmin(fixed_share(problem->cpu, kernels, shape.channels.depth, problem->oc), 0.75);
    }
#endif
    for (int j = 0; j < PIXEL_AXES; j++) {
        bool tiled = layout.line ? j == shape.axis : j >= HEIGHT_AXIS;
        shape.places[j] =
            pointwise_axis(div_up(problem->axes[j].out, tiled ? tile * shape.phases : 1));
    }
    return shape;
}

bool suits_lines(const drupe_md *md) {
    return md->block_count == 0 && (md->dims[CHANNEL_AXIS] == 1 || md->strides[CHANNEL_AXIS] == 1);
}

/* The transforms take whole vectors of neighbouring channels. */
static winograd_tensor plan_tensor(const drupe_md *md, int64_t group_channels, int lanes) {
    winograd_tensor tensor = {.view = activation_view(md)};
    tensor.staged = !find_addressing(&tensor.view, &tensor.at) || tensor.at.block != UNBLOCKED ||
                    tensor.at.channel != ELEMENT || group_channels % lanes;
    return tensor;
}

void winograd_plan_init(winograd_plan *plan, const conv_problem *problem, winograd_layout layout) {
    const backend *kernels = problem->kernels;
    int tile = layout.tile;
    plan->shape = winograd_shape_of(problem, layout);
    plan->windows = tile_windows_of(&plan->shape, problem);
    for (int j = 0; j < PIXEL_AXES; j++) plan->axes[j] = problem->axes[j];
    plan->src = plan_tensor(&problem->src, problem->ic, kernels->lanes);
    plan->dst = plan_tensor(&problem->dst, problem->oc, kernels->lanes);
    epilogue_absorb(&plan->epilogue, &plan->dst.view);
    plan->dst.staged |= epilogue_has_steps(&plan->epilogue);
    if (layout.line) plan->src.staged = plan->dst.staged = false;
    if (plan->dst.staged) epilogue_absorb(&plan->epilogue, NULL);

    int64_t depth = plan->shape.channels.depth;
    plan->chunk = min64(round_up(even_piece(depth, CHUNK), kernels->lanes), depth);
    if (layout.rounded) plan->chunk = depth;
    int64_t tile_bytes = tile * tile * max64(problem->ic, problem->oc) * ELEMENT;
    plan->box_tiles = clamp64(problem->cpu->budget.stage / tile_bytes, 4, TALL_BATCH);
}

/* Costs and threads */

/* A core does two FMAs a cycle. Fetching overlaps them, but never wholly. L3 is shared with other
 * cores and other layers, so only a small part of it is counted on. */
double multiply_cycles(const target *cpu, const backend *kernels, double rows, double bytes,
                       double passes) {
    double bytes_per_cycle = bytes <= cpu->budget.resident     ? 32
                             : bytes <= cpu->budget.l3_weights ? 8
                                                               : 5;
    double fmas = rows * bytes / (kernels->lanes * ELEMENT) / 2;
    double fetches = passes * bytes / bytes_per_cycle;
    return fmas > fetches ? fmas + fetches / 3 : fetches + fmas / 3;
}

/* The points of a batch share L2 with the weights if those stay there. If not, every batch fetches
 * them again, and must be tall enough to pay for that. */
static int64_t batch_tiles(const winograd_shape *shape, int64_t tiles, int64_t tile_bytes,
                           bool weights_stay) {
    const target *cpu = shape->cpu;
    const gemm_kind *kind = &shape->channels.kind;
    if (!weights_stay) return even_batch_of_at_least(tiles, TALL_BATCH);
    if (kind->fixed) { /* the products are twice as fast, so a call needs more rows to pay */
        int64_t height = gemm_tallest(kind, gemm_widest(kind));
        int64_t rows = cpu->budget.box / tile_bytes / height * height;
        return min64(tiles, clamp64(rows, 2 * WHOLE_ROWS, TALL_BATCH));
    }
    int64_t fitting = cpu->budget.fetched_box / tile_bytes / WHOLE_ROWS * WHOLE_ROWS;
    return min64(tiles, clamp64(fitting, WHOLE_ROWS, TALL_BATCH));
}

/* The cycles of one tile's transforms: some for each vector of each point, and some to list its
 * pixels. */
static double transform_cycles(const winograd_shape *shape, int64_t vectors) {
    const double SQUARE_POINT = 6, LINE_POINT = 4, LISTED_LINE = 40, MASKED_STORE = 16;
    const channel_plan *channels = &shape->channels;
    int64_t lines = shape->line.lines;
    if (!lines)
        return SQUARE_POINT * shape->points *
               (div_up(channels->depth, channels->lanes) + vectors + 2);
    double inputs = (double)lines * div_up(channels->depth / lines, channels->lanes);
    return LINE_POINT * shape->points * (inputs + vectors) + LISTED_LINE * (lines + 3) +
           (channels->columns % channels->lanes ? MASKED_STORE * shape->tile : 0);
}

winograd_split winograd_split_into(const winograd_shape *shape, int tile_parts, int vector_parts) {
    const channel_plan *channels = &shape->channels;
    int64_t tiles = max64(div_up(output_pixels(shape->places), tile_parts), 1) * shape->phases;
    int64_t vectors = div_up(channels->matrices * channels->vectors, vector_parts);
    winograd_split split = {
        .threads = {output_pixels(shape->places), channels->matrices * channels->vectors,
                    tile_parts, vector_parts},
        .slab_vectors = max64(min64(vectors, channels->vectors), 1),
        .panel_vectors = gemm_widest(&channels->kind),
    };
    int64_t columns = split.slab_vectors * channels->lanes;
    int64_t tile_bytes = shape->points * max64(columns, channels->depth) * ELEMENT;
    double weights = (double)shape->points * channels->depth * columns * channels->kind.b_size;
    split.weights_stay = weights <= shape->cpu->budget.resident;
    split.batch_tiles = batch_tiles(shape, tiles, tile_bytes, split.weights_stay);

    split.threads.row_grain = div_up(split.batch_tiles, shape->phases);

    int64_t batches = div_up(tiles, split.batch_tiles);
    double rows = tiles * shape->share * channels->kind.k_pack;
    /* The fixed-point kernels ask for weights at twice the pace, which L3 can partly meet. */
    bool comes_sooner = channels->kind.fixed && weights <= 2 * shape->cpu->budget.l3_weights;
    double passes = batches * (comes_sooner ? 0.75 : 1);
    double slab = multiply_cycles(shape->cpu, shape->backend, rows, weights, passes) +
                  (double)tiles * transform_cycles(shape, split.slab_vectors);
    split.cycles = slab * vectors / split.slab_vectors;
    return split;
}

static double split_cost(const void *shape, const grid *threads) {
    /* Threads side by side all read the same pixels, which the cycles leave out. */
    return winograd_split_into(shape, threads->down, threads->across).cycles *
           (1 + 0.075 * log2(threads->across));
}

winograd_split winograd_share(const winograd_shape *shape) {
    winograd_split alone = winograd_split_into(shape, 1, 1);
    grid best = grid_choose(alone.threads.rows, alone.threads.columns, threads_for(alone.cycles),
                            split_cost, shape);
    return grid_threads(&best) == 1 ? alone : winograd_split_into(shape, best.down, best.across);
}
