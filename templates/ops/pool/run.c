/* Pools a row at a time. Padding is never read: windows are cut to the taps that lie on src. */
#include "ops/pool/pool.h"

pool_window pool_window_of(const pool_windows *windows, int axis, int64_t output) {
    const pool_axis *a = &windows->axes[axis];
    int64_t start = output * a->stride - a->before;
    if (a->inner.begin <= output && output < a->inner.end)
        return (pool_window){start, a->kernel, a->kernel};
    if (!a->kernel) {
        int64_t first = output * a->size / a->outputs;
        int64_t taps = div_up((output + 1) * a->size, a->outputs) - first;
        return (pool_window){first, taps, taps};
    }
    int64_t skipped = max64(-start, 0), end = max64(a->size - start, 0);
    int64_t padded_end = a->size + a->after - start;
    if (a->dilation > 1) {
        skipped = div_up(skipped, a->dilation), end = div_up(end, a->dilation);
        padded_end = div_up(padded_end, a->dilation);
    }
    int64_t taps = max64(min64(end, a->kernel) - skipped, 0);
    return (pool_window){taps ? start + skipped * a->dilation : 0, taps,
                         windows->count_padding ? min64(padded_end, a->kernel) : taps};
}

static range reach(const image_operator *image, int axis, range outputs) {
    const pool_axis *a = &((const pooling *)image)->windows.axes[axis];
    if (!a->kernel)
        return (range){outputs.begin * a->size / a->outputs,
                       div_up(outputs.end * a->size, a->outputs)};
    int64_t last = (outputs.end - 1) * a->stride + (a->kernel - 1) * a->dilation - a->before;
    return (range){clamp64(outputs.begin * a->stride - a->before, 0, a->size),
                   clamp64(last + 1, 0, a->size)};
}

/* The rows of src under one row of dst. */
typedef struct {
    const float *data;          /* at the box's first pixel along W */
    int64_t pixel;              /* elements from one to the next */
    int64_t rows, row_step;     /* along H; steps are in elements */
    int64_t planes, plane_step; /* along D */
} band;

/* The caller sets the window along W, the result and the divisor. */
static void fold_band(const pooling *self, const band *in, fold_args *args) {
    f32_fold_kernel kernel =
        self->image.base.backend->f32_fold[self->windows.average ? FOLD_SUM : FOLD_MAX];
    bool empty = !in->planes || !args->taps;
    float divisor = args->divisor;
    args->tap_rows = empty ? 0 : in->rows, args->tap_row_step = in->row_step * ELEMENT;
    args->resume = false, args->divisor = 1;
    for (int64_t plane = 1; plane < in->planes && !empty; plane++) {
        kernel(args);
        args->from += in->plane_step, args->resume = true;
    }
    args->divisor = divisor;
    kernel(args);
}

/* Folds a band's rows into one, which neighbouring windows then share. */
static band collapse(const pooling *self, const image_tile *tile, band in) {
    int64_t channels = tile->dst.extent[IMAGE_C], width = tile->src.extent[IMAGE_W];
    if (!in.rows || !in.planes || !width) return in;
    bool dense = in.pixel == channels;
    fold_args args = {.from = in.data,
                      .rows = dense ? 1 : width,
                      .columns = dense ? width * channels : channels,
                      .from_row = in.pixel * ELEMENT,
                      .to = tile->buffers[0],
                      .to_row = channels * ELEMENT,
                      .taps = in.rows,
                      .tap_step = in.row_step * ELEMENT,
                      .divisor = 1};
    fold_band(self, &(band){.rows = in.planes, .row_step = in.plane_step, .planes = 1}, &args);
    return (band){.data = tile->buffers[0], .pixel = channels, .rows = 1, .planes = 1};
}

static void pool_row(const image_operator *image, const image_tile *tile, int64_t d, int64_t h,
                     float *to) {
    const pooling *self = (const pooling *)image;
    const image_box *src = &tile->src, *dst = &tile->dst;
    const pool_axis *along = &self->windows.axes[IMAGE_W];
    pool_window deep = pool_window_of(&self->windows, IMAGE_D, d),
                tall = pool_window_of(&self->windows, IMAGE_H, h);
    band in = {src->data + (deep.first - src->origin[IMAGE_D]) * src->strides[IMAGE_D] +
                   (tall.first - src->origin[IMAGE_H]) * src->strides[IMAGE_H],
               src->strides[IMAGE_W],
               tall.taps,
               self->windows.axes[IMAGE_H].dilation * src->strides[IMAGE_H],
               deep.taps,
               self->windows.axes[IMAGE_D].dilation * src->strides[IMAGE_D]};
    if (image->uses_buffers) in = collapse(self, tile, in);

    fold_args args = {.columns = dst->extent[IMAGE_C],
                      .from_row = along->stride * in.pixel * ELEMENT,
                      .to_row = dst->strides[IMAGE_W] * ELEMENT,
                      .tap_step = along->dilation * in.pixel * ELEMENT};
    int64_t begin = dst->origin[IMAGE_W], end = begin + dst->extent[IMAGE_W];
    for (int64_t w = begin; w < end; w += args.rows) {
        pool_window wide = pool_window_of(&self->windows, IMAGE_W, w);
        bool inner = along->inner.begin <= w && w < along->inner.end;
        float divisor = (float)deep.divisor * (float)tall.divisor * (float)wide.divisor;
        args.from = in.data + (wide.first - src->origin[IMAGE_W]) * in.pixel;
        args.to = to + (w - begin) * dst->strides[IMAGE_W];
        args.rows = inner ? min64(end, along->inner.end) - w : 1;
        args.taps = wide.taps;
        args.divisor = divisor ? divisor : 1;
        fold_band(self, &in, &args);
    }
}

static double mean_taps(const pool_axis *a) {
    return a->kernel ? min64(a->kernel, a->size) : 1 + (double)a->size / max64(a->outputs, 1);
}

void pooling_plan(pooling *self) {
    const double store = 2; /* in taps */
    const pool_axis *along = &self->windows.axes[IMAGE_W];
    double rows = mean_taps(&self->windows.axes[IMAGE_D]) * mean_taps(&self->windows.axes[IMAGE_H]);
    double whole = rows * mean_taps(along);
    double in_two = (rows + store) * along->size / max64(along->outputs, 1) + mean_taps(along);
    image_operator *image = &self->image;
    image->reach = reach, image->compute_row = pool_row;
    image->uses_buffers = in_two < 0.8 * whole;
    image->cycles_per_element = 0.15 * (store + (image->uses_buffers ? in_two : whole));
    image_plan(image);
}
