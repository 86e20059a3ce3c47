/* RoiAlign. A bin's samples form a grid, so their weights are merged along each axis alone, and
 * each pixel is then read once for a bin. */
#include <inttypes.h>
#include <math.h>

#include "ops/sample/blend.h"

enum { SRC, REGIONS, INDICES, DST };
enum { MOST_SIDE = 1 << 24, MOST_BINS = 1 << 12 };

typedef struct {
    drupe_primitive base;
    drupe_roi_align_options options;
    int64_t room[2]; /* for the pixels that one bin reads, along each axis */
    workload load;
} roi_align;

/* A region along one axis. */
typedef struct {
    float start, width; /* of a bin */
    int64_t samples;    /* in a bin */
} side;

/* A pixel's weights along one axis. A maximum is of weighted pixels, as in ONNX Runtime, so it
 * needs only the least and the greatest of them. */
typedef struct {
    int64_t pixel;
    float sum, least, greatest;
} share;

typedef struct {
    int64_t count;
    bool leaves_image; /* some sample lies outside, and counts as 0 */
    share shares[];
} bin;

static int64_t bin_bytes(int64_t room) { return sizeof(bin) + room * sizeof(share); }

/* Finds a region's bins along one axis, where 0 is the height. Returns the region's length
 * there. */
static float find_side(const roi_align *self, const operator_call *call, int64_t region, int axis,
                       side *found) {
    const drupe_roi_align_options *o = &self->options;
    const int64_t *strides = self->base.args[REGIONS].md.strides;
    const float *at = (const float *)call->data[DRUPE_ARG_SRC1] + region * strides[0];
    const float shift = o->aligned ? 0.5f : 0;
    found->start = at[(1 - axis) * strides[1]] * o->spatial_scale - shift;
    float length = at[(3 - axis) * strides[1]] * o->spatial_scale - shift - found->start;
    found->width = (o->aligned || length > 1 ? length : 1) / o->output_size[axis];
    bool adapts = !o->sampling_ratio && found->width > 0 && found->width <= MOST_SIDE;
    found->samples = adapts ? (int64_t)ceilf(found->width) : o->sampling_ratio;
    return length;
}

static int64_t image_of(const roi_align *self, const operator_call *call, int64_t region) {
    const drupe_md *md = &self->base.args[INDICES].md;
    const void *indices = call->data[DRUPE_ARG_INDICES];
    return md->dtype == DRUPE_I64 ? ((const int64_t *)indices)[region * md->strides[0]]
                                  : ((const int32_t *)indices)[region * md->strides[0]];
}

/* Samples come in rising order, so a pixel that is there already is one of the last two. */
static void add_share(bin *b, int64_t pixel, float weight) {
    share *each = b->shares + max64(b->count - 2, 0), *end = b->shares + b->count;
    while (each < end && each->pixel != pixel) each++;
    if (each == end) *each = (share){pixel, 0, weight, weight}, b->count++;
    each->sum += weight;
    if (weight < each->least) each->least = weight;
    if (weight > each->greatest) each->greatest = weight;
}

static void find_bin(const side *s, int64_t index, int64_t size, bin *b) {
    b->count = 0, b->leaves_image = !s->samples;
    for (int64_t i = 0; i < s->samples; i++) {
        int64_t sample = s->width < 0 ? s->samples - 1 - i : i;
        float x = s->start + index * s->width + (sample + 0.5f) * s->width / s->samples;
        if (x < -1 || x > size) {
            b->leaves_image = true;
            continue;
        }
        int64_t below = clamp64((int64_t)x, 0, size - 1);
        float part = x < 0 || below == size - 1 ? 0 : x - below;
        add_share(b, below, 1 - part);
        add_share(b, min64(below + 1, size - 1), part);
    }
}

static void average(const bin *row, const bin *column, const int64_t *strides, float factor,
                    blending *job, sample_tap *taps) {
    sample_pixel pixel = {0, 0};
    for (const share *y = row->shares; y < row->shares + row->count; y++)
        for (const share *x = column->shares; x < column->shares + column->count; x++)
            taps[pixel.end++] = (sample_tap){y->pixel * strides[2] + x->pixel * strides[3],
                                             y->sum * x->sum * factor};
    job->pixel_count = 1, job->pixels = &pixel, job->taps = taps;
    blend_pixels(job);
}

static void maximum(const bin *row, const bin *column, const int64_t *strides,
                    const blending *job) {
    const int64_t from_step = job->from_channel, to_step = job->to_channel;
    const float start = row->leaves_image || column->leaves_image ? 0 : -INFINITY;
    for (int64_t c = 0; c < job->channels; c++) job->to[c * to_step] = start;
    for (const share *y = row->shares; y < row->shares + row->count; y++)
        for (const share *x = column->shares; x < column->shares + column->count; x++) {
            const float *from = job->from + y->pixel * strides[2] + x->pixel * strides[3];
            const float least = y->least * x->least, greatest = y->greatest * x->greatest;
            for (float *to = job->to, *end = to + job->channels * to_step; to != end;
                 to += to_step, from += from_step) {
                float a = least * *from, b = greatest * *from, most = a > b ? a : b;
                *to = most > *to ? most : *to;
            }
        }
}

