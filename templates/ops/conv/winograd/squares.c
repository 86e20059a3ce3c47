/* The transforms of F(2x2, 3x3) and F(4x4, 3x3), a box of tiles at a time. */
#include "ops/conv/winograd/squares.h"

#include "ops/conv/winograd/runner.h"

static window open_window(const runner *r, const winograd_tensor *tensor, int arg, pixel_box box,
                          int64_t channel) {
    char *stage = tensor == &r->plan->src ? r->src_stage : r->dst_stage;
    if (tensor->staged) return (window){box, staged_addressing(r->pixel, box.size), stage};
    window view = {box, tensor->at, (char *)r->data[arg] + channel * ELEMENT};
    for (int j = 0; j < PIXEL_AXES; j++) view.first += box.begin[j] * view.at.pixel[j];
    return view;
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

/* Lists those channels of the pixels of a few boxes of tiles, if that is most of each pixel. */
static int64_t fetch_tiles(const runner *r, const winograd_tensor *tensor, int arg, range tiles,
                           range channels, fetch_list *ahead) {
    enum { MOST_BOXES = 3 };
    const winograd_plan *plan = r->plan;
    const int64_t *strides = tensor->at.pixel;
    if (tensor->view.block_count || tensor->at.channel != ELEMENT ||
        2 * (channels.end - channels.begin) * ELEMENT <= strides[WIDTH_AXIS])
        return 0;
    int64_t bytes = 0;
    for (int boxes = 0; boxes < MOST_BOXES && tiles.begin < tiles.end; boxes++) {
        pixel_box some = first_box(plan->shape.places, tiles, tiles.end - tiles.begin);
        pixel_box box = pixels_of(plan, &some, tensor == &plan->src);
        const char *first = r->data[arg];
        for (int j = 0; j < PIXEL_AXES; j++) first += box.begin[j] * strides[j];
        bytes += fetch_later(ahead, first, box.size[WIDTH_AXIS] * strides[WIDTH_AXIS],
                             box.size[0] * box.size[HEIGHT_AXIS], strides[HEIGHT_AXIS]);
        tiles.begin += some.pixels;
    }
    return bytes;
}

/* For large images, lists this batch's outputs and the next batch's inputs to prefetch. That gains
 * nothing in f32. */
static int64_t list_ahead(const runner *r, range tiles, fetch_list *ahead) {
    const winograd_plan *plan = r->plan;
    const winograd_shape *shape = &plan->shape;
    if (!shape->channels.kind.fixed ||
        plan->src.view.size + plan->dst.view.size <= shape->cpu->nearby / 2)
        return 0;
    range next = {tiles.end, min64(2 * tiles.end - tiles.begin, tile_count(shape))};
    range ins = input_channels(&shape->channels, &r->slab, (range){0, shape->channels.depth});
    range outs = output_channels(&shape->channels, &r->slab);
    int64_t bytes = fetch_tiles(r, &plan->src, DRUPE_ARG_SRC, next, ins, ahead);
    return bytes + fetch_tiles(r, &plan->dst, DRUPE_ARG_DST, tiles, outs, ahead);
}

const winograd_form SQUARES = {to_points, to_pixels, list_ahead};
