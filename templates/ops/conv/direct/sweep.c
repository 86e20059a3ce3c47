/* The sweep's loop nest: boxes, slabs, chunks of the depth, panels, pieces. */
#include "ops/conv/depthwise/strips.h"
#include "ops/conv/direct/sweeper.h"
#include "tensor/copy.h"

/* One panel */

/* A range of the depth, as equal runs of channels. */
typedef struct {
    range depth;
    int64_t runs, run_length;
} chunk;

static chunk chunk_from(const sweep_plan *plan, const panel *slab, int64_t begin) {
    const channel_plan *channels = &plan->view.channels;
    int64_t length = min64(plan->blocking.channels, channels->depth - begin);
    chunk part = {.runs = length > 0, .run_length = max64(length, 1)};
    if (plan->run != UNBLOCKED && length > 0) {
        int64_t to_edge = plan->run - (slab->matrix * channels->depth + begin) % plan->run;
        part.run_length = min64(length, to_edge);
        if (part.run_length == plan->run) part.runs = length / plan->run;
    }
    part.depth = (range){begin, begin + part.runs * part.run_length};
    return part;
}

static const char *weights_of(sweeper *s, const panel *part, range depth) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    const int64_t *strides = s->packed.strides;
    if (!plan->packs_weights)
        return s->weights + ELEMENT * (part->matrix * strides[OUTER_AXIS] +
                                       part->column / channels->lanes * strides[COLUMN_AXIS] +
                                       depth.begin * strides[DEPTH_AXIS]);
    char *pack = s->pack;
    if (s->kept_vectors) {
        pack += ELEMENT * ((part->first_vector - s->kept.begin) * strides[COLUMN_AXIS] +
                           depth.begin * strides[DEPTH_AXIS]);
        if (part->first_vector < s->kept.end) return pack;
    }
    int64_t origin[WEIGHTS_AXES] = {part->matrix, part->column, depth.begin};
    int64_t extent[WEIGHTS_AXES] = {channels->layers, part->columns, depth.end - depth.begin};
    for (int j = 0; j < PIXEL_AXES; j++) extent[TAP_AXIS + j] = plan->view.axes[j].taps;
    s->packed.dtype = plan->view.weights.dtype;
    copy_box(plan->view.backend, extent, &plan->view.weights, s->weights, origin, &s->packed, pack,
             NULL);
    return pack;
}

/* What the first chunk of a sum starts from, and what the last ends with. */
static void set_epilogue(gemm_args *args, const gemm_args *whole, bool first, bool last) {
    uint32_t at_end = GEMM_LOWER | GEMM_UPPER, in_one_go = GEMM_STREAM;
    args->bias = first ? whole->bias : NULL;
    args->addend = first ? whole->addend : whole->c;
    args->addend_scale = first ? whole->addend_scale : 1;
    args->flags = whole->flags & ~(last ? 0 : at_end) & ~(first && last ? 0 : in_one_go);
}

/* `whole` has the panel's arguments, as if its depth were one chunk. */
static void multiply_pieces(sweeper *s, const gemm_args *whole, const panel *part,
                            const chunk *reduced) {
    const channel_plan *channels = &s->plan->view.channels;
    bool first = reduced->depth.begin == 0, last = reduced->depth.end == channels->depth;
    gemm_args args = *whole;
    for (const piece_tables *p = s->work; p < s->work_end; p++) {
        if (p->taps == 0 && !last) continue; /* pixels that see nothing are written once */
        set_epilogue(&args, whole, first || p->taps == 0, last);
        args.a = (const char *)whole->a + p->a.first;
        args.c = (char *)whole->c + p->c.first;
        if (args.addend) args.addend = (const char *)args.addend + p->c.first;
        args.a_rows = p->a_rows;
        args.c_rows = p->c_rows;
        args.batch = p->batch;
        args.batch_count = p->taps * reduced->runs;
        args.k = reduced->run_length * p->joined_taps;
        args.a_k = p->a_k;
        args.b_k = p->b_k;
        gemm_run_fetching(channels->kernels, &args, p->pixels, part->vectors, &s->ahead);
    }
}

