/* The loop nest of a Winograd convolution. */
#include <math.h>
#include <string.h>

#include "ops/conv/winograd/plan.h"
#include "tensor/copy.h"

enum { MAX_POINTS = WINOGRAD_MAX_SPAN * WINOGRAD_MAX_SPAN };

/* One thread's work. */
typedef struct {
    const winograd_plan *plan;
    const winograd_split *split;
    void *const *data;
    /* A matrix for each point, with a row for each tile, and one matrix more. The inputs start at
     * the second, and each point's sums replace the inputs of the point before, still cached. */
    char *points;
    int64_t point_stride, *rows;
    char *stage, *post_scratch;
    staged_pixel pixel;
    char *zeros, *discard, *bias; /* a pixel each: beyond src's edge, beyond dst's, and the bias */
    int64_t box_tiles;
    panel slab;
} runner;

static void open_runner(runner *r, const winograd_plan *plan, const winograd_split *split,
                        arena *scratch) {
    const winograd_shape *shape = &plan->shape;
    int64_t channels = max64(round_up(shape->channels.depth, shape->channels.lanes),
                             split->slab_vectors * shape->channels.lanes);
    *r = (runner){.plan = plan,
                  .split = split,
                  .pixel = stage_channels(channels, 1),
                  .box_tiles = min64(plan->box_tiles, split->batch_tiles)};
    int64_t pixel_bytes = r->pixel.pitch * ELEMENT;
    /* An odd number of lines spreads a tile's points over the cache's sets. */
    r->point_stride = round_up(split->batch_tiles * pixel_bytes, CACHE_LINE) | CACHE_LINE;
    r->points = arena_take(scratch, shape->points + 1, r->point_stride);
    r->rows = arena_take(scratch, split->batch_tiles, sizeof *r->rows);
    r->zeros = arena_take(scratch, 1, pixel_bytes);
    r->discard = arena_take(scratch, 1, pixel_bytes);
    r->bias = arena_take(scratch, 1, pixel_bytes);
    if (plan->src.staged || plan->dst.staged)
        r->stage = arena_take(scratch, r->box_tiles * shape->points, pixel_bytes);
    if (epilogue_has_steps(&plan->epilogue))
        r->post_scratch = arena_take(scratch, POST_SCRATCH_BYTES, 1);
}

int64_t winograd_scratch(const winograd_plan *plan, const winograd_split *split) {
    arena counter = {0};
    open_runner(&(runner){0}, plan, split, &counter);
    return counter.used;
}

/* Pixels */

/* A box of an image, channels-last: in its tensor, or in the stage. */
typedef struct {
    pixel_box box;
    addressing at;
    char *first;
} window;

/* The pixels that a box of tiles writes or, with `inputs`, reads. */
static pixel_box pixels_of(const winograd_plan *plan, const pixel_box *tiles, bool inputs) {
    pixel_box box = *tiles;
    box.pixels = tiles->size[0];
    for (int j = HEIGHT_AXIS; j < PIXEL_AXES; j++) {
        const conv_axis *axis = &plan->axes[j];
        int64_t begin = tiles->begin[j] * plan->shape.tile - (inputs ? axis->pad : 0);
        int64_t end = begin + tiles->size[j] * plan->shape.tile + (inputs ? axis->taps - 1 : 0);
        int64_t extent = inputs ? axis->in : axis->out;
        box.begin[j] = clamp64(begin, 0, extent);
        box.size[j] = clamp64(end, 0, extent) - box.begin[j];
        box.pixels *= box.size[j];
    }
    return box;
}

static window open_window(const runner *r, const winograd_tensor *tensor, int arg, pixel_box box,
                          int64_t channel) {
    if (tensor->staged) return (window){box, staged_addressing(r->pixel, box.size), r->stage};
    window view = {box, tensor->at, (char *)r->data[arg] + channel * ELEMENT};
    for (int j = 0; j < PIXEL_AXES; j++) view.first += box.begin[j] * view.at.pixel[j];
    return view;
}

/* Of a tile in its box, or of a pixel in its window. */
typedef struct {
    int64_t image, y, x;
} place;

static place next_place(place at, const pixel_box *tiles) {
    if (++at.x == tiles->size[WIDTH_AXIS]) at.x = 0, at.y++;
    if (at.y == tiles->size[HEIGHT_AXIS]) at.y = 0, at.image++;
    return at;
}

/* The addresses of a square of pixels, column by column. Any beyond the window is `outside`. */
static void list_square(const window *view, place at, int side, void *outside, void **pixels) {
    const int64_t *size = view->box.size, *strides = view->at.pixel;
    char *image = view->first + at.image * strides[0];
    for (int64_t x = at.x; x < at.x + side; x++) {
        uint64_t height = x >= 0 && x < size[WIDTH_AXIS] ? size[HEIGHT_AXIS] : 0;
        int64_t offset = x * strides[WIDTH_AXIS] + at.y * strides[HEIGHT_AXIS];
        for (int64_t y = at.y; y < at.y + side; y++, offset += strides[HEIGHT_AXIS])
            *pixels++ = (uint64_t)y < height ? image + offset : outside;
    }
}

