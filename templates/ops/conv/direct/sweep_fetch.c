/* What a sweeper has the kernels fetch into L2: its next box, and its next panel of weights. */
#include "ops/conv/direct/sweeper.h"
#include "tensor/fixed.h"

/* About how many turns the kernels' loops make. */
static int64_t count_turns(const sweep_plan *plan, int64_t pixels, int64_t vectors, int64_t depth) {
    int width = (int)min64(min64(vectors, plan->view.channels.vectors), plan->blocking.vectors);
    return (vectors == width ? 1 : div_up(vectors, width)) *
           gemm_turns(&plan->view.channels.kind, pixels, width,
                      plan->products * depth / (plan->view.channels.kind.fixed ? 2 : 1));
}

void pace_activations(sweeper *s, int64_t bytes, int64_t pixels, int64_t vectors) {
    s->activation_regions = s->ahead.count;
    s->activations_step = div_up(bytes, count_turns(s->plan, pixels, vectors, s->plan->steps));
}

void prefetch_next_box(sweeper *s, range vectors) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    if (!plan->fetches_boxes || plan->in_phases) return; /* strips fetch for themselves */
    int64_t bytes = s->ahead.count = 0;
    if (s->later.begin < s->later.end) {
        pixel_box next = first_box(plan->view.axes, s->later, plan->blocking.pixels);
        panel first = first_panel(channels, vectors, 1);
        panel last = first_panel(channels, (range){vectors.end - 1, vectors.end}, 1);
        range depth = {0, channels->depth};
        range ins = {input_channels(channels, &first, depth).begin,
                     input_channels(channels, &last, depth).end};
        range outs = {output_channels(channels, &first).begin,
                      output_channels(channels, &last).end};
        bool one_chunk = plan->blocking.channels >= plan->steps;
        /* A box that is sized by its inputs may have too many outputs to keep. */
        int64_t size = dtype_size(plan->view.dst.dtype);
        if (next.pixels * (outs.end - outs.begin) * size <= plan->view.cpu->budget.box) {
            const post_step *adding = plan->epilogue.adding;
            if (adding && adding->arg != DRUPE_ARG_DST)
                bytes += fetch_box(&s->ahead, &adding->operand, s->data[adding->arg], &next, outs);
            if (!plan->streams || !one_chunk)
                bytes += fetch_box(&s->ahead, &plan->view.dst, s->dst, &next, outs);
        }
        if (one_chunk) bytes += fetch_inputs(&s->ahead, &s->src, &next, ins);
    }
    pace_activations(s, bytes, s->box.pixels, vectors.end - vectors.begin);
}

/* The elements from the first to the last of some indices along an axis. */
static int64_t reach(const drupe_md *md, int axis, int64_t begin, int64_t end) {
    return md_axis_offset(md, axis, end - 1) - md_axis_offset(md, axis, begin);
}

static bool depth_is_blocked(const drupe_md *md) {
    return md->block_count == 1 && md->blocks[0].axis == DEPTH_AXIS;
}

/* Lists each vector of the panel that is about one run of memory. */
static int64_t fetch_weights(sweeper *s, const panel *part, range depth) {
    const conv_view *view = &s->plan->view;
    const drupe_md *md = &view->weights;
    int64_t bytes = 0, lanes = view->channels.lanes;
    int64_t corner =
        md_axis_offset(md, OUTER_AXIS, part->matrix) + md_axis_offset(md, DEPTH_AXIS, depth.begin);
    int64_t span = reach(md, DEPTH_AXIS, depth.begin, depth.end) + 1;
    for (int axis = TAP_AXIS; axis < WEIGHTS_AXES; axis++)
        span += reach(md, axis, 0, md->dims[axis]);
    int64_t useful = lanes * (depth.end - depth.begin) * kernel_taps(view->axes);
    for (int64_t v = part->vectors - 1; v >= 0; v--) {
        int64_t column = part->column + v * lanes;
        int64_t length =
            span + reach(md, COLUMN_AXIS, column, min64(column + lanes, md->dims[COLUMN_AXIS]));
        if (length > 2 * useful) break;
        const float *first =
            (const float *)s->weights + corner + md_axis_offset(md, COLUMN_AXIS, column);
        bytes += fetch_later(&s->ahead, first, length * ELEMENT, 1, 0);
    }
    if (bytes || !depth_is_blocked(md) || kernel_taps(view->axes) > 1) return bytes;

    /* Backward data finds its panel in a run for each block of the depth. */
    const float *first =
        (const float *)s->weights + corner + md_axis_offset(md, COLUMN_AXIS, part->column);
    return fetch_later(&s->ahead, first, part->columns * md->strides[COLUMN_AXIS] * ELEMENT,
                       div_up(depth.end - depth.begin, md->blocks[0].size),
                       md->strides[DEPTH_AXIS] * ELEMENT);
}

/* Narrow weights that lie packed have a run for each vector and tap. */
static int64_t fetch_narrow_weights(sweeper *s, const panel *part, range steps) {
    const sweep_plan *plan = s->plan;
    if (plan->packs_weights) return 0;
    int64_t step = given_step_bytes(&plan->view), tap = plan->steps * step,
            taps = plan->narrow.taps;
    return fetch_later(&s->ahead, s->weights + part->first_vector * taps * tap + steps.begin * step,
                       (steps.end - steps.begin) * step, part->vectors * taps, tap);
}

static int64_t fetch_rounded_weights(sweeper *s, const panel *part) {
    const sweep_plan *plan = s->plan;
    int64_t bytes = fixed_vector_bytes(plan->view.channels.lanes, plan->products * plan->steps);
    return fetch_later(&s->ahead, s->weights + part->first_vector * bytes, part->vectors * bytes, 1,
                       0);
}

void prefetch_weights(sweeper *s, const panel *next, range next_depth, int64_t depth) {
    int64_t bytes = s->plan->route == DST_FROM_SUMS     ? fetch_narrow_weights(s, next, next_depth)
                    : s->plan->view.channels.kind.fixed ? fetch_rounded_weights(s, next)
                                                        : fetch_weights(s, next, next_depth);
    s->ahead.step += div_up(bytes, count_turns(s->plan, s->box.pixels, next->vectors, depth));
}
