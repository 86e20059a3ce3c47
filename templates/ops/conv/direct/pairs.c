/* The sweep on the paired product. A box's rows are packed once for each chunk, and each panel of
 * weights just before it is used, so the weights keep the layout that all passes share. */
#include "ops/conv/direct/algorithm.h"

static bool fits_pairs(const conv_view *view) { return view->channels.depth > 0; }

static bool plan_pairs(sweep_plan *plan) {
    conv_view *view = &plan->view;
    channel_plan *channels = &view->channels;
    const target *cpu = view->cpu;
    channels->kind = gemm_paired(view->backend);
    plan->packs_weights = !weights_are_packed(&view->weights, channels->lanes);
    plan->tuned = (tuning){0}; /* which was timed on the plain kernels */
    route_dst(plan, true);
    int64_t terms = paired_chunk(cpu, view->backend, channels->depth);
    int64_t pixels = even_piece(output_pixels(view->axes), paired_rows(cpu, terms));
    plan->blocking = (conv_blocking){gemm_widest(&channels->kind), max64(pixels, 1), terms};
    /* The packed rows fill L2, so the weights come from further off for every box. */
    plan->weights_stay &= view->weights.size <= cpu->budget.panel;
    complete_nest(plan, !src_works_in_place(view) || view->src.block_count, 1);
    return true;
}

static void open_pairs(sweeper *s, scratch_area *scratch) {
    const sweep_plan *plan = s->plan;
    paired_open(&s->paired, plan->view.backend, plan->box.pixels, plan->blocking.channels, scratch);
}

static void multiply_pairs(sweeper *s, const panel *part, const chunk *reduced, char *c) {
    gemm_product whole;
    panel_product(s, part, reduced, c, &whole);
    bool has_rows = s->paired_depth.begin == reduced->depth.begin && s->paired_depth.end;
    bool has_panel = false;
    s->paired_depth = reduced->depth;
    int64_t first = 0;
    gemm_product product;
    for (const piece_tables *p = s->work; p < s->work_end; first += p++->pixels) {
        if (!piece_product(s, p, &whole, reduced, &product)) continue;
        if (product.batch_count == 0) { /* padding, which gets the bias alone */
            gemm_kind plain = gemm_plain(s->plan->view.backend, DRUPE_F32);
            gemm_multiply(&plain, &product);
            continue;
        }
        if (!has_rows) paired_pack_rows(&s->paired, first, &product);
        if (!has_panel) paired_pack_panel(&s->paired, &product);
        has_panel = true;
        paired_multiply(&s->paired, first, &product);
    }
}

const sweep_algorithm BY_PAIRS = {
    DRUPE_ALLOW_PAIRS,          fits_pairs,         plan_pairs,
    EXPLAINER(explain_tiles),   .open = open_pairs, .sweep_box = sweep_slabs,
    .multiply = multiply_pairs, unstage_slab};