/* As multiply_pieces, with the GEMM's arguments, on the strip kernels. */
static void multiply_strips(sweeper *s, const gemm_args *gemm, const panel *part) {
    const sweep_plan *plan = s->plan;
    const conv_view *view = &plan->view;
    depthwise_args args = {
        .b = (void *)gemm->b,
        .bias = (void *)gemm->bias,
        .a_pixel = s->src.per_in[LAST_AXIS],
        .b_tap = s->packed.strides[TAP_AXIS + LAST_AXIS] * ELEMENT,
        .c_pixel = s->c.pixel[LAST_AXIS],
        .a_vector = vector_stride(&plan->src.at, view->channels.lanes),
        .b_vector = gemm->b_vector,
        .c_vector = gemm->c_vector,
        .lower = gemm->lower,
        .upper = gemm->upper,
        .flags = gemm->flags,
    };
    strip_rows rows = {
        .columns = part->columns,
        .fetches_a = plan->fetches_boxes && !plan->src.staged,
        .fetches_c = plan->fetches_boxes && plan->route == DST_IN_PLACE && !plan->streams,
    };
    for (const piece_tables *p = s->work; p < s->work_end; p++) {
        args.a = (const char *)gemm->a + p->a.first;
        args.c = (char *)gemm->c + p->c.first;
        args.a_rows = p->a_rows;
        args.c_rows = p->c_rows;
        args.rows = p->pixels;
        args.batch = p->batch;
        args.batch_count = p->taps;
        rows.phase = &p->phase;
        run_strips(view->backend->f32_depthwise, view, args, rows);
    }
}

static void multiply_panel(sweeper *s, const panel *part, const chunk *reduced, char *c) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    const epilogue *after = &plan->epilogue;
    int lanes = channels->lanes;
    gemm_args args = {
        .a = input_fetch(&s->src, input_channels(channels, part, reduced->depth)),
        .b = weights_of(s, part, reduced->depth),
        .c = c,
        .b_vector = s->packed.strides[COLUMN_AXIS] * ELEMENT,
        .c_vector = vector_stride(&s->c, lanes),
        .last_lanes = part->columns - (part->vectors - 1) * lanes,
        .addend_scale = after->addend_scale,
        .lower = after->lower,
        .upper = after->upper,
        .flags = after->clip,
    };
    if (channels->lanewise && args.last_lanes < lanes) args.flags |= GEMM_MASK_B;
    if (plan->streams && ((uintptr_t)c | part->columns * ELEMENT) % CACHE_LINE == 0)
        args.flags |= GEMM_STREAM;
    int64_t channel = output_channels(channels, part).begin;
    if (after->bias != NO_ARG) args.bias = (const float *)s->data[after->bias] + channel;
    if (after->addend != NO_ARG)
        args.addend = (const char *)s->data[after->addend] + channel_offset(&s->c, channel);
    if (!is_regrouped(channels)) {
        if (plan->strips) multiply_strips(s, &args, part);
        else multiply_pieces(s, &args, part, reduced);
        return;
    }

    const float *bias = args.bias;
    float layer_bias[GEMM_MAX_VECTORS * LINE];
    if (bias) args.bias = layer_bias;
    for (int64_t layer = 0; layer < channels->layers; layer++) {
        for (int64_t g = 0; bias && g < part->columns; g++)
            layer_bias[g] = bias[g * channels->layers + layer];
        multiply_pieces(s, &args, part, reduced);
        args.b = (const float *)args.b + s->packed.strides[OUTER_AXIS];
        args.c = (char *)args.c + s->c.pixel[LAST_AXIS] / channels->layers;
    }
}

/* One slab */

static void apply_post_ops(const sweeper *s, range channels, char *tile, const addressing *at) {
    const epilogue *after = &s->plan->epilogue;
    if (!epilogue_has_steps(after)) return;
    int64_t origin[ACTIVATION_AXES] = {[CHANNEL_AXIS] = channels.begin};
    int64_t extent[ACTIVATION_AXES] = {[CHANNEL_AXIS] = channels.end - channels.begin};
    post_tile result = {(float *)tile, 0, origin, extent};
    for (int j = 0; j < PIXEL_AXES; j++) {
        origin[tensor_axis(j)] = s->box.begin[j];
        extent[tensor_axis(j)] = s->box.size[j];
        if (s->box.size[j] > 1) result.row_stride = at->pixel[j] / ELEMENT;
    }
    post_steps_apply(s->plan->view.backend, after->steps + after->absorbed,
                     after->count - after->absorbed, &result, s->data, s->post_scratch);
}

static void finish_in_place(const sweeper *s, const panel *part, char *c) {
    for (int j = 0; j < PIXEL_AXES; j++) c += s->box.begin[j] * s->c.pixel[j];
    apply_post_ops(s, output_channels(&s->plan->view.channels, part), c, &s->c);
}

