/* Pooling's backward pass. An item is some channels of one image, whose windows add to diff_src in
 * order. A max finds its greatest tap again, so the forward pass keeps nothing. */
#include <inttypes.h>

#include "ops/pool/pool.h"
#include "ops/reduce/reduce.h"
#include "tensor/copy.h"

/* src or dst, with all five axes. Unless its channels are contiguous, an item's part of it is
 * staged. */
typedef struct {
    drupe_md md, worked; /* `worked` is the staged copy's layout, or else `md` again */
    int64_t copy_bytes;
} side;

typedef struct {
    drupe_primitive base;
    pool_windows windows;
    side src, dst;
    int64_t channels; /* in an item */
    workload load;
} pooling_backward;

/* An item's tensors, at their first elements. */
typedef struct {
    const float *from, *gradient;
    float *to;
    int64_t channels;
    int64_t *offsets; /* room for a window's taps */
} item;

/* Rows of diff_src are counted through D and H, and are zeroed just before a window reaches them.
 */
static void clear_rows(const pooling_backward *self, const item *it, int64_t *done, int64_t end) {
    const int64_t *dims = self->src.md.dims, *strides = self->src.worked.strides;
    for (; *done < end; ++*done) {
        int64_t d = *done / dims[IMAGE_H], h = *done % dims[IMAGE_H];
        self->base.backend->f32_fold[FOLD_SUM](
            &(fold_args){.rows = dims[IMAGE_W],
                         .columns = it->channels,
                         .to = it->to + d * strides[IMAGE_D] + h * strides[IMAGE_H],
                         .to_row = strides[IMAGE_W] * ELEMENT,
                         .taps = 1,
                         .divisor = 1});
    }
}

static int64_t list_taps(const pooling_backward *self, const pool_window *w, int64_t *offsets) {
    int64_t count = 0, step[IMAGE_AXES];
    for (int axis = IMAGE_D; axis <= IMAGE_W; axis++) /* with one tap, the dilation may be huge */
        step[axis] = (w[axis].taps > 1 ? self->windows.axes[axis].dilation : 0) *
                     self->src.worked.strides[axis] * ELEMENT;
    for (int64_t d = 0; d < w[IMAGE_D].taps; d++)
        for (int64_t h = 0; h < w[IMAGE_H].taps; h++)
            for (int64_t x = 0; x < w[IMAGE_W].taps; x++)
                offsets[count++] = d * step[IMAGE_D] + h * step[IMAGE_H] + x * step[IMAGE_W];
    return count;
}

/* `w` has the row's windows along D and H, and `gradient` is at its first pixel. */
static void spread_row(const pooling_backward *self, const item *it, pool_window *w,
                       const float *gradient) {
    const pool_axis *along = &self->windows.axes[IMAGE_W];
    const int64_t *strides = self->src.worked.strides;
    int64_t pixel = self->dst.worked.strides[IMAGE_W];
    int kind = self->windows.average ? DRUPE_POOLING_AVERAGE : DRUPE_POOLING_MAX;
    pool_gradient_args args = {
        .columns = it->channels, .gradient_row = pixel * ELEMENT, .offsets = it->offsets};
    for (int64_t x = 0; x < along->outputs; x += args.rows) {
        w[IMAGE_W] = pool_window_of(&self->windows, IMAGE_W, x);
        bool inner = along->inner.begin <= x && x < along->inner.end;
        args.rows = inner ? min64(along->outputs, along->inner.end) - x : 1;
        args.row = args.rows > 1 ? along->stride * strides[IMAGE_W] * ELEMENT : 0;
        args.taps = list_taps(self, w, it->offsets);
        int64_t first = 0;
        args.divisor = 1;
        for (int axis = IMAGE_D; axis <= IMAGE_W; axis++)
            first += w[axis].first * strides[axis], args.divisor *= w[axis].divisor;
        args.to = it->to + first, args.gradient = gradient + x * pixel;
        if (it->from) args.from = it->from + first;
        if (args.taps) self->base.backend->f32_pool_gradient[kind](&args);
    }
}

