/* Which input pixel each output pixel sees through each tap of the kernel. */
#pragma once
#include "threads/threads.h"

/* The batch is an axis of pixels like the three spatial ones, with a single tap. */
enum { PIXEL_AXES = 4, LAST_AXIS = PIXEL_AXES - 1 };

/* Output o sees input o * stride + tap * dilation - pad. Backward data swaps the two sides and
 * sets `transposed`: then it is input i that reaches output i * stride + tap * dilation - pad. */
typedef struct {
    int64_t in, out, taps, stride, dilation, pad;
    bool transposed;
} conv_axis;

static inline conv_axis pointwise_axis(int64_t size) {
    return (conv_axis){.in = size, .out = size, .taps = 1, .stride = 1, .dilation = 1};
}

bool axis_is_pointwise(const conv_axis *axis);

/* The most neighbouring inputs that `outs` neighbouring outputs span. */
int64_t axis_span(const conv_axis *axis, int64_t outs);

/* At most how many of them they see, as a stride or dilation skips some. */
int64_t inputs_seen(const conv_axis *axis, int64_t outs);

int64_t output_pixels(const conv_axis *axes);
int64_t kernel_taps(const conv_axis *axes);

/* Output pixels that are neighbours both in space and in row-major order. */
typedef struct {
    int64_t begin[PIXEL_AXES], size[PIXEL_AXES];
    int64_t pixels;
} pixel_box;

/* The first box, of at most `most` pixels, of a range of outputs in row-major order. A part of a
 * row is rounded up to a multiple of the usual tile heights. */
enum { WHOLE_TILES = 24 };
pixel_box first_box(const conv_axis *axes, range pixels, int64_t most);

/* The box of inputs that a box of outputs spans. */
pixel_box inputs_of(const conv_axis *axes, const pixel_box *outputs);

/* A box whose every size is as large as first_box makes it. */
pixel_box largest_box(const conv_axis *axes, int64_t most);

/* Along one axis, evenly spaced outputs and taps, where every pair sees a real input, never the
 * padding: output out + n * out_step sees, through tap + u * tap_step, the input
 * in + n * in_per_out + u * in_per_tap. */
typedef struct {
    int64_t outs, out, out_step;
    int64_t taps, tap, tap_step;
    int64_t in, in_per_out, in_per_tap;
} segment;

/* The outputs from `out` to `end` that have the taps of the first, as if the input had no edges.
 * That is all of them, unless a transposed stride deals them into phases. */
segment phase_from(const conv_axis *axis, int64_t out, int64_t end);

typedef enum {
    CUT_BY_OUTPUT, /* each output is in one segment, with all of its taps; it may have none */
    CUT_BY_TAP,    /* each segment has one tap, and all the outputs that use it */
} cut_style;

/* A box cut into segments along each axis. A piece is one segment of each. */
typedef struct {
    segment *segments[PIXEL_AXES];
    int64_t counts[PIXEL_AXES];
    int64_t pieces;
} box_cut;

typedef struct {
    const segment *along[PIXEL_AXES];
    int64_t pixels, taps;
} piece;

/* Upper bounds for any box within `box`'s sizes. */
int64_t most_segments(const conv_axis *axes, const pixel_box *box, cut_style style);
int64_t most_pieces(const conv_axis *axes, const pixel_box *box, cut_style style);

/* Each piece has a table of its taps, and under a huge kernel each pixel near an edge is a piece.
 * Returns `most`, or fewer if the tables of a box of so many pixels would be out of proportion. */
int64_t pixels_within_tables(const conv_axis *axes, int64_t most, int64_t rows_per_tap);

/* `room` holds most_segments. */
box_cut cut_box(const conv_axis *axes, const pixel_box *box, cut_style style, segment *room);

piece piece_at(const box_cut *cut, int64_t index);

/* The points of a box in some memory: first + the sum of index[j] * step[j]. */
typedef struct {
    int64_t first, count[PIXEL_AXES], step[PIXEL_AXES];
} lattice;

/* Whether two lattices differ in their first point at most. */
bool same_shape(const lattice *a, const lattice *b);

/* Writes every point plus `shift`, in row-major order and `spacing` entries apart, and returns
 * how many. */
int64_t list_points(const lattice *points, int64_t shift, int64_t *out, int spacing);
