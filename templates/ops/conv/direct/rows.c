/* The sweep for short sums. A few pixels go through all panels, and all groups, before the next few
 * do. So both tensors are walked in order of address, and post-ops find their results in L1. */
#include "ops/conv/direct/algorithm.h"

static bool fits_rows(const conv_view *view) {
    return !view->channels.lanewise && view->channels.depth > 0;
}

/* Every block of rows reads all the weights, so those must be packed already, and fit L2. */
static bool suits_rows(const sweep_plan *plan) {
    enum { SHORT_SUM = 256 };
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    if (plan->packs_weights || !plan->weights_stay || view->src.block_count ||
        is_tuned(plan->tuned))
        return false;
    if (channels->matrices > 1) return src_works_in_place(view);
    return kernel_taps(view->axes) * channels->depth <= SHORT_SUM;
}

bool plan_blocks_of_rows(sweep_plan *plan) {
    enum { MOST_ROWS = 8 * WHOLE_TILES, MOST_PIXELS = 1008 };
    route_dst(plan, true);
    if (plan->route != DST_IN_PLACE) return false;

    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    const target *cpu = view->cpu;
    bool stages_src = !src_works_in_place(view);
    int64_t pixel_bytes = (view->src.dims[CHANNEL_AXIS] + view->dst.dims[CHANNEL_AXIS]) * ELEMENT;
    int64_t fitting = cpu->budget.l1_block / pixel_bytes / WHOLE_TILES * WHOLE_TILES;
    /* Groups share cache lines, and post-ops come back to a block, so those want a short one. */
    bool revisited = channels->matrices > 1 || epilogue_has_steps(&plan->epilogue);
    plan->block_rows = clamp64(fitting, (revisited ? 2 : 4) * WHOLE_TILES, MOST_ROWS);
    plan->fetches_boxes = view->src.size + view->dst.size > cpu->budget.cached;
    plan->blocking = (conv_blocking){.pixels = MOST_PIXELS, .channels = channels->depth};
    choose_panels(plan);
    /* A box is revisited by its pieces, by post-ops that wait for it, or from its stage. */
    if (stages_src || !axis_is_pointwise(&view->axes[LAST_AXIS]) ||
        output_pixels(view->axes) > view->axes[LAST_AXIS].out)
        plan->blocking.pixels =
            clamp64(cpu->budget.resident / pixel_bytes, plan->block_rows, MOST_PIXELS);
    complete_nest(plan, stages_src, 1);
    return true;
}

static bool plan_rows(sweep_plan *plan) { return suits_rows(plan) && plan_blocks_of_rows(plan); }

static void open_rows(sweeper *s, scratch_area *scratch) {
    const channel_plan *channels = &s->plan->view.channels;
    s->panels = area_take(scratch, channels->matrices * channels->vectors, sizeof *s->panels);
}

static void list_panels(sweeper *s, range vectors) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    s->listed = vectors;
    s->panel_count = 0;
    while (vectors.begin < vectors.end) {
        panel part = next_panel(plan, vectors);
        range outs = output_channels(channels, &part);
        int last_lanes = (int)part.columns - (part.vectors - 1) * channels->lanes;
        gemm_panel *made = &s->panels[s->panel_count];
        *made = (gemm_panel){
            .a = part.matrix * channels->depth * ELEMENT,
            .b = (part.first_vector - part.matrix * channels->vectors) * vector_of_weights(s) +
                 part.matrix * s->packed.strides[OUTER_AXIS] * ELEMENT,
            .c = channel_offset(&s->c, outs.begin),
            .bias = outs.begin * ELEMENT,
            .vectors = part.vectors,
            .last_lanes = last_lanes,
        };
        if (!s->packed.block_count && last_lanes < channels->lanes) made->flags |= GEMM_MASK_B;
        if (plan->streams &&
            (((uintptr_t)s->dst + made->c) | part.columns * ELEMENT) % CACHE_LINE == 0)
            made->flags |= GEMM_STREAM;
        if (s->panel_count++ == 0) s->listed_channels.begin = outs.begin;
        s->listed_channels.end = outs.end;
        vectors.begin += part.vectors;
    }
}

/* Lists the memory after some rows: as many bytes as they span, unless they fill less than half of
 * that span. */
static void fetch_after(fetch_list *list, const void *data, const int64_t *rows, int64_t count,
                        int64_t row_bytes) {
    int64_t bytes = rows[count - 1] - rows[0] + row_bytes;
    if (0 < bytes && bytes <= 2 * count * row_bytes)
        fetch_later(list, (const void *)((uintptr_t)data + rows[0] + bytes), bytes, 1, 0);
}

