#include "ops/conv/int16.h"

#include "gemm/fixed.h"

drupe_status int16_allow(unsigned *allowed, drupe_algorithm algorithm, drupe_precision precision) {
    TRY(check_precision(precision));
    if (precision == DRUPE_PRECISION_F32) return DRUPE_OK;
    if (algorithm != DRUPE_ALGORITHM_DIRECT && algorithm != DRUPE_ALGORITHM_WINOGRAD &&
        algorithm != DRUPE_ALGORITHM_AUTO && algorithm != DRUPE_ALGORITHM_INFERENCE)
        return fail(
            DRUPE_UNSUPPORTED,
            "algorithm: with precision DRUPE_PRECISION_INT16, it is DRUPE_ALGORITHM_DIRECT, "
            "DRUPE_ALGORITHM_WINOGRAD, DRUPE_ALGORITHM_AUTO or DRUPE_ALGORITHM_INFERENCE");
    *allowed |= DRUPE_ALLOW_INT16;
    return DRUPE_OK;
}

static fixed_layout layout_for(const conv_problem *problem) {
    int oc_axis = problem->weights.ndims - problem->src.ndims;
    return (fixed_layout){problem->kernels->lanes, oc_axis, oc_axis + 1};
}

/* A pair of terms may not span two taps, of which a pixel at an edge sees only one. */
static bool has_whole_pairs(const conv_problem *problem) {
    return problem->ic % 2 == 0 || kernel_taps(problem->axes) == 1;
}

drupe_status int16_check(const conv_problem *problem, md_kind given) {
    const drupe_md *weights = &problem->weights;
    if (!(problem->allowed & DRUPE_ALLOW_INT16)) {
        REQUIRE(
            given != MD_FIXED && !(given == MD_WINOGRAD && weights->winograd.rounded),
            "weights: they are rounded to 16 bits, so the precision must be DRUPE_PRECISION_INT16");
        return DRUPE_OK;
    }
    if (weights->dtype != DRUPE_F32)
        return fail(DRUPE_UNSUPPORTED,
                    "precision: DRUPE_PRECISION_INT16 is for f32 tensors, and weights is %s",
                    dtype_name(weights->dtype));
    /* Blocked weights are what a layer that stays in f32 has asked for. */
    if (given == MD_STRIDED && !weights->block_count)
        return fail(DRUPE_UNSUPPORTED,
                    "precision: DRUPE_PRECISION_INT16 needs weights of format 'any': it rounds "
                    "them, so reorder them to drupe_query_md's layout");
    if (given != MD_FIXED) return DRUPE_OK;
    fixed_layout has = weights->fixed, wanted = layout_for(problem);
    REQUIRE(has.column_axis == wanted.column_axis && has.depth_axis == wanted.depth_axis &&
                has_whole_pairs(problem),
            "weights: they are rounded for another kind of layer; reorder the originals again");
    if (has.lanes != wanted.lanes)
        return fail(DRUPE_UNSUPPORTED, "weights: they are rounded for another instruction set; "
                                       "reorder the originals again");
    return DRUPE_OK;
}

static bool may_round(const conv_problem *problem) {
    return problem->allowed & DRUPE_ALLOW_INT16 && has_whole_pairs(problem) &&
           !conv_is_lanewise(problem) && conv_kernels(problem, problem->oc) == problem->kernels;
}

/* Short products of points are slower in f32 than fixed_share takes them to be. */
bool int16_rounds_points(const conv_problem *problem, int64_t terms) {
    const double BREAK_EVEN = 1.1;
    return may_round(problem) &&
           fixed_share(problem->cpu, problem->kernels, terms, problem->oc) < BREAK_EVEN;
}

static bool channels_lie_apart(const drupe_md *md) {
    return md->block_count || (md->dims[1] > 1 && md->strides[1] != 1);
}

double int16_direct_share(const conv_problem *problem) {
    const double WORTH_ITS_ERROR = 0.88;
    const double STAGING = 12; /* FMAs, for a vector that f32 would use where it lies */
    int64_t taps = kernel_taps(problem->axes), lanes = problem->kernels->lanes;
    if (!may_round(problem) || (taps > 1 && problem->ic < LINE)) return 1;
    double share = fixed_share(problem->cpu, problem->kernels, problem->ic * taps, problem->oc);
    if (share > 1) return 1;
    /* An output of a transposed stride sees only some of the taps. */
    int64_t terms = problem->ic;
    for (const conv_axis *axis = problem->axes; axis < problem->axes + PIXEL_AXES; axis++)
        terms *= axis->transposed ? div_up(axis->taps, axis->stride) : axis->taps;
    share = fixed_share(problem->cpu, problem->kernels, terms, problem->oc);
    if (taps == 1 && channels_lie_apart(&problem->src))
        share += STAGING / round_up(problem->oc, lanes) + STAGING / terms;
    return share < WORTH_ITS_ERROR ? share : 1;
}

drupe_status int16_choose(conv_problem *problem, md_kind given) {
    if (given != MD_ANY || int16_direct_share(problem) == 1) return DRUPE_OK;
    drupe_md *weights = &problem->weights;
    TRY(md_init(weights, "weights", weights->ndims, weights->dims, DRUPE_F32, "any"));
    return fixed_lay_out(weights, "weights", layout_for(problem));
}
