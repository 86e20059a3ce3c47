/* The narrow depthwise. Boxes are staged with their padding: as bytes for VNNI, and else widened
 * once, a slab at a time, for the f32 kernels. */
#include <string.h>

#include "ops/conv/narrow/narrow.h"

enum { ROW_AXIS = LAST_AXIS - 1, TAPS = BYTE_DEPTHWISE_TAPS };

/* NULL if rows of that width have no strip kernel. */
static f32_depthwise_kernel strip_kernel(const sweep_plan *plan, int64_t width) {
    const conv_axis *row = &plan->view.axes[LAST_AXIS];
    if (has_integer_sums(plan) || width < DEPTHWISE_STRIP || row->taps > DEPTHWISE_STRIP ||
        row->stride > 2 || row->dilation > 1)
        return NULL;
    return plan->view.backend->f32_depthwise[row->taps][row->stride][0];
}

/* Whether u8_depthwise takes the layer. */
static bool by_columns(const sweep_plan *plan) {
    const conv_axis *row = &plan->view.axes[LAST_AXIS];
    return has_integer_sums(plan) && row->taps == TAPS && plan->view.axes[ROW_AXIS].taps == TAPS &&
           plan->narrow.taps == TAPS * TAPS && row->stride <= 2 && row->dilation == 1;
}

static bool fits_lanes(const conv_view *view) { return view->channels.lanewise; }

static bool plan_lanes(sweep_plan *plan) {
    conv_view *view = &plan->view;
    channel_plan *channels = &view->channels;
    channels->kind = gemm_narrow_lanewise(view->cpu, view->src.dtype, view->weights.dtype);
    bool on_bytes = has_integer_sums(plan);
    plan->blocking.vectors =
        on_bytes ? choose_panel(&channels->kind, INT64_MAX) : gemm_widest(&channels->kind);
    plan->blocking.channels = 1;
    plan->narrow.keeps_weights = true;
    for (int j = 0; j < PIXEL_AXES; j++) stage_padding(plan, j);
    route_src(plan, true, on_bytes ? channels->vectors * channels->lanes : slab_bytes(plan));
    /* Neighbouring boxes both stage the inputs that they share, so a box has several rows. */
    int64_t bytes = on_bytes ? view->cpu->budget.panel : view->cpu->budget.stage;
    plan->box = largest_box(view->axes, 4 * min64(view->axes[LAST_AXIS].out, 4 * WHOLE_TILES));
    double rows = staged_pixels(plan) * plan->src.pixel_bytes;
    choose_box(plan,
               max64(bytes / max64(plan->src.pixel_bytes, slab_bytes(plan)), plan->box.pixels),
               rows > 16.0 * bytes ? 16 * bytes : max64((int64_t)rows, bytes));
    complete_narrow(plan, channels->kind.family);
    return true;
}

static void explain(const sweep_plan *plan, int64_t kept_vectors, text *out) {
    (void)kept_vectors;
    explain_narrow(plan, "depthwise", out);
    text_add(out, "kernels: %s%s\n",
             strip_kernel(plan, plan->box.size[LAST_AXIS]) ? "f32_depthwise"
             : by_columns(plan)                            ? "u8_depthwise"
                                                           : plan->view.channels.kind.family,
             has_integer_sums(plan) ? "" : ", on src and weights widened to f32");
    results_explain(plan, out);
}

static void open_lanes(sweeper *s, scratch_area *scratch) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    open_narrow(s, scratch, plan->src.pixel_bytes / channels->kind.a_size);
    s->pack = area_take(scratch, channels->vectors, vector_of_weights(s));
    if (has_integer_sums(plan))
        s->narrow.tap_sums = area_take(scratch, channels->vectors, channels->lanes * ELEMENT);
    if (by_columns(plan))
        s->narrow.columns = area_take(scratch, channels->vectors * TAPS, channels->lanes * ELEMENT);
    s->narrow.a_rows = area_take(scratch, plan->box.pixels / DEPTHWISE_STRIP, sizeof(int64_t));
    s->narrow.c_rows = area_take(scratch, plan->box.pixels / DEPTHWISE_STRIP, sizeof(int64_t));
}

