/* Checks a resize, and tabulates where each pixel of dst lies in src. */
#include <inttypes.h>
#include <math.h>

#include "ops/resize/places.h"
#include "ops/resize/resize.h"

static void describe(const drupe_primitive *base, text *out) {
    const drupe_md *src = drupe_query_md(base, DRUPE_ARG_SRC),
                   *dst = drupe_query_md(base, DRUPE_ARG_DST);
    text_add(out, "%s ", ((const resize *)base)->linear ? "linear" : "nearest");
    describe_numbers(out, src->ndims, src->dims);
    text_add(out, " to ");
    describe_numbers(out, dst->ndims - 2, dst->dims + 2);
}

static const primitive_class CLASS = {"resize", image_run, describe, EXPLAINER(image_explain)};

/* Which pixel is the nearest can hang on a rounding error. So this makes the same ones as ONNX
 * Runtime, which divides by a scale in f32, or with no scale as PyTorch, which multiplies. */
static double rounded_place(const mapping *m, int64_t x) {
    bool asymmetric = m->coordinates == DRUPE_COORDINATES_ASYMMETRIC;
    bool centred = m->coordinates == DRUPE_COORDINATES_HALF_PIXEL ||
                   (m->coordinates == DRUPE_COORDINATES_PYTORCH_HALF_PIXEL && m->outputs > 1);
    if ((!asymmetric && !centred) || max64(m->size, m->outputs) > 1 << 23) return exact_place(m, x);
    float half = centred ? 0.5f : 0, from_edge = x + half;
    return (double)(m->scale ? from_edge / (float)m->scale
                             : from_edge * ((float)m->size / m->outputs)) -
           half;
}

/* `place` is not negative. */
static int32_t nearest(drupe_rounding rounding, const mapping *m, double place) {
    double tie = m->scale ? 1e-6 : 0; /* so near a half counts as one, in ONNX Runtime */
    int32_t below = (int32_t)place;
    switch (rounding) {
    case DRUPE_ROUNDING_FLOOR: return below;
    case DRUPE_ROUNDING_CEIL: return below + (place > below);
    case DRUPE_ROUNDING_ROUND_PREFER_CEIL: return below + (place - below >= 0.5 - tie);
    default: return below + (place - below > 0.5 + tie);
    }
}

/* Returns the end of the axis's tables. */
static int32_t *tabulate(resize_axis *a, int32_t *tables, const mapping *m,
                         const drupe_resize_options *options) {
    bool linear = options->kind == DRUPE_RESIZE_LINEAR;
    a->first = tables, a->second = tables + linear * m->outputs;
    a->shares = (float *)(a->second + linear * m->outputs);
    a->rises_gently = true;
    for (int64_t x = 0; x < m->outputs; x++) {
        double place = linear ? exact_place(m, x) : rounded_place(m, x);
        place = place < 0 ? 0 : place > m->size - 1 ? m->size - 1 : place;
        a->first[x] = nearest(linear ? DRUPE_ROUNDING_FLOOR : options->rounding, m, place);
        if (linear) {
            a->shares[x] = place - a->first[x];
            a->second[x] = a->first[x] + (a->shares[x] > 0);
            a->blends |= a->shares[x] > 0;
        }
        a->rises_gently &=
            !x || (a->first[x] <= a->first[x - 1] + 1 && a->second[x] <= a->second[x - 1] + 1);
    }
    return tables + (linear ? 3 : 1) * m->outputs;
}

static drupe_status check_kinds(const drupe_resize_options *o) {
    REQUIRE((unsigned)o->kind <= DRUPE_RESIZE_CUBIC, "kind is %d, which is no drupe_resize",
            o->kind);
    REQUIRE((unsigned)o->coordinates <= DRUPE_COORDINATES_HALF_PIXEL_SYMMETRIC,
            "coordinates is %d, which is no drupe_coordinates", o->coordinates);
    REQUIRE((unsigned)o->rounding <= DRUPE_ROUNDING_CEIL,
            "rounding is %d, which is no drupe_rounding", o->rounding);
    REQUIRE(!o->antialias || o->kind != DRUPE_RESIZE_NEAREST,
            "antialias needs the kind linear or cubic");
    return DRUPE_OK;
}

static drupe_status check_axis(const mapping *m, int index, bool has_scale) {
    REQUIRE(0 <= m->outputs && m->outputs <= IMAGE_MAX_SIZE && m->size <= IMAGE_MAX_SIZE,
            "output_size[%d] of the resize is %" PRId64 " and src's %" PRId64
            "; each must be from 0 to 2^28",
            index, m->outputs, m->size);
    REQUIRE(m->size || !m->outputs,
            "src has size 0 along spatial axis %d, so has no pixel to resize", index);
    REQUIRE(!has_scale || (m->scale >= 0x1p-40 && m->scale <= 0x1p40),
            "scales[%d] is %g, but must be from 2^-40 to 2^40", index, m->scale);
    return DRUPE_OK;
}

drupe_status drupe_resize_create(drupe_primitive **out, const drupe_md *given_src,
                                 const drupe_md *given_dst, const drupe_resize_options *options) {
    CHECK_GROWN_OPTIONS(out, drupe_resize_options, options, cubic_coefficient);
    TRY(check_kinds(options));
    drupe_md src, dst;
    TRY(operator_input(&src, given_src, "src", true));
    REQUIRE(options->output_size || given_dst, "output_size and dst are both NULL");
    const int64_t *sizes = options->output_size ? options->output_size : given_dst->dims + 2;

    mapping maps[IMAGE_AXES];
    int64_t dims[IMAGE_AXES] = {src.dims[0], src.dims[1]}, entries = 0;
    for (int axis = IMAGE_D; axis <= IMAGE_W; axis++) {
        int index = axis - (IMAGE_AXES - (src.ndims - 2));
        mapping *m = &maps[axis];
        *m = (mapping){options->coordinates, .size = 1, .outputs = 1};
        if (index >= 0) {
            m->size = src.dims[2 + index], m->outputs = dims[2 + index] = sizes[index];
            m->scale = options->scales ? options->scales[index] : 0;
            TRY(check_axis(m, index, options->scales));
        }
        entries += m->outputs;
    }
    TRY(operator_output(&dst, given_dst, src.ndims, dims, &src));
    if (options->kind == DRUPE_RESIZE_CUBIC || options->antialias)
#ifndef WITHOUT_FILTERED_RESIZE
        return filtered_resize_create(out, &src, &dst, maps, options);
#else
        return fail_left_out("cubic and antialiased resizing");
#endif

    bool linear = options->kind == DRUPE_RESIZE_LINEAR;
    if (!dst.size) entries = 0;
    TRY(primitive_new(out, &CLASS, sizeof(resize) + (linear ? 3 : 1) * entries * sizeof(int32_t),
                      2));
    resize *self = (resize *)*out;
    self->linear = linear;
    int32_t *tables = self->tables;
    for (int axis = IMAGE_D; axis <= IMAGE_W && entries; axis++)
        tables = tabulate(&self->axes[axis], tables, &maps[axis], options);
    image_add_args(&self->image, &src, &dst);
    resize_plan(self);
    return primitive_finish(out, DRUPE_OK);
}
