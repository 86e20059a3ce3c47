/* The steps of planning that the algorithms on the sweep's loop nest share. */
#include "ops/conv/direct/algorithm.h"

bool src_works_in_place(const conv_view *view) {
    const channel_plan *channels = &view->channels;
    addressing at;
    if (!find_addressing(&view->src, &at)) return false;
    if (channels->lanewise) return channels->depth == 1 && holds_vectors(&at, channels);
    return at.channel == ELEMENT && at.block >= 8; /* shorter runs cost more than a copy */
}

/* Whether a box of dst is a matrix with evenly spaced rows, as post-ops need. */
static bool rows_are_even(const conv_view *view, const addressing *at) {
    int64_t expected = 0;
    for (int j = LAST_AXIS; j >= 0; j--) {
        if (view->axes[j].out == 1) continue;
        if (expected && at->pixel[j] != expected) return false;
        expected = at->pixel[j] * view->axes[j].out;
    }
    return at->block == UNBLOCKED;
}

void route_dst(sweep_plan *plan, bool takes_addend) {
    const conv_view *view = &plan->view;
    plan->route = DST_IN_PLACE;
    if (view->channels.layers == 1 && find_addressing(&view->dst, &plan->dst) &&
        holds_vectors(&plan->dst, &view->channels)) {
        epilogue_absorb(&plan->epilogue, takes_addend ? &view->dst : NULL);
        if (!epilogue_has_steps(&plan->epilogue)) return;
        if (rows_are_even(view, &plan->dst) && !epilogue_reads_dst(&plan->epilogue)) return;
    }
    plan->route = DST_STAGED;
    epilogue_absorb(&plan->epilogue, NULL);
}

int64_t weights_bytes(const conv_view *view, int64_t vectors, int64_t depth) {
    const channel_plan *channels = &view->channels;
    return vectors * channels->lanes * channels->layers * kernel_taps(view->axes) * depth * ELEMENT;
}

/* As much of a tuning as the kernels and the shape allow. */
static void apply_tuning(sweep_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    const tuning *tuned = &plan->tuned;
    if (tuned->vectors && gemm_tallest(&channels->kind, tuned->vectors))
        plan->blocking.vectors = tuned->vectors;
    if (tuned->channels && !channels->lanewise)
        plan->blocking.channels = min64(tuned->channels, max64(channels->depth, 1));
    if (tuned->pixels)
        plan->blocking.pixels = clamp64(output_pixels(plan->view.axes), 1, tuned->pixels);
}

static void plan_src(sweep_plan *plan, bool staged) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    int64_t columns = min64(plan->blocking.vectors * channels->lanes, channels->columns);
    int64_t count = channels->lanewise ? columns * channels->depth : plan->blocking.channels;
    plan->src = staged ? input_staged(view->backend, &view->src, view->axes, &plan->box, count,
                                      channels->lanewise ? channels->depth : 1)
                       : input_in_place(&view->src, view->axes);
    plan->run = channels->lanewise ? UNBLOCKED : plan->src.at.block;
}

/* Sums that take several chunks wait in dst, or else in a stage that L2 holds. */
static int64_t slab_vectors(const sweep_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    if (plan->blocking.channels >= channels->depth && plan->run == UNBLOCKED)
        return plan->blocking.vectors;
    if (plan->route == DST_IN_PLACE) return channels->vectors;
    int64_t fitting = plan->view.cpu->budget.box / (plan->box.pixels * channels->lanes * ELEMENT);
    return min64(max64(fitting, plan->blocking.vectors), channels->vectors);
}

/* Streaming stores spare reading dst first, but the next layer then finds nothing cached. That is a
 * gain only if dst would be pushed out anyway, or if there is no arithmetic to hide the reading. */
bool should_stream(const sweep_plan *plan) {
    const conv_view *view = &plan->view;
    const target *cpu = view->cpu;
    int64_t least = view->channels.lanewise ? cpu->budget.lanewise_dst : cpu->budget.dst;
    if (view->dst.size <= least) return false;
    if (plan->route != DST_IN_PLACE || plan->dst.block != UNBLOCKED) return false;
    if (epilogue_has_steps(&plan->epilogue) || plan->epilogue.addend == DRUPE_ARG_DST) return false;
    for (int j = 0; j < PIXEL_AXES; j++)
        if (plan->dst.pixel[j] % CACHE_LINE) return false;
    return view->channels.columns * ELEMENT % CACHE_LINE == 0;
}

/* The thin kernels read both operands densely. Staged taps are joined in some boxes and not in
 * others, which would change the steps that count as even, and so the bits. */
static bool takes_thin_tiles(const sweep_plan *plan) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    bool has_dense_weights =
        plan->packs_weights ||
        (view->weights.block_count && view->weights.strides[DEPTH_AXIS] == channels->lanes);
    return channels->vectors == 1 && channels->depth > 1 && !channels->lanewise &&
           channels->kind.sums == DRUPE_F32 && has_dense_weights && src_works_in_place(view) &&
           gemm_thin(view->cpu->backend, channels->lanes).kernels[1][1];
}

void choose_panels(sweep_plan *plan) {
    enum { SHORT_SUM = 32 };
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    conv_blocking *blocking = &plan->blocking;
    int64_t vector_bytes = channels->lanes * ELEMENT;
    /* A panel streams whole cache lines or nothing. With vectors of half a line that takes a
     * narrower tile, which pays if its sums are short. */
    plan->streams = should_stream(plan) && (vector_bytes == CACHE_LINE ||
                                            kernel_taps(view->axes) * channels->depth <= SHORT_SUM);
    if (!plan->streams && takes_thin_tiles(plan))
        plan->view.channels.kind = gemm_thin(view->cpu->backend, channels->lanes);
    blocking->vectors = gemm_widest(&channels->kind);
    if (plan->streams && blocking->vectors * vector_bytes % CACHE_LINE) blocking->vectors--;
}

void complete_nest(sweep_plan *plan, bool stages_src, int64_t least_pixels) {
    const conv_axis *axes = plan->view.axes;
    apply_tuning(plan);
    plan->blocking.pixels =
        max64(pixels_within_tables(axes, plan->blocking.pixels, 1), least_pixels);
    plan->box = largest_box(axes, plan->blocking.pixels);
    plan_src(plan, stages_src);
    plan->slab_vectors = slab_vectors(plan);
    keep_tables(plan);
}

double sweep_cycles(const sweep_plan *plan) {
    enum { PREPARING = 10 }; /* pixels' worth, to bring narrow weights to the kernels */
    const channel_plan *channels = &plan->view.channels;
    bool is_wide = plan->route != DST_FROM_SUMS;
    double outputs = (double)(output_pixels(plan->view.axes) + (is_wide ? 0 : PREPARING)) *
                     channels->matrices * channels->layers * channels->vectors;
    double inputs = (double)md_element_count(&plan->view.src) / channels->lanes;
    return outputs * (plan->products * (double)plan->steps / (channels->kind.fixed ? 4 : 2) + 4) +
           inputs * (is_wide ? 4 : 1);
}

int64_t sweep_keeps(const sweep_plan *plan, int64_t vectors) {
    if (plan->route == DST_FROM_SUMS) return 0; /* narrow plans have decided that already */
    int64_t bytes = weights_bytes(&plan->view, vectors, plan->view.channels.depth);
    return plan->packs_weights && bytes <= plan->view.cpu->budget.resident ? vectors : 0;
}