/* Lists the inputs that are new to later blocks. Under a stride those are in several rows of src,
 * so a block fetches its own span of them, a row of outputs further on. */
static void fetch_later_inputs(fetch_list *list, const sweeper *s, const gemm_product *block) {
    const conv_view *view = &s->plan->view;
    const conv_axis *down = &view->axes[LAST_AXIS - 1], *across = &view->axes[LAST_AXIS];
    const int64_t *rows = block->a.rows, *step = s->src.per_in;
    const char *a = block->a.data;
    if (block->batch_count) a += block->batch[2 * block->batch_count - 2]; /* the newest tap */
    if (down->stride == 1 || down->taps < down->stride || down->transposed)
        return fetch_after(list, a, rows, block->rows, view->src.dims[CHANNEL_AXIS] * ELEMENT);
    int64_t pixel = across->stride * step[LAST_AXIS], row = down->stride * step[LAST_AXIS - 1];
    int64_t bytes = rows[block->rows - 1] - rows[0] + pixel, along = block->rows * pixel;
    if (bytes <= 0 || bytes > 2 * down->stride * along + row) return;
    uintptr_t first = (uintptr_t)a + rows[0] + max64(row, down->stride * along);
    fetch_later(list, (const void *)first, bytes, 1, 0);
}

static void multiply_block(const sweeper *s, const gemm_kind *kind, gemm_product *block) {
    const sweep_plan *plan = s->plan;
    fetch_list ahead;
    ahead.count = 0;
    if (plan->fetches_boxes) {
        if (!plan->streams && !is_ring(&plan->view.dst))
            fetch_after(&ahead, block->c.data, block->c.rows, block->rows,
                        size_of(s->listed_channels) * ELEMENT);
        if (!plan->src.staged) fetch_later_inputs(&ahead, s, block);
    }
    block->ahead = ahead.count ? &ahead : NULL;
    gemm_multiply_panels(kind, block, s->panels, s->panel_count);
    block->ahead = NULL;
}

void sweep_blocks_of_rows(sweeper *s, const gemm_kind *kind, gemm_b weights) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    chunk all = {{0, channels->depth}, 1, channels->depth};
    gemm_product whole, block;
    whole.columns = 0, whole.ahead = NULL;
    whole.a.data = input_fetch(&s->src, all.depth);
    whole.b = weights;
    whole.c = (gemm_c){s->dst, .vector = vector_stride(&s->c, channels->lanes)};
    whole.ends = epilogue_ends(&plan->epilogue, s->data, 0, 0);

    bool one_row = s->work_end == s->work + 1 && s->box.pixels == s->box.size[LAST_AXIS];
    pixel_box done = s->box;
    for (const piece_tables *p = s->work; p < s->work_end; p++) {
        if (!piece_product(s, p, &whole, &all, &block)) continue;
        for (int64_t left = p->pixels; left > 0; left -= block.rows) {
            block.rows = left < plan->block_rows * 3 / 2 ? left : plan->block_rows;
            multiply_block(s, kind, &block);
            block.a.rows += block.rows, block.c.rows += block.rows;
            if (!one_row) continue;
            done.pixels = done.size[LAST_AXIS] = block.rows;
            finish_in_place(s, &done, s->listed_channels);
            done.begin[LAST_AXIS] += block.rows;
        }
    }
    if (!one_row) finish_in_place(s, &s->box, s->listed_channels);
}

static void sweep_rows(sweeper *s, range vectors) {
    /* Whether a panel streams depends on where dst is. */
    if (vectors.begin != s->listed.begin || vectors.end != s->listed.end || s->plan->streams)
        list_panels(s, vectors);
    sweep_blocks_of_rows(s, &s->plan->view.channels.kind,
                         (gemm_b){s->weights, .vector = vector_of_weights(s)});
}

static void explain(const sweep_plan *plan, int64_t kept_vectors, text *out) {
    tile_shape tile = explain_boxes(plan, out);
    text_add(out,
             "    for each block of " I64 " pixels, which get all their output channels\n"
             "      for each group\n",
             plan->block_rows);
    explain_panels(plan, kept_vectors, tile, "tile", out);
    explain_product(plan, tile, out);
}

const sweep_algorithm BY_ROWS = {DRUPE_ALLOW_ROWS,   fits_rows,         plan_rows,
                                 EXPLAINER(explain), .open = open_rows, sweep_rows};
