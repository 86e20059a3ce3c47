/* The sweep on the strip kernels. */
#include <string.h>

#include "ops/conv/direct/algorithm.h"

#include "ops/conv/depthwise/strips.h"

/* Swaps the last two axes, so that strips run down columns where rows are too short. Post-ops
 * outside the kernels need the axes in their own order. */
static bool turn_upright(sweep_plan *plan) {
    if (plan->in_parts || !src_works_in_place(&plan->view)) return false;
    epilogue_absorb(&plan->epilogue, NULL);
    if (epilogue_has_steps(&plan->epilogue)) return false;
    conv_view turned = plan->view;
    reorder_axes(&turned, (int[]){0, 1, LAST_AXIS, LAST_AXIS - 1}, NULL, 0);
    if (axis_is_pointwise(&turned.axes[LAST_AXIS]) ||
        !suits_strips(&turned, turned.backend->f32_depthwise))
        return false;
    plan->view = turned;
    return true;
}

/* A cached src is walked down columns of strips, so L1 should hold a panel's weights and the rows
 * under one strip. That is not worth more calls in a small plane, or for a little fewer channels.
 */
static int panel_vectors(const sweep_plan *plan) {
    enum { LARGE_PLANE = 128, LEAST_CHANNELS = 4 * LINE };
    const conv_view *view = &plan->view;
    const conv_axis *down = &view->axes[LAST_AXIS - 1], *across = &view->axes[LAST_AXIS];
    int widest = strip_vectors(view);
    if (plan->fetches_boxes || plan->in_parts || down->taps == 1 ||
        down->out * across->out < LARGE_PLANE)
        return widest;
    double bytes = (double)axis_span(down, 2) * axis_span(across, DEPTHWISE_STRIP) *
                       dtype_size(view->src.dtype) +
                   (double)kernel_taps(view->axes) * ELEMENT;
    int64_t fitting = max64((int64_t)(view->cpu->budget.l1_panel / bytes), LEAST_CHANNELS);
    if (2 * view->channels.columns < 3 * fitting) return widest;
    return (int)min64(widest, fitting / view->channels.lanes);
}

/* Completes a plan whose route of dst and whose fetching are chosen. */
static void complete_strips(sweep_plan *plan, bool stages_src) {
    const conv_view *view = &plan->view;
    plan->in_phases = true;
    plan->blocking = (conv_blocking){panel_vectors(plan),
                                     strip_box(view, epilogue_has_steps(&plan->epilogue)), 1};
    complete_nest(plan, stages_src, least_strip_box(view->axes));
}

static bool plan_strips(sweep_plan *plan) {
    const conv_view *view = &plan->view;
    if (!suits_strips(view, view->backend->f32_depthwise) && !turn_upright(plan)) return false;
    /* Pointwise rows have been folded into one, of which a band may be less than a strip. */
    if (plan->in_parts && axis_is_pointwise(&view->axes[LAST_AXIS])) return false;
    plan->fetches_boxes = strips_fetch(view);
    route_dst(plan, false); /* strips overlap, and would add an addend twice */
    /* Halves of a line that are streamed apart can be several times slower. */
    plan->streams = view->channels.lanes * ELEMENT == CACHE_LINE && should_stream(plan);
    complete_strips(plan, !src_works_in_place(view));
    return true;
}

/* The kernels for bf16 have no stage, and of the post-ops they take only a clip. */
static bool plan_bf16_strips(sweep_plan *plan) {
    const conv_view *view = &plan->view;
    if (!(view->cpu->features & DRUPE_FEATURE_BF16) || view->src.dtype != DRUPE_BF16 ||
        view->dst.dtype != DRUPE_BF16 || !is_channels_last(&view->src) ||
        !is_channels_last(&view->dst) || !suits_strips(view, view->backend->bf16_depthwise))
        return false;
    epilogue_absorb(&plan->epilogue, NULL);
    if (epilogue_has_steps(&plan->epilogue)) return false;
    find_addressing(&view->dst, &plan->dst);
    plan->route = DST_IN_PLACE;
    plan->view.channels.kind = gemm_plain(view->backend, DRUPE_F32);
    plan->packs_weights = true; /* to the kind's f32 */
    /* These strips read half as many lines, so fetching them costs little even if they are near. */
    plan->fetches_boxes = view->src.size + view->dst.size > view->cpu->budget.cached;
    complete_strips(plan, false);
    strcat(plan->owner->impl, ":bf16_depthwise");
    return true;
}

/* The outputs of a row that go down a box together, so that L1 keeps the rows under the kernel.
 * A src that must be fetched is better read in order of address. */