static void pool_regions(const void *context, range regions, void *scratch) {
    const operator_call *call = context;
    const roi_align *self = call->self;
    const drupe_md *src = &self->base.args[SRC].md, *dst = &self->base.args[DST].md;
    const int64_t column_bytes = bin_bytes(self->room[1]);
    bin *row = scratch;
    char *columns = (char *)scratch + bin_bytes(self->room[0]);
    sample_tap *taps = (sample_tap *)(columns + dst->dims[3] * column_bytes);
    for (int64_t region = regions.begin; region < regions.end; region++) {
        side tall, wide;
        find_side(self, call, region, 0, &tall), find_side(self, call, region, 1, &wide);
        const float factor = 1.0f / max64(tall.samples * wide.samples, 1);
        const float *image = call->data[DRUPE_ARG_SRC];
        blending job = {image + image_of(self, call, region) * src->strides[0],
                        .channels = src->dims[1], .from_channel = src->strides[1],
                        .to_channel = max64(dst->strides[1], 1)};
        for (int64_t w = 0; w < dst->dims[3]; w++)
            find_bin(&wide, w, src->dims[3], (bin *)(columns + w * column_bytes));
        for (int64_t h = 0; h < dst->dims[2]; h++) {
            find_bin(&tall, h, src->dims[2], row);
            for (int64_t w = 0; w < dst->dims[3]; w++) {
                const bin *column = (const bin *)(columns + w * column_bytes);
                job.to = (float *)call->data[DRUPE_ARG_DST] + region * dst->strides[0] +
                         h * dst->strides[2] + w * dst->strides[3];
                if (self->options.kind == DRUPE_POOLING_MAX)
                    maximum(row, column, src->strides, &job);
                else average(row, column, src->strides, factor, &job, taps);
            }
        }
    }
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const roi_align *self = (const roi_align *)base;
    const operator_call call = {base, data};
    for (int64_t region = 0; region < self->load.items; region++) {
        int64_t image = image_of(self, &call, region), images = base->args[SRC].md.dims[0];
        REQUIRE(0 <= image && image < images,
                "index %" PRId64 " is out of range for %" PRId64 " images", image, images);
        for (int axis = 0; axis < 2; axis++)
            REQUIRE(fabsf(find_side(self, &call, region, axis, &(side){0})) <= MOST_SIDE,
                    "region %" PRId64 " is not finite, or has a side of over 2^24 pixels", region);
    }
    return workload_execute(&self->load, pool_regions, &call);
}

static void explain(const drupe_primitive *base, text *out) {
    workload_explain(&((const roi_align *)base)->load, "regions", out);
}

static drupe_status check_options(const drupe_roi_align_options *o) {
    REQUIRE((unsigned)o->kind <= DRUPE_POOLING_AVERAGE, "kind is %d, which is no drupe_pooling",
            o->kind);
    for (int axis = 0; axis < 2; axis++)
        REQUIRE(1 <= o->output_size[axis] && o->output_size[axis] <= MOST_BINS,
                "output_size[%d] is %" PRId64 ", but must be from 1 to 4096", axis,
                o->output_size[axis]);
    REQUIRE(0 <= o->sampling_ratio && o->sampling_ratio <= MOST_BINS,
            "sampling_ratio is %" PRId64 ", but must be from 0 to 4096", o->sampling_ratio);
    REQUIRE(isfinite(o->spatial_scale), "spatial_scale is %g", o->spatial_scale);
    return DRUPE_OK;
}

drupe_status drupe_roi_align_create(drupe_primitive **out, const drupe_md *given_src,
                                    const drupe_md *given_dst,
                                    const drupe_roi_align_options *options) {
    static const primitive_class class = {"roi_align", run, operator_describe, EXPLAINER(explain)};
    CHECK_OPTIONS(out, options);
    TRY(check_options(options));
    drupe_md src, regions, indices, dst;
    TRY(operator_f32_input(&src, given_src, "src", true));
    TRY(operator_f32_input(&regions, options->regions, "regions", false));
    TRY(operator_moved_input(&indices, options->indices, "indices"));
    REQUIRE(src.ndims == 4, "src must be (N, C, H, W)");
    REQUIRE(regions.ndims == 2 && regions.dims[1] == 4, "regions must be (R, 4)");
    REQUIRE((indices.dtype == DRUPE_I32 || indices.dtype == DRUPE_I64) && indices.ndims == 1 &&
                indices.dims[0] == regions.dims[0],
            "indices must be i32 or i64, one for each of %" PRId64 " regions", regions.dims[0]);
    const int64_t dims[] = {regions.dims[0], src.dims[1], options->output_size[0],
                            options->output_size[1]};
    TRY(operator_f32_output(&dst, given_dst, 4, dims, &src));
    for (int axis = 2; axis < 4 && dst.size; axis++)
        REQUIRE(1 <= src.dims[axis] && src.dims[axis] <= MOST_SIDE,
                "src has %" PRId64 " pixels along axis %d, but needs from 1 to 2^24",
                src.dims[axis], axis);

    TRY(primitive_new(out, &class, sizeof(roi_align), 4));
    roi_align *self = (roi_align *)*out;
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT, &src);
    primitive_add_arg(*out, DRUPE_ARG_SRC1, ARG_INPUT, &regions);
    primitive_add_arg(*out, DRUPE_ARG_INDICES, ARG_INPUT, &indices);
    primitive_add_arg(*out, DRUPE_ARG_DST, ARG_OUTPUT, &dst);
    self->options = *options;
    if (!options->size && options->spatial_scale == 0) self->options.spatial_scale = 1;
    int64_t *room = self->room;
    for (int axis = 0; axis < 2 && dst.size; axis++)
        room[axis] = min64(src.dims[2 + axis],
                           options->sampling_ratio ? 2 * options->sampling_ratio : MOST_SIDE);
    self->load = (workload){
        dst.size ? dims[0] : 0, 3.0 * md_element_count(&dst),
        bin_bytes(room[0]) + dims[3] * bin_bytes(room[1]) + room[0] * room[1] * sizeof(sample_tap)};
    return primitive_finish(out, DRUPE_OK);
}
