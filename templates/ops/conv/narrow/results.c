/* Turns a slab of sums into results: scale, bias, post-ops, rounding, and the store. */
#include <math.h>
#include <string.h>

#include "ops/conv/narrow/narrow.h"
#include "primitive/narrow.h"
#include "tensor/copy.h"

/* Multiplying and adding these changes no bits. */
static const float ONES[SLAB_COLUMNS] = {[0 ... SLAB_COLUMNS - 1] = 1};
static const float NO_BIAS[SLAB_COLUMNS] = {[0 ... SLAB_COLUMNS - 1] = -0.0f};

/* Whether three steps quantise to 8 bits and go back, as a quantised model does before an add. */
static bool is_round_trip(const post_step *step, const post_step *end) {
    static const int kinds[] = {DRUPE_ELTWISE_QUANTIZE, DRUPE_ELTWISE_CLIP,
                                DRUPE_ELTWISE_DEQUANTIZE};
    for (int i = 0; i < 3; i++)
        if (step + i == end || step[i].type != POST_ELTWISE || step[i].kind != kinds[i])
            return false;
    const float codes[] = {step->beta, step[1].alpha, step[1].beta};
    for (int i = 0; i < 3; i++)
        if (!(fabsf(codes[i]) <= UINT8_MAX) || codes[i] != (int)codes[i]) return false;
    return step[2].alpha == step->alpha && step[2].beta == step->beta && step->alpha >= 0x1p-100f &&
           step->alpha <= 0x1p100f;
}

void results_plan(sweep_plan *plan) {
    epilogue *after = &plan->epilogue;
    for (post_step *step = after->steps; step < after->steps + after->count; step++)
        if (step->type == POST_SUM)
            step->alpha *= plan->types.dst_scale, step->beta = (float)plan->types.dst_zero_point;

    const post_step *step = after->steps, *end = step + after->count;
    if (is_round_trip(step, end)) plan->narrow.round_trip = step, step += 3;
    if (step < end &&
        (step->type == POST_SUM || (step->type == POST_BINARY && step->kind == DRUPE_BINARY_ADD)))
        after->adding = step++;
    after->lower = -INFINITY, after->upper = INFINITY;
    epilogue_absorb_clip(after, step);
}

void results_explain(const sweep_plan *plan, text *out) {
    const epilogue *after = &plan->epilogue;
    if (plan->view.dst.dtype == DRUPE_I32) return;
    text_add(out, "on each slab of sums:%s%s", plan->view.weights.dtype == DRUPE_I8 ? " scale" : "",
             after->bias != NO_ARG ? " bias" : "");
    for (int i = 0; i < after->count; i++)
        text_add(out, "%s %s", i == after->absorbed ? ", then" : "",
                 post_step_name(&after->steps[i]));
    text_add(out, "; stored as %s\n", dtype_name(plan->view.dst.dtype));
}

/* A box of pixels and a slab of channels. */
typedef struct {
    int64_t origin[ACTIVATION_AXES + 1],
        extent[ACTIVATION_AXES + 1]; /* an operand may have a spare axis */
    bool is_reachable;               /* whether the kernels can stop at its last channel */
} region;

/* Finds the region of a tensor, if it is a matrix that the kernels can use where it lies. */
static char *find_matrix(const drupe_md *md, void *data, const region *part, int64_t *row) {
    if (md->block_count || !part->is_reachable) return NULL;
    if (md->strides[CHANNEL_AXIS] != 1 && part->extent[CHANNEL_AXIS] > 1) return NULL;
    int64_t offset = part->origin[CHANNEL_AXIS] * md->strides[CHANNEL_AXIS], rows = 1, stride = 0;
    for (int j = LAST_AXIS; j >= 0; j--) {
        int axis = tensor_axis(j);
        offset += part->origin[axis] * md->strides[axis];
        if (part->extent[axis] == 1) continue;
        if (rows == 1) stride = md->strides[axis];
        if (md->strides[axis] != rows * stride) return NULL;
        rows *= part->extent[axis];
    }
    *row = stride * dtype_size(md->dtype);
    return (char *)data + offset * dtype_size(md->dtype);
}