static void spread_image(const pooling_backward *self, const item *it) {
    const pool_axis *axes = self->windows.axes;
    const int64_t *strides = self->dst.worked.strides;
    int64_t cleared = 0;
    for (int64_t d = 0; d < axes[IMAGE_D].outputs && self->dst.md.size; d++)
        for (int64_t h = 0; h < axes[IMAGE_H].outputs; h++) {
            pool_window w[IMAGE_AXES] = {[IMAGE_D] = pool_window_of(&self->windows, IMAGE_D, d),
                                         [IMAGE_H] = pool_window_of(&self->windows, IMAGE_H, h)};
            if (!w[IMAGE_D].taps || !w[IMAGE_H].taps) continue;
            int64_t plane = w[IMAGE_D].first + (w[IMAGE_D].taps - 1) * axes[IMAGE_D].dilation;
            int64_t row = w[IMAGE_H].first + (w[IMAGE_H].taps - 1) * axes[IMAGE_H].dilation;
            clear_rows(self, it, &cleared, plane * axes[IMAGE_H].size + row + 1);
            spread_row(self, it, w, it->gradient + d * strides[IMAGE_D] + h * strides[IMAGE_H]);
        }
    clear_rows(self, it, &cleared, axes[IMAGE_D].size * axes[IMAGE_H].size);
}

/* An item's part of a tensor. */
typedef struct {
    int64_t origin[IMAGE_AXES], extent[IMAGE_AXES];
} part;

static part part_of(const pooling_backward *self, const side *s, int64_t number) {
    const int64_t *dims = s->md.dims;
    int64_t blocks = div_up(dims[IMAGE_C], self->channels),
            first = number % blocks * self->channels;
    return (part){{number / blocks, first},
                  {1, min64(self->channels, dims[IMAGE_C] - first), dims[IMAGE_D], dims[IMAGE_H],
                   dims[IMAGE_W]}};
}

static float *place(const side *s, const part *p, float *data, void *copy) {
    if (s->copy_bytes) return copy;
    if (!s->md.size) return data;
    return data + p->origin[IMAGE_N] * s->md.strides[IMAGE_N] + p->origin[IMAGE_C];
}

static const float *read_part(const pooling_backward *self, const side *s, const part *p,
                              float *data, void *copy) {
    if (s->copy_bytes)
        copy_box(self->base.backend, p->extent, &s->md, data, p->origin, &s->worked, copy, NULL);
    return place(s, p, data, copy);
}

static void run_items(const void *context, range items, void *scratch) {
    const operator_call *call = context;
    const pooling_backward *self = call->self;
    const side *src = &self->src, *dst = &self->dst;
    float *from = call->data[DRUPE_ARG_SRC], *to = call->data[DRUPE_ARG_DIFF_SRC];
    char *to_copy = scratch, *from_copy = to_copy + src->copy_bytes;
    char *gradient_copy = from_copy + src->copy_bytes;
    for (int64_t number = items.begin; number < items.end; number++) {
        part in = part_of(self, src, number), out = part_of(self, dst, number);
        item it = {self->windows.average ? NULL : read_part(self, src, &in, from, from_copy),
                   read_part(self, dst, &out, call->data[DRUPE_ARG_DIFF_DST], gradient_copy),
                   place(src, &in, to, to_copy), in.extent[IMAGE_C],
                   (int64_t *)(gradient_copy + dst->copy_bytes)};
        spread_image(self, &it);
        if (src->copy_bytes)
            copy_box(self->base.backend, in.extent, &src->worked, to_copy, NULL, &src->md, to,
                     in.origin);
    }
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const pooling_backward *self = (const pooling_backward *)base;
    return workload_execute(&self->load, run_items, &(operator_call){self, data});
}

