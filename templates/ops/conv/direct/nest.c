/* The sweep's loop nest: boxes, slabs, chunks of the depth, panels, pieces. */
#include "ops/conv/direct/algorithm.h"

/* One panel */

static inline chunk chunk_from(const sweep_plan *plan, const panel *slab, int64_t begin) {
    const channel_plan *channels = &plan->view.channels;
    int64_t length = min64(plan->blocking.channels, plan->steps - begin);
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
        return s->weights + part->column / channels->lanes * vector_of_weights(s) +
               ELEMENT * (part->matrix * strides[OUTER_AXIS] + depth.begin * strides[DEPTH_AXIS]);
    char *pack = s->pack;
    if (s->kept_vectors) {
        pack += ELEMENT * ((part->first_vector - s->kept.begin) * strides[COLUMN_AXIS] +
                           depth.begin * strides[DEPTH_AXIS]);
        if (part->first_vector < s->kept.end) return pack;
    }
    s->packed.dtype = channels->kind.b;
    copy_panel(&plan->view, s->weights, part, depth, &s->packed, pack);
    return pack;
}

bool piece_product(const sweeper *s, const piece_tables *p, const gemm_product *whole,
                   const chunk *reduced, gemm_product *product) {
    bool first = reduced->depth.begin == 0;
    bool last = reduced->depth.end == s->plan->steps;
    if (p->role == WHOLE_SUMS && p->taps == 0) { /* pixels that see nothing are written once */
        if (!last) return false;
        first = true;
    }
    if (p->role == OPENS_SUMS && !first) return false;
    if (p->role == CLOSES_SUMS && !(last && whole->ends.flags & (GEMM_LOWER | GEMM_UPPER)))
        return false;
    first &= p->role == WHOLE_SUMS || p->role == OPENS_SUMS;
    last &= p->role == WHOLE_SUMS || p->role == CLOSES_SUMS;
    product->rows = p->pixels;
    product->columns = whole->columns;
    product->k = reduced->run_length * p->joined_taps;
    product->a = (gemm_a){(const char *)whole->a.data + p->a.first, p->a_rows, .step = p->a_k};
    product->b = (gemm_b){whole->b.data, p->b_k, whole->b.vector, whole->b.ragged};
    product->c = (gemm_c){(char *)whole->c.data + p->c.first, p->c_rows, .vector = whole->c.vector};
    product->batch = p->batch;
    product->batch_count = p->taps * reduced->runs;
    product->ends = gemm_chunk_ends(&whole->ends, whole->c.data, first, last);
    if (product->ends.addend)
        product->ends.addend = (const char *)product->ends.addend + p->c.first;
    product->ahead = whole->ahead;
    return true;
}

void panel_product(sweeper *s, const panel *part, const chunk *reduced, char *c,
                   gemm_product *whole) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    int64_t channel = output_channels(channels, part).begin;
    whole->columns = part->columns;
    whole->a.data = input_fetch(&s->src, input_channels(channels, part, reduced->depth));
    whole->b = (gemm_b){weights_of(s, part, reduced->depth), .vector = vector_of_weights(s),
                        .ragged = channels->lanewise || !s->packed.block_count};
    whole->c = (gemm_c){c, .vector = vector_stride(&s->c, channels->lanes)};
    whole->ends = epilogue_ends(&plan->epilogue, s->data, channel, channel_offset(&s->c, channel));
    whole->ahead = &s->ahead;
    if (plan->streams && ((uintptr_t)c | part->columns * ELEMENT) % CACHE_LINE == 0)
        whole->ends.flags |= GEMM_STREAM;
}

/* One slab */

static void apply_post_ops(const sweeper *s, const pixel_box *box, range channels, char *tile,
                           const addressing *at) {
    int64_t stride = 0;
    for (int j = 0; j < PIXEL_AXES; j++)
        if (box->size[j] > 1) stride = at->pixel[j] / ELEMENT;
    epilogue_apply(&s->plan->epilogue, s->plan->view.backend, box, channels, tile, stride, s->data,
                   s->post_scratch);
}

void finish_in_place(const sweeper *s, const pixel_box *box, range channels) {
    if (!epilogue_has_steps(&s->plan->epilogue)) return;
    char *c = s->dst + channel_offset(&s->c, channels.begin);
    for (int j = 0; j < PIXEL_AXES; j++) c += box->begin[j] * s->c.pixel[j];
    apply_post_ops(s, box, channels, c, &s->c);
}

void unstage_slab(sweeper *s, const panel *slab) {
    const sweep_plan *plan = s->plan;
    if (plan->route != DST_STAGED) return;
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
    apply_post_ops(s, &s->box, channels, s->stage, &at);
    stage_copy(view->backend, OUT_OF_STAGE, &view->dst, s->dst, &s->box, channels, plain, at.pixel,
               s->stage);
}