/* The three phases of a batch */

static void transform_inputs(const runner *r, const pixel_box *tiles, int64_t row) {
    const winograd_plan *plan = r->plan;
    const winograd_shape *shape = &plan->shape;
    int64_t depth = shape->channels.depth, tile = shape->tile;
    range channels = input_channels(&shape->channels, &r->slab, (range){0, depth});
    pixel_box box = pixels_of(plan, tiles, true);
    window src = open_window(r, &plan->src, DRUPE_ARG_SRC, box, channels.begin);
    if (plan->src.staged && src.box.pixels)
        stage_copy(shape->backend, INTO_STAGE, &plan->src.view, r->data[DRUPE_ARG_SRC], &src.box,
                   channels, r->pixel, src.at.pixel, r->stage);

    int64_t corner[PIXEL_AXES]; /* of the first tile in the window: negative in the padding */
    for (int j = HEIGHT_AXIS; j < PIXEL_AXES; j++)
        corner[j] = tiles->begin[j] * tile - plan->axes[j].pad - box.begin[j];
    void *pixels[MAX_POINTS];
    winograd_input_args args = {.pixels = (const void *const *)pixels,
                                .point_stride = r->point_stride,
                                .length = round_up(depth, shape->backend->lanes) * ELEMENT};
    for (place at = {0}; at.image < tiles->size[0]; at = next_place(at, tiles)) {
        place first = {at.image, corner[HEIGHT_AXIS] + at.y * tile,
                       corner[WIDTH_AXIS] + at.x * tile};
        list_square(&src, first, winograd_span(tile), r->zeros, pixels);
        args.points = r->points + r->point_stride + r->rows[row++];
        shape->backend->winograd_input[tile](&args);
    }
}

/* One point's sums for a panel, a chunk of the depth at a time. */
static void multiply_panel(const runner *r, int point, int64_t tiles, range vectors) {
    const winograd_shape *shape = &r->plan->shape;
    const channel_plan *channels = &shape->channels;
    int64_t vector_bytes = channels->lanes * ELEMENT, stream = channels->depth * vector_bytes;
    int64_t width = vectors.end - vectors.begin;
    const char *matrix = (const char *)r->data[DRUPE_ARG_WEIGHTS] +
                         (r->slab.matrix * shape->points + point) * channels->vectors * stream;
    const char *weights = matrix + (r->slab.column / channels->lanes + vectors.begin) * stream;
    char *sums = r->points + point * r->point_stride;
    fetch_list ahead = {0};
    if (!r->split->weights_stay) {
        /* The next panel's, or the next point's first, evenly over this one's steps. */
        int64_t next = vectors.end < r->slab.vectors ? width : channels->vectors - vectors.begin;
        int64_t row_tiles = div_up(tiles, gemm_tallest(&channels->kind, width));
        ahead.step = div_up(4 * width * vector_bytes, row_tiles);
        fetch_later(&ahead, weights + next * stream, r->split->panel_vectors * stream, 1, 0);
    }

    gemm_product chunk = {
        .rows = tiles,
        .columns = width * channels->lanes,
        .a = {.rows = r->rows, .step = ELEMENT},
        .b = {.step = vector_bytes, .vector = stream},
        .c = {sums + vectors.begin * vector_bytes, r->rows, .vector = vector_bytes},
        .ahead = &ahead,
    };
    for (int64_t done = 0; done < channels->depth; done += chunk.k) {
        chunk.a.data = sums + r->point_stride + done * ELEMENT;
        chunk.b.data = weights + done * vector_bytes;
        chunk.k = min64(channels->depth - done, r->plan->chunk);
        gemm_multiply(&channels->kind, &chunk);
        chunk.ends = gemm_add_to(chunk.c.data);
    }
}

static void multiply(const runner *r, int64_t tiles) {
    for (int point = 0; point < r->plan->shape.points; point++) {
        for (range part = {0, 0}; part.end < r->slab.vectors; part.begin = part.end) {
            part.end += even_piece(r->slab.vectors - part.begin, r->split->panel_vectors);
            multiply_panel(r, point, tiles, part);
        }
    }
}

static void finish_staged(const runner *r, const window *dst, range channels) {
    const winograd_plan *plan = r->plan;
    const epilogue *after = &plan->epilogue;
    int64_t origin[ACTIVATION_AXES] = {[CHANNEL_AXIS] = channels.begin};
    int64_t extent[ACTIVATION_AXES] = {[CHANNEL_AXIS] = channels.end - channels.begin};
    for (int j = 0; j < PIXEL_AXES; j++) {
        origin[tensor_axis(j)] = dst->box.begin[j];
        extent[tensor_axis(j)] = dst->box.size[j];
    }
    if (epilogue_has_steps(after))
        post_steps_apply(plan->shape.backend, after->steps + after->absorbed,
                         after->count - after->absorbed,
                         &(post_tile){(float *)r->stage, r->pixel.pitch, origin, extent}, r->data,
                         r->post_scratch);
    stage_copy(plan->shape.backend, OUT_OF_STAGE, &plan->dst.view, r->data[DRUPE_ARG_DST],
               &dst->box, channels, r->pixel, dst->at.pixel, r->stage);
}