static void finish_staged(const sweeper *s, const panel *slab) {
    const sweep_plan *plan = s->plan;
    const conv_view *view = &plan->view;
    range channels = output_channels(&view->channels, slab);
    staged_pixel plain = dst_stage_pixel(plan, 1);
    addressing at = staged_addressing(plain, s->box.size);
    if (is_regrouped(&view->channels)) {
        staged_pixel regrouped = dst_stage_pixel(plan, view->channels.layers);
        if (!epilogue_has_steps(&plan->epilogue)) {
            stage_copy(view->backend, OUT_OF_STAGE, &view->dst, s->dst, &s->box, channels,
                       regrouped, s->c.pixel, s->regrouped);
            return;
        }
        /* Post-ops need the channels in their own order. */
        drupe_md stage = {.ndims = ACTIVATION_AXES, .strides[CHANNEL_AXIS] = 1};
        pixel_box corner = s->box;
        for (int j = 0; j < PIXEL_AXES; j++)
            stage.strides[tensor_axis(j)] = at.pixel[j] / ELEMENT, corner.begin[j] = 0;
        stage_copy(view->backend, OUT_OF_STAGE, &stage, s->stage, &corner,
                   (range){0, channels.end - channels.begin}, regrouped, s->c.pixel, s->regrouped);
    }
    apply_post_ops(s, channels, s->stage, &at);
    stage_copy(view->backend, OUT_OF_STAGE, &view->dst, s->dst, &s->box, channels, plain, at.pixel,
               s->stage);
}

/* A panel's vectors must be evenly spaced in dst and in a strip's src. The lanewise GEMM needs them
 * to be neighbours. */
static panel next_panel(const sweep_plan *plan, range vectors) {
    const channel_plan *channels = &plan->view.channels;
    panel part = first_panel(channels, vectors, plan->blocking.vectors);
    int64_t channel = output_channels(channels, &part).begin, most = part.vectors;
    if (plan->route == DST_IN_PLACE) most = vectors_in_step(&plan->dst, channels->lanes, channel);
    if (plan->strips)
        most = min64(most, vectors_in_step(&plan->src.at, channels->lanes, part.column));
    else if (channels->lanewise && plan->src.at.block != UNBLOCKED)
        most =
            min64(most, (plan->src.at.block - part.column % plan->src.at.block) / channels->lanes);
    if (most >= part.vectors) return part;
    return first_panel(channels, (range){vectors.begin, vectors.begin + most}, most);
}

/* Finds the panel that comes after `part`, and has its weights fetched meanwhile. */
static void look_ahead(sweeper *s, const panel *slab, const panel *part, range depth, int64_t end) {
    const sweep_plan *plan = s->plan;
    int64_t all = plan->view.channels.depth, steps = depth.end - depth.begin;
    range next = {part->first_vector + part->vectors, end};
    if (s->fetches_weights && next.begin == slab->first_vector + slab->vectors) {
        if (depth.end < all) next.begin = slab->first_vector;
        depth = chunk_from(plan, slab, depth.end % all).depth;
    }
    bool exists = s->fetches_weights && next.begin < end;
    panel after = exists ? next_panel(plan, next) : *part;
    foresee_weights(s, exists ? &after : NULL, depth, steps);
}

static void sweep_slab(sweeper *s, const panel *slab, int64_t last_vector) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    chunk reduced = {0};
    do {
        reduced = chunk_from(plan, slab, reduced.depth.end);
        range left = {slab->first_vector, slab->first_vector + slab->vectors};
        while (left.begin < left.end) {
            panel part = next_panel(plan, left);
            char *c = plan->route == DST_IN_PLACE
                          ? s->dst + channel_offset(&s->c, output_channels(channels, &part).begin)
                          : (is_regrouped(channels) ? s->regrouped : s->stage) +
                                (part.column - slab->column) * ELEMENT;
            look_ahead(s, slab, &part, reduced.depth, last_vector);
            multiply_panel(s, &part, &reduced, c);
            if (plan->route == DST_IN_PLACE && reduced.depth.end == channels->depth)
                finish_in_place(s, &part, c);
            left.begin += part.vectors;
        }
    } while (reduced.depth.end < channels->depth);
    if (plan->route == DST_STAGED) finish_staged(s, slab);
}

void sweep_range(sweeper *s, range pixels, range vectors) {
    const sweep_plan *plan = s->plan;
    if (vectors.begin != s->kept.begin || vectors.end != s->kept.end)
        s->kept = (range){vectors.begin, vectors.begin};
    while (pixels.begin < pixels.end) {
        s->fetches_weights = !plan->view.channels.lanewise && plan->view.channels.depth > 0 &&
                             (!plan->weights_stay || s->kept.end < vectors.end);
        pixel_box box = first_box(plan->view.axes, pixels, plan->blocking.pixels);
        enter_box(s, &box);
        pixels.begin += box.pixels;
        foresee_box(s, pixels, vectors);
        for (range left = vectors; left.begin < left.end;) {
            panel slab = first_panel(&plan->view.channels, left, plan->slab_vectors);
            sweep_slab(s, &slab, vectors.end);
            left.begin += slab.vectors;
        }
        s->kept.end = vectors.end;
    }
}
