/* Chooses a sweep's algorithm, and plans what all algorithms on its loop nest share. */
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

static void fold(sweep_plan *plan) {
    drupe_md *operands[DRUPE_MAX_POST_OPS];
    int count = 0;
    for (int i = 0; i < plan->epilogue.count; i++)
        if (plan->epilogue.steps[i].type != POST_ELTWISE)
            operands[count++] = &plan->epilogue.steps[i].operand;
    fold_axes(&plan->view, operands, count);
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
    blocking->vectors = gemm_widest(&channels->kind);
    if (plan->streams && blocking->vectors * vector_bytes % CACHE_LINE) blocking->vectors--;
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
 */
static cut_style choose_cut(const conv_view *view) {
    enum { ENOUGH_SUMS = 12, LEAST_DEPTH = 48, MOST_ROWS = 1 << 16 };
    const channel_plan *channels = &view->channels;
    int64_t pixels = output_pixels(view->axes), taps = kernel_taps(view->axes);
    if (channels->lanewise || channels->depth < LEAST_DEPTH || taps == 1 || pixels == 0 ||
        (double)pixels * taps > MOST_ROWS)
        return CUT_BY_OUTPUT;
    pixel_box all = largest_box(view->axes, pixels);
    int64_t pieces = most_pieces(view->axes, &all, CUT_BY_OUTPUT);
    int64_t vectors = min64(channels->vectors, gemm_widest(&channels->kind));
    return pieces > 4 && pixels * vectors < ENOUGH_SUMS * pieces ? CUT_BY_TAP : CUT_BY_OUTPUT;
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

/* Each is preferred to those after it. BY_TILES takes what they leave. */
static const sweep_algorithm *const SPECIALISTS[] = {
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
    NULL,
};

unsigned sweep_algorithms(const conv_view *view) {
    unsigned fitting = DRUPE_ALLOW_TILES | (view->channels.lanewise ? DRUPE_ALLOW_LANEWISE : 0);
    for (const sweep_algorithm *const *each = SPECIALISTS; *each; each++)
        if ((*each)->fits(view)) fitting |= (*each)->permission;
    return fitting;
}

void sweep_plan_init(sweep_plan *plan) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    fold(plan);
    plan->cut = choose_cut(view);
    plan->packs_weights = !weights_work_in_place(view);
    plan->weights_stay = weights_bytes(view, channels->matrices * channels->vectors,
                                       channels->depth) <= view->cpu->budget.resident;
    for (const sweep_algorithm *const *each = SPECIALISTS; *each; each++) {
        plan->algorithm = *each;
        if (view->allowed & (*each)->permission && (*each)->fits(view) && (*each)->plan(plan))
            return;
    }
    plan->algorithm = &BY_TILES;
    BY_TILES.plan(plan);
}

drupe_status sweep_run(const sweep_plan *plan, sweep_args args, void *const *data) {
    if (md_element_count(&plan->view.dst) == 0) return DRUPE_OK;
    return plan->algorithm->run(plan, args, data);
}

void sweep_explain(const sweep_plan *plan, text *out) { plan->algorithm->explain(plan, out); }

double sweep_cycles(const sweep_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    double outputs = (double)output_pixels(plan->view.axes) * channels->matrices *
                     channels->layers * channels->vectors;
    double inputs = (double)md_element_count(&plan->view.src) / channels->lanes;
    return outputs * (kernel_taps(plan->view.axes) * (double)channels->depth / 2 + 4) + inputs * 4;
}

int64_t sweep_keeps(const sweep_plan *plan, int64_t vectors) {
    int64_t bytes = weights_bytes(&plan->view, vectors, plan->view.channels.depth);
    return plan->packs_weights && bytes <= plan->view.cpu->budget.resident ? vectors : 0;
}
