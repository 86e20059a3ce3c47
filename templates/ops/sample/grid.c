/* Grid sampling: finds the taps of a run of pixels, and then blends them in every channel. */
#include <inttypes.h>
#include <math.h>

#include "base/quads.h"
#include "ops/sample/blend.h"

enum { SRC, GRID, DST };
enum { RUN = 128, MOST_TAPS = 16, MOST_SIZE = 1 << 22 }; /* f32 holds half pixels up to 2^22 */

typedef struct {
    int64_t size, stride;
    float scale, shift; /* a place's pixel is (place + 1) * scale - shift */
    float low, high;    /* the pixels at -1 and 1 */
} sampled_axis;

typedef struct {
    drupe_primitive base;
    drupe_resize kind;
    drupe_outside outside;
    int rank;
    sampled_axis axes[3];                   /* in the grid's order: the last first */
    int64_t dims[3], steps[3], to_steps[3]; /* dst's, likewise; strides in the grid, and in dst */
    int64_t pixels, runs;                   /* of an image */
    workload load;
} grid_sample;

static float reflected(const sampled_axis *a, float x) {
    float span = a->high - a->low, beyond = x < a->low ? a->low - x : x - a->high;
    if (beyond <= 0 || span <= 0) return beyond <= 0 ? x : a->low;
    float part = beyond < 2 * span ? beyond : fmodf(beyond, 2 * span);
    part = part < span ? part : 2 * span - part;
    return x < a->low ? a->low + part : a->high - part;
}

static inline int taps_of(drupe_resize kind) {
    return kind == DRUPE_RESIZE_NEAREST ? 1 : kind == DRUPE_RESIZE_LINEAR ? 2 : 4;
}

/* Returns how many taps a place has along one axis. Those that would read a zero are left out. */
INLINED int find_taps(drupe_resize kind, drupe_outside outside, const sampled_axis *a, float place,
                      sample_tap *taps) {
    const int count = taps_of(kind);
    float x = (place + 1) * a->scale - a->shift;
    if (!(fabsf(x) <= 0x1p62f)) x = isfinite(place) ? copysignf(0x1p62f, x) : a->low;
    int64_t first = (int64_t)x;
    first -= first > x;
    float t = x - first, weights[4] = {1 - t, t};
    if (kind == DRUPE_RESIZE_NEAREST) first += (t > 0.5f) | ((t == 0.5f) & first), weights[0] = 1;
    if (kind == DRUPE_RESIZE_CUBIC) {
        weights[0] = CUBIC_FAR(-0.75f, 1 + t), weights[1] = CUBIC_NEAR(-0.75f, t);
        weights[2] = CUBIC_NEAR(-0.75f, 1 - t), weights[3] = CUBIC_FAR(-0.75f, 2 - t);
        first--;
    }
    if (first >= 0 && first + count <= a->size) {
#pragma GCC unroll 4
        for (int i = 0; i < count; i++) taps[i] = (sample_tap){(first + i) * a->stride, weights[i]};
        return count;
    }
    int found = 0;
    for (int i = 0; i < count; i++) {
        int64_t at = first + i;
        if ((uint64_t)at >= (uint64_t)a->size) {
            if (outside == DRUPE_OUTSIDE_ZEROS) continue;
            if (outside == DRUPE_OUTSIDE_REFLECTION) at = (int64_t)reflected(a, at);
            at = clamp64(at, 0, a->size - 1);
        }
        taps[found++] = (sample_tap){at * a->stride, weights[i]};
    }
    return found;
}

/* Writes a tap for each pair of a row and a column, in the plane `z`. Returns how many that is. */
INLINED int cross(sample_tap z, const sample_tap *ys, int rows, const sample_tap *xs, int columns,
                  sample_tap *taps) {
    for (int y = 0; y < rows; y++)
        for (int x = 0; x < columns; x++)
            *taps++ =
                (sample_tap){z.at + ys[y].at + xs[x].at, z.weight * ys[y].weight * xs[x].weight};
    return rows * columns;
}

/* Lists `count` pixels of one image, from `first` on, with their taps. */
INLINED void list_run(const grid_sample *self, drupe_resize kind, int rank, const float *grid,
                      int64_t first, int64_t count, sample_pixel *pixels, sample_tap *taps) {
    const int64_t *dims = self->dims, *steps = self->steps, *to_steps = self->to_steps;
    const int64_t next = self->base.args[GRID].md.strides[rank + 1];
    int64_t w = first % dims[0], h = first / dims[0] % dims[1], d = first / dims[0] / dims[1];
    int64_t end = 0;
    for (sample_pixel *pixel = pixels; pixel < pixels + count; pixel++) {
        const float *place = grid + w * steps[0] + h * steps[1] + d * steps[2];
        sample_tap along[3][4];
        int counts[3] = {0, 0, 1};
        along[2][0] = (sample_tap){0, 1};
#pragma GCC unroll 3
        for (int k = 0; k < rank; k++)
            counts[k] = find_taps(kind, self->outside, &self->axes[k], place[k * next], along[k]);
        const int all = taps_of(kind);
        for (const sample_tap *z = along[2]; z < along[2] + counts[2]; z++)
            if (counts[0] == all && counts[1] == all) /* for which the loops unroll */
                end += cross(*z, along[1], all, along[0], all, taps + end);
            else end += cross(*z, along[1], counts[1], along[0], counts[0], taps + end);
        *pixel = (sample_pixel){w * to_steps[0] + h * to_steps[1] + d * to_steps[2], end};
        if (++w < dims[0]) continue;
        w = 0;
        if (++h == dims[1]) h = 0, d++;
    }
}

