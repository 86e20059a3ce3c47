/* The steps of planning that the algorithms for narrow weights share. */
#include <string.h>

#include "ops/conv/narrow/narrow.h"
#include "primitive/narrow.h"

static void add_args(drupe_primitive *primitive, const conv_problem *problem) {
    if (problem->weights.dtype != DRUPE_I8) return;
    drupe_md md = conv_bias_md(problem);
    if (problem->dst.dtype != DRUPE_I32)
        primitive_add_arg(primitive, DRUPE_ARG_SCALE, ARG_INPUT | ARG_OPTIONAL, &md);
    if (!problem->types.src_zero_point_is_arg) return;
    if (problem->groups == 1 && kernel_taps(problem->axes) == 1) {
        md.dtype = DRUPE_I32;
        primitive_add_arg(primitive, DRUPE_ARG_COLUMN_SUMS, ARG_INPUT | ARG_OPTIONAL, &md);
    }
    md_init(&md, "src_zero_point", 1, (int64_t[]){1}, DRUPE_I32, "a");
    primitive_add_arg(primitive, DRUPE_ARG_SRC_ZERO_POINT, ARG_INPUT, &md);
    md.dtype = DRUPE_F32;
    if (problem->dst.dtype != DRUPE_I32)
        primitive_add_arg(primitive, DRUPE_ARG_SRC_SCALE, ARG_INPUT | ARG_OPTIONAL, &md);
}

/* A single tap with a stride is a pointwise axis of a view that skips inputs. */
static void skip_unseen_inputs(conv_view *view) {
    for (int j = 0; j < PIXEL_AXES && !view->src.block_count; j++) {
        conv_axis *axis = &view->axes[j];
        if (axis->taps > 1 || axis->transposed || axis->pad ||
            (axis->out - 1) * axis->stride >= axis->in)
            continue;
        int along = tensor_axis(j);
        view->src.strides[along] *= axis->stride;
        view->src.dims[along] = view->src.padded_dims[along] = axis->out;
        *axis = pointwise_axis(axis->out);
    }
}

drupe_status narrow_accept(sweep_plan *plan, const conv_problem *problem) {
    if (!(problem->allowed & DRUPE_ALLOW_NARROW))
        return fail(
            DRUPE_UNSUPPORTED,
            "algorithm: with weights of %s, it is DRUPE_ALGORITHM_DIRECT or DRUPE_ALGORITHM_AUTO",
            dtype_name(problem->weights.dtype));
    if (problem->dst.dtype == DRUPE_I32)
        REQUIRE(!problem->bias && !plan->epilogue.count,
                "%s: an i32 dst holds the sums themselves; leave it out, or ask for f32",
                problem->bias ? "bias" : "post_ops");
    TRY(check_sums_fit(&problem->types, problem->src.dtype,
                       problem->ic * kernel_taps(problem->axes)));
    add_args(plan->owner, problem);
    plan->types = problem->types;
    plan->narrow = (narrow_plan){.merged = 1, .flat_taps = 1, .taps = kernel_taps(problem->axes)};
    skip_unseen_inputs(&plan->view);
    return DRUPE_OK;
}

gemm_kind dense_kind(const conv_view *view) {
    enum { FEW_ROWS = 24 };
    return gemm_narrow(view->cpu, view->src.dtype, view->weights.dtype,
                       output_pixels(view->axes) < FEW_ROWS);
}

int choose_panel(const gemm_kind *kind, int64_t rows) {
    enum { ENOUGH_SUMS = 9 }; /* with fewer, a tile waits for its loads or its latencies */
    int vectors = SLAB_VECTORS;
    while (vectors > 2 &&
           gemm_tallest(kind, vectors) < min64(max64(rows, 1), div_up(ENOUGH_SUMS, vectors)))
        vectors--;
    return vectors;
}

void stage_padding(sweep_plan *plan, int j) {
    conv_axis *axis = &plan->view.axes[j];
    plan->narrow.staged_padding[j] = axis->pad;
    axis->pad = 0;
    axis->in = max64(axis->out - 1, 0) * axis->stride + (axis->taps - 1) * axis->dilation + 1;
}

void route_src(sweep_plan *plan, bool staged, int64_t pixel_bytes) {
    plan->src = input_in_place(&plan->view.src, plan->view.axes);
    plan->src.staged = staged, plan->src.pixel_bytes = pixel_bytes;
    plan->src.at.block = UNBLOCKED;
}

double staged_pixels(const sweep_plan *plan) {
    double pixels = 1;
    for (int j = 0; j < PIXEL_AXES; j++)
        pixels *= (double)axis_span(&plan->src.axes[j], plan->box.size[j]);
    return pixels;
}

void choose_box(sweep_plan *plan, int64_t pixels, int64_t bytes) {
    for (;; pixels = pixels * 3 / 4) {
        plan->blocking.pixels = pixels;
        plan->box = largest_box(plan->view.axes, pixels);
        if (pixels == 1 || !plan->src.staged ||
            staged_pixels(plan) * plan->src.pixel_bytes <= bytes)
            return;
    }
}

void complete_narrow(sweep_plan *plan, const char *name) {
    const double TOO_MANY = 0x1p46; /* for any allocation */
    plan->route = DST_FROM_SUMS, plan->run = UNBLOCKED;
    plan->slab_vectors = slab_bytes(plan) / (plan->view.channels.lanes * ELEMENT);
    if (plan->src.staged) { /* with room for a last step to overrun */
        double elements = (staged_pixels(plan) + ELEMENT) * plan->src.pixel_bytes / ELEMENT + 1;
        plan->src.stage_elements = (int64_t)(elements < TOO_MANY ? elements : TOO_MANY);
    }
    results_plan(plan);
    keep_tables(plan);
    strcat(strcat(plan->owner->impl, ":"), name);
}

void open_narrow(sweeper *s, scratch_area *scratch, int64_t channels) {
    const sweep_plan *plan = s->plan;
    const conv_view *view = &plan->view;
    const gemm_kind *kind = &view->channels.kind;
    s->packed = prepared_layout(plan);
    s->narrow.gathered_addend = area_take(scratch, plan->box.pixels, slab_bytes(plan));
    if (plan->src.staged && !has_channel_rows(&view->src))
        s->narrow.gathered_src = area_take(scratch, (int64_t)staged_pixels(plan),
                                           channels * dtype_size(view->src.dtype));
    if (!s->data) return;
    s->narrow.zero_point = plan->types.src_zero_point_is_arg
                               ? *(const int32_t *)s->data[DRUPE_ARG_SRC_ZERO_POINT]
                               : plan->types.src_zero_point;
    if (kind->a == CONVERT_SHIFTED) s->narrow.zero_point -= INT8_MIN;
    if (plan->src.staged && plan->narrow.matrix_bytes > view->channels.depth * kind->a_size)
        memset(s->src.stage, zero_byte(s),
               plan->src.stage_elements * ELEMENT); /* for the ends of the runs */
}

void explain_narrow(const sweep_plan *plan, const char *name, text *out) {
    text_add(out,
             "algorithm: %s, with sums of %s\n"
             "loops: boxes of up to " I64 " pixels, then slabs of up to %d channels\nsrc: %s\n",
             name, dtype_name(plan->view.channels.kind.sums), plan->box.pixels,
             SLAB_VECTORS * plan->view.channels.lanes,
             plan->src.staged ? "staged a box at a time" : "read in place");
}
