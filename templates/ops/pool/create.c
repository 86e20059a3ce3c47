/* Checks a pooling's windows, and works out the size of its result. */
#include <inttypes.h>

#include "ops/pool/pool.h"

void pool_describe(const pool_windows *windows, const drupe_md *src, text *out) {
    const pool_axis *end = windows->axes + IMAGE_AXES;
    text_add(out, "%s ", windows->average ? "average" : "max");
    describe_numbers(out, src->ndims, src->dims);
    for (const pool_axis *a = end - (src->ndims - 2); a < end; a++)
        if (!a->kernel) text_add(out, " [to %" PRId64 "]", a->outputs);
        else
            text_add(out, " [k%" PRId64 " s%" PRId64 " d%" PRId64 " p%" PRId64 ",%" PRId64 "]",
                     a->kernel, a->stride, a->dilation, a->before, a->after);
}

static void describe(const drupe_primitive *base, text *out) {
    pool_describe(&((const pooling *)base)->windows, drupe_query_md(base, DRUPE_ARG_SRC), out);
}

static void explain(const drupe_primitive *base, text *out) {
    bool in_two = ((const pooling *)base)->image.uses_buffers;
    text_add(out, "windows: %s\n", in_two ? "down their columns, and then along the row" : "whole");
    image_explain(base, out);
}

const primitive_class pooling_class = {"pooling", image_run, describe, EXPLAINER(explain)};

static drupe_status take(int64_t *value, const int64_t *given, int index, int64_t otherwise,
                         const char *name, int least) {
    const int64_t most = INT32_MAX; /* so that products with a size or a stride fit */
    *value = given ? given[index] : otherwise;
    REQUIRE(least <= *value && *value <= most,
            "%s[%d] is %" PRId64 "; it must be from %d to %" PRId64, name, index, *value, least,
            most);
    return DRUPE_OK;
}

static drupe_status take_adaptive(pool_axis *a, const drupe_pooling_options *o, int index) {
    REQUIRE(!o->stride && !o->dilation && !o->padding_before && !o->padding_after,
            "stride, dilation and padding need a kernel");
    TRY(take(&a->outputs, o->output_size, index, 1, "output_size", 0));
    REQUIRE(a->size || !a->outputs, "src has size 0 along spatial axis %d, so windows are empty",
            index);
    REQUIRE((double)a->size * a->outputs < 0x1p62, "output_size[%d] is too large", index);
    a->dilation = 1;
    if (a->outputs && a->size % a->outputs == 0) a->kernel = a->stride = a->size / a->outputs;
    return DRUPE_OK;
}

static drupe_status take_windows(pool_axis *a, const drupe_pooling_options *o, int index) {
    REQUIRE(!o->output_size, "output_size is for adaptive pooling, which takes no kernel");
    TRY(take(&a->kernel, o->kernel, index, 1, "kernel", 1));
    TRY(take(&a->stride, o->stride, index, a->kernel, "stride", 1));
    TRY(take(&a->dilation, o->dilation, index, 1, "dilation", 1));
    TRY(take(&a->before, o->padding_before, index, 0, "padding", 0));
    TRY(take(&a->after, o->padding_after, index, a->before, "padding", 0));
    int64_t span = (a->kernel - 1) * a->dilation + 1, padded = a->before + a->size + a->after;
    int64_t room = padded - span + (o->ceil_mode ? a->stride - 1 : 0);
    REQUIRE(room >= 0,
            "the window spans %" PRId64
            " along spatial axis %d, but src with its padding only %" PRId64,
            span, index, padded);
    a->outputs = room / a->stride + 1;
    if (o->ceil_mode && (a->outputs - 1) * a->stride >= a->before + a->size) a->outputs--;
    return DRUPE_OK;
}

static void find_inner(pool_axis *a) {
    int64_t last_start = a->before + a->size - 1 - (a->kernel - 1) * a->dilation;
    if (a->kernel && last_start >= 0)
        a->inner = (range){div_up(a->before, a->stride), last_start / a->stride + 1};
}

/* Whether one window takes in all of the axis, and nothing else counts. */
static bool is_whole(const pool_axis *a) {
    return a->outputs == 1 && a->kernel == a->size && a->dilation == 1 && !a->before;
}

drupe_status drupe_pooling_create(drupe_primitive **out, const drupe_md *given_src,
                                  const drupe_md *given_dst, const drupe_pooling_options *options) {
    CHECK_OPTIONS(out, options);
    bool average = options->kind == DRUPE_POOLING_AVERAGE;
    REQUIRE(average || options->kind == DRUPE_POOLING_MAX, "kind is %d, which is no drupe_pooling",
            options->kind);
    drupe_md src, dst;
    TRY(operator_input(&src, given_src, "src", true));

    int spatial = src.ndims - 2;
    int64_t dims[IMAGE_AXES] = {src.dims[0], src.dims[1]};
    pool_windows windows = {.average = average, .count_padding = options->count_padding};
    bool global = true;
    for (int axis = IMAGE_D; axis <= IMAGE_W; axis++) {
        int index = axis - (IMAGE_AXES - spatial);
        pool_axis *a = &windows.axes[axis];
        *a = (pool_axis){.size = 1, .outputs = 1, .kernel = 1, .stride = 1, .dilation = 1};
        if (index >= 0) {
            *a = (pool_axis){.size = src.dims[2 + index]};
            TRY((options->kernel ? take_windows : take_adaptive)(a, options, index));
            REQUIRE(max64(a->size, a->outputs) <= IMAGE_MAX_SIZE,
                    "src or dst is too long along spatial axis %d; the limit is 2^28", index);
            dims[2 + index] = a->outputs;
        }
        find_inner(a);
        global &= is_whole(a);
    }
    TRY(operator_output(&dst, given_dst, src.ndims, dims, &src));
    if (global) {
        drupe_reduction_options over_pixels = {sizeof over_pixels,
                                               average ? DRUPE_REDUCTION_MEAN : DRUPE_REDUCTION_MAX,
                                               spatial, (const int64_t[]){2, 3, 4}};
        return drupe_reduction_create(out, &src, &dst, &over_pixels);
    }

    TRY(primitive_new(out, &pooling_class, sizeof(pooling), 2));
    pooling *self = (pooling *)*out;
    self->windows = windows;
    image_add_args(&self->image, &src, &dst);
    pooling_plan(self);
    return primitive_finish(out, DRUPE_OK);
}
