/* The loop nest of a Winograd convolution. */
#include <string.h>

#include "ops/conv/winograd/runner.h"
#include "tensor/copy.h"

/* The input transform reads whole vectors, and the guard must find zeros beyond the channels. */
static bool pads_src_stage(const winograd_plan *plan) {
    return plan->src.staged && plan->shape.channels.depth % plan->shape.channels.lanes;
}

static void open_runner(runner *r, sorted_batch *batch, const winograd_plan *plan,
                        const winograd_split *split, scratch_area *scratch) {
    const winograd_shape *shape = &plan->shape;
    /* The last of several lines may write a vector from anywhere in it. */
    int64_t depth = shape->channels.depth;
    if (shape->line.lines > 1 && plan->src.view.dims[CHANNEL_AXIS] % shape->channels.lanes)
        depth += shape->channels.lanes;
    int64_t channels =
        max64(round_up(depth, shape->channels.lanes), split->slab_vectors * shape->channels.lanes);
    *r = (runner){.plan = plan,
                  .split = split,
                  .batch = batch,
                  .pixel = stage_channels(channels, 1),
                  .box_tiles = min64(plan->box_tiles, split->batch_tiles)};
    int64_t pixel_bytes = r->pixel.pitch * ELEMENT;
    /* An odd number of lines spreads a tile's points over the cache's sets. */
    r->point_stride = round_up(split->batch_tiles * pixel_bytes, CACHE_LINE) | CACHE_LINE;
    r->points = area_take(scratch, shape->points + 1, r->point_stride);
    r->rows = area_take(scratch, split->batch_tiles, sizeof *r->rows);
    r->zeros = area_take(scratch, 1, pixel_bytes);
    r->discard = area_take(scratch, 1, pixel_bytes);
    r->bias = area_take(scratch, 1, pixel_bytes);
    r->discounts = area_take(scratch, shape->channels.depth, sizeof *r->discounts);
    r->line_pixels = area_take(scratch, shape->line.lines * LINE_SPAN, sizeof *r->line_pixels);
    if (plan->src.staged || plan->dst.staged)
        r->src_stage = r->dst_stage = area_take(scratch, r->box_tiles * shape->points, pixel_bytes);
    if (pads_src_stage(plan) && plan->dst.staged)
        r->dst_stage = area_take(scratch, r->box_tiles * plan->windows.outputs, pixel_bytes);
    if (epilogue_has_steps(&plan->epilogue))
        r->post_scratch = area_take(scratch, POST_SCRATCH_BYTES, 1);
    batch->tiles = area_take(scratch, split->batch_tiles, sizeof *batch->tiles);
    batch->outputs = area_take(scratch, split->batch_tiles, sizeof *batch->outputs);
    batch->needed = area_take(scratch, split->batch_tiles, sizeof *batch->needed);
    direct_tiles_open(batch, r, scratch);
#ifndef WITHOUT_INT16
    if (shape->channels.kind.fixed) rounded_open(r, scratch);
#endif
}

int64_t winograd_scratch(const winograd_plan *plan, const winograd_split *split) {
    scratch_area counter = {0};
    open_runner(&(runner){0}, &(sorted_batch){0}, plan, split, &counter);
    return counter.used;
}

/* One point's sums for a panel. They stay in L1 from chunk to chunk. */
static void multiply_panel(const runner *r, int point, point_rows tiles, range vectors,
                           fetch_list *pixels) {
    const winograd_shape *shape = &r->plan->shape;
    const channel_plan *channels = &shape->channels;
    int64_t vector_bytes = channels->lanes * ELEMENT, stream = channels->depth * vector_bytes;
    int64_t width = vectors.end - vectors.begin, terms = channels->depth;
    const char *weights = weights_of(r, point, vectors.begin);
    char *sums = r->points + point * r->point_stride;
    fetch_list ahead = {0};
    if (!r->split->weights_stay) {
        /* Prefetch the weights of the next panel, which may be the next point's first. */
        int64_t next = vectors.end < r->slab.vectors ? width : channels->vectors - vectors.begin;
        int64_t bytes =
            fetch_later(&ahead, weights + next * stream, stream, r->split->panel_vectors, stream);
        ahead.step = div_up(bytes, gemm_turns(&channels->kind, tiles.count, (int)width, terms));
    }

    gemm_product chunk = {
        .rows = tiles.count,
        .columns = width * channels->lanes,
        .a = {.rows = tiles.offsets, .step = ELEMENT},
        .b = {.step = vector_bytes, .vector = stream},
        .c = {sums + vectors.begin * vector_bytes, tiles.offsets, .vector = vector_bytes},
        .ahead = r->split->weights_stay ? pixels : &ahead,
    };
    for (int64_t done = 0; done < terms; done += chunk.k) {
        chunk.a.data = sums + r->point_stride + done * ELEMENT;
        chunk.b.data = weights + done * vector_bytes;
        chunk.k = min64(terms - done, r->plan->chunk);
        chunk.ends = gemm_add_to(done ? chunk.c.data : NULL);
        gemm_multiply(&channels->kind, &chunk);
    }
}