/* The region in scratch, with rows of slab_bytes. */
static drupe_md scratch_layout(const sweep_plan *plan, const region *part, drupe_dtype dtype,
                               int ndims) {
    drupe_md md = {.dtype = dtype, .ndims = ndims, .strides[CHANNEL_AXIS] = 1};
    int64_t stride = slab_bytes(plan) / dtype_size(dtype);
    for (int j = LAST_AXIS; j >= 0; stride *= part->extent[tensor_axis(j--)])
        md.strides[tensor_axis(j)] = stride;
    return md;
}

static void scatter(const sweeper *s, const region *part, const char *from, drupe_dtype dtype) {
    const conv_view *view = &s->plan->view;
    drupe_md layout = scratch_layout(s->plan, part, dtype, ACTIVATION_AXES);
    copy_box(view->backend, part->extent, &layout, from, NULL, &view->dst, s->dst, part->origin);
}

static void find_addend(const sweeper *s, const region *part, finish_args *args) {
    const post_step *step = s->plan->epilogue.adding;
    const drupe_md *md = &step->operand;
    bool is_known = md->dtype != DRUPE_F16 && md->dtype != DRUPE_I32;
    args->addend_dtype = is_known ? md->dtype : DRUPE_F32;
    args->addend_scale = step->alpha, args->addend_zero = step->beta;
    if (is_known) args->addend = find_matrix(md, s->data[step->arg], part, &args->addend_row);
    if (args->addend) return;
    drupe_md layout = scratch_layout(s->plan, part, args->addend_dtype, md->ndims);
    copy_box(s->plan->view.backend, part->extent, md, s->data[step->arg], part->origin, &layout,
             s->narrow.gathered_addend, NULL);
    args->addend = s->narrow.gathered_addend, args->addend_row = slab_bytes(s->plan);
}

/* An argument with an element for each channel, as whole vectors. */
static const float *columns_of(const sweeper *s, int arg, const panel *slab, float *room,
                               const float *absent) {
    if (arg == NO_ARG || !s->data[arg]) return absent;
    const channel_plan *channels = &s->plan->view.channels;
    const float *given = (const float *)s->data[arg] + output_channels(channels, slab).begin;
    if (slab->columns == slab->vectors * channels->lanes) return given;
    memcpy(room, absent, sizeof ONES);
    return memcpy(room, given, slab->columns * ELEMENT);
}

static void set_grid(const post_step *steps, finish_args *args) {
    args->grid = steps[0].alpha, args->grid_inverse = 1 / args->grid;
    args->grid_lower = (steps[1].alpha - steps[0].beta) * args->grid;
    args->grid_upper = (steps[1].beta - steps[0].beta) * args->grid;
    args->flags |= FINISH_SNAP;
}

static void set_rounding(const sweep_plan *plan, finish_args *args) {
    float divisor = plan->types.dst_scale, far = 512 * divisor; /* which saturates any byte */
    args->lower = args->lower < -far ? -far : args->lower > far ? far : args->lower;
    args->upper = args->upper < -far ? -far : args->upper > far ? far : args->upper;
    args->divisor = divisor, args->inverse = 1 / divisor;
    args->zero_point = plan->types.dst_zero_point - least_of(plan->view.dst.dtype);
    args->flags |=
        (divisor != 1 ? FINISH_DIVIDE : 0) | (plan->view.dst.dtype == DRUPE_I8 ? FINISH_SIGNED : 0);
    if (has_integer_sums(plan) && !epilogue_has_steps(&plan->epilogue) &&
        !plan->narrow.round_trip && !args->addend &&
        args->lower / divisor <= (float)-args->zero_point)
        args->flags |= FINISH_PLAIN;
}