/* Starts the sums of bytes at minus the zero point times the sum of a channel's weights. */
static void compensate(sweeper *s, range vectors) {
    const sweep_plan *plan = s->plan;
    int64_t lanes = plan->view.channels.lanes;
    char zero_points[SLAB_COLUMNS];
    memset(zero_points, s->narrow.zero_point, sizeof zero_points);
    for (int64_t v = vectors.begin; v < vectors.end; v += SLAB_VECTORS) {
        int64_t columns = min64(vectors.end - v, SLAB_VECTORS) * lanes;
        uint32_t *start = s->narrow.tap_sums + v * lanes;
        gemm_multiply(&plan->view.channels.kind,
                      &(gemm_product){1, columns, plan->narrow.taps, .a = {zero_points},
                                      .b = {s->pack + v * plan->narrow.taps * lanes, lanes,
                                            plan->narrow.taps * lanes},
                                      .c = {start, .vector = lanes * ELEMENT}});
        for (int64_t j = 0; j < columns; j += 8)
            for (int l = 0; l < 8; l++) start[j + l] = -start[j + l];
    }
}

/* Packs each column of each channel's kernel into 32 bits, for one VNNI product. */
static void interleave_columns(sweeper *s, range vectors) {
    enum { SOME = 16 }; /* which compilers turn into a few shuffles */
    int64_t row = TAPS * s->plan->view.channels.lanes;
    for (int64_t v = vectors.begin; v < vectors.end; v++)
        for (int64_t end = SOME; end < row + SOME; end += SOME) {
            int64_t first = min64(end, row) - SOME;
            uint8_t rows[TAPS][SOME];
            uint32_t words[SOME];
            for (int y = 0; y < TAPS; y++)
                memcpy(rows[y], s->pack + (v * TAPS + y) * row + first, SOME);
            for (int l = 0; l < SOME; l++)
                words[l] = rows[0][l] | rows[1][l] << 8 | rows[2][l] << 16;
            memcpy(s->narrow.columns + v * row + first, words, sizeof words);
        }
}

/* Lays the weights out as [vector][tap][lane]. */
static void prepare_weights(sweeper *s, range vectors) {
    const conv_view *view = &s->plan->view;
    drupe_md packed = packed_weights(&view->channels, view->axes, 1);
    packed.dtype = view->channels.kind.b;
    panel all = first_panel(&view->channels, vectors, view->channels.vectors);
    copy_panel(view, s->weights, &all, (range){0, 1}, &packed,
               s->pack + vectors.begin * vector_of_weights(s));
    if (!s->narrow.tap_sums) return;
    if (s->narrow.zero_point) compensate(s, vectors);
    else memset(s->narrow.tap_sums + all.column, 0, all.vectors * view->channels.lanes * ELEMENT);
    if (s->narrow.columns) interleave_columns(s, vectors);
}

/* Makes the sums of `rows`, which are the first of a box or lie as those do. As the padding is
 * staged, the box is one piece. */
