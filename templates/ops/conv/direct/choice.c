/* Chooses a sweep's algorithm. */
#include "ops/conv/narrow/narrow.h"

/* Each is preferred to those after it. */
static const sweep_algorithm *const ALGORITHMS[] = {
#ifndef WITHOUT_INT16
    &BY_FIXED_POINT,
#endif
#ifndef WITHOUT_PLANES
    &BY_PLANES,
#endif
#ifndef WITHOUT_PAIRS
    &BY_PAIRS,
#endif
#ifndef WITHOUT_STRIPS
    &BY_STRIPS,
#endif
#ifndef WITHOUT_DOTS
    &BY_DOTS,
#endif
#ifndef WITHOUT_TAPS
    &BY_TAPS,
#endif
#ifndef WITHOUT_ROWS
    &BY_ROWS,
#endif
#ifndef WITHOUT_TILES
    &BY_TILES,
#endif
#ifndef WITHOUT_BF16
    &BF16_BY_STRIPS,
#endif
#ifndef WITHOUT_NARROW_DEPTHWISE
    &NARROW_BY_LANES,
#endif
#ifndef WITHOUT_NARROW_WINOGRAD
    &NARROW_BY_SQUARES,
#endif
#ifndef WITHOUT_NARROW
    &NARROW_BY_TILES,
#endif
    NULL,
};

static bool can_take(const sweep_algorithm *algorithm, const conv_view *view) {
    enum {
        NARROW = DRUPE_ALLOW_NARROW | DRUPE_ALLOW_NARROW_DEPTHWISE | DRUPE_ALLOW_NARROW_WINOGRAD
    };
    bool is_for_narrow = algorithm->permission & (unsigned)NARROW;
    return is_for_narrow == has_narrow_weights(view) && (!algorithm->fits || algorithm->fits(view));
}

unsigned sweep_algorithms(const conv_view *view) {
    unsigned fitting =
        view->channels.lanewise && !has_narrow_weights(view) ? DRUPE_ALLOW_LANEWISE : 0;
    for (const sweep_algorithm *const *each = ALGORITHMS; *each; each++)
        if (can_take(*each, view)) fitting |= (*each)->permission;
    return fitting;
}

static void fold(sweep_plan *plan) {
    drupe_md *operands[DRUPE_MAX_POST_OPS];
    int count = 0;
    for (int i = 0; i < plan->epilogue.count; i++)
        if (plan->epilogue.steps[i].type != POST_ELTWISE)
            operands[count++] = &plan->epilogue.steps[i].operand;
    fold_axes(&plan->view, operands, count);
}

/* Rows of plain weights serve as they are if few tiles read them, or if L1 holds them all. */
static bool weights_work_in_place(const conv_view *view) {
    enum { FEW_ROWS = 12 };
    const drupe_md *weights = &view->weights;
    if (weights->block_count) return weights_are_packed(weights, view->channels.lanes);
    return !view->channels.lanewise && weights->strides[COLUMN_AXIS] == 1 &&
           (output_pixels(view->axes) <= FEW_ROWS || weights->size <= view->cpu->budget.l1_block);
}

/* Under a large kernel, a small image is mostly edges, where few pixels see the same taps. Their
 * tiles would wait for their own sums. Tap by tap, tiles are tall but come back to dst each time.
 * They also read each weight once, which counts if the weights come from afar. */
static cut_style choose_cut(const conv_view *view, bool weights_stay) {
    enum { ENOUGH_SUMS = 12, LEAST_DEPTH = 24, MOST_ROWS = 1 << 16 };
    const channel_plan *channels = &view->channels;
    int64_t pixels = output_pixels(view->axes), taps = kernel_taps(view->axes);
    if (channels->lanewise || channels->depth < LEAST_DEPTH || taps == 1 || pixels == 0 ||
        (double)pixels * taps > MOST_ROWS)
        return CUT_BY_OUTPUT;
    pixel_box all = largest_box(view->axes, pixels);
    int64_t pieces = most_pieces(view->axes, &all, CUT_BY_OUTPUT);
    int64_t vectors = min64(channels->vectors, gemm_widest(&channels->kind));
    int64_t enough = weights_stay ? ENOUGH_SUMS : 2 * ENOUGH_SUMS;
    return pieces > 4 && pixels * vectors < enough * pieces ? CUT_BY_TAP : CUT_BY_OUTPUT;
}

drupe_status sweep_plan_init(sweep_plan *plan) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    fold(plan);
    plan->steps = channels->depth, plan->products = kernel_taps(view->axes);
    if (!has_narrow_weights(view)) {
        plan->packs_weights = !weights_work_in_place(view);
        plan->weights_stay = weights_bytes(view, channels->matrices * channels->vectors,
                                           channels->depth) <= view->cpu->budget.resident;
        plan->cut = choose_cut(view, plan->weights_stay);
    }
    for (const sweep_algorithm *const *each = ALGORITHMS; *each; each++) {
        plan->algorithm = *each;
        if ((view->allowed | DRUPE_ALLOW_TILES) & (*each)->permission && can_take(*each, view) &&
            (*each)->plan(plan))
            return DRUPE_OK;
    }
    return fail_left_out("the direct algorithm");
}

drupe_status sweep_plan_pass(sweep_plan *plan, drupe_primitive *owner, const conv_problem *problem,
                             bool transposed) {
    plan->owner = owner;
    plan->view = view_problem(problem, transposed);
#ifndef WITHOUT_NARROW
    if (is_narrow(problem)) TRY(narrow_accept(plan, problem));
#endif
    if (!is_narrow(problem)) plan->tuned = primitive_tuning(owner);
    TRY(sweep_plan_init(plan));
    if (!plan->algorithm->run) plan->scratch = sweep_scratch(plan, 0);
    name_after_kind(owner, &plan->view);
    return DRUPE_OK;
}