/* Short rows that lie end to end everywhere go several at a time, which fills the vectors of bytes
 * that they are packed to. Leaves the rows that remain. */
static void finish_joined_rows(const sweep_plan *plan, const panel *slab, finish_args *args) {
    const gemm_kind *kind = &plan->view.channels.kind;
    int64_t count = SLAB_VECTORS / slab->vectors, columns = slab->vectors * kind->lanes;
    if (count == 1 || args->rows < 8 * count || slab->columns != columns ||
        args->sums_row != columns * ELEMENT ||
        args->to_row != columns * dtype_size(plan->view.dst.dtype) ||
        (args->addend && args->addend_row != columns * dtype_size(args->addend_dtype)))
        return;
    float scale[SLAB_COLUMNS], bias[SLAB_COLUMNS];
    for (int64_t j = 0; j < count * columns; j += 8) {
        memcpy(scale + j, args->scale + (j & (columns - 1)), 8 * ELEMENT);
        memcpy(bias + j, args->bias + (j & (columns - 1)), 8 * ELEMENT);
    }
    finish_args joined = *args;
    joined.scale = scale, joined.bias = bias, joined.rows /= count;
    joined.sums_row *= count, joined.to_row *= count, joined.addend_row *= count;
    kind->finish_sums(kind, plan->view.dst.dtype, SLAB_VECTORS, &joined);
    args->rows -= joined.rows * count;
    args->sums = (const char *)args->sums + joined.rows * joined.sums_row;
    args->to = (char *)args->to + joined.rows * joined.to_row;
    if (args->addend) args->addend = (const char *)args->addend + joined.rows * joined.addend_row;
}

static inline region region_of(const sweep_plan *plan, const pixel_box *box, const panel *slab) {
    const channel_plan *channels = &plan->view.channels;
    region place = {{0, output_channels(channels, slab).begin},
                    {0, slab->columns, [ACTIVATION_AXES] = 1},
                    channels->lanes == LINE || slab->columns == slab->vectors * channels->lanes};
    for (int j = 0; j < PIXEL_AXES; j++)
        place.origin[tensor_axis(j)] = box->begin[j], place.extent[tensor_axis(j)] = box->size[j];
    return place;
}

/* Sets the scale, the bias and the clip. `room` is for those that cannot be read where they lie. */
static void set_columns(const sweeper *s, const panel *slab, float room[2][SLAB_COLUMNS],
                        finish_args *args) {
    const sweep_plan *plan = s->plan;
    int scale = plan->view.weights.dtype == DRUPE_I8 ? DRUPE_ARG_SCALE : NO_ARG;
    args->scale = columns_of(s, scale, slab, room[0], ONES);
    args->bias = columns_of(s, plan->epilogue.bias, slab, room[1], NO_BIAS);
    args->lower = plan->epilogue.lower, args->upper = plan->epilogue.upper;
    if (!plan->types.src_zero_point_is_arg || !s->data[DRUPE_ARG_SRC_SCALE]) return;
    float factor = *(const float *)s->data[DRUPE_ARG_SRC_SCALE];
    for (int64_t j = 0; j < slab->vectors * plan->view.channels.lanes; j++)
        room[0][j] = args->scale[j] * factor;
    args->scale = room[0];
}

bool can_finish_in_tiles(const sweep_plan *plan) {
    const gemm_kind *kind = &plan->view.channels.kind;
    if (plan->epilogue.adding || plan->narrow.round_trip || epilogue_has_steps(&plan->epilogue))
        return false;
    if (kind->a == DRUPE_BF16) return plan->view.dst.dtype == DRUPE_BF16;
    if (kind->a_size > 1 || dtype_size(plan->view.dst.dtype) > 1) return false;
    finish_args args = {.lower = plan->epilogue.lower};
    set_rounding(plan, &args);
    return args.flags & FINISH_PLAIN;
}

