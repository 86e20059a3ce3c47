/* Padding. Along each axis dst is a few runs, each of which walks src forwards, backwards or not at
 * all. A run of each axis makes a box, and that is one copy. */
#include <inttypes.h>
#include <math.h>

#include "base/elements.h"
#include "ops/strided/loops.h"
#include "ops/strided/operator.h"
#include "tensor/copy.h"

enum { TILE_BYTES = 64 << 10 }; /* so that borders are written while their lines are in cache */

static const char *const MODES[] = {"constant", "reflect", "edge", "wrap"};

/* The grid's loops are the axes, in the order of dst. */
typedef struct {
    drupe_primitive base;
    drupe_pad mode;
    union {
        int64_t wide;
        uint32_t narrow;
    } value;           /* as an element */
    drupe_md src, dst; /* with the grid's axes; src is cropped */
    int64_t cropped;   /* bytes before src's first element */
    int64_t before[DRUPE_MAX_DIMS];
    loops grid;
    workload load;
} pad;

typedef struct {
    int64_t first, length;
    int step; /* -1, 0 or 1 */
    bool outside;
} run;

/* The run that starts at `index` of src, which may lie beyond either of its ends. */
static run run_from(drupe_pad mode, int64_t index, int64_t size) {
    if (0 <= index && index < size) return (run){index, size - index, 1, false};
    int64_t to_start = index < 0 ? -index : INT64_MAX;
    if (mode == DRUPE_PAD_CONSTANT) return (run){0, to_start, 0, true};
    if (mode == DRUPE_PAD_EDGE || size == 1)
        return (run){index < 0 ? 0 : size - 1, to_start, 0, false};
    int64_t period = mode == DRUPE_PAD_WRAP ? size : 2 * size - 2;
    int64_t phase = (index % period + period) % period;
    if (mode == DRUPE_PAD_WRAP || phase < size - 1) return (run){phase, size - phase, 1, false};
    return (run){period - phase, period - phase, -1, false};
}

typedef struct {
    const pad *self;
    const char *src;
    void *dst;
} pad_job;

/* Cuts `box` into runs along loop `l` and those inside it. `walk` has the strides of the others. */
static void copy_runs(const pad_job *job, int l, loops_tile *box, drupe_md *walk,
                      const char *from) {
    const pad *self = job->self;
    const backend *kernels = self->base.backend;
    if (l < 0)
        return copy_box(kernels, box->extent, walk, from, NULL, &self->dst, job->dst, box->origin);
    int64_t origin = box->origin[l], extent = box->extent[l], stride = self->src.strides[l];
    for (int64_t done = 0; done < extent; done += box->extent[l]) {
        run next = run_from(self->mode, origin + done - self->before[l], self->src.dims[l]);
        box->origin[l] = origin + done, box->extent[l] = min64(next.length, extent - done);
        if (next.outside) {
            drupe_md constant = {.dtype = walk->dtype, .ndims = walk->ndims};
            copy_box(kernels, box->extent, &constant, &self->value, NULL, &self->dst, job->dst,
                     box->origin);
        } else {
            walk->strides[l] = next.step * stride;
            copy_runs(job, l - 1, box, walk, from + next.first * stride * dtype_size(walk->dtype));
        }
    }
    box->origin[l] = origin, box->extent[l] = extent;
}

static void pad_tiles(const void *context, range tiles, void *scratch) {
    (void)scratch;
    const pad_job *job = context;
    drupe_md walk = job->self->src;
    for (int64_t number = tiles.begin; number < tiles.end; number++) {
        loops_tile tile;
        loops_seek(&job->self->grid, number, &tile);
        copy_runs(job, walk.ndims - 1, &tile, &walk, job->src);
    }
}

static drupe_status execute(const drupe_primitive *base, void *const *data) {
    const pad *self = (const pad *)base;
    pad_job job = {self, (const char *)data[DRUPE_ARG_SRC] + self->cropped, data[DRUPE_ARG_DST]};
    return workload_execute(&self->load, pad_tiles, &job);
}

static void describe(const drupe_primitive *base, text *out) {
    const drupe_md *src = drupe_query_md(base, DRUPE_ARG_SRC),
                   *dst = drupe_query_md(base, DRUPE_ARG_DST);
    text_add(out, "%s ", MODES[((const pad *)base)->mode]);
    describe_numbers(out, src->ndims, src->dims);
    text_add(out, " to ");
    describe_numbers(out, dst->ndims, dst->dims);
}

