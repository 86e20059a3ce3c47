/* The depthwise method: each input is widened once, with its padding, for the f32 kernels. No dot
 * product helps here, as neighbouring bytes belong to different sums. */
#include "ops/conv/narrow/worker.h"
#include "tensor/copy.h"

/* NULL if rows have no strip kernel. */
static f32_depthwise_kernel strip_kernel(const narrow_plan *plan) {
    const conv_axis *row = &plan->view.axes[LAST_AXIS];
    if (row->taps > DEPTHWISE_STRIP || row->stride > 2 || row->dilation > 1) return NULL;
    return plan->view.backend->f32_depthwise[row->taps][row->stride][0];
}

static void plan_depthwise(narrow_plan *plan) {
    conv_view *view = &plan->view;
    channel_plan *channels = &view->channels;
    channels->kind = gemm_lanewise(view->backend);
    channels->columns = channels->matrices, channels->matrices = 1;
    channels->vectors = div_up(channels->columns, channels->lanes);
    plan->forms = (operand_forms){DRUPE_F32, DRUPE_F32, ELEMENT, ELEMENT};
    plan->integer_sums = false;
    plan->taps = kernel_taps(view->axes);
    plan->stages_src = plan->keeps_weights = true;
    plan->pixel_bytes = min64(channels->vectors, SLAB_VECTORS) * channels->lanes * ELEMENT;
    for (int j = 0; j < PIXEL_AXES; j++) stage_padding(plan, j);
    /* Neighbouring boxes both stage the inputs that they share, so a box has several rows. */
    int64_t bytes = plan->cpu->l2 / 8;
    plan->box = largest_box(view->axes, 4 * min64(view->axes[LAST_AXIS].out, 4 * WHOLE_TILES));
    double rows = staged_pixels(plan) * plan->pixel_bytes;
    choose_box(plan, max64(bytes / plan->pixel_bytes, plan->box.pixels),
               rows > 16.0 * bytes ? 16 * bytes : max64((int64_t)rows, bytes));
}

static double cycles(const narrow_plan *plan) { return plan->taps * 0.6 + 2; }

static void explain(const narrow_plan *plan, text *out) {
    bool strips = strip_kernel(plan) && plan->box.size[LAST_AXIS] >= DEPTHWISE_STRIP;
    text_add(out, "kernels: %s, on src and weights widened to f32\n",
             strips ? "f32_depthwise" : "f32_lanewise");
}

static void open_depthwise(narrow_worker *w, arena *scratch) {
    const narrow_plan *plan = w->plan;
    const channel_plan *channels = &plan->view.channels;
    source_open(w, scratch, SLAB_COLUMNS);
    w->prepared = arena_take(scratch, channels->vectors * plan->taps, channels->lanes * ELEMENT);
    w->is_ready = arena_take(scratch, channels->vectors, sizeof(bool));
    w->a_rows = arena_take(scratch, plan->box.pixels, sizeof(int64_t));
    w->c_rows = arena_take(scratch, plan->box.pixels, sizeof(int64_t));
    w->batch = arena_take(scratch, plan->taps, 2 * sizeof(int64_t));
}

/* To [vector][tap][lane]. */
static void widen_weights(narrow_worker *w, range vectors) {
    const conv_view *view = &w->plan->view;
    int lanes = view->channels.lanes;
    if (!needs_preparing(w, vectors.begin, vectors.end - vectors.begin)) return;
    drupe_md wide = {.ndims = WEIGHTS_AXES, .block_count = 1, .blocks = {{OUTER_AXIS, lanes}}};
    int64_t origin[WEIGHTS_AXES] = {vectors.begin * lanes}, stride = lanes;
    int64_t extent[WEIGHTS_AXES] = {min64(vectors.end * lanes, view->channels.columns) - origin[0],
                                    1, 1};
    for (int j = LAST_AXIS; j >= 0; stride *= view->axes[j--].taps)
        extent[TAP_AXIS + j] = view->axes[j].taps, wide.strides[TAP_AXIS + j] = stride;
    wide.strides[OUTER_AXIS] = stride;
    copy_box(view->backend, extent, &view->weights, w->data[DRUPE_ARG_WEIGHTS], origin, &wide,
             w->prepared, origin);
}

