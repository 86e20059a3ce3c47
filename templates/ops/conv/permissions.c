/* Works out the masks of algorithms.h, and checks them. */
#include "ops/conv/permissions.h"

#include "base/left_out.h"
#include "ops/conv/direct/sweep.h"
#include "ops/conv/winograd/winograd.h"

enum {
    SWEEPS = DRUPE_ALLOW_TILES | DRUPE_ALLOW_LANEWISE | DRUPE_ALLOW_STRIPS | DRUPE_ALLOW_DOTS |
        DRUPE_ALLOW_TAPS | DRUPE_ALLOW_ROWS,
    DIRECT = SWEEPS | DRUPE_ALLOW_PLANES | DRUPE_ALLOW_NARROW | DRUPE_ALLOW_NARROW_DEPTHWISE |
        DRUPE_ALLOW_NARROW_WINOGRAD,
    SQUARES = DRUPE_ALLOW_SQUARES | DRUPE_ALLOW_ANY_TILE,
};

unsigned drupe_algorithms_of(drupe_algorithm algorithm) {
    switch (algorithm) {
    case DRUPE_ALGORITHM_DIRECT: return DIRECT;
    case DRUPE_ALGORITHM_WINOGRAD: return SQUARES;
    case DRUPE_ALGORITHM_AUTO: return DIRECT | SQUARES;
    case DRUPE_ALGORITHM_PAIRED: return SWEEPS | DRUPE_ALLOW_PAIRS;
    case DRUPE_ALGORITHM_INFERENCE: return DIRECT | SQUARES | DRUPE_ALLOW_LINES;
    case DRUPE_ALGORITHM_TRAINING: return DIRECT | DRUPE_ALLOW_TRAINING;
    }
    return 0;
}

drupe_status check_algorithm(drupe_algorithm algorithm) {
    REQUIRE(drupe_algorithms_of(algorithm), "algorithm: %d is not a drupe_algorithm",
            (int)algorithm);
    return DRUPE_OK;
}

static const char *obstacle_to_pairs(const conv_problem *problem) {
    return problem->weights.dtype != DRUPE_F32 ? "f32"
           : kernel_taps(problem->axes) > 1    ? "a 1x1 kernel"
           : problem->groups > 1               ? "one group"
                                               : NULL;
}

drupe_status check_allowed(const conv_problem *problem) {
    if (problem->allowed & ALGORITHMS_LEFT_OUT) return fail_left_out("an algorithm");
    TRY(check_weights_kept(problem->weights.dtype));
    const char *needs = obstacle_to_pairs(problem);
    if (needs && problem->allowed & DRUPE_ALLOW_PAIRS)
        return fail(DRUPE_UNSUPPORTED, "algorithm: the paired product needs %s", needs);
    return DRUPE_OK;
}

/* The layer on channels-last tensors, with axes so long that their length rules nothing out. */
static conv_problem at_any_size(const drupe_layer *layer) {
    int ndims = 2 + layer->spatial_axes, grouped = layer->groups > 1;
    conv_problem problem = {
        .groups = layer->groups,
        .ic = layer->ic,
        .oc = layer->oc,
        .transposed = layer->is_transposed,
        .allowed = ~0u,
        .src = {MD_STRIDED, layer->src, ndims, .strides[CHANNEL_AXIS] = 1},
        .weights = {layer->is_packed ? MD_ANY : MD_STRIDED, layer->weights, ndims + grouped,
                    .dims = {layer->groups}},
    };
    problem.dst = problem.src;
    int64_t *filter = problem.weights.dims + grouped;
    filter[0] = layer->oc, filter[1] = layer->ic;
    for (int j = 0; j < PIXEL_AXES; j++) problem.axes[j] = pointwise_axis(1);
    for (int i = 0; i < layer->spatial_axes; i++) {
        filter[2 + i] = layer->kernel[i];
        problem.axes[PIXEL_AXES - layer->spatial_axes + i] =
            (conv_axis){MAX_EXTENT,       MAX_EXTENT,         layer->kernel[i],
                        layer->stride[i], layer->dilation[i], .transposed = layer->is_transposed};
    }
    return problem;
}

unsigned drupe_algorithms_for(drupe_algorithm algorithm, const drupe_layer *layer) {
    static const backend *const each_width[] = {&backend_avx2_twin, &backend_avx512_twin};
    conv_problem problem = at_any_size(layer);

    unsigned fitting = 0;
    for (size_t i = 0; i < sizeof each_width / sizeof *each_width; i++) {
        problem.kernels = each_width[i];
        conv_view view = view_problem(&problem, false);
        fitting |= sweep_algorithms(&view);
        if (is_narrow(&problem)) return fitting;
        if (algorithm == DRUPE_ALGORITHM_WINOGRAD || !view.channels.lanewise)
            fitting |= winograd_algorithms(&problem);
    }
    if (obstacle_to_pairs(&problem)) fitting &= ~DRUPE_ALLOW_PAIRS;
    if ((algorithm == DRUPE_ALGORITHM_WINOGRAD && !(fitting & DRUPE_ALLOW_SQUARES)) ||
        (algorithm == DRUPE_ALGORITHM_PAIRED && !(fitting & DRUPE_ALLOW_PAIRS)))
        algorithm = DRUPE_ALGORITHM_DIRECT;
    return fitting & drupe_algorithms_of(algorithm);
}