static void describe(const drupe_primitive *base, text *out) {
    pool_describe(&((const pooling_backward *)base)->windows,
                  drupe_query_md(base, DRUPE_ARG_DIFF_SRC), out);
}

static void explain(const drupe_primitive *base, text *out) {
    const pooling_backward *self = (const pooling_backward *)base;
    text_add(out, "items: %" PRId64 " channel(s) of an image\n", self->channels);
    if (self->src.copy_bytes) text_add(out, "staged in scratch: src, diff_src\n");
    if (self->dst.copy_bytes) text_add(out, "staged in scratch: diff_dst\n");
    workload_explain(&self->load, "items", out);
}

static const primitive_class CLASS = {"pooling_backward", run, describe, explain};

static void plan_side(side *s, int64_t channels) {
    s->worked = s->md;
    if (s->md.strides[IMAGE_C] == 1 || !s->md.size) return;
    int64_t stride = channels;
    s->worked.strides[IMAGE_C] = 1;
    for (int axis = IMAGE_W; axis >= IMAGE_D; axis--)
        s->worked.strides[axis] = stride, stride *= s->md.dims[axis];
    s->copy_bytes = round_up(stride * ELEMENT, CACHE_LINE);
}

static void plan(pooling_backward *self) {
    const int64_t *dims = self->src.md.dims;
    if (!self->src.md.size) return;
    bool is_staged = self->src.md.strides[IMAGE_C] != 1 || self->dst.md.strides[IMAGE_C] != 1;
    self->channels = min64(dims[IMAGE_C], is_staged ? LINE : 8 * LINE);
    plan_side(&self->src, self->channels);
    plan_side(&self->dst, self->channels);
    int64_t taps = 1;
    for (const pool_axis *a = self->windows.axes + IMAGE_D; a <= self->windows.axes + IMAGE_W; a++)
        taps *= min64(a->size, a->kernel ? a->kernel : a->size / max64(a->outputs, 1) + 2);
    self->load = (workload){
        dims[IMAGE_N] * div_up(dims[IMAGE_C], self->channels),
        0.2 * md_element_count(&self->src.md) + 0.2 * taps * md_element_count(&self->dst.md),
        2 * self->src.copy_bytes + self->dst.copy_bytes + taps * sizeof(int64_t)};
}

/* A global pooling is made as a reduction. */
static bool find_global_windows(pool_windows *windows, const drupe_primitive *forward) {
    if (!forward || forward->class != &reduction_class ||
        !reduction_is_pooling(forward, &windows->average))
        return false;
    drupe_md src = image_view(drupe_query_md(forward, DRUPE_ARG_SRC));
    for (int axis = IMAGE_D; axis <= IMAGE_W; axis++)
        windows->axes[axis] = (pool_axis){.size = src.dims[axis], .outputs = 1, .dilation = 1};
    return true;
}

drupe_status drupe_pooling_backward_create(drupe_primitive **out, const drupe_primitive *forward) {
    pool_windows windows = {0};
    bool is_global = find_global_windows(&windows, forward);
    TRY(operator_check_forward(out, forward, is_global ? &reduction_class : &pooling_class));
    TRY(primitive_new(out, &CLASS, sizeof(pooling_backward), 3));
    pooling_backward *self = (pooling_backward *)*out;
    self->windows = is_global ? windows : ((const pooling *)forward)->windows;
    const drupe_md *src = drupe_query_md(forward, DRUPE_ARG_SRC);
    const drupe_md *dst = drupe_query_md(forward, DRUPE_ARG_DST);
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT | (self->windows.average ? ARG_OPTIONAL : 0),
                      src);
    self->dst.md = image_view(primitive_add_arg(*out, DRUPE_ARG_DIFF_DST, ARG_INPUT, dst));
    self->src.md = image_view(primitive_add_arg(*out, DRUPE_ARG_DIFF_SRC, ARG_OUTPUT, src));
    plan(self);
    return primitive_finish(out, DRUPE_OK);
}
