/* A 1x1 sweep whose vectors run along the input channels, and are added up at the end. That fills
 * them when there are few output channels, and reads transposed weights where they lie. */
#include <inttypes.h>

#include "ops/conv/direct/algorithm.h"
#include "tensor/copy.h"

static bool weights_lie_ready(const conv_view *view) {
    return view->weights.block_count == 0 && view->weights.strides[DEPTH_AXIS] == 1;
}

static bool dots_pay(const sweep_plan *plan) {
    const double PER_FMA = 0.55, PER_SUM = 3, PER_PACKED_WEIGHT = 0.6; /* cycles */
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    double pixels = (double)output_pixels(view->axes), depth = (double)channels->depth;
    double packing = PER_PACKED_WEIGHT * depth * channels->columns;
    double dots = pixels * channels->columns * (PER_FMA * depth / 8 + PER_SUM);
    double tiles = pixels * channels->vectors * (PER_FMA * depth + PER_SUM);
    return dots + packing * !weights_lie_ready(view) <
           0.85 * (tiles + packing * plan->packs_weights);
}

static bool fits_dots(const conv_view *view) {
    const channel_plan *channels = &view->channels;
    return kernel_taps(view->axes) == 1 && channels->matrices == 1 && !channels->lanewise &&
           channels->kind.sums == DRUPE_F32;
}

static bool plan_dots(sweep_plan *plan) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    if (view->src.block_count || view->dst.block_count || is_tuned(plan->tuned) || !dots_pay(plan))
        return false;
    bool small =
        weights_bytes(view, channels->vectors, channels->depth) <= view->cpu->budget.resident;
    if (!(small || weights_lie_ready(view)) || !plan_blocks_of_rows(plan)) return false;
    plan->streams = plan->packs_weights = false; /* the dot kernels do neither */
    return true;
}

/* In bytes, from one output channel's weights to the next's. */
static int64_t weights_pitch(const conv_view *view) {
    return ELEMENT * (weights_lie_ready(view) ? view->weights.strides[COLUMN_AXIS]
                                              : stage_channels(view->channels.depth, 1).pitch);
}

static void open_dots(sweeper *s, scratch_area *scratch) {
    const conv_view *view = &s->plan->view;
    s->panels = area_take(scratch, view->channels.columns, sizeof *s->panels);
    if (!weights_lie_ready(view))
        s->pack = area_take(scratch, view->channels.columns, weights_pitch(view));
}

static void list_columns(sweeper *s, const gemm_kind *kind, range vectors) {
    const conv_view *view = &s->plan->view;
    int lanes = view->channels.lanes;
    range left = {vectors.begin * lanes, min64(vectors.end * lanes, view->channels.columns)};
    s->listed = vectors, s->listed_channels = left;
    int64_t pitch = weights_pitch(view), widest = gemm_widest(kind);
    for (s->panel_count = 0; left.begin < left.end;) {
        int64_t remain = left.end - left.begin, at = left.begin * ELEMENT;
        int width = (int)(remain == widest + 1 ? widest - 1 : min64(remain, widest));
        s->panels[s->panel_count++] = (gemm_panel){0, left.begin * pitch, at, at, width, width, 0};
        left.begin += width;
    }
}

static void sweep_dots(sweeper *s, range vectors) {
    const conv_view *view = &s->plan->view;
    gemm_kind kind = gemm_dots(view->backend);
    if (vectors.begin != s->listed.begin || vectors.end != s->listed.end)
        list_columns(s, &kind, vectors);
    gemm_b weights = {weights_lie_ready(view) ? s->weights : s->pack,
                      .vector = weights_pitch(view)};
    if (!weights_lie_ready(view) && s->kept.end < vectors.end) {
        drupe_md rows = {.ndims = WEIGHTS_AXES};
        rows.strides[COLUMN_AXIS] = weights.vector / ELEMENT, rows.strides[DEPTH_AXIS] = 1;
        copy_box(view->backend, view->weights.dims, &view->weights, s->weights, NULL, &rows,
                 s->pack, NULL);
    }
    sweep_blocks_of_rows(s, &kind, weights);
}

static void explain_dots(const sweep_plan *plan, int64_t kept_vectors, text *out) {
    (void)kept_vectors;
    const conv_view *view = &plan->view;
    text_add(out,
             "folded problem: %" PRId64 " pixels, %" PRId64 " to %" PRId64 " channels\nloop nest:\n"
             "  for each block of %" PRId64 " pixels, %s\n"
             "    for each few output channels, whose weights are %s\n"
             "      for each tile of pixels, with input channels in the vectors\n"
             "kernel: f32_dot, of up to 4x3 sums\n",
             output_pixels(view->axes), view->channels.depth, view->channels.columns,
             plan->block_rows, plan->src.staged ? "packed" : "in place",
             weights_lie_ready(view) ? "in place" : "packed once");
    epilogue_explain(&plan->epilogue, out);
}

const sweep_algorithm BY_DOTS = {DRUPE_ALLOW_DOTS,        fits_dots,         plan_dots,
                                 EXPLAINER(explain_dots), .open = open_dots, sweep_dots};
