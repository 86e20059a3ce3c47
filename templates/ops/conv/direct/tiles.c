/* The sweep on the batch-reduce GEMM: tiles of pixels by output channels, summed over the taps. */
#include "ops/conv/direct/algorithm.h"

/* A budget of `l2_bytes`, raised to 1 / `parts` of L3 where L3 is fast. That relies on the CPU's
 * prefetcher, which cannot follow a blocked src. */
static int64_t room_for(const conv_view *view, int64_t l2_bytes, int parts) {
    return view->src.block_count ? l2_bytes : max64(l2_bytes, view->cpu->nearby / parts);
}

/* A panel of weights is read for every tile of a box, while the next is on its way. */
static int64_t chunk_channels(const conv_view *view, int vectors) {
    int64_t depth = max64(view->channels.depth, 1);
    if (view->channels.lanewise) return depth;
    int64_t room = room_for(view, view->cpu->budget.panel, 16);
    /* Each phase of a transposed stride reads only its own taps. */
    int64_t phases = 1;
    for (const conv_axis *axis = view->axes; axis < view->axes + PIXEL_AXES; axis++)
        if (axis->transposed) phases *= min64(axis->stride, axis->taps);
    room *= clamp64(phases / 2, 1, 4);
    int64_t most = max64(room / weights_bytes(view, vectors, 1) / LINE, 1) * LINE;
    return min64(round_up(even_piece(depth, most), LINE), depth);
}

/* The edges cut each image into the same pieces, so more images make their tiles taller. */
static int64_t most_pixels(const conv_axis *axes) {
    enum { MANY = 1024, IN_A_PIECE = 32 };
    pixel_box all = largest_box(axes, max64(output_pixels(axes), 1));
    return max64(MANY, IN_A_PIECE * min64(most_pieces(axes, &all, CUT_BY_OUTPUT), MANY));
}

/* A box of src is read for every panel, so it stays nearby too. */
static int64_t box_pixels(const sweep_plan *plan, bool stages_src) {
    enum { FEW = 48, ENOUGH = 480, MANY = 1024 };
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    const budgets *budget = &view->cpu->budget;
    int64_t inputs = 1, outputs = 1;
    for (int j = 0; j < PIXEL_AXES; j++) {
        const conv_axis *axis = &view->axes[j];
        if (axis->transposed) outputs *= min64(axis->stride, 2);
        else inputs *= min64(min64(axis->stride, axis->taps), 4);
    }
    if (channels->lanewise) {
        int64_t columns = plan->blocking.vectors * channels->lanes;
        int64_t bytes = (inputs * channels->depth + channels->layers) * columns * ELEMENT;
        return clamp64(budget->box / max64(bytes, 1), 8, MANY);
    }
    int64_t src_bytes = inputs * plan->blocking.channels * ELEMENT;
    /* Weights that do not stay in L2 are fetched again for every box: have few boxes. */
    if (!plan->weights_stay)
        return outputs * clamp64(room_for(view, budget->box, 4) / src_bytes, 8, MANY);
    int64_t pixels = clamp64(budget->box / src_bytes, 8, most_pixels(view->axes));
    bool staged = stages_src || plan->route == DST_STAGED;
    if (staged || epilogue_has_steps(&plan->epilogue)) pixels = min64(pixels, ENOUGH);
    if (staged || !plan->fetches_boxes) return outputs * pixels;
    /* Else there must be room for the next box, of dst as well. */
    int64_t bytes =
        src_bytes * channels->matrices + outputs * view->dst.dims[CHANNEL_AXIS] * ELEMENT;
    return outputs *
           min64(clamp64(room_for(view, budget->fetched_box, 48) / bytes, FEW, ENOUGH), pixels);
}

/* Whether to prefetch the next box. The CPU's prefetcher cannot follow reads of a little from each
 * of many planes, or of one group's channels from each pixel. */
static bool should_fetch(const conv_view *view) {
    enum { MANY_PLANES = 24 };
    const target *cpu = view->cpu;
    bool groups = view->channels.matrices > 1 || view->channels.lanewise;
    bool planes =
        view->src.block_count && view->channels.depth / view->src.blocks[0].size >= MANY_PLANES;
    int64_t unaided = planes ? 0 : groups ? cpu->nearby / 2 : cpu->nearby;
    return view->src.size + view->dst.size > max64(unaided, cpu->budget.cached);
}

static bool plan_tiles(sweep_plan *plan) {
    enum { SOME_ROWS = 32, LONG_SUM = 256 };
    const conv_view *view = &plan->view;
    conv_blocking *blocking = &plan->blocking;
    bool stages_src = !src_works_in_place(view);
    plan->fetches_boxes = should_fetch(view);
    route_dst(plan, true);
    choose_panels(plan);
    blocking->channels = chunk_channels(view, blocking->vectors);
    /* A tap's weights serve one piece, so they need not stay. */
    if (plan->cut == CUT_BY_TAP && !plan->packs_weights)
        blocking->channels = max64(blocking->channels, even_piece(view->channels.depth, LONG_SUM));
    /* Large plain weights are read along some of their rows at a time, in order of address. */
    if (!plan->packs_weights && !view->weights.block_count && !plan->weights_stay)
        blocking->channels = min64(blocking->channels, SOME_ROWS);
    blocking->pixels = box_pixels(plan, stages_src);
    if (view->axes[LAST_AXIS].out > blocking->pixels && blocking->pixels > WHOLE_TILES)
        blocking->pixels -= blocking->pixels % WHOLE_TILES;
    complete_nest(plan, stages_src, 1);
    return true;
}

static void multiply_pieces(sweeper *s, const gemm_product *whole, const chunk *reduced) {
    gemm_product product;
    for (const piece_tables *p = s->work; p < s->work_end; p++)
        if (piece_product(s, p, whole, reduced, &product))
            gemm_multiply(&s->plan->view.channels.kind, &product);
}

static void multiply_tiles(sweeper *s, const panel *part, const chunk *reduced, char *c) {
    gemm_product whole;
    panel_product(s, part, reduced, c, &whole);
    const channel_plan *channels = &s->plan->view.channels;
    if (!is_regrouped(channels)) {
        multiply_pieces(s, &whole, reduced);
        return;
    }
    const float *bias = whole.ends.bias;
    float layer_bias[GEMM_MAX_VECTORS * LINE];
    gemm_product layer = whole;
    if (bias) layer.ends.bias = layer_bias;
    for (int64_t l = 0; l < channels->layers; l++) {
        for (int64_t g = 0; bias && g < part->columns; g++)
            layer_bias[g] = bias[g * channels->layers + l];
        multiply_pieces(s, &layer, reduced);
        layer.b.data = (const float *)layer.b.data + s->packed.strides[OUTER_AXIS];
        layer.c.data = (char *)layer.c.data + s->c.pixel[LAST_AXIS] / channels->layers;
    }
}

const sweep_algorithm BY_TILES = {DRUPE_ALLOW_TILES,          .plan = plan_tiles,
                                  EXPLAINER(explain_tiles),   .sweep_box = sweep_slabs,
                                  .multiply = multiply_tiles, unstage_slab};
