/* The sweep on the fixed-point product. A pixel's row is the taps that it sees, end to end. A box's
 * rows are rounded once for each group, and then go through all panels of the rounded weights. A
 * sum is never cut into chunks, so it is exact, and its order does not matter. */
#include "gemm/fixed.h"

#include <string.h>

#include "ops/conv/direct/algorithm.h"

enum { SHORT_SUM = 256 };

static int64_t terms_of(const conv_view *view) {
    return view->channels.depth * kernel_taps(view->axes);
}

static bool fits_fixed(const conv_view *view) { return view->weights.kind == MD_FIXED; }

/* Weights that do not stay in L2 are fetched again for every box, so those want few boxes. */
static int64_t box_pixels(const sweep_plan *plan) {
    enum { FEW = 48, ENOUGH = 96, MANY = 1008 };
    int64_t enough = terms_of(&plan->view) <= SHORT_SUM / 2 ? 2 * ENOUGH : ENOUGH;
    const budgets *budget = &plan->view.cpu->budget;
    int64_t fitting = budget->box / fixed_pitch(terms_of(&plan->view));
    return clamp64(fitting / WHOLE_TILES * WHOLE_TILES, FEW, plan->weights_stay ? enough : MANY);
}

static bool plan_fixed(sweep_plan *plan) {
    conv_view *view = &plan->view;
    channel_plan *channels = &view->channels;
    const budgets *budget = &view->cpu->budget;
    channels->kind = gemm_fixed(view->cpu, view->backend);
    plan->cut = CUT_BY_OUTPUT, plan->packs_weights = false;
    plan->tuned = (tuning){0};
    plan->weights_stay = channels->matrices * channels->vectors *
                             fixed_vector_bytes(channels->lanes, terms_of(view)) <=
                         budget->resident;
    plan->fetches_boxes = view->src.size + view->dst.size > budget->cached;
    route_dst(plan, true);
    plan->blocking =
        (conv_blocking){gemm_widest(&channels->kind), box_pixels(plan), channels->depth};
    complete_nest(plan, !src_works_in_place(view) || view->src.block_count, 1);
    strcat(plan->owner->impl, ":int16");
    return true;
}

static void open_fixed(sweeper *s, scratch_area *scratch) {
    const conv_view *view = &s->plan->view;
    int64_t pixels = s->plan->box.pixels, terms = terms_of(view);
    channel_plan halves = view->channels; /* a channel's weights take half a vector */
    halves.lanes /= 2;
    s->packed = packed_weights(&halves, view->axes, halves.depth);
    s->fixed.rounded = fixed_take_rows(scratch, pixels, terms);
    s->fixed.rows = area_take(scratch, pixels, sizeof(int64_t));
    s->fixed.taps = area_take(scratch, 2 * kernel_taps(view->axes), sizeof(int64_t));
    for (int64_t row = 0; s->data && row < pixels; row++)
        s->fixed.rows[row] = row * fixed_pitch(terms);
}

static void round_box(sweeper *s, const panel *part) {
    const conv_view *view = &s->plan->view;
    int64_t depth = view->channels.depth;
    const char *src =
        input_fetch(&s->src, input_channels(&view->channels, part, (range){0, depth}));
    int64_t pitch = fixed_pitch(terms_of(view));
    char *to = s->fixed.rounded;
    for (const piece_tables *p = s->work; p < s->work_end; to += p++->pixels * pitch) {
        if (p->taps == 0) continue;
        for (int64_t t = 0; t < p->taps; t++) s->fixed.taps[t] = p->batch[2 * t];
        view->backend->fixed_round(&(fixed_round_args){src + p->a.first, p->a_rows, s->fixed.taps,
                                                       to, p->pixels, p->taps,
                                                       depth * p->joined_taps, pitch});
    }
    s->fixed.matrix = part->matrix;
}

/* Points a piece's product at its rounded rows. If its taps are neighbours in the weights too, they
 * become one reduction. */
