/* The sweep on the narrow GEMMs: a GEMM for each piece of a box, whose pixels all see the same
 * taps. */

#include "ops/conv/narrow/narrow.h"

/* ---- The plan ---- */

/* Narrow groups share a matrix that is zero off its diagonal, and so fill a vector. Floats cannot:
 * an infinity times such a zero would spoil another group. */
static void merge_groups(sweep_plan *plan) {
    channel_plan *channels = &plan->view.channels;
    if (!has_integer_sums(plan) || channels->columns == 0) return;
    plan->narrow.merged = max64(channels->lanes / channels->columns, 1);
    while (channels->matrices % plan->narrow.merged) plan->narrow.merged--;
    channels->matrices /= plan->narrow.merged;
    channels->columns *= plan->narrow.merged;
    channels->depth *= plan->narrow.merged;
}

/* A first layer's three channels would waste a quarter of each step, so a whole row of taps is one
 * reduction. Its last step may read into the next pixel, which is harmless only for integers. */
static void flatten_rows(sweep_plan *plan) {
    enum { FEW_CHANNELS = 16 };
    const channel_plan *channels = &plan->view.channels;
    const conv_axis *row = &plan->view.axes[LAST_AXIS];
    if (has_integer_sums(plan) && channels->depth % channels->kind.k_pack &&
        channels->depth < FEW_CHANNELS && channels->matrices == 1 && row->taps > 1 &&
        row->dilation == 1 && !row->transposed) {
        plan->narrow.flat_taps = row->taps;
        stage_padding(plan, LAST_AXIS);
    }
}

static void plan_weights(sweep_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    int64_t pixels = output_pixels(plan->view.axes);
    plan->products = plan->narrow.taps = kernel_taps(plan->view.axes);
    plan->steps = div_up(channels->depth * plan->narrow.flat_taps, channels->kind.k_pack);
    plan->packs_weights = !weights_lie_packed(plan);
    plan->narrow.widens = channels->kind.b != (int)plan->view.weights.dtype;
    plan->narrow.compensates =
        channels->kind.a_size == 1 && plan->steps &&
        (plan->types.src_zero_point_is_arg ||
         plan->types.src_zero_point != (plan->view.src.dtype == DRUPE_I8 ? INT8_MIN : 0));
    plan->blocking.vectors = choose_panel(&channels->kind, pixels);

    /* A panel is read for each tile of a box, so it must stay in L2 while the next one comes. The
     * chunk is that of whole vectors in any case, so that the order of a sum is too. */
    int64_t step = plan->narrow.taps * channels->lanes * ELEMENT, widest = channels->lanes / 4;
    int64_t most = max64(plan->view.cpu->budget.box / (widest * step) / LINE, 1) * LINE;
    bool whole = plan->narrow.merged > 1 || plan->narrow.flat_taps > 1 || plan->steps <= most;
    plan->blocking.channels =
        whole ? max64(plan->steps, 1) : round_up(even_piece(plan->steps, most), 4);
    double bytes = (double)channels->matrices * channels->vectors * plan->narrow.taps *
                   plan->steps * step_bytes(plan);
    plan->weights_stay = whole && bytes <= plan->view.cpu->budget.resident;
}

static void plan_box(sweep_plan *plan) {
    enum { MANY = 1024 };
    const target *cpu = plan->view.cpu;
    const conv_view *view = &plan->view;
    /* Boxes are sized for L2: setting up the many that would fit L1 costs more than it saves.
     * Weights that do not stay in L2 are fetched and prepared again for every box. */
    int64_t pixels = plan->weights_stay ? min64(cpu->budget.stage / slab_bytes(plan), MANY) : MANY;
    if (plan->weights_stay) pixels -= pixels % WHOLE_TILES;
    int64_t room = plan->weights_stay ? cpu->budget.box : max64(cpu->budget.box, cpu->nearby / 4);
    pixels =
        clamp64(min64(room / max64(plan->src.pixel_bytes, 1), cpu->budget.panel / slab_bytes(plan)),
                WHOLE_TILES, max64(pixels, WHOLE_TILES));
    pixels = pixels_within_tables(view->axes, pixels, 1);
    /* However small a box is, it stages what one pixel's taps span. */
    plan->box = largest_box(view->axes, 1);
    double least = staged_pixels(plan) * plan->src.pixel_bytes;
    choose_box(plan, pixels, (int64_t)(WHOLE_TILES * least) + 2 * room);
    plan->fetches_boxes = plan->weights_stay && view->src.size + view->dst.size > cpu->nearby;
    plan->narrow.keeps_weights = plan->weights_stay && output_pixels(view->axes) > plan->box.pixels;
}

static bool plan_direct(sweep_plan *plan) {
    conv_view *view = &plan->view;
    channel_plan *channels = &view->channels;
    narrow_plan *narrow = &plan->narrow;
    channels->kind = dense_kind(view);
    merge_groups(plan);
    flatten_rows(plan);
    channels->vectors = div_up(channels->columns, channels->lanes);
    int64_t bytes = channels->depth * channels->kind.a_size;
    bool is_ready = channels->kind.a == (int)view->src.dtype && bytes % ELEMENT == 0 &&
                    has_channel_rows(&view->src);
    narrow->matrix_bytes = narrow->flat_taps > 1 ? bytes : round_up(bytes, ELEMENT);
    route_src(plan, !is_ready, channels->matrices * narrow->matrix_bytes);
    view->axes[LAST_AXIS].taps /= narrow->flat_taps; /* the stage still spans them */
    plan_weights(plan);
    plan_box(plan);
    complete_narrow(plan, channels->kind.family);
    /* A slab must be one product. Its last tile may overlap, which is too much among a few. */
    narrow->finishes_in_tiles = plan->blocking.channels == plan->steps &&
                                plan->blocking.vectors == SLAB_VECTORS && channels->matrices == 1 &&
                                plan->box.pixels >= 4 * WHOLE_TILES && can_finish_in_tiles(plan);
    return true;
}