inline panel first_slab(const sweep_plan *plan, range vectors) {
    const channel_plan *channels = &plan->view.channels;
    if (plan->route != DST_FROM_SUMS) return first_panel(channels, vectors, plan->slab_vectors);
    panel slab = first_panel(channels, (range){vectors.begin, vectors.begin + 1}, 1);
    /* Matrices share a slab only if they have no ragged end. */
    bool ragged = channels->columns < channels->vectors * channels->lanes;
    if (ragged) vectors.end = min64(vectors.end, (slab.matrix + 1) * channels->vectors);
    int64_t left = vectors.end - vectors.begin, most = plan->slab_vectors;
    slab.vectors = (int)(left == most + 1 ? most - 1 : min64(left, most)); /* not 4 + 1 */
    slab.columns = (int64_t)slab.vectors * channels->lanes;
    if (ragged) slab.columns = min64(slab.columns, channels->columns - slab.column);
    return slab;
}

/* A panel's vectors must be evenly spaced in dst and in a strip's src. The lanewise GEMM needs them
 * to be neighbours. */
inline panel next_panel(const sweep_plan *plan, range vectors) {
    const channel_plan *channels = &plan->view.channels;
    panel part = first_panel(channels, vectors, plan->blocking.vectors);
    int64_t most = part.vectors;
    if (plan->route == DST_IN_PLACE)
        most = vectors_in_step(&plan->dst, channels->lanes, output_channels(channels, &part).begin);
    if (plan->in_phases)
        most = min64(most, vectors_in_step(&plan->src.at, channels->lanes, part.column));
    else if (channels->lanewise && plan->src.at.block != UNBLOCKED)
        most =
            min64(most, (plan->src.at.block - part.column % plan->src.at.block) / channels->lanes);
    if (most >= part.vectors) return part;
    return first_panel(channels, (range){vectors.begin, vectors.begin + most}, most);
}

/* Finds the panel that comes after `part`, and has its weights fetched meanwhile. */
static void prefetch_next_panel(sweeper *s, const panel *slab, const panel *part, range depth,
                                int64_t end) {
    const sweep_plan *plan = s->plan;
    s->ahead.count = s->activation_regions = (int)min64(s->ahead.count, s->activation_regions);
    s->ahead.step = s->activations_step;
    if (!s->fetches_weights) return;
    range next = {part->first_vector + part->vectors, slab->first_vector + slab->vectors};
    int64_t steps = depth.end - depth.begin;
    if (next.begin == next.end) {
        bool is_last = depth.end == plan->steps;
        if (is_last && next.end == end) return;
        if (is_last) next.end += first_slab(plan, (range){next.end, end}).vectors;
        else next.begin = slab->first_vector;
        depth = chunk_from(plan, slab, is_last ? 0 : depth.end).depth;
    }
    panel after = next_panel(plan, next);
    prefetch_weights(s, &after, depth, steps);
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
                                (left.begin - slab->first_vector) * channels->lanes * ELEMENT;
            prefetch_next_panel(s, slab, &part, reduced.depth, last_vector);
            plan->algorithm->multiply(s, &part, &reduced, c);
            if (plan->route == DST_IN_PLACE && reduced.depth.end == plan->steps)
                finish_in_place(s, &s->box, output_channels(channels, &part));
            left.begin += part.vectors;
        }
    } while (reduced.depth.end < plan->steps);
    plan->algorithm->end_slab(s, slab);
}

void sweep_slabs(sweeper *s, range vectors) {
    prefetch_next_box(s, vectors);
    for (range left = vectors; left.begin < left.end;) {
        panel slab = first_slab(s->plan, left);
        sweep_slab(s, &slab, vectors.end);
        left.begin += slab.vectors;
    }
}

/* Winograd's tiles take the rows two at a time. */
static void pair_rows(pixel_box *box, const conv_axis *axes, range pixels) {
    enum { DOWN = LAST_AXIS - 1 };
    if (box->size[DOWN] % 2 && box->begin[DOWN] + box->size[DOWN] < axes[DOWN].out &&
        pixels.begin + box->pixels < pixels.end)
        box->size[DOWN]++, box->pixels += axes[LAST_AXIS].out;
}

void sweep_range(sweeper *s, range pixels, range vectors) {
    const sweep_plan *plan = s->plan;
    if (vectors.begin != s->kept.begin || vectors.end != s->kept.end)
        s->kept = (range){vectors.begin, vectors.begin};
    while (pixels.begin < pixels.end) {
        s->fetches_weights = !plan->view.channels.lanewise && plan->view.channels.depth > 0 &&
                             (!plan->weights_stay || s->kept.end < vectors.end);
        if (pixels.end - pixels.begin == plan->box.pixels && plan->pieces) {
            enter_box(s, &plan->box); /* the one box is all of dst */
        } else {
            pixel_box box = first_box(plan->view.axes, pixels, plan->blocking.pixels);
            if (plan->in_squares) pair_rows(&box, plan->view.axes, pixels);
            enter_box(s, &box);
        }
        pixels.begin += s->box.pixels;
        s->later = pixels;
        plan->algorithm->sweep_box(s, vectors);
        s->kept.end = vectors.end;
    }
}

void sweep_point(sweeper *s, sweep_args args, void *const *data) {
    if (s->weights != data[args.weights]) s->kept.end = s->kept.begin;
    s->data = data;
    s->src.tensor = data[args.src];
    s->weights = data[args.weights];
    s->dst = data[args.dst];
}
