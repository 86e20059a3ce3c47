/* The backward weights primitive. Its loop nest is in gradient.c. */
#include "ops/conv/depthwise/strips.h"
#include "ops/conv/explain.h"
#include "ops/conv/forward.h"
#include "ops/conv/gradient/gradient.h"
#include "ops/conv/training/training.h"

typedef struct {
    drupe_primitive base;
    conv_problem problem;
    gradient_plan plans[MOST_GRADIENT_PLANS];
    int plan_count;
    const correlating_plan *training; /* or NULL */
} conv_backward_weights;

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const conv_backward_weights *self = (const conv_backward_weights *)base;
    bool done = false;
    if (self->training) TRY(correlating_run(self->training, data, &done));
    return done ? DRUPE_OK : gradient_run(self->plans, self->plan_count, data);
}

static void describe(const drupe_primitive *base, text *out) {
    conv_describe(&((const conv_backward_weights *)base)->problem, out);
}

/* The largest of `parts` parts of `count`, as a share of it. */
static double largest_share(int64_t count, int parts) {
    return count ? (double)div_up(count, parts) / (double)count : 1.0 / parts;
}

static void add_balance(text *out, double share, int threads) {
    text_add(out, "; the busiest has %.2f times an even share\n", share * threads);
}

void gradient_explain(const gradient_plan *plan, text *out) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    int64_t taps = kernel_taps(view->axes), pixels = output_pixels(view->axes) / plan->shares;
    pixel_box box =
        pixels ? first_box(view->axes, (range){0, pixels}, plan->box_pixels) : plan->box;
    int64_t slab = even_piece(channels->vectors, plan->slab_vectors);
    tile_shape tile = first_tile(channels, plan->slab_depth * (plan->cut == CUT_BY_TAP ? 1 : taps),
                                 slab, plan->vectors);
    int64_t columns = min64(tile.columns, channels->columns);

    if (plan->swapped) text_add(out, "swapped: input and output channels change places below\n");
    explain_problem(out, view);
    text_add(out,
             "  for each of %d share(s) of the pixels, whose sums are then added in order\n"
             "    for each slab of " I64 " input channels by " I64 " columns (the L2 tile)\n"
             "      for each box of ",
             plan->shares, plan->slab_depth, slab * channels->lanes);
    explain_sizes(out, view->axes, box.size);
    text_add(out,
             " pixels\n        for each panel of " I64
             " columns (the L1 tile)\n          for each %s\ntiles:\n",
             tile.columns, plan->strips ? "strip of pixels" : "tile of taps and input channels");
    explain_weights(out, plan->in_place ? "gradient slab, in place" : "gradient slab, packed", view,
                    slab, plan->slab_depth);
    explain_input(out, plan->swapped ? "diff_dst box" : "src box", view, &plan->src, &box,
                  plan->slab_depth * (channels->lanewise ? columns : 1));
    explain_input(out, plan->swapped ? "src panel" : "diff_dst panel", view, &plan->diff_dst, &box,
                  columns * channels->layers);
    if (plan->strips) explain_strips(out, view, "f32_depthwise_gradient");
    else
        explain_gemm(out, view, tile, box.size[LAST_AXIS], box.pixels / box.size[LAST_AXIS],
                     !plan->src.staged && plan->src.at.pixel[LAST_AXIS] == ELEMENT &&
                         view->axes[LAST_AXIS].stride == 1,
                     plan->diff_dst.staged && channels->layers == 1);

    gradient_split split = gradient_share(plan);
    text_add(out, "threads: %d = %d over shares x %d over output channels x %d over input channels",
             gradient_parts(split), split.share_parts, split.vector_parts, split.depth_parts);
    add_balance(out,
                largest_share(plan->shares, split.share_parts) *
                    largest_share(channels->matrices * channels->vectors, split.vector_parts) *
                    largest_share(channels->depth, split.depth_parts),
                gradient_parts(split));
    text_add(out, "scratch: " I64 " bytes per thread, and " I64 " for the shares' sums\n",
             gradient_thread_scratch(plan), gradient_sums_scratch(plan));
}

static void explain(const drupe_primitive *base, text *out) {
    const conv_backward_weights *self = (const conv_backward_weights *)base;
    if (self->training) correlating_explain(self->training, out);
    for (int i = 0; i < self->plan_count; i++) {
        if (i) text_add(out, "-- then the bias alone\n");
        gradient_explain(&self->plans[i], out);
    }
}

static const primitive_class backward_weights_class = {"conv_backward_weights", run, describe,
                                                       explain};

drupe_status drupe_conv_backward_weights_create(drupe_primitive **out,
                                                const drupe_primitive *forward, int accumulate) {
    const conv_problem *problem;
    if (out) *out = NULL;
    TRY(conv_problem_of(forward, &problem));
    TRY(primitive_new(out, &backward_weights_class, sizeof(conv_backward_weights), 4));
    conv_backward_weights *self = (conv_backward_weights *)*out;
    self->base.backend = forward->backend;
    self->problem = *problem;
    int role = accumulate ? ARG_INPUT | ARG_OUTPUT : ARG_OUTPUT;
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT, &problem->src);
    primitive_add_arg(*out, DRUPE_ARG_DIFF_DST, ARG_INPUT, &problem->dst);
    primitive_add_arg(*out, DRUPE_ARG_DIFF_WEIGHTS, role,
                      drupe_query_md(forward, DRUPE_ARG_WEIGHTS));
    if (problem->bias) {
        drupe_md bias = conv_bias_md(problem);
        primitive_add_arg(*out, DRUPE_ARG_DIFF_BIAS, role, &bias);
    }
    self->plan_count = gradient_plans_init(self->plans, problem, accumulate);
    name_after_kind(*out, &self->plans[0].view);
    return primitive_finish(out, correlating_plan_new(&self->training, *out, problem, self->plans));
}
