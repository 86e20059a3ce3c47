/* Chooses between the direct algorithm and Winograd's tiles: by shape and caches, never by threads.
 */
#include <math.h>

#include "ops/conv/int16.h"
#include "ops/conv/winograd/plan.h"
#include "ops/conv/winograd/winograd.h"

/* The share of an axis's taps that see the image. The direct algorithm skips the others. */
static double taps_used(const conv_axis *axis) {
    enum { MANY = 256 };
    if (axis->stride > 1 || axis->taps > MANY || axis->out == 0) return 1;
    double seen = 0;
    for (int64_t tap = 0; tap < axis->taps; tap++) {
        int64_t first = tap * axis->dilation - axis->pad;
        seen += (double)max64(min64(first + axis->out, axis->in) - max64(first, 0), 0);
    }
    return seen / ((double)axis->taps * axis->out);
}

double direct_cycles(const conv_problem *problem, const backend *kernels) {
    const double PIXELS_IN_A_PASS = 1024;
    const conv_axis *axes = problem->axes;
    double pixels = (double)output_pixels(axes), rows = pixels;
    for (int j = 1; j < PIXEL_AXES; j++) rows *= taps_used(&axes[j]);
    double bytes =
        (double)kernel_taps(axes) * problem->ic * ELEMENT * round_up(problem->oc, kernels->lanes);
    double share = int16_direct_share(problem);
    if (share < 1) rows *= 2 * share, bytes /= 2;
    return problem->groups *
           multiply_cycles(problem->cpu, kernels, rows, bytes, 1 + pixels / PIXELS_IN_A_PASS);
}

const char *obstacle_to_squares(const conv_problem *problem) {
    if (problem->src.ndims != 4) return "two spatial axes";
    for (int j = HEIGHT_AXIS; j < PIXEL_AXES; j++) {
        if (problem->axes[j].taps != WINOGRAD_TAPS) return "a 3x3 kernel";
        if (problem->axes[j].stride != 1) return "stride 1";
        if (problem->axes[j].dilation != 1) return "dilation 1";
    }
    return NULL;
}

static const char *obstacle_to_lines(const conv_problem *problem, const drupe_post_ops *chain) {
    if (problem->weights.ndims != problem->src.ndims) return "weights with no axis of groups";
    int axis = line_shape_of(&problem->weights, LINE_MIN_TILE).axis;
    if (axis == 0 || problem->oc == 0) return "several taps, and an output channel";
    const conv_axis *along = &problem->axes[axis + PIXEL_AXES - problem->src.ndims];
    if (along->stride != 1) return "stride 1 along its lines";
    if (along->dilation > along->out) return "lines that are longer than their dilation";
    if (problem->weights.kind == MD_WINOGRAD && problem->weights.winograd.rounded &&
        problem->ic % 2)
        return "an even count of input channels for lines in int16";
    if (!suits_lines(&problem->src) || !suits_lines(&problem->dst))
        return "channels-last tensors for its lines";
    for (int i = 1; chain && i < chain->count; i++) /* dst has been written by then */
        if (chain->ops[i].type == POST_SUM)
            return "a sum post-op to be the first post-op after its lines";
    return NULL;
}

static const char *obstacle(const conv_problem *problem, const drupe_md *weights,
                            const drupe_post_ops *chain, bool line) {
    if (problem->src.dtype != DRUPE_F32) return "f32, as its transforms are not exact";
    const char *needs = line ? obstacle_to_lines(problem, chain) : obstacle_to_squares(problem);
    if (needs) return needs;
    if (problem->ic == 0) return "at least one input channel";
    if (find_post_op(chain, POST_DEPTHWISE) >= 0) return "post_ops without a depthwise post-op";
    if (weights->kind == MD_STRIDED || weights->kind == MD_FIXED)
        return "weights of format 'any': it transforms them, so reorder them to drupe_query_md's "
               "layout";
    if (weights->kind == MD_WINOGRAD && weights->winograd.lanes != problem->kernels->lanes)
        return "weights transformed for this instruction set; reorder the originals again";
    return NULL;
}

unsigned winograd_algorithms(const conv_problem *problem) {
    if (problem->transposed) return 0;
    for (int line = 0; line < 2; line++)
        if (!obstacle(problem, &problem->weights, NULL, line))
            return (line ? DRUPE_ALLOW_LINES : DRUPE_ALLOW_SQUARES) | DRUPE_ALLOW_ANY_TILE;
    return 0;
}

/* The fastest tile from `first` to `last`, if any beats `least` cycles. Each errs more than those
 * before it, so it must win by a margin. */