static void explain(const drupe_primitive *base, text *out) {
    loops_explain(&((const pad *)base)->grid, out);
    workload_explain(&((const pad *)base)->load, "tiles", out);
}

static const primitive_class CLASS = {"pad", execute, describe, EXPLAINER(explain)};

static void plan_grid(pad *self, const drupe_md *src, const drupe_md *dst, const int64_t *before,
                      const int64_t *kept) {
    int order[DRUPE_MAX_DIMS], ndims = self->grid.count = src->ndims, size = dtype_size(src->dtype);
    order_of_axes(dst, order);
    self->src = *src, self->dst = *dst;
    int64_t room = TILE_BYTES / size;
    for (int l = 0; l < ndims; l++) {
        int axis = order[ndims - 1 - l];
        self->src.dims[l] = kept[axis], self->src.strides[l] = src->size ? src->strides[axis] : 0;
        self->dst.dims[l] = dst->dims[axis], self->dst.strides[l] = dst->strides[axis];
        self->before[l] = max64(before[axis], 0);
        if (kept[axis]) self->cropped += max64(-before[axis], 0) * self->src.strides[l] * size;
        self->grid.extent[l] = dst->dims[axis];
        self->grid.tile[l] = even_piece(max64(dst->dims[axis], 1), max64(room, 1));
        room /= self->grid.tile[l];
    }
    self->load =
        (workload){loops_tile_count(&self->grid), .cycles = 0.1 * size * md_element_count(dst)};
}

/* To nearest even. It saturates, and makes a NaN 0. */
static int64_t round_to_i64(double value) {
    if (fabs(value) < 0x1p63) return llrint(value);
    return isnan(value) ? 0 : value < 0 ? INT64_MIN : INT64_MAX;
}

static drupe_status plan(pad *self, const drupe_md *given_src, const drupe_md *given_dst,
                         const drupe_pad_options *options) {
    REQUIRE((unsigned)options->mode <= DRUPE_PAD_WRAP, "mode is %d, which is no drupe_pad",
            options->mode);
    self->mode = options->mode;
    drupe_md src, dst;
    TRY(operator_moved_input(&src, given_src, "src"));
    int64_t before[DRUPE_MAX_DIMS], kept[DRUPE_MAX_DIMS], dims[DRUPE_MAX_DIMS];
    for (int axis = 0; axis < src.ndims; axis++) {
        int64_t first = before[axis] = options->before ? options->before[axis] : 0;
        int64_t last = options->after ? options->after[axis] : 0;
        REQUIRE(-MAX_EXTENT <= min64(first, last) && max64(first, last) <= MAX_EXTENT,
                "the padding of axis %d is too large; the limit is 2^40", axis);
        kept[axis] = src.dims[axis] + min64(first, 0) + min64(last, 0);
        dims[axis] = src.dims[axis] + first + last;
        REQUIRE(kept[axis] >= 0,
                "the padding of axis %d crops more than the axis's %" PRId64 " elements", axis,
                src.dims[axis]);
        REQUIRE(kept[axis] || !dims[axis] || self->mode == DRUPE_PAD_CONSTANT,
                "the padding of axis %d: the axis is empty, so mode %s has nothing to repeat", axis,
                MODES[self->mode]);
    }
    TRY(operator_output(&dst, given_dst, src.ndims, dims, &src));
    REQUIRE(dst.dtype == src.dtype, "dst is %s, but must be %s as src is", dtype_name(dst.dtype),
            dtype_name(src.dtype));
    double value = options->value;
    bool exact = src.dtype == DRUPE_I32 && INT32_MIN <= value && value <= INT32_MAX &&
                 value == (int32_t)value;
    if (exact) self->value.narrow = (int32_t)value;
    else if (src.dtype == DRUPE_I64) self->value.wide = round_to_i64(value);
    else write_element(&self->value.narrow, 0, src.dtype, (float)value);
    primitive_add_arg(&self->base, DRUPE_ARG_SRC, ARG_INPUT, &src);
    primitive_add_arg(&self->base, DRUPE_ARG_DST, ARG_OUTPUT, &dst);
    plan_grid(self, &src, &dst, before, kept);
    return DRUPE_OK;
}

drupe_status drupe_pad_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst,
                              const drupe_pad_options *options) {
    CHECK_OPTIONS(out, options);
    TRY(primitive_new(out, &CLASS, sizeof(pad), 2));
    return primitive_finish(out, plan((pad *)*out, src, dst, options));
}
