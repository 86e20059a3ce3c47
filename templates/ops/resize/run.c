/* Makes a row of dst: blends the rows of src above and below it, and resamples the blend. */
#include "ops/resize/resize.h"

static range reach(const image_operator *image, int axis, range pixels) {
    const resize_axis *a = &((const resize *)image)->axes[axis];
    return (range){a->first[pixels.begin], a->second[pixels.end - 1] + 1};
}

/* The pixels of src's box along W, with their channels. */
typedef struct {
    const float *data;
    int64_t outer; /* the stride of the axis that is not contiguous */
} row;

/* `lower` lies as `upper` does. */
static row blend(const resize *self, const image_tile *tile, row upper, const float *lower,
                 float share, float *to) {
    static const int32_t indices[] = {0, 1};
    int64_t columns = tile->src.extent[self->image.planar ? IMAGE_W : IMAGE_C];
    int64_t rows = tile->src.extent[self->image.planar ? IMAGE_C : IMAGE_W];
    bool dense = upper.outer == columns;
    self->image.base.backend->f32_resample[RESAMPLE_PIXELS][2](
        &(resample_args){.from = upper.data,
                         .rows = dense ? 1 : rows,
                         .columns = dense ? rows * columns : columns,
                         .from_row = upper.outer * ELEMENT,
                         .to = to,
                         .to_row = columns * ELEMENT,
                         .pixels = 1,
                         .from_pixel = (lower - upper.data) * ELEMENT,
                         .first = indices,
                         .second = indices + 1,
                         .shares = &share});
    return (row){to, columns};
}

/* Sets *below if the kernel is to blend the row with the one that far on. */
static row source_row(const resize *self, const image_tile *tile, int64_t d, int64_t h,
                      int64_t *below) {
    const image_box *src = &tile->src;
    const resize_axis *deep = &self->axes[IMAGE_D], *tall = &self->axes[IMAGE_H];
    int64_t plane_step = src->strides[IMAGE_D], row_step = src->strides[IMAGE_H];
    int64_t down = (tall->second[h] - tall->first[h]) * row_step;
    int64_t back = (deep->second[d] - deep->first[d]) * plane_step;
    row front = {src->data + (deep->first[d] - src->origin[IMAGE_D]) * plane_step +
                     (tall->first[h] - src->origin[IMAGE_H]) * row_step,
                 src->strides[self->image.planar ? IMAGE_C : IMAGE_W]};
    *below = self->blends_at_once && !back ? down : 0;
    if (*below) return front;
    row behind = {front.data + back, front.outer};
    if (down)
        front = blend(self, tile, front, front.data + down, tall->shares[h], tile->buffers[0]);
    if (!back) return front;
    if (down)
        behind = blend(self, tile, behind, behind.data + down, tall->shares[h], tile->buffers[1]);
    return blend(self, tile, front, behind.data, deep->shares[d], tile->buffers[0]);
}

static void resize_row(const image_operator *image, const image_tile *tile, int64_t d, int64_t h,
                       float *to) {
    const resize *self = (const resize *)image;
    const image_box *src = &tile->src, *dst = &tile->dst;
    const resize_axis *along = &self->axes[IMAGE_W];
    int64_t below;
    row in = source_row(self, tile, d, h, &below);
    int64_t first = dst->origin[IMAGE_W], lanes = image->base.backend->lanes;
    int64_t pixel = image->planar ? 1 : in.outer;
    resample_args args = {.from = in.data - src->origin[IMAGE_W] * pixel,
                          .rows = 1,
                          .columns = dst->extent[IMAGE_C],
                          .to = to,
                          .pixels = dst->extent[IMAGE_W],
                          .from_pixel = pixel * ELEMENT,
                          .to_pixel = dst->strides[IMAGE_W] * ELEMENT,
                          .first = along->first + first,
                          .second = along->second + first,
                          .shares = along->shares + first,
                          .below = below * ELEMENT};
    int mode = RESAMPLE_PIXELS;
    if (image->planar) {
        args.rows = args.columns, args.columns = 1;
        args.from_row = in.outer * ELEMENT, args.to_row = dst->strides[IMAGE_C] * ELEMENT;
        args.last_window = src->origin[IMAGE_W] + src->extent[IMAGE_W] - lanes;
        bool window = along->rises_gently && src->extent[IMAGE_W] >= lanes;
        if (args.pixels >= lanes) mode = window ? RESAMPLE_WINDOW : RESAMPLE_GATHER;
    }
    if (below) args.below_share = self->axes[IMAGE_H].shares[h];
    image->base.backend->f32_resample[mode][below ? 4 : 1 + along->blends](&args);
}

/* Whether the channels can be taken `count` at a time, as 32 bits that the kernels read in place.
 */
static bool has_words(const drupe_md *md, int count) {
    bool whole = md->strides[IMAGE_C] == 1 && md->dims[IMAGE_C] % count == 0;
    for (int axis = 0; axis < IMAGE_AXES; axis++)
        whole &= axis == IMAGE_C || md->dims[axis] == 1 || md->strides[axis] % count == 0;
    return whole;
}

static void view_as_words(drupe_md *md, int count) {
    md->dtype = DRUPE_F32;
    md->dims[IMAGE_C] /= count;
    for (int axis = 0; axis < IMAGE_AXES; axis++)
        if (axis != IMAGE_C && md->dims[axis] > 1) md->strides[axis] /= count;
}

void resize_plan(resize *self) {
    image_operator *image = &self->image;
    int lanes = image->base.backend->lanes;
    /* Pixels go in the lanes if there are too few channels, or if dst has them side by side. */
    drupe_md *src = &image->src, *dst = &image->dst;
    bool few_channels = dst->dims[IMAGE_C] < LINE / 2;
    image->planar = dst->dims[IMAGE_W] >= lanes && (few_channels || dst->strides[IMAGE_W] == 1);

    /* Picking pixels moves bits, so that needs no conversion. */
    int count = ELEMENT / dtype_size(src->dtype);
    bool words = count == 1 || (!image->planar && has_words(src, count) && has_words(dst, count));
    if (!self->linear && src->dtype == dst->dtype && words)
        view_as_words(src, count), view_as_words(dst, count);
    image->reach = reach, image->compute_row = resize_row;
    self->blends_at_once = !image->planar && self->axes[IMAGE_W].blends &&
                           dst->dims[IMAGE_W] <= 2 * src->dims[IMAGE_W];
    image->uses_buffers =
        self->axes[IMAGE_D].blends || (self->axes[IMAGE_H].blends && !self->blends_at_once);
    image->cycles_per_element = (image->planar ? 0.6 : 0.3) * (1 + self->linear);
    image_plan(image);
}
