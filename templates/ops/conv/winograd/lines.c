/* The transforms along one axis. Taps along the others, and further segments of a long kernel, are
 * transformed as more input channels. */
#include "ops/conv/winograd/runner.h"

/* A tile: its place in the grid, and its phase. */
typedef struct {
    int64_t place[PIXEL_AXES], phase;
} cursor;

static cursor cursor_at(const winograd_shape *shape, int64_t tile) {
    cursor at = {.phase = tile % shape->phases};
    tile /= shape->phases;
    for (int j = LAST_AXIS; j >= 0; tile /= shape->places[j--].out)
        at.place[j] = tile % shape->places[j].out;
    return at;
}

static void advance(cursor *at, const winograd_shape *shape) {
    if (++at->phase < shape->phases) return;
    at->phase = 0;
    for (int j = LAST_AXIS; j >= 0 && ++at->place[j] == shape->places[j].out; j--) at->place[j] = 0;
}

/* The tile's first output along an axis. */
static inline int64_t first_output(const winograd_shape *shape, const cursor *at, int j) {
    return j == shape->axis ? at->place[j] * shape->tile * shape->phases + at->phase : at->place[j];
}

/* `count` pixels of the line at `base`, from index `first` on. Any beyond `extent` is `outside`. */
static inline void list_line(const runner *r, const winograd_tensor *tensor, const char *base,
                             int64_t first, int64_t extent, int count, const void *outside,
                             const void **pixels) {
    const winograd_shape *shape = &r->plan->shape;
    int64_t stride = tensor->at.pixel[shape->axis], phases = shape->phases;
    if (first >= 0 && first + (count - 1) * phases < extent) {
        base += first * stride;
#pragma GCC unroll 8
        for (int i = 0; i < count; i++) pixels[i] = base + i * phases * stride;
        return;
    }
    for (int i = 0; i < count; i++, first += phases)
        pixels[i] = (uint64_t)first < (uint64_t)extent ? base + first * stride : outside;
}

/* The first axis from `j` on that has more than one pixel to choose from, but not the lines' own.
 */
static int axis_across(const winograd_plan *plan, int j) {
    while (j == plan->shape.axis ||
           (j < PIXEL_AXES && plan->axes[j].in == 1 && axis_is_pointwise(&plan->axes[j])))
        j++;
    return j;
}

/* The segments of the line of src at `base` that a tile sees. NULL is padding. */
static inline const void **list_segments(const runner *r, const cursor *at, const char *base,
                                         const void **pixels) {
    const winograd_shape *shape = &r->plan->shape;
    const conv_axis *axis = &r->plan->axes[shape->axis];
    int64_t first = first_output(shape, at, shape->axis) - axis->pad;
    for (int64_t part = 0; part < shape->line.segments; part++, pixels += LINE_SPAN)
        list_line(r, &r->plan->src, base, first + part * line_taps(shape->tile) * axis->dilation,
                  base ? axis->in : 0, LINE_SPAN, r->zeros, pixels);
    return pixels;
}

/* Lists the lines of src that a tile sees through the taps of axes `j` and later. */
static const void **list_inputs(const runner *r, const cursor *at, int j, const char *base,
                                const void **pixels) {
    const winograd_plan *plan = r->plan;
    if (j == PIXEL_AXES) return list_segments(r, at, base, pixels);
    const conv_axis *axis = &plan->axes[j];
    int next = axis_across(plan, j + 1);
    for (int64_t tap = 0; tap < axis->taps; tap++) {
        int64_t in = at->place[j] * axis->stride + tap * axis->dilation - axis->pad;
        bool seen = base && in >= 0 && in < axis->in;
        pixels = list_inputs(r, at, next, seen ? base + in * plan->src.at.pixel[j] : NULL, pixels);
    }
    return pixels;
}

static void to_points(const runner *r, range tiles) {
    const winograd_shape *shape = &r->plan->shape;
    uint32_t largest;
    line_input_args args = {r->line_pixels, shape->line.lines, r->plan->src.view.dims[CHANNEL_AXIS],
                            .point_stride = r->point_stride, .largest = &largest};
    int across = axis_across(r->plan, 0);
    int64_t extent = r->plan->axes[shape->axis].out;
    cursor at = cursor_at(shape, tiles.begin);
    for (int64_t row = 0; row < tiles.end - tiles.begin; row++, advance(&at, shape)) {
        list_inputs(r, &at, across, r->data[DRUPE_ARG_SRC], r->line_pixels);
        args.points = next_points(r);
        shape->backend->winograd_line_input(&args);
        int64_t left = extent - first_output(shape, &at, shape->axis), outputs = shape->tile;
        while (outputs > 0 && (outputs - 1) * shape->phases >= left) outputs--;
        guard_tile(r, r->line_pixels, (1 << outputs) - 1, largest);
    }
}

