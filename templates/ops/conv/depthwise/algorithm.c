/* The sweep on the strip kernels. */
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

static bool plan_strips(sweep_plan *plan) {
    const conv_view *view = &plan->view;
    if (!suits_strips(view, view->backend->f32_depthwise) && !turn_upright(plan)) return false;
    /* Pointwise rows have been folded into one, of which a band may be less than a strip. */
    if (plan->in_parts && axis_is_pointwise(&view->axes[LAST_AXIS])) return false;
    plan->in_phases = true;
    plan->fetches_boxes = strips_fetch(view);
    route_dst(plan, false); /* strips overlap, and would add an addend twice */
    /* Halves of a line that are streamed apart can be several times slower. */
    plan->streams = view->channels.lanes * ELEMENT == CACHE_LINE && should_stream(plan);
    plan->blocking = (conv_blocking){strip_vectors(view),
                                     strip_box(view, epilogue_has_steps(&plan->epilogue)), 1};
    complete_nest(plan, !src_works_in_place(view), least_strip_box(view->axes));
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
    return DEPTHWISE_STRIP *
           max64(view->cpu->budget.l1_panel / (pixels * rows->columns * ELEMENT), 1);
}

static void multiply_strips(sweeper *s, const panel *part, const chunk *reduced, char *c) {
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
            run_strips(view->backend->f32_depthwise, view, args, rows);
            some.in += some.outs * some.in_per_out;
            args.a = (const char *)args.a + some.outs * some.in_per_out * args.a_pixel;
            args.c = (char *)args.c + some.outs * some.out_step * args.c_pixel;
        }
    }
}

static void explain(const sweep_plan *plan, int64_t kept_vectors, text *out) {
    tile_shape strip = explain_boxes(plan, out);
    strip.rows = DEPTHWISE_STRIP;
    explain_slabs(plan, out);
    explain_panels(plan, kept_vectors, strip, "strip", out);
    explain_strips(out, &plan->view, "f32_depthwise");
    epilogue_explain(&plan->epilogue, out);
}

const sweep_algorithm BY_STRIPS = {DRUPE_ALLOW_STRIPS,
                                   fits_strips,
                                   plan_strips,
                                   EXPLAINER(explain),
                                   .sweep_box = sweep_slabs,
                                   .multiply = multiply_strips,
                                   unstage_slab};
