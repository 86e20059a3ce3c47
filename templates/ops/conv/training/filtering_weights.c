/* Finds, fetches and transforms a block of the weights. */
#include "ops/conv/training/filtering.h"
#include "ops/conv/winograd/magnitudes.h"

/* Weights below 2^20 cannot make the points of a pixel that the guard lets through overflow. */
enum { HUGE_WEIGHT = (127 + 20) * DOUBLING };

/* Finds the block's taps in the weights, or packs them. */
static void find_taps(const filtering_plan *plan, const char *weights, weights_block *block) {
    const conv_view *view = &plan->view;
    const panel *part = &block->part;
    const int64_t *strides = view->weights.strides;
    int lanes = view->channels.lanes;
    drupe_md packed;
    if (plan->packs) {
        packed = packed_weights(&view->channels, view->axes, plan->block_depth);
        strides = packed.strides;
        int64_t vector_bytes = strides[COLUMN_AXIS] * ELEMENT;
        if (part->columns % lanes)
            memset(block->packed + (part->vectors - 1) * vector_bytes, 0, vector_bytes);
        copy_panel(view, weights, part, block->depth, &packed, block->packed);
        block->taps = block->packed;
    } else {
        block->taps = weights + ELEMENT * (part->matrix * strides[OUTER_AXIS] +
                                           part->column / lanes * strides[COLUMN_AXIS] +
                                           block->depth.begin * lanes);
    }
    block->tap_vector = strides[COLUMN_AXIS] * ELEMENT;
    block->tap_stride = strides[TAP_AXIS + WIDTH_AXIS] * ELEMENT;
    if (!plan->backward) return;
    block->taps += (MOST_TILE_TAPS - 1) * block->tap_stride;
    block->tap_stride = -block->tap_stride;
}

int64_t fetch_taps(fetch_list *list, const conv_view *view, const float *weights, const panel *part,
                   range depth) {
    const drupe_md *md = &view->weights;
    int64_t counts[WEIGHTS_AXES] = {
        1, part->columns, depth.end - depth.begin, 1, 1, WINOGRAD_TAPS, WINOGRAD_TAPS};
    int64_t run = 1, rows = 1, pitch = 0;
    for (int b = 0; b < md->block_count; b++) {
        counts[md->blocks[b].axis] = div_up(counts[md->blocks[b].axis], md->blocks[b].size);
        run *= md->blocks[b].size;
    }
    for (;;) { /* through the axes, from the innermost out */
        int axis = -1;
        for (int i = 0; i < WEIGHTS_AXES; i++)
            if (counts[i] > 1 && (axis < 0 || md->strides[i] < md->strides[axis])) axis = i;
        if (axis < 0) break;
        if (rows == 1) pitch = md->strides[axis];
        if (md->strides[axis] != rows * pitch) return 0;
        *(pitch == run ? &run : &rows) *= counts[axis];
        counts[axis] = 1;
    }
    weights += md_axis_offset(md, OUTER_AXIS, part->matrix) +
               md_axis_offset(md, COLUMN_AXIS, part->column) +
               md_axis_offset(md, DEPTH_AXIS, depth.begin);
    return fetch_later(list, weights, run * ELEMENT, rows, pitch * ELEMENT);
}

void transform_weights(filtering_thread *t, const panel *part, range depth) {
    const winograd_shape *shape = &t->plan->tiles.shape;
    weights_block *block = &t->block;
    if (part->first_vector == block->part.first_vector && part->vectors == block->part.vectors &&
        depth.begin == block->depth.begin)
        return;
    block->part = *part, block->depth = depth;
    find_taps(t->plan, t->room.data[DRUPE_ARG_WEIGHTS], block);
    uint32_t largest;
    winograd_filter_args args = {
        .tap_stride = block->tap_stride,
        .point_stride = block->point_stride,
        .length = (depth.end - depth.begin) * shape->channels.lanes * ELEMENT,
        .largest = &largest,
    };
    for (int64_t v = 0; v < part->vectors; v++) {
        args.taps = block->taps + v * block->tap_vector;
        args.points = block->points + v * block->point_vector;
        shape->backend->winograd_filter(&args);
        if (largest >= HUGE_WEIGHT) t->has_huge_weight = true;
    }
}

static int64_t tap_offset(const drupe_md *md, int tap) {
    return md_axis_offset(md, TAP_AXIS + HEIGHT_AXIS, tap / WINOGRAD_TAPS) +
           md_axis_offset(md, TAP_AXIS + WIDTH_AXIS, tap % WINOGRAD_TAPS);
}

/* Whether any filter has that tap. Nearly always, the first does. */
static bool reads_tap(const drupe_md *md, const float *weights, int tap) {
    weights += tap_offset(md, tap);
    for (int64_t matrix = 0; matrix < md->dims[OUTER_AXIS]; matrix++) {
        for (int64_t column = 0; column < md->dims[COLUMN_AXIS]; column++) {
            const float *filters = weights + md_axis_offset(md, OUTER_AXIS, matrix) +
                                   md_axis_offset(md, COLUMN_AXIS, column);
            for (int64_t c = 0; c < md->dims[DEPTH_AXIS]; c++)
                if (filters[md_axis_offset(md, DEPTH_AXIS, c)] != 0) return true;
        }
    }
    return false;
}

bool reads_all_taps(const conv_view *view, const float *weights) {
    for (int tap = 0; tap < MOST_TILE_TAPS; tap++)
        if (!reads_tap(&view->weights, weights, tap)) return false;
    return true;
}

/* Raises each input channel's gauge to one output's taps. Returns false if all count as zeros. */
static bool gauge_output(const drupe_md *md, const float *filters, const int64_t *tap_at,
                         int32_t *gauges) {
    bool is_live = false;
    for (int64_t c = 0; c < md->dims[DEPTH_AXIS]; c++) {
        const float *filter = filters + md_axis_offset(md, DEPTH_AXIS, c);
        int32_t bits, largest = 0;
        for (int tap = 0; tap < MOST_TILE_TAPS; tap++) {
            memcpy(&bits, filter + tap_at[tap], sizeof bits);
            largest = max64(largest, bits & INT32_MAX);
        }
        gauges[c] = max64(gauges[c], largest), is_live |= largest >= LEAST_NORMAL;
    }
    return is_live;
}

/* The weights change from call to call, and one more pass over all of them would show in a step's
 * time. So a few evenly spaced outputs stand for all, as units are common to them. */
void find_discounts(const conv_view *view, const float *weights, int64_t group,
                    int32_t *discounts) {
    enum { OUTPUTS = 8 };
    const drupe_md *md = &view->weights;
    int64_t tap_at[MOST_TILE_TAPS];
    for (int tap = 0; tap < MOST_TILE_TAPS; tap++) tap_at[tap] = tap_offset(md, tap);
    weights += md_axis_offset(md, OUTER_AXIS, group);
    memset(discounts, 0, md->dims[DEPTH_AXIS] * sizeof *discounts);
    for (int64_t column = 0, columns = md->dims[COLUMN_AXIS]; column < columns;) {
        const float *filters = weights + md_axis_offset(md, COLUMN_AXIS, column);
        column += gauge_output(md, filters, tap_at, discounts) ? div_up(columns, OUTPUTS) : 1;
    }
    gauges_to_discounts(discounts, md->dims[DEPTH_AXIS]);
}
