/* Cubic and antialiased resizing, whose pixels have many taps. A row of dst is made by blending the
 * rows of src around it, and then the pixels of that blend. */
#include <math.h>

#include "ops/resize/places.h"
#include "ops/sample/blend.h"

enum { SRC, DST };
enum { PLANES = 4 }; /* that are resized together, unless channels lie side by side */

typedef struct {
    int64_t outputs, most_taps; /* for each */
    sample_pixel *pixels;
    sample_tap *taps;
} filter;

typedef struct {
    drupe_primitive base;
    filter filters[IMAGE_AXES]; /* from IMAGE_D on */
    bool planar;
    int64_t channels, groups; /* in an item, and the items for one row */
    workload load;
} filtered_resize;

static double weight_at(double distance, const drupe_resize_options *o) {
    if (o->kind == DRUPE_RESIZE_LINEAR) return distance < 1 ? 1 - distance : 0;
    double a = o->cubic_coefficient ? *o->cubic_coefficient : -0.75;
    return distance < 1 ? CUBIC_NEAR(a, distance) : distance < 2 ? CUBIC_FAR(a, distance) : 0;
}

static drupe_status tabulate(drupe_primitive *owner, filter *f, const mapping *m,
                             const drupe_resize_options *o, int64_t from_step, int64_t to_step) {
    const double scale = scale_of(m), sharpness = o->antialias && scale < 1 ? scale : 1;
    REQUIRE(sharpness == 1 || 2 * scale * m->size >= m->outputs,
            "with antialias, a scale of %g is too far below the ratio of the sizes", scale);
    const int64_t reach = ceil((o->kind == DRUPE_RESIZE_LINEAR ? 1 : 2) / sharpness);
    f->outputs = m->outputs, f->most_taps = min64(2 * reach, m->size);
    f->pixels = primitive_take(owner, f->outputs * sizeof *f->pixels);
    f->taps = primitive_take(owner, f->outputs * f->most_taps * sizeof *f->taps);
    if (!f->pixels || !f->taps) return fail(DRUPE_OUT_OF_MEMORY, "could not allocate the taps");
    sample_tap *end = f->taps;
    for (int64_t x = 0; x < m->outputs; x++) {
        double place = exact_place(m, x), total = 0;
        if (m->size == m->outputs && scale == 1) place = x;
        place = fmin(fmax(place, -reach), m->size - 1 + reach);
        sample_tap *first = end;
        for (int64_t i = floor(place) + 1 - reach, last = i + 2 * reach, before = -1; i < last;
             i++) {
            int64_t pixel = clamp64(i, 0, m->size - 1);
            double weight = weight_at(fabs(i - place) * sharpness, o);
            if (!weight || (o->exclude_outside && pixel != i)) continue;
            if (pixel != before) *end++ = (sample_tap){(before = pixel) * from_step, 0};
            end[-1].weight += weight, total += weight;
        }
        for (; first < end; first++) first->weight /= total;
        f->pixels[x] = (sample_pixel){x * to_step, end - f->taps};
    }
    return DRUPE_OK;
}

/* Lists the rows of src that make row h of plane d, and returns how many they are. */
static int64_t list_rows(const filtered_resize *self, int64_t d, int64_t h, sample_tap *rows) {
    const filter *deep = &self->filters[IMAGE_D], *tall = &self->filters[IMAGE_H];
    int64_t count = 0;
    for (int64_t z = d ? deep->pixels[d - 1].end : 0; z < deep->pixels[d].end; z++)
        for (int64_t y = h ? tall->pixels[h - 1].end : 0; y < tall->pixels[h].end; y++)
            rows[count++] = (sample_tap){deep->taps[z].at + tall->taps[y].at,
                                         deep->taps[z].weight * tall->taps[y].weight};
    return count;
}

