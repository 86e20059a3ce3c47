/* The transforms of F(2x2, 3x3) and F(4x4, 3x3), a box of tiles at a time. */
#include "ops/conv/winograd/runner.h"

enum { MAX_POINTS = WINOGRAD_MAX_SPAN * WINOGRAD_MAX_SPAN };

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
    char *stage = tensor == &r->plan->src ? r->src_stage : r->dst_stage;
    if (tensor->staged) return (window){box, staged_addressing(r->pixel, box.size), stage};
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
    if (at.x >= 0 && at.x + side <= size[WIDTH_AXIS] && at.y >= 0 &&
        at.y + side <= size[HEIGHT_AXIS]) {
        int64_t across = strides[WIDTH_AXIS], down = strides[HEIGHT_AXIS];
        char *top = image + at.x * across + at.y * down;
        for (int x = 0; x < side; x++, top += across)
            for (int y = 0; y < side; y += 2) /* a side is even */
                *pixels++ = top + y * down, *pixels++ = top + (y + 1) * down;
        return;
    }
    for (int64_t x = at.x; x < at.x + side; x++) {
        uint64_t height = x >= 0 && x < size[WIDTH_AXIS] ? size[HEIGHT_AXIS] : 0;
        int64_t offset = x * strides[WIDTH_AXIS] + at.y * strides[HEIGHT_AXIS];
        for (int64_t y = at.y; y < at.y + side; y++, offset += strides[HEIGHT_AXIS])
            *pixels++ = (uint64_t)y < height ? image + offset : outside;
    }
}

/* The outputs of a tile of the box that lie within dst. */
static pixel_set outputs_of(const winograd_plan *plan, const pixel_box *tiles, place at) {
    int64_t tile = plan->shape.tile;
    int64_t height = plan->axes[HEIGHT_AXIS].out - (tiles->begin[HEIGHT_AXIS] + at.y) * tile;
    int64_t width = plan->axes[WIDTH_AXIS].out - (tiles->begin[WIDTH_AXIS] + at.x) * tile;
    pixel_set column = (1 << min64(height, tile)) - 1, outputs = 0;
    for (int64_t x = 0; x < min64(width, tile); x++) outputs |= column << x * winograd_span(tile);
    return outputs;
}

static void transform_inputs(const runner *r, const pixel_box *tiles) {
    const winograd_plan *plan = r->plan;
    const winograd_shape *shape = &plan->shape;
    int64_t depth = shape->channels.depth, tile = shape->tile;
    range channels = input_channels(&shape->channels, &r->slab, (range){0, depth});
    pixel_box box = pixels_of(plan, tiles, true);
    window src = open_window(r, &plan->src, DRUPE_ARG_SRC, box, channels.begin);
    if (plan->src.staged && src.box.pixels)
        stage_copy(shape->backend, INTO_STAGE, &plan->src.view, r->data[DRUPE_ARG_SRC], &src.box,
                   channels, r->pixel, src.at.pixel, src.first);

    int64_t corner[PIXEL_AXES]; /* of the first tile in the window: negative in the padding */
    for (int j = HEIGHT_AXIS; j < PIXEL_AXES; j++)
        corner[j] = tiles->begin[j] * tile - plan->axes[j].pad - box.begin[j];
    void *pixels[MAX_POINTS];
    uint32_t largest;
    winograd_input_args args = {.pixels = (const void *const *)pixels,
                                .point_stride = r->point_stride,
                                .length = round_up(depth, shape->backend->lanes) * ELEMENT,
                                .largest = &largest};
    for (place at = {0}; at.image < tiles->size[0]; at = next_place(at, tiles)) {
        place first = {at.image, corner[HEIGHT_AXIS] + at.y * tile,
                       corner[WIDTH_AXIS] + at.x * tile};
        list_square(&src, first, winograd_span(tile), r->zeros, pixels);
        args.points = next_points(r);
        shape->backend->winograd_input[tile](&args);
        guard_tile(r, args.pixels, outputs_of(plan, tiles, at), largest);
    }
}

static void finish_staged(const runner *r, const window *dst, range channels) {
    const winograd_plan *plan = r->plan;
    winograd_post_ops(r, &dst->box, dst->first, r->pixel.pitch);
    stage_copy(plan->shape.backend, OUT_OF_STAGE, &plan->dst.view, r->data[DRUPE_ARG_DST],
               &dst->box, channels, r->pixel, dst->at.pixel, dst->first);
}

static void transform_outputs(const runner *r, const pixel_box *tiles) {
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
        .lower = lower_of(after),
        .upper = upper_of(after),
    };
    for (place at = {0}; at.image < tiles->size[0]; at = next_place(at, tiles)) {
        place first = {at.image, at.y * tile, at.x * tile};
        list_square(&dst, first, tile, r->discard, pixels);
        if (adds) list_square(&addend, first, tile, r->zeros, addends);
        tile_sums sums = next_sums(r);
        args.points = sums.first;
        if (sums.direct) direct_tiles_finish(r, sums.first, pixels, args.addends);
        else shape->backend->winograd_output[tile](&args);
    }
    if (plan->dst.staged) finish_staged(r, &dst, channels);
}

static void for_each_box(const runner *r, range tiles,
                         void (*transform)(const runner *, const pixel_box *)) {
    for (range left = tiles; left.begin < left.end;) {
        pixel_box box = first_box(r->plan->shape.places, left, r->box_tiles);
        transform(r, &box);
        left.begin += box.pixels;
    }
}

static void to_points(const runner *r, range tiles) { for_each_box(r, tiles, transform_inputs); }
static void to_pixels(const runner *r, range tiles) { for_each_box(r, tiles, transform_outputs); }

const winograd_form SQUARES = {to_points, to_pixels, NULL};
