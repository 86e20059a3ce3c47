/* Dynamic quantisation: one pass finds the range, and a second rounds. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/elements.h"
#include "ops/strided/operator.h"

enum { GRANULE = 64 * QUANTIZE_BLOCK };

typedef struct {
    const backend *kernels;
    void *const *data;
    int64_t count;
    int finders;          /* the workers of the first pass */
    float (*extremes)[2]; /* for each of those */
} job;

/* The end of the whole blocks. What is left goes to `tail`, which is filled up with zeros. */
static int64_t split(const float *src, range items, float tail[QUANTIZE_BLOCK]) {
    int64_t left = (items.end - items.begin) % QUANTIZE_BLOCK;
    if (left) {
        memset(tail, 0, QUANTIZE_BLOCK * ELEMENT);
        memcpy(tail, src + items.end - left, left * ELEMENT);
    }
    return items.end - left;
}

static void find_extremes(void *context, const worker *me) {
    job *j = context;
    if (!me->index) j->finders = me->count;
    const float *src = j->data[DRUPE_ARG_SRC];
    float tail[QUANTIZE_BLOCK], found[2] = {-0.0f, 0};
    for (range items; take_items(me, j->count, GRANULE, &items);) {
        int64_t end = split(src, items, tail);
        if (end > items.begin)
            j->kernels->f32_extremes(&(extremes_args){src + items.begin, end - items.begin, found});
        if (end < items.end)
            j->kernels->f32_extremes(&(extremes_args){tail, QUANTIZE_BLOCK, found});
    }
    memcpy(j->extremes[me->index], found, sizeof found);
}

/* The scale and the zero point. Every worker comes to the same. */
static quantize_args choose_code(const job *j) {
    float least = 0, greatest = 0;
    for (int i = 0; i < j->finders; i++) {
        if (isnan(j->extremes[i][0]) || isnan(j->extremes[i][1]))
            return (quantize_args){.scale = 1};
        least = j->extremes[i][0] < least ? j->extremes[i][0] : least;
        greatest = j->extremes[i][1] > greatest ? j->extremes[i][1] : greatest;
    }
    float scale = greatest - least > 0 ? (greatest - least) / UINT8_MAX : 1;
    float zero = (float)round_to_integer(-least / scale, 0, UINT8_MAX);
    return (quantize_args){.scale = scale, .zero_point = zero};
}

static void quantize(void *context, const worker *me) {
    const job *j = context;
    quantize_args args = choose_code(j);
    if (!me->index) {
        *(float *)j->data[DRUPE_ARG_DST_SCALE] = args.scale;
        *(int32_t *)j->data[DRUPE_ARG_DST_ZERO_POINT] = (int32_t)args.zero_point;
    }
    const float *src = j->data[DRUPE_ARG_SRC];
    uint8_t *dst = j->data[DRUPE_ARG_DST], bytes[QUANTIZE_BLOCK];
    float tail[QUANTIZE_BLOCK];
    for (range items; take_items(me, j->count, GRANULE, &items);) {
        int64_t end = split(src, items, tail);
        args.from = src + items.begin, args.count = end - items.begin, args.to = dst + items.begin;
        if (args.count) j->kernels->f32_quantize(&args);
        if (end == items.end) continue;
        args.from = tail, args.count = QUANTIZE_BLOCK, args.to = bytes;
        j->kernels->f32_quantize(&args);
        memcpy(dst + end, bytes, items.end - end);
    }
}

static drupe_status run(const drupe_primitive *self, void *const *data) {
    float extremes[DRUPE_MAX_THREADS][2];
    job j = {self->backend, data, self->args[0].md.dims[0], .extremes = extremes};
    int threads = threads_for(j.count * 3.0 / self->backend->lanes);
    parallel(threads, find_extremes, &j);
    parallel(threads, quantize, &j);
    return DRUPE_OK;
}

static void describe(const drupe_primitive *self, text *out) {
    md_describe(&self->args[0].md, out);
}

static void explain(const drupe_primitive *self, text *out) {
    text_add(out, "two passes over %" PRId64 " elements\n", self->args[0].md.dims[0]);
}

static bool is_vector(const drupe_md *md, drupe_dtype dtype) {
    return md && md_matches(md, "a") && md->dtype == dtype;
}

drupe_status drupe_dynamic_quantize_create(drupe_primitive **out, const drupe_md *src,
                                           const drupe_md *dst) {
    static const primitive_class class = {"dynamic_quantize", run, describe, EXPLAINER(explain)};
    REQUIRE(is_vector(src, DRUPE_F32) && is_vector(dst, DRUPE_U8) && src->dims[0] == dst->dims[0],
            "src and dst must be dense vectors of one length, of f32 and of u8");
    TRY(primitive_new(out, &class, sizeof **out, 4));
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT, src);
    primitive_add_arg(*out, DRUPE_ARG_DST, ARG_OUTPUT, dst);
    drupe_md number;
    md_init(&number, "dst_scale", 1, (int64_t[]){1}, DRUPE_F32, "a");
    primitive_add_arg(*out, DRUPE_ARG_DST_SCALE, ARG_OUTPUT, &number);
    number.dtype = DRUPE_I32;
    primitive_add_arg(*out, DRUPE_ARG_DST_ZERO_POINT, ARG_OUTPUT, &number);
    return primitive_finish(out, DRUPE_OK);
}
