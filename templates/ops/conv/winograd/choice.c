/* Chooses between the direct algorithm and the two tiles: by shape and caches, never by threads. */
#include <math.h>

#include "ops/conv/winograd/plan.h"
#include "ops/conv/winograd/winograd.h"

/* The share of an axis's taps that see the image. The direct algorithm skips the others. */
static double taps_used(const conv_axis *axis) {
    int64_t seen = 0;
    for (int64_t first = -axis->pad; first < axis->taps - axis->pad; first++)
        seen += max64(min64(first + axis->out, axis->in) - max64(first, 0), 0);
    return (double)seen / (double)(axis->taps * axis->out);
}

static double direct_cycles(const conv_problem *problem, const backend *kernels) {
    /* The contest is close only on small images or few channels, where its tiles are thin. */
    const double THIN_TILES = 1.3, PIXELS_IN_A_PASS = 1024;
    const conv_axis *axes = problem->axes;
    double pixels = (double)output_pixels(axes);
    double rows = pixels * taps_used(&axes[HEIGHT_AXIS]) * taps_used(&axes[WIDTH_AXIS]);
    double bytes =
        (double)kernel_taps(axes) * problem->ic * ELEMENT * round_up(problem->oc, kernels->lanes);
    return THIN_TILES * problem->groups *
           multiply_cycles(kernels, rows, bytes, 1 + pixels / PIXELS_IN_A_PASS);
}

/* Why Winograd cannot do a problem, or NULL if it can. */
static const char *obstacle(const conv_problem *problem, const drupe_md *weights,
                            const drupe_post_ops *chain) {
    if (problem->src.dtype != DRUPE_F32) return "f32, as its transforms are not exact";
    if (problem->src.ndims != 4) return "two spatial axes";
    for (int j = HEIGHT_AXIS; j < PIXEL_AXES; j++) {
        if (problem->axes[j].taps != WINOGRAD_TAPS) return "a 3x3 kernel";
        if (problem->axes[j].stride != 1) return "stride 1";
        if (problem->axes[j].dilation != 1) return "dilation 1";
    }
    if (problem->ic == 0) return "at least one input channel";
    for (int i = 0; chain && i < chain->count; i++)
        if (chain->ops[i].type == POST_DEPTHWISE) return "post_ops without a Depthwise";
    if (weights->kind == MD_STRIDED)
        return "weights of format 'any': it transforms them, so reorder them to query_md's layout";
    if (weights->kind == MD_WINOGRAD && weights->winograd.lanes != this_target()->backend->lanes)
        return "weights transformed for this instruction set; reorder the originals again";
    return NULL;
}

drupe_status winograd_choose(int *tile, const conv_problem *problem, const drupe_md *weights,
                             const drupe_conv_options *options) {
    *tile = weights->kind == MD_WINOGRAD ? weights->winograd.tile : 0;
    if (options->algorithm == DRUPE_ALGORITHM_DIRECT ||
        options->algorithm == DRUPE_ALGORITHM_PAIRED) {
        REQUIRE(!*tile,
                "weights: they have Winograd's layout, so the algorithm must be 'winograd' "
                "or 'auto', not '%s'",
                options->algorithm == DRUPE_ALGORITHM_DIRECT ? "direct" : "paired");
        return DRUPE_OK;
    }
    bool must = *tile || options->algorithm == DRUPE_ALGORITHM_WINOGRAD;
    const char *needs = obstacle(problem, weights, options->post_ops);
    if (needs && must) return fail(DRUPE_UNSUPPORTED, "algorithm: Winograd needs %s", needs);
    const backend *kernels = this_target()->backend;
    if (needs || *tile || (!must && conv_is_lanewise(problem, kernels))) return DRUPE_OK;

    /* A larger tile has a larger error, so it must win by a margin. */
    double least = must ? INFINITY : direct_cycles(problem, kernels);
    for (int side = 2; side <= WINOGRAD_MAX_TILE; side += 2) {
        winograd_shape shape = winograd_shape_of(problem, kernels, side);
        double cycles = winograd_split_into(&shape, 1, 1).cycles;
        if (cycles < 0.95 * least) least = cycles, *tile = side;
    }
    return DRUPE_OK;
}