static void use_rounded(const sweeper *s, int64_t first_row, gemm_product *product) {
    int64_t lanes = s->plan->view.channels.lanes, terms = product->k, *pairs = s->fixed.taps;
    bool are_joined = true;
    for (int64_t t = 0; t < product->batch_count; t++) {
        pairs[2 * t] = 2 * terms * t, pairs[2 * t + 1] = product->batch[2 * t + 1];
        are_joined &= pairs[2 * t + 1] == pairs[1] + pairs[2 * t] * lanes;
    }
    if (are_joined) terms *= product->batch_count, product->batch_count = 1;
    product->a = (gemm_a){s->fixed.rounded, s->fixed.rows + first_row, .step = ELEMENT};
    product->batch = pairs, product->k = div_up(terms, 2);
}

/* With short sums and very many columns, such as a classifier's, the stores wait for memory: the
 * rows are too long for a box of them to be fetched, and too many for the CPU to follow. */
static void fetch_later_columns(const sweeper *s, const gemm_product *product) {
    enum { PANELS_AHEAD = 2 };
    const sweep_plan *plan = s->plan;
    if (plan->weights_stay || !plan->fetches_boxes || terms_of(&plan->view) > SHORT_SUM ||
        plan->route != DST_IN_PLACE ||
        plan->view.channels.columns * ELEMENT <= plan->view.cpu->budget.l1_block)
        return;
    int64_t bytes = product->columns * ELEMENT;
    uintptr_t first = (uintptr_t)product->c.data + PANELS_AHEAD * bytes;
    for (int64_t row = 0; row < product->rows; row++)
        for (int64_t at = 0; at < bytes; at += CACHE_LINE)
            __builtin_prefetch((const void *)(first + product->c.rows[row] + at), 0, 2);
}

static void multiply_fixed(sweeper *s, const panel *part, const chunk *all, char *c) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    if (s->fixed.matrix != part->matrix) round_box(s, part);
    int64_t channel = output_channels(channels, part).begin, first_row = 0;
    gemm_product whole, product;
    whole.columns = part->columns, whole.a.data = s->fixed.rounded, whole.ahead = &s->ahead;
    whole.b = fixed_weights(s->weights, channels->lanes, terms_of(&plan->view), part->first_vector);
    whole.c = (gemm_c){c, .vector = vector_stride(&s->c, channels->lanes)};
    whole.ends = epilogue_ends(&plan->epilogue, s->data, channel, channel_offset(&s->c, channel));
    for (const piece_tables *p = s->work; p < s->work_end; first_row += p++->pixels) {
        piece_product(s, p, &whole, all, &product);
        if (p->taps) {
            use_rounded(s, first_row, &product);
            fetch_later_columns(s, &product);
            gemm_multiply(&channels->kind, &product);
        } else { /* padding, which reads no scale and gets the bias alone */
            gemm_kind plain = gemm_plain(plan->view.backend, DRUPE_F32);
            gemm_multiply(&plain, &product);
        }
    }
}

static void sweep_fixed(sweeper *s, range vectors) {
    s->fixed.matrix = -1;
    sweep_slabs(s, vectors);
}

static void explain(const sweep_plan *plan, int64_t kept_vectors, text *out) {
    const conv_view *view = &plan->view;
    int64_t terms = terms_of(view);
    (void)kept_vectors;
    tile_shape tile = explain_boxes(plan, out);
    text_add(out,
             "    round each pixel's " I64 " terms to 16 bits, from src %s\n"
             "    for each panel of " I64 " columns\n"
             "      for each tile of " I64 " pixels that see the same taps\n"
             "tiles:\n  rounded box, " I64 "x" I64,
             terms, plan->src.staged ? "staged channels-last" : "in place", tile.columns, tile.rows,
             plan->box.pixels, terms);
    explain_bytes(out, view->cpu, plan->box.pixels * fixed_pitch(terms) / ELEMENT);
    text_add(out, "  rounded weights panel, in place, " I64 "x" I64, terms, tile.columns);
    explain_bytes(out, view->cpu,
                  tile.vectors * fixed_vector_bytes(view->channels.lanes, terms) / ELEMENT);
    explain_gemm(out, view, tile, terms, 1, true, true);
    epilogue_explain(&plan->epilogue, out);
}

const sweep_algorithm BY_FIXED_POINT = {
    DRUPE_ALLOW_INT16,          fits_fixed,         plan_fixed,
    EXPLAINER(explain),         .open = open_fixed, .sweep_box = sweep_fixed,
    .multiply = multiply_fixed, unstage_slab};