static void sample_runs(const void *job, range runs, void *scratch) {
    const grid_sample *self = ((const operator_call *)job)->self;
    void *const *data = ((const operator_call *)job)->data;
    const drupe_md *src = &self->base.args[SRC].md, *dst = &self->base.args[DST].md;
    sample_pixel *pixels = scratch;
    sample_tap *taps = (sample_tap *)(pixels + RUN);
    for (int64_t run = runs.begin; run < runs.end; run++) {
        int64_t image = run / self->runs, first = run % self->runs * RUN;
        int64_t count = min64(RUN, self->pixels - first);
        const float *grid = data[DRUPE_ARG_SRC1];
        grid += image * self->base.args[GRID].md.strides[0];
        if (self->rank == 3) list_run(self, self->kind, 3, grid, first, count, pixels, taps);
        else if (self->kind == DRUPE_RESIZE_LINEAR)
            list_run(self, DRUPE_RESIZE_LINEAR, 2, grid, first, count, pixels, taps);
        else if (self->kind == DRUPE_RESIZE_CUBIC)
            list_run(self, DRUPE_RESIZE_CUBIC, 2, grid, first, count, pixels, taps);
        else list_run(self, DRUPE_RESIZE_NEAREST, 2, grid, first, count, pixels, taps);
        blend_pixels(&(blending){(const float *)data[DRUPE_ARG_SRC] + image * src->strides[0],
                                 (float *)data[DRUPE_ARG_DST] + image * dst->strides[0],
                                 src->dims[1], src->strides[1], dst->strides[1], count, pixels,
                                 taps});
    }
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const grid_sample *self = (const grid_sample *)base;
    return workload_execute(&self->load, sample_runs, &(operator_call){base, data});
}

static void explain(const drupe_primitive *base, text *out) {
    workload_explain(&((const grid_sample *)base)->load, "runs of pixels", out);
}

static void plan(grid_sample *self, bool align_corners) {
    const primitive_arg *args = self->base.args;
    const drupe_md *src = &args[SRC].md, *grid = &args[GRID].md, *dst = &args[DST].md;
    self->dims[2] = 1;
    for (int k = 0, axis = src->ndims - 1; k < self->rank; k++, axis--) {
        float span = src->dims[axis] - align_corners, shift = align_corners ? 0 : 0.5f;
        self->axes[k] = (sampled_axis){src->dims[axis], src->strides[axis], span / 2, shift,
                                       -shift,          span - shift};
        self->dims[k] = dst->dims[axis];
        self->steps[k] = grid->strides[axis - 1], self->to_steps[k] = dst->strides[axis];
    }
    if (!dst->size) return;
    self->pixels = self->dims[0] * self->dims[1] * self->dims[2];
    self->runs = div_up(self->pixels, RUN);
    double taps = pow(taps_of(self->kind), self->rank);
    self->load = (workload){src->dims[0] * self->runs,
                            taps * src->dims[0] * self->pixels * (8 + src->dims[1] / 4.0),
                            RUN * (sizeof(sample_pixel) + MOST_TAPS * sizeof(sample_tap))};
}

drupe_status drupe_grid_sample_create(drupe_primitive **out, const drupe_md *given_src,
                                      const drupe_md *given_dst,
                                      const drupe_grid_sample_options *options) {
    static const primitive_class class = {"grid_sample", run, operator_describe,
                                          EXPLAINER(explain)};
    CHECK_OPTIONS(out, options);
    REQUIRE((unsigned)options->kind <= DRUPE_RESIZE_CUBIC, "kind is %d, which is no drupe_resize",
            options->kind);
    REQUIRE((unsigned)options->outside <= DRUPE_OUTSIDE_REFLECTION,
            "outside is %d, which is no drupe_outside", options->outside);
    drupe_md src, grid, dst;
    TRY(operator_f32_input(&src, given_src, "src", true));
    TRY(operator_f32_input(&grid, options->grid, "grid", false));
    const int rank = src.ndims - 2;
    REQUIRE(rank == 2 || (rank == 3 && options->kind != DRUPE_RESIZE_CUBIC),
            "src has %d spatial axes, but needs two or, unless the kind is cubic, three", rank);
    REQUIRE(grid.ndims == src.ndims && grid.dims[0] == src.dims[0] && grid.dims[rank + 1] == rank,
            "grid must be (%" PRId64 ", %sH, W, %d)", src.dims[0], rank == 3 ? "D, " : "", rank);
    int64_t dims[5] = {src.dims[0], src.dims[1]};
    for (int axis = 2; axis < src.ndims; axis++) dims[axis] = grid.dims[axis - 1];
    TRY(operator_f32_output(&dst, given_dst, src.ndims, dims, &src));
    for (int axis = 2; axis < src.ndims && dst.size; axis++)
        REQUIRE(1 <= src.dims[axis] && src.dims[axis] <= MOST_SIZE,
                "src has %" PRId64 " pixels along axis %d, but needs from 1 to 2^22",
                src.dims[axis], axis);

    TRY(primitive_new(out, &class, sizeof(grid_sample), 3));
    grid_sample *self = (grid_sample *)*out;
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT, &src);
    primitive_add_arg(*out, DRUPE_ARG_SRC1, ARG_INPUT, &grid);
    primitive_add_arg(*out, DRUPE_ARG_DST, ARG_OUTPUT, &dst);
    self->kind = options->kind, self->outside = options->outside, self->rank = rank;
    plan(self, options->align_corners);
    return primitive_finish(out, DRUPE_OK);
}