bool finish_in_tiles(sweeper *s, const panel *slab, gemm_product *product) {
    const sweep_plan *plan = s->plan;
    gemm_kind kind = gemm_finishing(&plan->view.channels.kind);
    int64_t height = gemm_tallest(&kind, slab->vectors), rows = product->rows, pitch;
    if (height == 0 || rows < height || slab->columns < slab->vectors * kind.lanes) return false;
    region place = region_of(plan, &s->box, slab);
    char *to = find_matrix(&plan->view.dst, s->dst, &place, &pitch);
    if (!to) return false;
    int64_t *offsets = s->narrow.c_rows;
    if (pitch != s->narrow.listed_pitch)
        list_points(&(lattice){.count = {1, 1, 1, plan->box.pixels}, .step[LAST_AXIS] = pitch}, 0,
                    offsets, 1);
    s->narrow.listed_pitch = pitch;

    float room[2][SLAB_COLUMNS];
    finish_args end = {0};
    set_columns(s, slab, room, &end);
    if (has_integer_sums(plan)) set_rounding(plan, &end);
    else product->ends = (gemm_ends){end.bias, .lower = end.lower, .flags = plan->epilogue.clip};
    union {
        byte_gemm_args all;
        gemm_args first;
    } args = {{.scale = end.scale, end.bias, end.divisor, end.inverse, end.zero_point, end.flags}};
    product->c = (gemm_c){to, .rows = offsets};
    product->ends.upper = end.upper;
    product->rows -= rows % height;
    gemm_multiply_extended(&kind, product, &args.first);
    if (product->rows == rows) return true;
    /* There are only whole tiles, so the last overlaps the one before. */
    product->a.rows += rows - height, product->c.rows += rows - height, product->rows = height;
    gemm_multiply_extended(&kind, product, &args.first);
    return true;
}

void finish_slab(const sweeper *s, const pixel_box *box, const panel *slab, char *sums) {
    const sweep_plan *plan = s->plan;
    const conv_view *view = &plan->view;
    const gemm_kind *kind = &view->channels.kind;
    const epilogue *after = &plan->epilogue;
    region place = region_of(plan, box, slab);
    if (view->dst.dtype == DRUPE_I32) {
        scatter(s, &place, sums, kind->sums);
        return;
    }

    int64_t lanes = view->channels.lanes;
    float room[2][SLAB_COLUMNS];
    finish_args args = {
        .sums = sums,
        .rows = box->pixels,
        .sums_row = slab_bytes(plan),
        .last_lanes = lanes == LINE ? slab->columns - (slab->vectors - 1) * lanes : lanes};
    set_columns(s, slab, room, &args);
    if (plan->narrow.round_trip) set_grid(plan->narrow.round_trip, &args);
    if (after->adding) find_addend(s, &place, &args);
    void (*store)(const gemm_kind *, drupe_dtype, int, finish_args *) = kind->finish_sums;
    if (epilogue_has_steps(after)) {
        args.to = sums, args.to_row = args.sums_row;
        kind->finish_sums(kind, DRUPE_F32, slab->vectors, &args);
        post_tile tile = {(float *)sums, args.sums_row / ELEMENT, place.origin, place.extent};
        post_steps_apply(view->backend, after->steps + after->absorbed,
                         after->count - after->absorbed, &tile, s->data, s->post_scratch);
        args.scale = ONES, args.bias = NO_BIAS, args.addend = NULL;
        args.lower = -INFINITY, args.upper = INFINITY, args.flags = 0;
        store = gemm_store;
    }
    if (dtype_size(view->dst.dtype) == 1) set_rounding(plan, &args);
    args.to = find_matrix(&view->dst, s->dst, &place, &args.to_row);
    bool is_staged = !args.to;
    if (is_staged) args.to = sums, args.to_row = args.sums_row;
    if (!is_staged && !epilogue_has_steps(after)) finish_joined_rows(plan, slab, &args);
    if (args.rows) store(kind, view->dst.dtype, slab->vectors, &args);
    if (is_staged) scatter(s, &place, sums, view->dst.dtype);
}
