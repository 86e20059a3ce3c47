/* Where the pixels of square tiles lie. */
#pragma once
#include "ops/conv/winograd/plan.h"

enum { MAX_POINTS = WINOGRAD_MAX_SPAN * WINOGRAD_MAX_SPAN };

/* A box of an image, channels-last: in its tensor, or in the stage. */
typedef struct {
    pixel_box box;
    addressing at;
    char *first;
} window;

/* The pixels that a box of tiles writes or, with `inputs`, reads. */
static inline pixel_box pixels_of(const winograd_plan *plan, const pixel_box *tiles, bool inputs) {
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

/* The position of a tile in its box, or of a pixel in its window. */
typedef struct {
    int64_t image, y, x;
} place;

static inline place next_place(place at, const pixel_box *tiles) {
    if (++at.x == tiles->size[WIDTH_AXIS]) at.x = 0, at.y++;
    if (at.y == tiles->size[HEIGHT_AXIS]) at.y = 0, at.image++;
    return at;
}

/* The addresses of a square of pixels, column by column. Any beyond the window is `outside`. */
static inline void list_square(const window *view, place at, int side, void *outside,
                               void **pixels) {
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
static inline pixel_set outputs_of(const winograd_plan *plan, const pixel_box *tiles, place at) {
    int64_t tile = plan->shape.tile;
    int64_t height = plan->axes[HEIGHT_AXIS].out - (tiles->begin[HEIGHT_AXIS] + at.y) * tile;
    int64_t width = plan->axes[WIDTH_AXIS].out - (tiles->begin[WIDTH_AXIS] + at.x) * tile;
    pixel_set column = (1 << min64(height, tile)) - 1, outputs = 0;
    for (int64_t x = 0; x < min64(width, tile); x++) outputs |= column << x * winograd_span(tile);
    return outputs;
}