static int64_t column_width(const sweep_plan *plan, const strip_rows *rows) {
    const conv_view *view = &plan->view;
    const conv_axis *down = &view->axes[LAST_AXIS - 1], *across = &view->axes[LAST_AXIS];
    if (rows->fetches_a || rows->columns % view->channels.lanes || down->taps == 1)
        return across->out;
    int64_t pixels = DEPTHWISE_STRIP * ((axis_span(down, 1) + down->stride) * across->stride + 1);
    int64_t bytes = pixels * rows->columns * dtype_size(view->src.dtype);
    return DEPTHWISE_STRIP * max64(view->cpu->budget.l1_panel / bytes, 1);
}

static void multiply_with(strip_table kernels, sweeper *s, const panel *part, const chunk *reduced,
                          char *c) {
    gemm_product whole;
    panel_product(s, part, reduced, c, &whole);
    const sweep_plan *plan = s->plan;
    const conv_view *view = &plan->view;
    depthwise_args args = {
        .b = (void *)whole.b.data,
        .bias = (void *)whole.ends.bias,
        .a_pixel = s->src.per_in[LAST_AXIS],
        .b_tap = s->packed.strides[TAP_AXIS + LAST_AXIS] * ELEMENT,
        .c_pixel = s->c.pixel[LAST_AXIS],
        .a_vector = vector_stride(&plan->src.at, view->channels.lanes),
        .b_vector = whole.b.vector,
        .c_vector = whole.c.vector,
        .lower = whole.ends.lower,
        .upper = whole.ends.upper,
        .flags = whole.ends.flags,
    };
    strip_rows rows = {
        .columns = part->columns,
        .fetches_a = plan->fetches_boxes && !plan->src.staged && !is_ring(&view->src),
        .fetches_c = plan->fetches_boxes && plan->route == DST_IN_PLACE && !plan->streams,
    };
    int64_t width = column_width(plan, &rows);
    for (const piece_tables *p = s->work; p < s->work_end; p++) {
        args.a = (const char *)whole.a.data + p->a.first;
        args.c = (char *)whole.c.data + p->c.first;
        args.a_rows = p->a_rows;
        args.c_rows = p->c_rows;
        args.rows = p->pixels;
        args.batch = p->batch;
        args.batch_count = p->taps;
        segment some = p->phase;
        rows.phase = &some;
        for (int64_t left = some.outs; left > 0; left -= some.outs) {
            some.outs = p->pixels > 1 && left >= width + DEPTHWISE_STRIP ? width : left;
            run_strips(kernels, view, args, rows);
            some.in += some.outs * some.in_per_out;
            args.a = (const char *)args.a + some.outs * some.in_per_out * args.a_pixel;
            args.c = (char *)args.c + some.outs * some.out_step * args.c_pixel;
        }
    }
}

static void multiply_strips(sweeper *s, const panel *part, const chunk *reduced, char *c) {
    multiply_with(s->plan->view.backend->f32_depthwise, s, part, reduced, c);
}

static void multiply_bf16_strips(sweeper *s, const panel *part, const chunk *reduced, char *c) {
    multiply_with(s->plan->view.backend->bf16_depthwise, s, part, reduced, c);
}

static void explain(const sweep_plan *plan, int64_t kept_vectors, text *out) {
    tile_shape strip = explain_boxes(plan, out);
    strip.rows = DEPTHWISE_STRIP;
    explain_slabs(plan, out);
    explain_panels(plan, kept_vectors, strip, "strip", out);
    explain_strips(out, &plan->view, "f32_depthwise");
    epilogue_explain(&plan->epilogue, out);
}

static void explain_bf16(const sweep_plan *plan, int64_t kept_vectors, text *out) {
    (void)kept_vectors;
    explain_boxes(plan, out);
    text_add(out, "src and dst: in place; the weights are widened to f32\n");
    explain_strips(out, &plan->view, "bf16_depthwise");
    epilogue_explain(&plan->epilogue, out);
}

const sweep_algorithm BY_STRIPS = {DRUPE_ALLOW_STRIPS,
                                   fits_strips,
                                   plan_strips,
                                   EXPLAINER(explain),
                                   .sweep_box = sweep_slabs,
                                   .multiply = multiply_strips,
                                   unstage_slab};

const sweep_algorithm BF16_BY_STRIPS = {DRUPE_ALLOW_NARROW_DEPTHWISE,
                                        fits_strips,
                                        plan_bf16_strips,
                                        EXPLAINER(explain_bf16),
                                        .sweep_box = sweep_slabs,
                                        .multiply = multiply_bf16_strips,
                                        unstage_slab};