/* The post-ops on places that have all their phases, a row of pixels at a time. */
static void finish_places(const runner *r, range places) {
    const winograd_plan *plan = r->plan;
    const winograd_shape *shape = &plan->shape;
    int along = shape->axis, inner = LAST_AXIS;
    while (inner > along && plan->axes[inner].out == 1) inner--;
    int64_t length = shape->tile * shape->phases;
    for (int64_t count; places.begin < places.end; places.begin += count) {
        cursor at = cursor_at(shape, places.begin * shape->phases);
        count = min64(places.end - places.begin, shape->places[inner].out - at.place[inner]);
        pixel_box row;
        for (int j = 0; j < PIXEL_AXES; j++)
            row.begin[j] = first_output(shape, &at, j), row.size[j] = 1;
        int64_t end =
            min64(row.begin[along] + (inner == along ? count : 1) * length, plan->axes[along].out);
        row.pixels = row.size[inner] = inner == along ? end - row.begin[along] : count;
        for (; row.begin[along] < end; row.begin[along] += row.size[along]) {
            char *first = (char *)r->data[DRUPE_ARG_DST] + r->slab.column * ELEMENT;
            for (int j = 0; j < PIXEL_AXES; j++) first += row.begin[j] * plan->dst.at.pixel[j];
            winograd_post_ops(r, &row, first, plan->dst.at.pixel[inner] / ELEMENT);
        }
    }
}

static void to_pixels(const runner *r, range tiles) {
    const winograd_plan *plan = r->plan;
    const winograd_shape *shape = &plan->shape;
    const epilogue *after = &plan->epilogue;
    bool adds = after->addend != NO_ARG;
    const void *pixels[LINE_MAX_TILE], *addends[LINE_MAX_TILE];
    for (int i = 0; i < shape->tile; i++) addends[i] = r->zeros;
    line_output_args args = line_ends(r);
    args.point_stride = r->point_stride;
    args.pixels = (void *const *)pixels, args.addends = addends;
    int64_t extent = plan->axes[shape->axis].out;
    cursor at = cursor_at(shape, tiles.begin);
    for (int64_t row = 0; row < tiles.end - tiles.begin; row++, advance(&at, shape)) {
        int64_t offset = r->slab.column * ELEMENT, first = first_output(shape, &at, shape->axis);
        for (int j = 0; j < PIXEL_AXES; j++)
            if (j != shape->axis) offset += at.place[j] * plan->dst.at.pixel[j];
        list_line(r, &plan->dst, (char *)r->data[DRUPE_ARG_DST] + offset, first, extent,
                  shape->tile, r->discard, pixels);
        if (adds)
            list_line(r, &plan->dst, (char *)r->data[after->addend] + offset, first, extent,
                      shape->tile, r->zeros, addends);
        tile_sums sums = next_sums(r);
        args.points = sums.first;
        if (sums.direct) direct_tiles_finish(r, sums.first, args.pixels, addends);
        else shape->backend->winograd_line_output[shape->tile](&args);
    }
    if (epilogue_has_steps(after))
        finish_places(r, (range){tiles.begin / shape->phases, tiles.end / shape->phases});
}

/* For a long signal, lists this batch's outputs and addends, and the next batch's inputs, to
 * prefetch. With few channels the transforms would otherwise wait for memory for longer than the
 * products take. */
static int64_t list_ahead(const runner *r, range tiles, fetch_list *ahead) {
    const winograd_plan *plan = r->plan;
    const winograd_shape *shape = &plan->shape;
    const conv_axis *axis = &plan->axes[shape->axis];
    const int64_t *from = plan->src.at.pixel, *to = plan->dst.at.pixel;
    int64_t src_pitch = from[shape->axis], dst_pitch = to[shape->axis];
    if (axis->out * (src_pitch + dst_pitch) <= shape->cpu->l2) return 0;
    for (int j = shape->axis + 1; j < PIXEL_AXES; j++)
        if (plan->axes[j].out > 1) return 0;
    cursor at = cursor_at(shape, tiles.begin);
    int64_t count = (tiles.end - tiles.begin) * shape->tile, src = 0, bytes = 0;
    int64_t first = at.place[shape->axis] * shape->tile * shape->phases + at.phase * shape->tile;
    int64_t dst = r->slab.column * ELEMENT + first * dst_pitch;
    for (int j = 0; j < shape->axis; j++) src += at.place[j] * from[j], dst += at.place[j] * to[j];
    int64_t next = first + count + (axis->taps - 1) * axis->dilation - axis->pad;
    if (next >= 0 && next + count <= axis->in)
        bytes += fetch_later(ahead, (char *)r->data[DRUPE_ARG_SRC] + src + next * src_pitch,
                             plan->src.view.dims[CHANNEL_AXIS] * ELEMENT, count, src_pitch);
    count = clamp64(axis->out - first, 0, count);
    int64_t width = r->slab.columns * ELEMENT;
    int addend = plan->epilogue.addend;
    if (addend != NO_ARG && r->data[addend] != r->data[DRUPE_ARG_DST])
        bytes += fetch_later(ahead, (char *)r->data[addend] + dst, width, count, dst_pitch);
    return bytes +
           fetch_later(ahead, (char *)r->data[DRUPE_ARG_DST] + dst, width, count, dst_pitch);
}

const winograd_form LINES = {to_points, to_pixels, list_ahead};
