/* The depthwise method. Boxes are staged with their padding: as bytes for VNNI, and else widened
 * once, a slab at a time, for the f32 kernels. */
#include <string.h>

#include "ops/conv/narrow/worker.h"
#include "tensor/copy.h"

enum { ROW_AXIS = LAST_AXIS - 1 };

/* NULL if rows of that width have no strip kernel. */
static f32_depthwise_kernel strip_kernel(const narrow_plan *plan, int64_t width) {
    const conv_axis *row = &plan->view.axes[LAST_AXIS];
    if (plan->integer_sums || width < DEPTHWISE_STRIP || row->taps > DEPTHWISE_STRIP ||
        row->stride > 2 || row->dilation > 1)
        return NULL;
    return plan->view.backend->f32_depthwise[row->taps][row->stride][0];
}

static void plan_depthwise(narrow_plan *plan) {
    conv_view *view = &plan->view;
    channel_plan *channels = &view->channels;
    channels->columns = channels->matrices, channels->matrices = 1;
    channels->vectors = div_up(channels->columns, channels->lanes);
    plan->integer_sums = plan->forms.src_size == 1;
#ifndef WITHOUT_I8
    if (plan->integer_sums) {
        channels->kind.family = "u8_lanewise", channels->kind.kernels = view->backend->u8_lanewise;
        channels->kind.lanewise = true;
    }
#endif
    if (!plan->integer_sums) {
        channels->kind = gemm_lanewise(view->backend);
        plan->forms = (operand_forms){DRUPE_F32, DRUPE_F32, ELEMENT, ELEMENT};
    }
    plan->taps = kernel_taps(view->axes);
    plan->panel_vectors = plan->integer_sums ? choose_panel(&channels->kind, INT64_MAX)
                                             : gemm_widest(&channels->kind);
    plan->stages_src = plan->keeps_weights = true;
    plan->pixel_bytes = plan->integer_sums ? channels->vectors * channels->lanes : slab_bytes(plan);
    for (int j = 0; j < PIXEL_AXES; j++) stage_padding(plan, j);
    /* Neighbouring boxes both stage the inputs that they share, so a box has several rows. */
    int64_t bytes = plan->cpu->budget.stage;
    plan->box = largest_box(view->axes, 4 * min64(view->axes[LAST_AXIS].out, 4 * WHOLE_TILES));
    double rows = staged_pixels(plan) * plan->pixel_bytes;
    choose_box(plan, max64(bytes / max64(plan->pixel_bytes, slab_bytes(plan)), plan->box.pixels),
               rows > 16.0 * bytes ? 16 * bytes : max64((int64_t)rows, bytes));
}

static double cycles(const narrow_plan *plan) { return plan->taps * 0.6 + 2; }

static void explain(const narrow_plan *plan, text *out) {
    text_add(out, "kernels: %s%s\n",
             strip_kernel(plan, plan->box.size[LAST_AXIS]) ? "f32_depthwise"
                                                           : plan->view.channels.kind.family,
             plan->integer_sums ? "" : ", on src and weights widened to f32");
}

static void open_depthwise(narrow_worker *w, scratch_area *scratch) {
    const narrow_plan *plan = w->plan;
    const channel_plan *channels = &plan->view.channels;
    source_open(w, scratch, plan->pixel_bytes / plan->forms.src_size);
    w->prepared = area_take(scratch, channels->vectors * plan->taps,
                            channels->lanes * plan->forms.weights_size);
    w->is_ready = area_take(scratch, channels->vectors, sizeof(bool));
    if (plan->integer_sums)
        w->tap_sums = area_take(scratch, channels->vectors, channels->lanes * ELEMENT);
    w->a_rows = area_take(scratch, plan->box.pixels, sizeof(int64_t));
    w->c_rows = area_take(scratch, plan->box.pixels, sizeof(int64_t));
    w->batch = area_take(scratch, plan->taps, 2 * sizeof(int64_t));
}

