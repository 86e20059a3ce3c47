/* Brings panels of weights to the kernels: [vector][tap][step][lane][the terms of a step]. */
#include <string.h>

#include "ops/conv/narrow/worker.h"
#include "tensor/convert.h"
#include "tensor/copy.h"

static int64_t step_elements(const narrow_plan *plan) {
    return plan->view.channels.lanes * plan->view.channels.kind.k_pack;
}

int64_t step_bytes(const narrow_plan *plan) {
    return step_elements(plan) * plan->forms.weights_size;
}

int64_t tap_bytes(const narrow_plan *plan) {
    return (plan->packs || plan->widens ? plan->chunk : plan->steps) * step_bytes(plan);
}

/* Gives the taps dense strides, from `stride` up, and returns the stride of all. A flat row of taps
 * is left as it is. */
static int64_t stride_taps(const narrow_plan *plan, drupe_md *md, int64_t stride) {
    for (int j = LAST_AXIS - (plan->flat_taps > 1); j >= 0; j--) {
        md->strides[TAP_AXIS + j] = stride;
        stride *= plan->view.axes[j].taps;
    }
    return stride;
}

static drupe_md packed_layout(const narrow_plan *plan, int64_t steps) {
    const channel_plan *channels = &plan->view.channels;
    drupe_md md = {.dtype = plan->view.weights.dtype,
                   .ndims = WEIGHTS_AXES,
                   .block_count = 1 + (channels->kind.k_pack > 1),
                   .blocks = {{COLUMN_AXIS, channels->lanes}, {DEPTH_AXIS, channels->kind.k_pack}}};
    md.strides[DEPTH_AXIS] = step_elements(plan);
    md.strides[COLUMN_AXIS] = stride_taps(plan, &md, steps * step_elements(plan));
    md.strides[OUTER_AXIS] = md.strides[COLUMN_AXIS] * channels->vectors;
    return md;
}