static void multiply(const runner *r, const winograd_form *form, range batch) {
    const winograd_shape *shape = &r->plan->shape;
    int64_t tiles = r->batch->transformed;
    fetch_list pixels = {0};
    if (form->list_ahead && r->split->weights_stay) {
        int64_t width = even_piece(r->slab.vectors, r->split->panel_vectors);
        int64_t turns = gemm_turns(&shape->channels.kind, tiles, (int)width,
                                   shape->channels.depth / shape->channels.kind.k_pack);
        turns *= shape->points * div_up(r->slab.vectors, width);
        pixels.step = div_up(form->list_ahead(r, batch, &pixels), turns);
    }
#ifndef WITHOUT_INT16
    if (shape->channels.kind.fixed) {
        rounded_multiply(r, &pixels);
        return;
    }
#endif
    for (int point = 0; point < r->plan->shape.points; point++) {
        point_rows rows = rows_needing(r, point);
        if (!rows.count) continue;
        for (range part = {0, 0}; part.end < r->slab.vectors; part.begin = part.end) {
            part.end += even_piece(r->slab.vectors - part.begin, r->split->panel_vectors);
            multiply_panel(r, point, rows, part, &pixels);
        }
    }
}

/* Indexed by whether the plan has lines. */
static const winograd_form *const FORMS[2] = {
#ifndef WITHOUT_SQUARES
    [false] = &SQUARES,
#endif
#ifndef WITHOUT_LINES
    [true] = &LINES,
#endif
};

static void run_slab(const runner *r, range tiles) {
    const winograd_plan *plan = r->plan;
    const winograd_form *form = FORMS[plan->shape.line.lines > 0];
    if (plan->epilogue.bias != NO_ARG) {
        const float *bias = r->data[plan->epilogue.bias];
        memcpy(r->bias, bias + output_channels(&plan->shape.channels, &r->slab).begin,
               r->slab.columns * ELEMENT);
    }
    while (tiles.begin < tiles.end) {
        int64_t count = min64(tiles.end - tiles.begin, r->split->batch_tiles);
        range batch = {tiles.begin, tiles.begin + count};
        sorted_batch *sorted = r->batch;
        sorted->transformed = sorted->direct = sorted->direct_outputs = sorted->finished = 0;
        form->to_points(r, batch);
        if (sorted->direct) direct_tiles_multiply(r);
        if (sorted->transformed) multiply(r, form, batch);
        form->to_pixels(r, batch);
        tiles.begin = batch.end;
    }
}

/* All threads */

typedef struct {
    const winograd_plan *plan;
    const drupe_md *weights;
    void *const *data;
    winograd_split split;
} winograd_job;

static void run_parts(const void *context, scratch_area *scratch, grid_cursor *cursor) {
    const winograd_job *job = context;
    const winograd_split *split = &job->split;
    const channel_plan *channels = &job->plan->shape.channels;
    runner r;
    sorted_batch batch;
    open_runner(&r, &batch, job->plan, split, scratch);
    r.data = job->data;
    memset(r.zeros, 0, r.pixel.pitch * ELEMENT);
    memset(r.bias, 0, r.pixel.pitch * ELEMENT);
    for (int64_t row = 0; row < split->batch_tiles; row++)
        r.rows[row] = row * r.pixel.pitch * ELEMENT;
    if (pads_src_stage(job->plan)) {
        int64_t last = channels->depth - channels->depth % channels->lanes;
        for (int64_t i = 0; i < r.box_tiles * job->plan->shape.points; i++)
            memset(r.src_stage + (i * r.pixel.pitch + last) * ELEMENT, 0,
                   channels->lanes * ELEMENT);
    }

    int64_t phases = job->plan->shape.phases, group = -1;
    for (range places, vectors; grid_next(cursor, &places, &vectors);) {
        for (; vectors.begin < vectors.end; vectors.begin += r.slab.vectors) {
            r.slab = first_panel(channels, vectors, split->slab_vectors);
            if (r.slab.matrix != group) guard_group(&r, job->weights, group = r.slab.matrix);
            run_slab(&r, (range){places.begin * phases, places.end * phases});
        }
    }
}

drupe_status winograd_run(const winograd_plan *plan, const drupe_md *weights, void *const *data) {
    if (md_element_count(&plan->dst.view) == 0) return DRUPE_OK;
    winograd_job job = {plan, weights, data, winograd_share(&plan->shape)};
    TRY(grid_run(&job.split.threads, winograd_scratch(plan, &job.split), run_parts, &job));
    zero_padding(&plan->dst.view, data[DRUPE_ARG_DST]);
    return DRUPE_OK;
}