/* Makes what the sums of bytes start from: less the zero point times all of a channel's weights. */
static void compensate(narrow_worker *w, range vectors) {
    const narrow_plan *plan = w->plan;
    int64_t lanes = plan->view.channels.lanes;
    char zero_points[SLAB_COLUMNS];
    memset(zero_points, w->zero_point, sizeof zero_points);
    for (int64_t v = vectors.begin; v < vectors.end; v += SLAB_VECTORS) {
        int64_t columns = min64(vectors.end - v, SLAB_VECTORS) * lanes;
        uint32_t *start = w->tap_sums + v * lanes;
        gemm_multiply(
            &plan->view.channels.kind,
            &(gemm_product){1, columns, plan->taps, .a = {zero_points},
                            .b = {w->prepared + v * plan->taps * lanes, lanes, plan->taps * lanes},
                            .c = {start, .vector = lanes * ELEMENT}});
        for (int64_t j = 0; j < columns; j += 8)
            for (int l = 0; l < 8; l++) start[j + l] = -start[j + l];
    }
}

/* To [vector][tap][lane]. */
static void prepare_weights(narrow_worker *w, range vectors) {
    const conv_view *view = &w->plan->view;
    int lanes = view->channels.lanes;
    drupe_md wide = {.dtype = w->plan->forms.weights,
                     .ndims = WEIGHTS_AXES,
                     .block_count = 1,
                     .blocks = {{OUTER_AXIS, lanes}}};
    int64_t origin[WEIGHTS_AXES] = {vectors.begin * lanes}, stride = lanes;
    int64_t extent[WEIGHTS_AXES] = {min64(vectors.end * lanes, view->channels.columns) - origin[0],
                                    1, 1};
    for (int j = LAST_AXIS; j >= 0; stride *= view->axes[j--].taps)
        extent[TAP_AXIS + j] = view->axes[j].taps, wide.strides[TAP_AXIS + j] = stride;
    wide.strides[OUTER_AXIS] = stride;
    copy_box(view->backend, extent, &view->weights, w->data[DRUPE_ARG_WEIGHTS], origin, &wide,
             w->prepared, origin);
    if (w->tap_sums && w->zero_point) compensate(w, vectors);
}

/* Lists the rows of a box for the strip kernels, or else all its pixels; and the rows of taps. */
static void list_rows(narrow_worker *w, const pixel_box *box) {
    const narrow_plan *plan = w->plan;
    const conv_axis *axes = plan->view.axes;
    bool strips = strip_kernel(plan, box->size[LAST_AXIS]);
    lattice a = {0}, c = {0}, a_taps = {0}, b_taps = {0};
    int64_t row = slab_bytes(plan), tap = plan->view.channels.lanes * plan->forms.weights_size;
    for (int j = LAST_AXIS; j >= 0; row *= box->size[j], tap *= axes[j--].taps) {
        a.count[j] = c.count[j] = strips && j == LAST_AXIS ? 1 : box->size[j];
        a.step[j] = box->size[j] > 1 ? axes[j].stride * w->inputs.step[j] : 0, c.step[j] = row;
        a_taps.count[j] = b_taps.count[j] = j == LAST_AXIS ? 1 : axes[j].taps;
        a_taps.step[j] = axes[j].dilation * w->inputs.step[j], b_taps.step[j] = tap;
    }
    list_points(&a, 0, w->a_rows, 1);
    list_points(&c, 0, w->c_rows, 1);
    list_points(&a_taps, 0, w->batch, 2);
    list_points(&b_taps, 0, w->batch + 1, 2);
}

