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
    for (int i = 0; i < count; i++, first += phases)
        pixels[i] = (uint64_t)first < (uint64_t)extent ? base + first * stride : outside;
}

/* The lines of src that a tile sees through the taps of axes `j` and later. NULL is padding. */
static const void **list_inputs(const runner *r, const cursor *at, int j, const char *base,
                                const void **pixels) {
    const winograd_plan *plan = r->plan;
    const winograd_shape *shape = &plan->shape;
    while (j == shape->axis ||
           (j < PIXEL_AXES && plan->axes[j].in == 1 && axis_is_pointwise(&plan->axes[j])))
        j++;
    const conv_axis *axis = &plan->axes[j < PIXEL_AXES ? j : shape->axis];
    if (j == PIXEL_AXES) {
        int64_t first = first_output(shape, at, shape->axis) - axis->pad;
        for (int64_t part = 0; part < shape->line.segments; part++, pixels += LINE_SPAN)
            list_line(r, &plan->src, base, first + part * line_taps(shape->tile) * axis->dilation,
                      base ? axis->in : 0, LINE_SPAN, r->zeros, pixels);
        return pixels;
    }
    for (int64_t tap = 0; tap < axis->taps; tap++) {
        int64_t in = at->place[j] * axis->stride + tap * axis->dilation - axis->pad;
        bool seen = base && in >= 0 && in < axis->in;
        pixels = list_inputs(r, at, j + 1, seen ? base + in * plan->src.at.pixel[j] : NULL, pixels);
    }
    return pixels;
}

static void to_points(const runner *r, range tiles) {
    const winograd_shape *shape = &r->plan->shape;
    line_input_args args = {r->line_pixels, shape->line.lines, r->plan->src.view.dims[CHANNEL_AXIS],
                            .point_stride = r->point_stride};
    cursor at = cursor_at(shape, tiles.begin);
    for (int64_t row = 0; row < tiles.end - tiles.begin; row++, advance(&at, shape)) {
        list_inputs(r, &at, 0, r->data[DRUPE_ARG_SRC], r->line_pixels);
        args.points = r->points + r->point_stride + r->rows[row];
        shape->backend->winograd_line_input(&args);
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
    line_output_args args = {.point_stride = r->point_stride,
                             .channels = r->slab.columns,
                             .pixels = (void *const *)pixels,
                             .addends = addends,
                             .bias = r->bias,
                             .addend_scale = adds ? after->addend_scale : 0,
                             .lower = lower_of(after),
                             .upper = upper_of(after)};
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
        args.points = r->points + r->rows[row];
        shape->backend->winograd_line_output[shape->tile](&args);
    }
    if (epilogue_has_steps(after))
        finish_places(r, (range){tiles.begin / shape->phases, tiles.end / shape->phases});
}

const winograd_form LINES = {to_points, to_pixels};