static void resize_rows(const void *context, range items, void *scratch) {
    const operator_call *call = context;
    const filtered_resize *self = call->self;
    const drupe_md *src = &self->base.args[SRC].md, *dst = &self->base.args[DST].md;
    const filter *deep = &self->filters[IMAGE_D], *tall = &self->filters[IMAGE_H];
    const filter *wide = &self->filters[IMAGE_W];
    const int64_t width = src->dims[src->ndims - 1], pixel_step = src->strides[src->ndims - 1];
    sample_tap *rows = scratch;
    float *blend = (float *)(rows + deep->most_taps * tall->most_taps);
    for (int64_t item = items.begin; item < items.end; item++) {
        int64_t h = item % tall->outputs, plane = item / tall->outputs, d = plane % deep->outputs;
        int64_t group = plane / deep->outputs, image = group / self->groups;
        int64_t first = group % self->groups * self->channels;
        int64_t channels = min64(self->channels, src->dims[1] - first);

        /* In the vertical blend, src's contiguous axis takes the place of the channels. */
        const float *from = call->data[DRUPE_ARG_SRC];
        from += image * src->strides[0] + first * src->strides[1];
        sample_pixel row = {0, list_rows(self, d, h, rows)};
        blending down = {from, blend, width, pixel_step, 1, 1, &row, rows};
        int64_t parts = channels, part_step = src->strides[1];
        if (!self->planar) {
            parts = pixel_step == channels ? 1 : width, part_step = pixel_step;
            down.channels = width * channels / parts, down.from_channel = 1;
        }
        for (int64_t part = 0; part < parts; part++) {
            down.from = from + part * part_step, down.to = blend + part * down.channels;
            blend_pixels(&down);
        }

        float *to = call->data[DRUPE_ARG_DST];
        to += image * dst->strides[0] + first * dst->strides[1];
        blend_pixels(&(blending){blend, to + deep->pixels[d].at + tall->pixels[h].at, channels,
                                 self->planar ? width : 1, dst->strides[1], wide->outputs,
                                 wide->pixels, wide->taps});
    }
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const filtered_resize *self = (const filtered_resize *)base;
    return workload_execute(&self->load, resize_rows, &(operator_call){base, data});
}

static void explain(const drupe_primitive *base, text *out) {
    workload_explain(&((const filtered_resize *)base)->load, "rows", out);
}

static drupe_status plan(filtered_resize *self, const drupe_md *src, const drupe_md *dst,
                         const mapping *maps, const drupe_resize_options *options) {
    self->planar = src->strides[1] != 1 || src->dims[1] == 1;
    self->channels = self->planar ? PLANES : src->dims[1];
    self->groups = div_up(src->dims[1], self->channels);
    for (int axis = IMAGE_D; axis <= IMAGE_W; axis++) {
        int own = axis - (IMAGE_AXES - src->ndims);
        int64_t from_step = own < 2 ? 0 : src->strides[own];
        if (axis == IMAGE_W) from_step = self->planar ? 1 : self->channels;
        TRY(tabulate(&self->base, &self->filters[axis], &maps[axis], options, from_step,
                     own < 2 ? 0 : dst->strides[own]));
    }
    const filter *deep = &self->filters[IMAGE_D], *tall = &self->filters[IMAGE_H];
    self->load = (workload){src->dims[0] * self->groups * deep->outputs * tall->outputs,
                            2.0 * md_element_count(dst) + 0.5 * md_element_count(src),
                            deep->most_taps * tall->most_taps * sizeof(sample_tap) +
                                maps[IMAGE_W].size * self->channels * ELEMENT};
    return DRUPE_OK;
}

drupe_status filtered_resize_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst,
                                    const mapping *maps, const drupe_resize_options *options) {
    static const primitive_class class = {"resize", run, operator_describe, EXPLAINER(explain)};
    REQUIRE(src->dtype == DRUPE_F32 && dst->dtype == DRUPE_F32,
            "a cubic or antialiased resize takes only f32");
    REQUIRE(!options->cubic_coefficient || isfinite(*options->cubic_coefficient),
            "cubic_coefficient must be finite");
    TRY(primitive_new(out, &class, sizeof(filtered_resize), 2));
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT, src);
    primitive_add_arg(*out, DRUPE_ARG_DST, ARG_OUTPUT, dst);
    filtered_resize *self = (filtered_resize *)*out;
    return primitive_finish(out, dst->size ? plan(self, src, dst, maps, options) : DRUPE_OK);
}