/* Makes the sums of `rows`, which are the first of a box or lie as those do. */
static void multiply_rows(narrow_worker *w, const pixel_box *rows, range vectors, const char *a) {
    const narrow_plan *plan = w->plan;
    const channel_plan *channels = &plan->view.channels;
    const conv_axis *row = &plan->view.axes[LAST_AXIS];
    int64_t lanes = channels->lanes, vector = lanes * plan->forms.src_size,
            width = rows->size[LAST_AXIS];
    int64_t count = vectors.end - vectors.begin, b_vector = plan->taps * vector,
            pairs = plan->taps / row->taps;
    char *b = w->prepared + vectors.begin * b_vector;
    f32_depthwise_kernel strips = strip_kernel(plan, width);
    if (strips) {
        strips(&(depthwise_args){a, b, w->sums, w->a_rows, w->c_rows, rows->pixels / width, width,
                                 count, w->batch, pairs, .a_pixel = plan->pixel_bytes,
                                 .b_tap = vector, .c_pixel = slab_bytes(plan), .a_vector = vector,
                                 .b_vector = b_vector, .c_vector = vector, .lanes = lanes});
        return;
    }
    for (int64_t v = 0, some; v < count; v += some) {
        some = even_piece(count - v, plan->panel_vectors);
        uint32_t *start =
            w->tap_sums && w->zero_point ? w->tap_sums + (vectors.begin + v) * lanes : NULL;
        gemm_multiply(
            &channels->kind,
            &(gemm_product){
                rows->pixels, some * lanes, row->taps,
                .a = {a + v * vector, w->a_rows, .step = row->dilation * plan->pixel_bytes},
                .b = {b + v * b_vector, vector, b_vector},
                .c = {w->sums + v * lanes * ELEMENT, w->c_rows, .vector = lanes * ELEMENT},
                .batch = w->batch, .batch_count = pairs, .ends.bias = start});
    }
}

/* Goes down an image a few rows at a time, so that their sums stay in L1. */
static void run_slab(narrow_worker *w, const pixel_box *box, const slab *part, const char *a) {
    const narrow_plan *plan = w->plan;
    int64_t width = box->size[LAST_AXIS], height = box->size[ROW_AXIS], some = height;
    if (box->pixels == width * height)
        some =
            even_piece(height, max64(plan->cpu->budget.l1_block / (width * slab_bytes(plan)), 1));
    pixel_box rows = *box;
    for (int64_t y = 0; y < height; y += some) {
        rows.begin[ROW_AXIS] = box->begin[ROW_AXIS] + y,
        rows.size[ROW_AXIS] = min64(some, height - y);
        if (some < height) rows.pixels = rows.size[ROW_AXIS] * width;
        multiply_rows(w, &rows, part->vectors,
                      a + y * plan->view.axes[ROW_AXIS].stride * w->inputs.step[ROW_AXIS]);
        finish_slab(w, &rows, part, w->sums);
    }
}

static void run_box(narrow_worker *w, const pixel_box *box, range vectors) {
    const narrow_plan *plan = w->plan;
    const channel_plan *channels = &plan->view.channels;
    pixel_box inputs = inputs_of(plan->view.axes, box);
    range staged = {0};
    for (range left = vectors; left.begin < left.end;) {
        slab part = first_slab(channels, left);
        bool is_first = left.begin == vectors.begin;
        if (part.channels.end > staged.end) {
            staged = part.channels;
            if (plan->integer_sums)
                staged.end = min64(vectors.end * channels->lanes, channels->columns);
            w->inputs =
                stage_inputs(w, &inputs, staged.begin, 1, staged.end - staged.begin, !is_first);
        }
        if (is_first) list_rows(w, box);
        run_slab(w, box, &part,
                 w->stage + (part.channels.begin - staged.begin) * plan->forms.src_size);
        left.begin = part.vectors.end;
    }
}

static void run_depthwise(narrow_worker *w, range pixels, range vectors) {
    if (needs_preparing(w, vectors.begin, vectors.end - vectors.begin)) prepare_weights(w, vectors);
    while (pixels.begin < pixels.end) {
        pixel_box box = first_box(w->plan->view.axes, pixels, w->plan->box_pixels);
        run_box(w, &box, vectors);
        pixels.begin += box.pixels;
    }
}

const narrow_method narrow_depthwise = {"depthwise",   plan_depthwise, open_depthwise,
                                        run_depthwise, cycles,         EXPLAINER(explain)};
