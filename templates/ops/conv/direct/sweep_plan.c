/* Chooses a sweep's routes and tiles from the shape and the caches. */
#include "ops/conv/depthwise/strips.h"
#include "ops/conv/direct/sweeper.h"
#include "ops/conv/planar/planar.h"

static bool src_works_in_place(const conv_view *view) {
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

static void route_dst(sweep_plan *plan) {
    const conv_view *view = &plan->view;
    plan->route = DST_IN_PLACE;
    if (view->channels.layers == 1 && find_addressing(&view->dst, &plan->dst) &&
        holds_vectors(&plan->dst, &view->channels)) {
        /* Strips overlap, and would add an addend twice. */
        epilogue_absorb(&plan->epilogue, plan->strips ? NULL : &view->dst);
        if (!epilogue_has_steps(&plan->epilogue)) return;
        if (rows_are_even(view, &plan->dst) && !epilogue_reads_dst(&plan->epilogue)) return;
    }
    plan->route = DST_STAGED;
    epilogue_absorb(&plan->epilogue, NULL);
}

/* What a tile of `l2_bytes` may grow to, by taking one of `parts` of a quick L3. The CPU's own
 * fetching must then follow src, which it cannot from block to block. */
static int64_t room_for(const conv_view *view, int64_t l2_bytes, int parts) {
    return view->src.block_count ? l2_bytes : max64(l2_bytes, this_target()->nearby / parts);
}

static int64_t weights_bytes(const conv_view *view, int64_t vectors, int64_t depth) {
    const channel_plan *channels = &view->channels;
    return vectors * channels->lanes * channels->layers * kernel_taps(view->axes) * depth * ELEMENT;
}

/* A panel of weights is read for every tile of a box, while the next is on its way. */
static int64_t chunk_channels(const conv_view *view, int vectors) {
    int64_t depth = max64(view->channels.depth, 1);
    if (view->channels.lanewise) return depth;
    int64_t room = room_for(view, this_target()->l2 / 4, 16);
    int64_t most = max64(room / weights_bytes(view, vectors, 1) / LINE, 1) * LINE;
    return min64(round_up(even_piece(depth, most), LINE), depth);
}

/* A box of src is read for every panel, so it stays nearby too. */
static int64_t box_pixels(const sweep_plan *plan, bool stages_src) {
    enum { FEW = 48, ENOUGH = 480, MANY = 1024 };
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    if (plan->strips) return strip_box(view, epilogue_has_steps(&plan->epilogue));
    int64_t l2 = this_target()->l2, inputs = 1, outputs = 1;
    for (int j = 0; j < PIXEL_AXES; j++) {
        const conv_axis *axis = &view->axes[j];
        if (axis->transposed) outputs *= min64(axis->stride, 2);
        else inputs *= min64(min64(axis->stride, axis->taps), 4);
    }
    if (channels->lanewise) {
        int64_t columns = plan->blocking.vectors * channels->lanes;
        int64_t bytes = (inputs * channels->depth + channels->layers) * columns * ELEMENT;
        return clamp64(l2 / 3 / max64(bytes, 1), 8, MANY);
    }
    int64_t src_bytes = inputs * plan->blocking.channels * ELEMENT;
    /* Weights that do not stay in L2 are fetched again for every box: have few boxes. */
    if (!plan->weights_stay)
        return outputs * clamp64(room_for(view, l2 / 3, 4) / src_bytes, 8, MANY);
    int64_t pixels = clamp64(l2 / 3 / src_bytes, 8, MANY);
    bool staged = stages_src || plan->route == DST_STAGED;
    if (staged || epilogue_has_steps(&plan->epilogue)) pixels = min64(pixels, ENOUGH);
    if (staged || !plan->fetches_boxes) return outputs * pixels;
    /* Else there must be room for the next box, of dst as well. */
    int64_t bytes =
        src_bytes * channels->matrices + outputs * view->dst.dims[CHANNEL_AXIS] * ELEMENT;
    return outputs * min64(clamp64(room_for(view, l2 / 5, 48) / bytes, FEW, ENOUGH), pixels);
}

static void choose_blocking(sweep_plan *plan, bool stages_src) {
    const channel_plan *channels = &plan->view.channels;
    conv_blocking *blocking = &plan->blocking;
    blocking->vectors =
        plan->strips ? strip_vectors(&plan->view) : gemm_panel_vectors(channels->kernels);
    /* A panel streams whole cache lines or nothing. */
    if (plan->streams && blocking->vectors * channels->lanes * ELEMENT % CACHE_LINE)
        blocking->vectors--;
    blocking->channels = chunk_channels(&plan->view, blocking->vectors);
    blocking->pixels = box_pixels(plan, stages_src);
}

/* As much of a tuning as the kernels and the shape allow. */
static void apply_tuning(sweep_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    const tuning *tuned = &plan->tuned;
    if (tuned->vectors && gemm_tallest(channels->kernels, tuned->vectors))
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
    int64_t fitting = this_target()->l2 / 3 / (plan->box.pixels * channels->lanes * ELEMENT);
    return min64(max64(fitting, plan->blocking.vectors), channels->vectors);
}

/* Streaming stores spare reading dst first, but the next layer then finds nothing cached. That is a
 * gain only if dst would be pushed out anyway, or if there is no arithmetic to hide the reading. */
static bool should_stream(const sweep_plan *plan) {
    const conv_view *view = &plan->view;
    const target *cpu = this_target();
    int64_t least = view->channels.lanewise ? max64(cpu->l2 * 3 / 2, cpu->nearby) : cpu->l3 / 4;
    if (view->dst.size <= least) return false;
    /* Vectors of half a line must be streamed in pairs. A strip cannot, and the GEMM can only with
     * a narrower tile, which pays if its sums are short. */
    enum { SHORT_SUM = 32 };
    if (view->channels.lanes * ELEMENT < CACHE_LINE &&
        (plan->strips || kernel_taps(view->axes) * view->channels.depth > SHORT_SUM))
        return false;
    if (plan->route != DST_IN_PLACE || plan->dst.block != UNBLOCKED) return false;
    if (epilogue_has_steps(&plan->epilogue) || plan->epilogue.addend == DRUPE_ARG_DST) return false;
    for (int j = 0; j < PIXEL_AXES; j++)
        if (plan->dst.pixel[j] % CACHE_LINE) return false;
    return view->channels.columns * ELEMENT % CACHE_LINE == 0;
}

/* The CPU's own fetching cannot follow a walk that takes a little of many planes, or of each pixel
 * as a group does. */
static bool should_fetch(const sweep_plan *plan) {
    enum { MANY_PLANES = 24 };
    const conv_view *view = &plan->view;
    const target *cpu = this_target();
    if (plan->strips) return strips_fetch(view);
    bool groups = view->channels.matrices > 1 || view->channels.lanewise;
    bool planes = plan->planar || (view->src.block_count &&
                                   view->channels.depth / view->src.blocks[0].size >= MANY_PLANES);
    int64_t unaided = planes ? 0 : groups ? cpu->nearby / 2 : cpu->nearby;
    return view->src.size + view->dst.size > max64(unaided, cpu->l2 * 3 / 4);
}

void sweep_plan_init(sweep_plan *plan) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    int64_t l2 = this_target()->l2;
    fold(plan);
    /* Pointwise rows have been folded into one, of which a band may be less than a strip. */
    plan->strips = suits_strips(view, view->backend->f32_depthwise) &&
                   !(plan->in_bands && axis_is_pointwise(&view->axes[LAST_AXIS]));
    plan->weights_stay =
        weights_bytes(view, channels->matrices * channels->vectors, channels->depth) <= l2 / 2;
    plan->planar = planar_plan_init(plan);
    plan->fetches_boxes = should_fetch(plan);
    if (plan->planar) return;

    route_dst(plan);
    bool stages_src = !src_works_in_place(view);
    plan->packs_weights = !weights_are_packed(&view->weights, channels->lanes);
    plan->streams = should_stream(plan);
    choose_blocking(plan, stages_src);
    apply_tuning(plan);
    plan->blocking.pixels = pixels_within_tables(view->axes, plan->blocking.pixels, 1);
    if (plan->strips)
        plan->blocking.pixels = max64(plan->blocking.pixels, least_strip_box(view->axes));
    plan->box = largest_box(view->axes, plan->blocking.pixels);
    plan_src(plan, stages_src);
    plan->slab_vectors = slab_vectors(plan);
    keep_tables(plan);
}

double sweep_cycles(const sweep_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    double outputs = (double)output_pixels(plan->view.axes) * channels->matrices *
                     channels->layers * channels->vectors;
    double inputs = (double)md_element_count(&plan->view.src) / channels->lanes;
    return outputs * (kernel_taps(plan->view.axes) * (double)channels->depth / 2 + 4) + inputs * 4;
}

int64_t sweep_keeps(const sweep_plan *plan, int64_t vectors) {
    int64_t bytes = weights_bytes(&plan->view, vectors, plan->view.channels.depth);
    return plan->packs_weights && bytes <= this_target()->l2 / 2 ? vectors : 0;
}