static void multiply_rows(sweeper *s, const pixel_box *rows, const panel *slab, const char *a) {
    const sweep_plan *plan = s->plan;
    const gemm_kind *kind = &plan->view.channels.kind;
    const piece_tables *p = s->work;
    int64_t lanes = kind->lanes, vector = lanes * kind->a_size, width = rows->size[LAST_AXIS];
    int64_t b_vector = vector_of_weights(s);
    char *b = s->pack + slab->first_vector * b_vector;
    f32_depthwise_kernel strips = strip_kernel(plan, width);
    if (strips) {
        strips(&(depthwise_args){a, b, s->stage, s->narrow.a_rows, s->narrow.c_rows,
                                 rows->pixels / width, width, slab->vectors, p->batch, p->taps,
                                 .a_pixel = plan->src.pixel_bytes, .b_tap = vector,
                                 .c_pixel = slab_bytes(plan), .a_vector = vector,
                                 .b_vector = b_vector, .c_vector = vector, .lanes = lanes});
        return;
    }
#ifndef WITHOUT_I8
    if (s->narrow.columns) {
        plan->view.backend->u8_depthwise[plan->view.axes[LAST_AXIS].stride][slab->vectors](
            &(byte_depthwise_args){
                (const uint8_t *)a, (int8_t *)(s->narrow.columns + slab->column * TAPS),
                s->narrow.tap_sums + slab->column, (uint32_t *)s->stage, p->a_rows,
                rows->pixels / width, width, .a_pixel = plan->src.pixel_bytes,
                .a_row = s->src.per_in[ROW_AXIS] * plan->view.axes[ROW_AXIS].dilation,
                .c_pixel = slab_bytes(plan)});
        return;
    }
#endif
    bool compensates = s->narrow.tap_sums && s->narrow.zero_point;
    for (int64_t v = 0, some; v < slab->vectors; v += some) {
        some = even_piece(slab->vectors - v, plan->blocking.vectors);
        uint32_t *start =
            compensates ? s->narrow.tap_sums + (slab->first_vector + v) * lanes : NULL;
        gemm_multiply(
            kind, &(gemm_product){
                      rows->pixels, some * lanes, p->joined_taps,
                      .a = {a + v * vector, p->a_rows, .step = p->a_k},
                      .b = {b + v * b_vector, p->b_k, b_vector},
                      .c = {s->stage + v * lanes * ELEMENT, p->c_rows, .vector = lanes * ELEMENT},
                      .batch = p->batch, .batch_count = p->taps, .ends.bias = start});
    }
}

/* Goes down an image a few rows at a time, so that their sums stay in L1. */
static void run_slab(sweeper *s, const panel *slab, const char *a) {
    const sweep_plan *plan = s->plan;
    const pixel_box *box = &s->box;
    int64_t width = box->size[LAST_AXIS], height = box->size[ROW_AXIS], some = height;
    if (box->pixels == width * height)
        some = even_piece(height,
                          max64(plan->view.cpu->budget.l1_block / (width * slab_bytes(plan)), 1));
    pixel_box rows = *box;
    for (int64_t y = 0; y < height; y += some) {
        rows.begin[ROW_AXIS] = box->begin[ROW_AXIS] + y;
        rows.size[ROW_AXIS] = min64(some, height - y);
        if (some < height) rows.pixels = rows.size[ROW_AXIS] * width;
        multiply_rows(s, &rows, slab, a + y * s->work->a.step[ROW_AXIS]);
        finish_slab(s, &rows, slab, s->stage);
    }
}

static void sweep_lanes(sweeper *s, range vectors) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    if (!is_prepared(s, vectors.begin)) prepare_weights(s, vectors);
    int64_t width = s->box.size[LAST_AXIS];
    if (strip_kernel(plan, width)) /* which takes each row's first pixel */
        for (int64_t row = 0; row * width < s->box.pixels; row++) {
            s->narrow.a_rows[row] = s->work->a_rows[row * width];
            s->narrow.c_rows[row] = s->work->c_rows[row * width];
        }
    range staged = {0};
    for (range left = vectors; left.begin < left.end;) {
        panel slab = first_slab(plan, left);
        if (slab.column >= staged.end) {
            staged = output_channels(channels, &slab);
            if (has_integer_sums(plan))
                staged.end = min64(vectors.end * channels->lanes, channels->columns);
            stage_inputs(s, staged.begin, 1, staged.end - staged.begin, left.begin > vectors.begin);
        }
        run_slab(s, &slab, s->src.stage + (slab.column - staged.begin) * channels->kind.a_size);
        left.begin += slab.vectors;
    }
}

const sweep_algorithm NARROW_BY_LANES = {
    DRUPE_ALLOW_NARROW_DEPTHWISE, fits_lanes,         plan_lanes,
    EXPLAINER(explain),           .open = open_lanes, sweep_lanes};
