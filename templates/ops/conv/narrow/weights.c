/* Brings panels of weights to the kernels: [vector][tap][step][lane][the terms of a step]. */
#include <string.h>

#include "ops/conv/narrow/narrow.h"
#include "tensor/copy.h"

static int64_t step_elements(const sweep_plan *plan) {
    return plan->view.channels.lanes * plan->view.channels.kind.k_pack;
}

static drupe_md packed_layout(const sweep_plan *plan, int64_t steps) {
    int64_t k_pack = plan->view.channels.kind.k_pack;
    drupe_md md = packed_weights(&plan->view.channels, plan->view.axes, steps * k_pack);
    md.dtype = plan->view.weights.dtype;
    md.strides[DEPTH_AXIS] *= k_pack;
    md.blocks[1].axis = DEPTH_AXIS, md.blocks[1].size = k_pack;
    md.block_count += k_pack > 1;
    return md;
}

drupe_md prepared_layout(const sweep_plan *plan) {
    channel_plan words = plan->view.channels;
    words.lanes = (int)(step_bytes(plan) / ELEMENT);
    return packed_weights(&words, plan->view.axes, tap_bytes(plan) / step_bytes(plan));
}

bool weights_lie_packed(const sweep_plan *plan) {
    const drupe_md *given = &plan->view.weights, packed = packed_layout(plan, plan->steps);
    if (plan->narrow.merged > 1 || plan->narrow.flat_taps > 1 ||
        given->block_count != packed.block_count)
        return false;
    int64_t block[WEIGHTS_AXES] = {1, 1, 1, 1, 1, 1, 1};
    for (int b = 0; b < packed.block_count; b++) {
        if (given->blocks[b].axis != packed.blocks[b].axis ||
            given->blocks[b].size != packed.blocks[b].size)
            return false;
        block[packed.blocks[b].axis] = packed.blocks[b].size;
    }
    for (int axis = 0; axis < WEIGHTS_AXES; axis++)
        if (given->dims[axis] > block[axis] && given->strides[axis] != packed.strides[axis])
            return false;
    return true;
}

void weights_open(sweeper *s, scratch_area *scratch) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    int64_t all = channels->matrices * channels->vectors,
            size = dtype_size(plan->view.weights.dtype);
    int64_t held = plan->narrow.keeps_weights ? all : SLAB_VECTORS;
    int64_t elements =
        plan->narrow.taps * plan->blocking.channels * step_elements(plan); /* of a vector */
    if (plan->narrow.merged > 1 || plan->narrow.flat_taps > 1)
        s->narrow.plain = area_take(scratch, SLAB_VECTORS, elements * size);
    if (plan->packs_weights && plan->narrow.widens)
        s->narrow.unwidened = area_take(scratch, SLAB_VECTORS, elements * size);
    if (plan->packs_weights || plan->narrow.widens)
        s->pack = area_take(scratch, held, elements * plan->view.channels.kind.b_size);
    if (!plan->narrow.compensates) return;
    s->narrow.tap_sums = area_take(scratch, held * plan->narrow.taps, channels->lanes * ELEMENT);
    s->narrow.zero_points = area_take(scratch, plan->blocking.channels, ELEMENT);
    if (s->narrow.zero_points)
        memset(s->narrow.zero_points, s->narrow.zero_point, plan->blocking.channels * ELEMENT);
}

/* Writes out a panel whose matrix is not one of the tensor's: with groups along its diagonal, or
 * with a row of taps as its depth. Returns its layout, with whole steps. */
static drupe_md expand_panel(sweeper *s, const panel *part) {
    const sweep_plan *plan = s->plan;
    const drupe_md *given = &plan->view.weights;
    drupe_md plain = {.dtype = given->dtype, .ndims = WEIGHTS_AXES, .strides[DEPTH_AXIS] = 1};
    int64_t column = plan->steps * plan->view.channels.kind.k_pack;
    for (int j = LAST_AXIS; j >= 0; column *= plan->view.axes[j--].taps)
        plain.strides[TAP_AXIS + j] = column;
    if (plan->narrow.flat_taps > 1) plain.strides[TAP_AXIS + LAST_AXIS] = plan->view.channels.depth;
    plain.strides[COLUMN_AXIS] = column;
    plain.strides[OUTER_AXIS] = given->dims[COLUMN_AXIS] * column + given->dims[DEPTH_AXIS];
    memset(s->narrow.plain, 0, part->columns * column * dtype_size(given->dtype));

    int64_t origin[WEIGHTS_AXES] = {part->matrix * plan->narrow.merged, part->column},
            extent[WEIGHTS_AXES];
    memcpy(extent, given->dims, sizeof extent);
    extent[OUTER_AXIS] = plan->narrow.merged,
    extent[COLUMN_AXIS] = part->columns / plan->narrow.merged;
    copy_box(plan->view.backend, extent, given, s->weights, origin, &plain, s->narrow.plain, NULL);
    return plain;
}