static void transform_outputs(const runner *r, const pixel_box *tiles, int64_t row) {
    const winograd_plan *plan = r->plan;
    const winograd_shape *shape = &plan->shape;
    const epilogue *after = &plan->epilogue;
    int tile = shape->tile;
    range channels = output_channels(&shape->channels, &r->slab);
    pixel_box box = pixels_of(plan, tiles, false);
    window dst = open_window(r, &plan->dst, DRUPE_ARG_DST, box, channels.begin);
    bool adds = after->addend != NO_ARG;
    window addend = adds ? open_window(r, &plan->dst, after->addend, box, channels.begin) : dst;

    void *pixels[MAX_POINTS], *addends[MAX_POINTS];
    for (int i = 0; i < tile * tile; i++) addends[i] = r->zeros;
    winograd_output_args args = {
        .work = r->points, /* the first tile's, which stay in L1 */
        .point_stride = r->point_stride,
        .length = round_up(r->slab.columns, shape->backend->lanes) * ELEMENT,
        .pixels = pixels,
        .addends = (const void *const *)addends,
        .bias = r->bias,
        .addend_scale = adds ? after->addend_scale : 0,
        .lower = after->clip ? after->lower : -INFINITY,
        .upper = after->clip ? after->upper : INFINITY,
    };
    for (place at = {0}; at.image < tiles->size[0]; at = next_place(at, tiles)) {
        place first = {at.image, at.y * tile, at.x * tile};
        list_square(&dst, first, tile, r->discard, pixels);
        if (adds) list_square(&addend, first, tile, r->zeros, addends);
        args.points = r->points + r->rows[row++];
        shape->backend->winograd_output[tile](&args);
    }
    if (plan->dst.staged) finish_staged(r, &dst, channels);
}

static void for_each_box(const runner *r, range tiles,
                         void (*transform)(const runner *, const pixel_box *, int64_t row)) {
    for (range left = tiles; left.begin < left.end;) {
        pixel_box box = first_box(r->plan->shape.tiles, left, r->box_tiles);
        transform(r, &box, left.begin - tiles.begin);
        left.begin += box.pixels;
    }
}

static void run_slab(const runner *r, range tiles) {
    const winograd_plan *plan = r->plan;
    if (plan->epilogue.bias != NO_ARG) {
        const float *bias = r->data[plan->epilogue.bias];
        memcpy(r->bias, bias + output_channels(&plan->shape.channels, &r->slab).begin,
               r->slab.columns * ELEMENT);
    }
    while (tiles.begin < tiles.end) {
        int64_t count = min64(tiles.end - tiles.begin, r->split->batch_tiles);
        range batch = {tiles.begin, tiles.begin + count};
        for_each_box(r, batch, transform_inputs);
        multiply(r, count);
        for_each_box(r, batch, transform_outputs);
        tiles.begin = batch.end;
    }
}

/* All threads */

typedef struct {
    const winograd_plan *plan;
    void *const *data;
    winograd_split split;
} winograd_job;

static void run_parts(const void *context, arena *scratch, grid_cursor *cursor) {
    const winograd_job *job = context;
    const winograd_split *split = &job->split;
    const channel_plan *channels = &job->plan->shape.channels;
    runner r;
    open_runner(&r, job->plan, split, scratch);
    r.data = job->data;
    memset(r.zeros, 0, r.pixel.pitch * ELEMENT);
    memset(r.bias, 0, r.pixel.pitch * ELEMENT);
    for (int64_t row = 0; row < split->batch_tiles; row++)
        r.rows[row] = row * r.pixel.pitch * ELEMENT;

    for (range tiles, vectors; grid_next(cursor, &tiles, &vectors);) {
        for (; vectors.begin < vectors.end; vectors.begin += r.slab.vectors) {
            r.slab = first_panel(channels, vectors, split->slab_vectors);
            run_slab(&r, tiles);
        }
    }
}

drupe_status winograd_run(const winograd_plan *plan, void *const *data) {
    if (md_element_count(&plan->dst.view) == 0) return DRUPE_OK;
    winograd_job job = {.plan = plan, .data = data, .split = winograd_share(&plan->shape)};
    TRY(grid_run(&job.split.threads, winograd_scratch(plan, &job.split), run_parts, &job));
    zero_padding(&plan->dst.view, data[DRUPE_ARG_DST]);
    return DRUPE_OK;
}