static winograd_layout fastest_of(const conv_problem *problem, bool line, int first, int last,
                                  double least) {
    winograd_layout best = {0};
    for (int tile = first; tile <= last; tile += line ? 1 : 2) {
        winograd_layout layout = {tile, problem->kernels->lanes, .line = line};
        int64_t lines = line ? line_shape_of(&problem->weights, tile).lines : 1;
        layout.rounded = int16_rounds_points(problem, problem->ic * lines);
        layout.gauged = !layout.rounded;
        winograd_shape shape = winograd_shape_of(problem, layout);
        double cycles = winograd_split_into(&shape, 1, 1).cycles;
        if (cycles < 0.95 * least) least = cycles, best = layout;
    }
    return best;
}

/* The one tile that serves all sizes is the fastest on a large image. Where a smaller tile would
 * win, the direct algorithm is not far behind. */
static int tile_for_all_sizes(const conv_problem *problem, bool line, int first, int last) {
    enum { LARGE = 420 }; /* a multiple of each tile */
    conv_problem large = *problem;
    for (int j = 0; j < PIXEL_AXES; j++) large.axes[j].out = LARGE, large.axes[j].dilation = 1;
    large.axes[0].out = 1;
    return fastest_of(&large, line, first, last, INFINITY).tile;
}

/* Where sizes vary, the transformed weights are a second copy, of up to four times the size. On
 * fewer tiles than this they gain too little to be worth making and keeping. */
static bool has_many_tiles(const conv_problem *problem, winograd_layout layout) {
    winograd_shape shape = winograd_shape_of(problem, layout);
    return tile_count(&shape) >= (layout.line ? 40 : 16);
}

static winograd_layout fastest(const conv_problem *problem, bool line, double least) {
    int first = line ? LINE_MIN_TILE : 2, last = line ? LINE_MAX_TILE : WINOGRAD_MAX_TILE;
    if (problem->allowed & DRUPE_ALLOW_ANY_TILE)
        return fastest_of(problem, line, first, last, least);
    int tile = tile_for_all_sizes(problem, line, first, last);
    winograd_layout layout = fastest_of(problem, line, tile, tile, least);
    bool is_optional = layout.tile && least < INFINITY;
    return is_optional && !has_many_tiles(problem, layout) ? (winograd_layout){0} : layout;
}

/* For a 3x3 the contest is close only where the direct algorithm's tiles are thin. */
static double cycles_to_beat(const conv_problem *problem) {
    const double THIN_TILES = 1.3;
    return THIN_TILES * direct_cycles(problem, problem->kernels);
}

static winograd_layout squares_if_faster(const conv_problem *problem) {
    if (problem->allowed & DRUPE_ALLOW_TILE_BY_BATCH) {
        conv_problem one = *problem;
        one.axes[0] = pointwise_axis(1);
        if (fastest_of(&one, false, 2, WINOGRAD_MAX_TILE, cycles_to_beat(&one)).tile)
            return fastest_of(problem, false, 2, WINOGRAD_MAX_TILE, INFINITY);
    }
    return fastest(problem, false, cycles_to_beat(problem));
}

drupe_status winograd_choose(winograd_layout *layout, const conv_problem *problem,
                             const drupe_md *weights, const drupe_post_ops *chain) {
    unsigned allowed = problem->allowed;
    *layout = weights->kind == MD_WINOGRAD ? weights->winograd : (winograd_layout){0};
    if (!(allowed & (DRUPE_ALLOW_SQUARES | DRUPE_ALLOW_LINES))) {
        REQUIRE(!layout->tile,
                "weights: they have Winograd's layout, so the algorithm must be "
                "DRUPE_ALGORITHM_WINOGRAD or DRUPE_ALGORITHM_AUTO, not DRUPE_ALGORITHM_%s",
                allowed & DRUPE_ALLOW_PAIRS      ? "PAIRED"
                : allowed & DRUPE_ALLOW_TRAINING ? "TRAINING"
                                                 : "DIRECT");
        return DRUPE_OK;
    }
    const char *needs = obstacle(problem, weights, chain, layout->line);
    if (layout->tile || !(allowed & DRUPE_ALLOW_TILES)) {
        if (needs) return fail(DRUPE_UNSUPPORTED, "algorithm: Winograd needs %s", needs);
        if (!layout->tile) *layout = fastest(problem, false, INFINITY);
        return DRUPE_OK;
    }

    if (conv_is_lanewise(problem)) return DRUPE_OK;
    if (!needs && allowed & DRUPE_ALLOW_SQUARES) *layout = squares_if_faster(problem);
    else if (allowed & DRUPE_ALLOW_LINES && !obstacle(problem, weights, chain, true))
        *layout =
            fastest(problem, true, direct_cycles(problem, conv_kernels(problem, problem->oc)));
    return DRUPE_OK;
}