static void explain(const sweep_plan *plan, int64_t kept_vectors, text *out) {
    (void)kept_vectors;
    explain_narrow(plan, "direct", out);
    const gemm_kind *kind = &plan->view.channels.kind;
    int vectors = (int)even_piece(clamp64(plan->view.channels.vectors, 1, SLAB_VECTORS),
                                  plan->blocking.vectors);
    text_add(out, "kernels: %s, in tiles of up to %dx%d\n", kind->family,
             gemm_tallest(kind, vectors), vectors * kind->lanes);
    text_add(out, "reduction: " I64 " tap(s) of " I64 " step(s) of %d, in " I64 " chunk(s)\n",
             plan->narrow.taps, plan->steps, kind->k_pack,
             plan->steps ? div_up(plan->steps, plan->blocking.channels) : 1);
    if (plan->narrow.merged > 1)
        text_add(out, "groups: " I64 " share a vector\n", plan->narrow.merged);
    if (plan->narrow.flat_taps > 1)
        text_add(out, "a row of " I64 " taps is one reduction\n", plan->narrow.flat_taps);
    text_add(out, "weights: %s%s%s\n",
             plan->packs_weights ? "packed a panel at a time" : "read in place",
             plan->narrow.widens ? ", and widened" : "",
             plan->narrow.compensates ? "; their sums correct for the zero point" : "");
    gemm_kind finishing = gemm_finishing(kind);
    if (plan->narrow.finishes_in_tiles && gemm_tallest(&finishing, SLAB_VECTORS))
        text_add(out, "where a box is one piece, %s also finishes the sums\n", finishing.family);
    results_explain(plan, out);
}

/* ---- A box ---- */

static void open_direct(sweeper *s, scratch_area *scratch) {
    open_narrow(s, scratch, s->plan->view.src.dims[CHANNEL_AXIS]);
    weights_open(s, scratch);
    if (s->plan->narrow.finishes_in_tiles)
        s->narrow.c_rows = area_take(scratch, s->plan->box.pixels, sizeof(int64_t));
}

/* A box is staged once, for all the matrices that the thread has. */
static void sweep_direct(sweeper *s, range vectors) {
    const channel_plan *channels = &s->plan->view.channels;
    if (s->plan->src.staged) {
        int64_t first = vectors.begin / channels->vectors;
        stage_inputs(s, first * channels->depth, div_up(vectors.end, channels->vectors) - first,
                     channels->depth, false);
        s->narrow.first_matrix = first;
    }
    sweep_slabs(s, vectors);
}

/* Starts a piece's sums at minus what src's zero point adds through the taps that it sees. */
static void compensate(const sweep_plan *plan, const piece_tables *p, const uint32_t *tap_sums,
                       int vectors, uint32_t *start) {
    typedef uint32_t eight __attribute__((vector_size(32), may_alias));
    int64_t lanes = plan->view.channels.lanes, tap = tap_bytes(plan);
    int64_t joined_step = p->joined_taps > 1 ? plan->steps * p->b_k / tap * lanes : 0;
    for (int64_t l = 0; l < vectors * lanes; l += 8) *(eight *)(start + l) = (eight){0};
    for (int64_t pair = 0; pair < p->taps; pair++) {
        const uint32_t *sums = tap_sums + p->batch[2 * pair + 1] / tap * lanes;
        for (int64_t j = 0; j < p->joined_taps; j++)
            for (int v = 0; v < vectors; v++)
                for (int l = 0; l < lanes; l += 8)
                    *(eight *)(start + v * lanes + l) -= *(
                        const eight *)(sums + j * joined_step + v * plan->narrow.taps * lanes + l);
    }
}

static void multiply_pieces(sweeper *s, const panel *part, const chunk *reduced, char *c) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    weights_panel b = prepare_panel(s, part, reduced->depth);
    _Alignas(CACHE_LINE) uint32_t start[SLAB_COLUMNS];
    const char *a = plan->src.staged ? s->src.stage : s->src.tensor;
    a += (part->matrix - s->narrow.first_matrix) * plan->narrow.matrix_bytes;
    gemm_product whole, product; /* piece_product fills in the rest */
    whole.columns = part->vectors * channels->lanes;
    whole.a.data = a + reduced->depth.begin * ELEMENT;
    whole.b = (gemm_b){b.data, .vector = vector_of_weights(s)};
    whole.c = (gemm_c){c, .vector = channels->lanes * ELEMENT};
    whole.ends = (gemm_ends){0};
    whole.ahead = &s->ahead;
    for (const piece_tables *p = s->work; p < s->work_end; p++) {
        if (!piece_product(s, p, &whole, reduced, &product)) continue;
        if (b.tap_sums)
            compensate(plan, p, b.tap_sums, part->vectors, start), product.ends.bias = start;
        s->narrow.is_finished = plan->narrow.finishes_in_tiles && p->pixels == s->box.pixels &&
                                finish_in_tiles(s, part, &product);
        if (!s->narrow.is_finished) gemm_multiply(&channels->kind, &product);
    }
}

static void end_slab(sweeper *s, const panel *slab) {
    if (!s->narrow.is_finished) finish_slab(s, &s->box, slab, s->stage);
}

const sweep_algorithm NARROW_BY_TILES = {DRUPE_ALLOW_NARROW,
                                         .plan = plan_direct,
                                         EXPLAINER(explain),
                                         .open = open_direct,
                                         sweep_direct,
                                         multiply_pieces,
                                         end_slab};