/* Lists the rows of a box, or all its pixels, and the rows of taps. Returns how many of each. */
static range list_rows(narrow_worker *w, const pixel_box *box, const input_place *at, bool strips) {
    const conv_view *view = &w->plan->view;
    lattice a = {0}, c = {0}, a_taps = {0}, b_taps = {0};
    int64_t row = slab_bytes(w->plan), tap = view->channels.lanes * ELEMENT;
    for (int j = LAST_AXIS; j >= 0; row *= box->size[j], tap *= view->axes[j--].taps) {
        a.count[j] = c.count[j] = strips && j == LAST_AXIS ? 1 : box->size[j];
        a.step[j] = box->size[j] > 1 ? view->axes[j].stride * at->step[j] : 0, c.step[j] = row;
        a_taps.count[j] = b_taps.count[j] = j == LAST_AXIS ? 1 : view->axes[j].taps;
        a_taps.step[j] = view->axes[j].dilation * at->step[j], b_taps.step[j] = tap;
    }
    list_points(&c, 0, w->c_rows, 1);
    list_points(&b_taps, 0, w->batch + 1, 2);
    return (range){list_points(&a, 0, w->a_rows, 1), list_points(&a_taps, 0, w->batch, 2)};
}

static void run_box(narrow_worker *w, const pixel_box *box, range vectors) {
    const narrow_plan *plan = w->plan;
    const channel_plan *channels = &plan->view.channels;
    const conv_axis *row = &plan->view.axes[LAST_AXIS];
    f32_depthwise_kernel strips =
        box->size[LAST_AXIS] >= DEPTHWISE_STRIP ? strip_kernel(plan) : NULL;
    int64_t vector = channels->lanes * ELEMENT, rows = 0, pairs = 0;
    pixel_box inputs = inputs_of(plan->view.axes, box);
    for (range left = vectors; left.begin < left.end;) {
        slab part = first_slab(channels, left);
        bool is_first = left.begin == vectors.begin;
        input_place at = stage_inputs(w, &inputs, part.channels.begin, 1,
                                      part.channels.end - part.channels.begin, !is_first);
        if (is_first) {
            range counts = list_rows(w, box, &at, strips);
            rows = counts.begin, pairs = counts.end;
        }
        int64_t count = part.vectors.end - left.begin, b_vector = plan->taps * vector;
        char *b = w->prepared + left.begin * b_vector;
        if (strips)
            strips(&(depthwise_args){
                w->stage, b, w->sums, w->a_rows, w->c_rows, rows, box->size[LAST_AXIS], count,
                w->batch, pairs, .a_pixel = plan->pixel_bytes, .b_tap = vector,
                .c_pixel = slab_bytes(plan), .a_vector = vector, .b_vector = b_vector,
                .c_vector = vector, .lanes = channels->lanes});
        for (int64_t v = 0, width; !strips && v < count; v += width) {
            width = min64(count - v, gemm_widest(&channels->kind));
            gemm_multiply(&channels->kind,
                          &(gemm_product){rows, width * channels->lanes, row->taps,
                                          .a = {w->stage + v * vector, w->a_rows,
                                                .step = row->dilation * plan->pixel_bytes},
                                          .b = {b + v * b_vector, vector, b_vector},
                                          .c = {w->sums + v * vector, w->c_rows, .vector = vector},
                                          .batch = w->batch, .batch_count = pairs});
        }
        finish_slab(w, box, &part, w->sums);
        left.begin = part.vectors.end;
    }
}

static void run_depthwise(narrow_worker *w, range pixels, range vectors) {
    widen_weights(w, vectors);
    while (pixels.begin < pixels.end) {
        pixel_box box = first_box(w->plan->view.axes, pixels, w->plan->box_pixels);
        run_box(w, &box, vectors);
        pixels.begin += box.pixels;
    }
}

const narrow_method narrow_depthwise = {"depthwise",   plan_depthwise, open_depthwise,
                                        run_depthwise, cycles,         explain};