bool weights_lie_packed(const narrow_plan *plan) {
    const drupe_md *given = &plan->view.weights, packed = packed_layout(plan, plan->steps);
    if (plan->merged > 1 || plan->flat_taps > 1 || given->block_count != packed.block_count)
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

void weights_open(narrow_worker *w, scratch_area *scratch) {
    const narrow_plan *plan = w->plan;
    const channel_plan *channels = &plan->view.channels;
    int64_t all = channels->matrices * channels->vectors,
            size = dtype_size(plan->view.weights.dtype);
    int64_t held = plan->keeps_weights ? all : SLAB_VECTORS;
    int64_t elements = plan->taps * plan->chunk * step_elements(plan); /* of a vector */
    if (plan->merged > 1 || plan->flat_taps > 1)
        w->plain = area_take(scratch, SLAB_VECTORS, elements * size);
    if (plan->packs && plan->widens) w->packed = area_take(scratch, SLAB_VECTORS, elements * size);
    if (plan->packs || plan->widens)
        w->prepared = area_take(scratch, held, elements * plan->forms.weights_size);
    if (plan->keeps_weights) w->is_ready = area_take(scratch, all, sizeof(bool));
    if (!plan->compensates) return;
    w->tap_sums = area_take(scratch, held * plan->taps, channels->lanes * ELEMENT);
    w->zero_points = area_take(scratch, plan->chunk, ELEMENT);
    if (w->zero_points) memset(w->zero_points, w->zero_point, plan->chunk * ELEMENT);
}

/* Writes out a panel whose matrix is not one of the tensor's: with groups along its diagonal, or
 * with a row of taps as its depth. Returns its layout, with whole steps. */
static drupe_md spell_out(narrow_worker *w, const panel *part) {
    const narrow_plan *plan = w->plan;
    const drupe_md *given = &plan->view.weights;
    drupe_md plain = {.dtype = given->dtype, .ndims = WEIGHTS_AXES, .strides[DEPTH_AXIS] = 1};
    plain.strides[TAP_AXIS + LAST_AXIS] = plan->view.channels.depth;
    int64_t column = stride_taps(plan, &plain, plan->steps * plan->view.channels.kind.k_pack);
    plain.strides[COLUMN_AXIS] = column;
    plain.strides[OUTER_AXIS] = given->dims[COLUMN_AXIS] * column + given->dims[DEPTH_AXIS];
    memset(w->plain, 0, part->columns * column * dtype_size(given->dtype));

    int64_t origin[WEIGHTS_AXES] = {part->matrix * plan->merged, part->column},
            extent[WEIGHTS_AXES];
    memcpy(extent, given->dims, sizeof extent);
    extent[OUTER_AXIS] = plan->merged, extent[COLUMN_AXIS] = part->columns / plan->merged;
    copy_box(plan->view.backend, extent, given, w->data[DRUPE_ARG_WEIGHTS], origin, &plain,
             w->plain, NULL);
    return plain;
}

static void pack_panel(narrow_worker *w, const panel *part, range steps, char *to) {
    const narrow_plan *plan = w->plan;
    const conv_view *view = &plan->view;
    int64_t k_pack = view->channels.kind.k_pack, depth = (steps.end - steps.begin) * k_pack;
    int64_t origin[WEIGHTS_AXES] = {part->matrix, part->column, steps.begin * k_pack};
    int64_t extent[WEIGHTS_AXES] = {1, part->columns, depth};
    for (int j = 0; j < PIXEL_AXES; j++) extent[TAP_AXIS + j] = view->axes[j].taps;
    drupe_md packed = packed_layout(plan, plan->chunk);
    if (w->plain) {
        drupe_md plain = spell_out(w, part);
        extent[TAP_AXIS + LAST_AXIS] /= plan->flat_taps;
        copy_box(view->backend, extent, &plain, w->plain, NULL, &packed, to, NULL);
        return;
    }
    extent[DEPTH_AXIS] = min64(depth, view->channels.depth - origin[DEPTH_AXIS]);
    if (extent[DEPTH_AXIS] < depth)
        memset(to, 0, part->vectors * packed.strides[COLUMN_AXIS] * dtype_size(packed.dtype));
    copy_box(view->backend, extent, &view->weights, w->data[DRUPE_ARG_WEIGHTS], origin, &packed, to,
             NULL);
}

static const char *in_place(const narrow_worker *w, const panel *part, range steps, int64_t *tap) {
    const narrow_plan *plan = w->plan;
    int64_t step = step_elements(plan) * dtype_size(plan->view.weights.dtype);
    *tap = plan->steps * step;
    return (const char *)w->data[DRUPE_ARG_WEIGHTS] + part->first_vector * plan->taps * *tap +
           steps.begin * step;
}

const char *packed_panel(narrow_worker *w, const panel *part, range steps, int64_t *tap) {
    const narrow_plan *plan = w->plan;
    if (!plan->packs) return in_place(w, part, steps, tap);
    *tap = plan->chunk * step_elements(plan) * dtype_size(plan->view.weights.dtype);
    pack_panel(w, part, steps, w->packed);
    return w->packed;
}

/* VNNI multiplies src as it is, so what its zero point adds to the sums must be taken off. That
 * depends on which taps a pixel sees. A row of zero points finds each tap's share. */
static void sum_taps(const narrow_worker *w, const panel *part, range steps,
                     const weights_panel *b) {
    const narrow_plan *plan = w->plan;
    int lanes = plan->view.channels.lanes;
    if (w->column_sums) { /* there is one tap, and the first chunk takes the share of all */
        uint32_t *shares = (uint32_t *)b->tap_sums, zero_point = steps.begin ? 0 : w->zero_point;
        const uint32_t *sums = w->column_sums + part->column;
        for (int64_t j = 0; j < part->columns; j++) shares[j] = zero_point * sums[j];
        return;
    }
    for (int64_t tap = 0; tap < plan->taps; tap++)
        gemm_multiply(
            &plan->view.channels.kind,
            &(gemm_product){1, part->vectors * lanes, steps.end - steps.begin,
                            .a = {w->zero_points, .step = ELEMENT},
                            .b = {b->data + tap * tap_bytes(plan), step_bytes(plan), b->vector},
                            .c = {(void *)(b->tap_sums + tap * lanes),
                                  .vector = plan->taps * lanes * ELEMENT}});
}

bool needs_preparing(narrow_worker *w, int64_t first_vector, int64_t count) {
    if (!memchr(w->is_ready + first_vector, false, count)) return false;
    memset(w->is_ready + first_vector, true, count);
    return true;
}

weights_panel prepare_panel(narrow_worker *w, const panel *part, range steps) {
    const narrow_plan *plan = w->plan;
    int64_t place = plan->keeps_weights ? part->first_vector : 0, tap;
    weights_panel b = {.vector = plan->taps * tap_bytes(plan)};
    char *prepared = w->prepared ? w->prepared + place * b.vector : NULL;
    b.data = prepared ? prepared : in_place(w, part, steps, &tap);
    if (plan->compensates && w->zero_point)
        b.tap_sums = w->tap_sums + place * plan->taps * plan->view.channels.lanes;
    if (plan->keeps_weights && !needs_preparing(w, place, part->vectors)) return b;
    if (steps.end == steps.begin) return b;
    if (plan->widens) {
        convert_args args = {.from = packed_panel(w, part, steps, &tap),
                             .to = prepared,
                             .length = (steps.end - steps.begin) * step_elements(plan),
                             .rows = part->vectors * plan->taps,
                             .to_row = tap_bytes(plan)};
        args.from_row = tap;
        convert_rows(plan->view.backend, plan->view.weights.dtype, plan->forms.weights, &args);
    } else if (plan->packs) {
        pack_panel(w, part, steps, prepared);
    }
    if (b.tap_sums) sum_taps(w, part, steps, &b);
    return b;
}

static void foresee_panel(narrow_worker *w, const panel *part, range steps, int64_t turns) {
    const narrow_plan *plan = w->plan;
    if (plan->packs || steps.end == steps.begin) return;
    int64_t tap;
    const char *first = in_place(w, part, steps, &tap);
    int64_t bytes = fetch_later(&w->ahead, first, (steps.end - steps.begin) * (tap / plan->steps),
                                part->vectors * plan->taps, tap);
    w->ahead.step = div_up(bytes, turns);
}

static range chunk_from(const narrow_plan *plan, int64_t step) {
    return (range){step, min64(step + plan->chunk, plan->steps)};
}

/* The first panel of `left`, within the slab that ends at `slab_end`, or else the next one. */
static panel next_panel(const narrow_plan *plan, range left, int64_t slab_end) {
    const channel_plan *channels = &plan->view.channels;
    if (left.begin == slab_end) slab_end = first_slab(channels, left).vectors.end;
    return first_panel(channels, (range){left.begin, slab_end}, plan->panel_vectors);
}

void multiply_slab(narrow_worker *w, const pixel_box *box, const slab *whole, int64_t last_vector,
                   int64_t rows, chunk_product multiply) {
    const narrow_plan *plan = w->plan;
    const channel_plan *channels = &plan->view.channels;
    for (range left = {whole->vectors.begin, last_vector}; left.begin < whole->vectors.end;) {
        panel part = next_panel(plan, left, whole->vectors.end);
        int64_t column = (left.begin - whole->vectors.begin) * channels->lanes;
        left.begin += part.vectors;
        range steps = {0};
        do {
            steps = chunk_from(plan, steps.end);
            bool is_last = steps.end == plan->steps;
            if (rows && (!is_last || left.begin < left.end)) {
                panel next = is_last ? next_panel(plan, left, whole->vectors.end) : part;
                foresee_panel(w, &next, chunk_from(plan, is_last ? 0 : steps.end),
                              gemm_turns(&channels->kind, rows, part.vectors,
                                         plan->taps * (steps.end - steps.begin)));
            }
            multiply(w, box, &part, steps, column);
            if (rows) w->ahead.count = 0;
        } while (steps.end < plan->steps);
    }
}