static void pack_panel(sweeper *s, const panel *part, range steps, char *to) {
    const sweep_plan *plan = s->plan;
    const conv_view *view = &plan->view;
    drupe_md packed = packed_layout(plan, plan->blocking.channels);
    int64_t k_pack = view->channels.kind.k_pack;
    range depth = {steps.begin * k_pack, steps.end * k_pack};
    if (s->narrow.plain) {
        conv_view plain = *view;
        plain.weights = expand_panel(s, part);
        copy_panel(&plain, s->narrow.plain, &(panel){.columns = part->columns}, depth, &packed, to);
        return;
    }
    if (depth.end > view->channels.depth)
        memset(to, 0, part->vectors * packed.strides[COLUMN_AXIS] * dtype_size(packed.dtype));
    depth.end = min64(depth.end, view->channels.depth);
    copy_panel(view, s->weights, part, depth, &packed, to);
}

static const char *in_place(const sweeper *s, const panel *part, range steps, int64_t *tap) {
    const sweep_plan *plan = s->plan;
    int64_t step = given_step_bytes(&plan->view);
    *tap = plan->steps * step;
    return (const char *)s->weights + part->first_vector * plan->narrow.taps * *tap +
           steps.begin * step;
}

const char *packed_panel(sweeper *s, const panel *part, range steps, int64_t *tap) {
    const sweep_plan *plan = s->plan;
    if (!plan->packs_weights) return in_place(s, part, steps, tap);
    *tap = plan->blocking.channels * given_step_bytes(&plan->view);
    pack_panel(s, part, steps, s->narrow.unwidened);
    return s->narrow.unwidened;
}

/* VNNI multiplies src as it is, so what its zero point adds to the sums must be taken off. That
 * depends on which taps a pixel sees. A row of zero points finds each tap's share. */
static void sum_taps(const sweeper *s, const panel *part, range steps, const weights_panel *b) {
    const sweep_plan *plan = s->plan;
    int lanes = plan->view.channels.lanes;
    const uint32_t *sums =
        plan->types.src_zero_point_is_arg ? s->data[DRUPE_ARG_COLUMN_SUMS] : NULL;
    if (sums) { /* there is one tap, and the first chunk takes the share of all */
        uint32_t *shares = (uint32_t *)b->tap_sums;
        uint32_t zero_point = steps.begin ? 0 : s->narrow.zero_point;
        for (int64_t j = 0; j < part->columns; j++) shares[j] = zero_point * sums[part->column + j];
        return;
    }
    for (int64_t tap = 0; tap < plan->narrow.taps; tap++)
        gemm_multiply(&plan->view.channels.kind,
                      &(gemm_product){1, part->vectors * lanes, steps.end - steps.begin,
                                      .a = {s->narrow.zero_points, .step = ELEMENT},
                                      .b = {b->data + tap * tap_bytes(plan), step_bytes(plan),
                                            vector_of_weights(s)},
                                      .c = {(void *)(b->tap_sums + tap * lanes),
                                            .vector = plan->narrow.taps * lanes * ELEMENT}});
}

weights_panel prepare_panel(sweeper *s, const panel *part, range steps) {
    const sweep_plan *plan = s->plan;
    int64_t place = plan->narrow.keeps_weights ? part->first_vector : 0, tap;
    const gemm_kind *kind = &plan->view.channels.kind;
    weights_panel b = {0};
    char *prepared = s->pack ? s->pack + place * vector_of_weights(s) : NULL;
    b.data = prepared ? prepared : in_place(s, part, steps, &tap);
    if (plan->narrow.compensates && s->narrow.zero_point)
        b.tap_sums = s->narrow.tap_sums + place * plan->narrow.taps * plan->view.channels.lanes;
    if (is_prepared(s, place) || steps.end == steps.begin) return b;
    if (plan->narrow.widens) {
        convert_args args = {.from = packed_panel(s, part, steps, &tap),
                             .to = prepared,
                             .length = (steps.end - steps.begin) * step_elements(plan),
                             .rows = part->vectors * plan->narrow.taps,
                             .to_row = tap_bytes(plan)};
        args.from_row = tap;
        kind->pack_b(kind, plan->view.weights.dtype, &args);
    } else if (plan->packs_weights) {
        pack_panel(s, part, steps, prepared);
    }
    if (b.tap_sums) sum_taps(s, part, steps, &b);
    return b;
}
