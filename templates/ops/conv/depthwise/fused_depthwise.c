/* A 1x1 convolution and a depthwise one after it, as two sweeps that take turns on a thread's ring
 * of rows. The 1x1's result is never whole in memory. */
#include "ops/conv/depthwise/fused_depthwise.h"

#include <inttypes.h>
#include <string.h>

#include "ops/conv/depthwise/strips.h"
#include "ops/conv/direct/algorithm.h"
#include "tensor/copy.h"

enum { HEIGHT = 2, WIDTH = 3 }; /* pixel axes */

typedef struct {
    drupe_primitive base;
    conv_problem problem, depthwise;
    sweep_plan fill, drain; /* the 1x1 into the ring, and the depthwise out of it */
    int weights_arg;
    int64_t slab; /* channels in the ring */
    int64_t band; /* rows of dst made from it at a time */
    int64_t ring_rows;
    int64_t row_bytes;
} conv_fused;

typedef struct {
    const conv_fused *self;
    void *const *data;
} fused_job;

static int64_t channel_count(const conv_fused *self) { return self->depthwise.dst.dims[1]; }
static int64_t slab_count(const conv_fused *self) {
    return div_up(channel_count(self), self->slab);
}

static int64_t row_count(const conv_fused *self) {
    return self->depthwise.axes[0].out * self->depthwise.axes[HEIGHT].out;
}

static range slab_vectors(const conv_fused *self, const sweep_plan *plan, int64_t slab) {
    const channel_plan *channels = &plan->view.channels;
    int64_t all = channels->matrices * channels->vectors, each = self->slab / channels->lanes;
    if (slab_count(self) == 1) return (range){0, all};
    return (range){slab * each, min64((slab + 1) * each, all)};
}

typedef struct {
    sweeper fill, drain;
    char *ring;
} fused_thread;

static int64_t kept_vectors(const conv_fused *self, const sweep_plan *plan) {
    return sweep_keeps(plan, slab_vectors(self, plan, 0).end);
}

static void open_thread(fused_thread *thread, const conv_fused *self, void *const *data,
                        scratch_area *scratch) {
    sweep_open(&thread->fill, &self->fill, kept_vectors(self, &self->fill), data, scratch);
    sweep_open(&thread->drain, &self->drain, kept_vectors(self, &self->drain), data, scratch);
    thread->ring = area_take(scratch, self->ring_rows, self->row_bytes);
}

/* Makes rows `outs` of one image, for one slab. Rows that the next band shares with this one move
 * to the ring's start, so that the depthwise's taps are always the same distance apart. */
static void make_rows(const conv_fused *self, fused_thread *thread, int64_t image, range outs,
                      int64_t slab) {
    const conv_axis *down = &self->depthwise.axes[HEIGHT], *across = &self->depthwise.axes[WIDTH];
    int64_t band = even_piece(outs.end - outs.begin, self->band);
    range held = {0, 0};
    for (int64_t out = outs.begin, end; out < outs.end; out = end) {
        end = min64(out + band, outs.end);
        range needed = {clamp64(out * down->stride - down->pad, 0, down->in),
                        clamp64((end - 1) * down->stride - down->pad + down->taps, 0, down->in)};
        int64_t shared = max64(held.end - needed.begin, 0);
        if (shared)
            memmove(thread->ring, thread->ring + (needed.begin - held.begin) * self->row_bytes,
                    (size_t)(shared * self->row_bytes));
        held = needed;

        /* The sweeps see the ring as a window on a whole tensor, which would start here. */
        int64_t in_top = image * down->in, out_top = image * down->out;
        int64_t before = (in_top + held.begin) * self->row_bytes + slab * self->slab * ELEMENT;
        thread->drain.src.tensor = thread->fill.dst = (char *)((uintptr_t)thread->ring - before);
        sweep_range(
            &thread->fill,
            (range){(in_top + held.begin + shared) * across->in, (in_top + held.end) * across->in},
            slab_vectors(self, &self->fill, slab));
        sweep_range(&thread->drain,
                    (range){(out_top + out) * across->out, (out_top + end) * across->out},
                    slab_vectors(self, &self->drain, slab));
    }
}

static void run_parts(const void *context, scratch_area *scratch, grid_cursor *cursor) {
    const fused_job *job = context;
    const conv_fused *self = job->self;
    fused_thread thread;
    open_thread(&thread, self, job->data, scratch);
    thread.fill.src.tensor = job->data[DRUPE_ARG_SRC];
    thread.fill.weights = job->data[DRUPE_ARG_WEIGHTS];
    thread.drain.weights = job->data[self->weights_arg];
    thread.drain.dst = job->data[DRUPE_ARG_DST];

    int64_t height = self->depthwise.axes[HEIGHT].out;
    for (range rows, slabs; grid_next(cursor, &rows, &slabs);) {
        while (rows.begin < rows.end) {
            int64_t image = rows.begin / height, top = image * height;
            range outs = {rows.begin - top, min64(rows.end - top, height)};
            for (int64_t slab = slabs.begin; slab < slabs.end; slab++)
                make_rows(self, &thread, image, outs, slab);
            rows.begin = top + outs.end;
        }
    }
}

/* A thread's cycles for each pixel of a row. */
static double split_cost(const void *context, const grid *threads) {
    const conv_fused *self = context;
    const conv_axis *down = &self->depthwise.axes[HEIGHT];
    double rows = (double)div_up(threads->rows, threads->down) * down->stride;
    /* Threads that split an image both make the rows at their seam. */
    if (self->depthwise.axes[0].out % threads->down) rows += down->taps / 2;
    const channel_plan *first = &self->fill.view.channels;
    int64_t channels =
        min64(div_up(threads->columns, threads->across) * self->slab, channel_count(self));
    double fmas = (double)channels / first->lanes * (first->depth + down->taps * down->taps);
    return rows * (fmas / 2 + (threads->across > 1 ? self->base.target->seam_cycles : 0));
}

/* Splits the threads over dst's rows and its slabs of channels. */
static grid share(const conv_fused *self) {
    int threads = threads_for(sweep_cycles(&self->fill) + sweep_cycles(&self->drain));
    grid parts = grid_choose(row_count(self), slab_count(self), threads, split_cost, self);
    parts.row_grain = self->depthwise.axes[HEIGHT].out;
    parts.column_grain = 1;
    return parts;
}

static int64_t thread_scratch(const conv_fused *self) {
    fused_thread unused;
    scratch_area counter = {0};
    open_thread(&unused, self, NULL, &counter);
    return counter.used;
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const conv_fused *self = (const conv_fused *)base;
    if (md_element_count(&self->depthwise.dst) == 0) return DRUPE_OK;
    grid threads = share(self);
    TRY(grid_run(&threads, thread_scratch(self), run_parts, &(fused_job){self, data}));
    zero_padding(&self->depthwise.dst, data[DRUPE_ARG_DST]);
    return DRUPE_OK;
}

static void describe(const drupe_primitive *base, text *out) {
    const conv_fused *self = (const conv_fused *)base;
    conv_describe(&self->problem, out);
    text_add(out, ", then depthwise ");
    conv_describe(&self->depthwise, out);
}

static void explain(const drupe_primitive *base, text *out) {
    const conv_fused *self = (const conv_fused *)base;
    grid threads = share(self);
    text_add(out,
             "ring: %" PRId64 " rows of %" PRId64 " channels, %" PRId64 " bytes (L2 %" PRId64
             "), giving %" PRId64 " rows of dst at a time\n",
             self->ring_rows, self->slab, self->ring_rows * self->row_bytes, self->base.target->l2,
             self->band);
    text_add(out, "-- the 1x1, into the ring\n");
    self->fill.algorithm->explain(&self->fill, kept_vectors(self, &self->fill), out);
    text_add(out, "-- the depthwise, out of the ring\n");
    self->drain.algorithm->explain(&self->drain, kept_vectors(self, &self->drain), out);
    grid_explain(&threads, "rows", "channels", thread_scratch(self), out);
}

static const primitive_class fused_class = {"conv_forward_depthwise", run, describe,
                                            EXPLAINER(explain)};

/* Sizes the ring, and returns it as a view of the 1x1's result. */
static drupe_md plan_ring(conv_fused *self, bool is_large) {
    const conv_axis *down = &self->depthwise.axes[HEIGHT];
    const channel_plan *channels = &self->fill.view.channels;
    int64_t width = max64(self->depthwise.axes[WIDTH].in, 1);
    /* A narrow slab makes a tall band and even shares for threads, and whole panels and cache lines
     * make it efficient. Tensors that must be fetched are better read in wider ones. */
    int64_t panels = is_large ? 4 : 1;
    int64_t panel_width = gemm_widest(&channels->kind) * channels->lanes;
    int64_t grain = panel_width % LINE ? 2 * panel_width : panel_width;
    /* The two sweeps number their vectors alike only if the 1x1 has no groups. */
    self->slab = max64(channel_count(self), 1);
    if (self->problem.groups == 1 && self->slab > panels * panel_width)
        self->slab = round_up(even_piece(self->slab, panels * panel_width), grain);
    int64_t pitch = round_up(self->slab, LINE);
    self->row_bytes = width * pitch * ELEMENT;
    int64_t fitting = self->base.target->budget.resident / self->row_bytes;
    self->band = clamp64((fitting - down->taps) / down->stride + 1, 1, down->out);
    self->ring_rows = axis_span(down, self->band);

    drupe_md ring = {.kind = MD_STRIDED,
                     .ndims = ACTIVATION_AXES,
                     .strides = {down->in * width * pitch, 1, 0, width * pitch, pitch}};
    memcpy(ring.dims, self->fill.view.dst.dims, sizeof ring.dims);
    memcpy(ring.padded_dims, ring.dims, sizeof ring.dims);
    return ring;
}

static drupe_status plan(conv_fused *self, const drupe_md *dst, const drupe_conv_options *options,
                         int index) {
    drupe_primitive *base = &self->base;
    const drupe_post_ops *chain = options->post_ops;
    const post_op *op = &chain->ops[index];
    const drupe_md *middle = &self->problem.dst;
    REQUIRE(middle->ndims == 4 && kernel_taps(self->problem.axes) == 1,
            "post_ops: the depthwise post-op must follow a 2D convolution with a 1x1 kernel");
    REQUIRE(middle->dims[1] > 0,
            "post_ops: the depthwise post-op needs a channel, and the 1x1 makes none");
    for (int i = 0; i < 2; i++)
        REQUIRE(op->kernel <= op->before[i] + middle->dims[2 + i] + op->after[i],
                "post_ops: the depthwise post-op's kernel of %" PRId64
                " is larger than the 1x1's result with "
                "padding, on spatial axis %d; add padding",
                op->kernel, i);

    drupe_md weights;
    self->weights_arg = DRUPE_ARG_POST_WEIGHTS + index;
    TRY(md_init(&weights, name_of_arg(self->weights_arg).chars, 5,
                (int64_t[]){middle->dims[1], 1, 1, op->kernel, op->kernel}, DRUPE_F32, "any"));
    drupe_conv_options second = {.stride = (int64_t[]){op->stride, op->stride},
                                 .padding_before = op->before,
                                 .padding_after = op->after,
                                 .bias = op->bias,
                                 .dst_format = options->dst_format};
    TRY(conv_problem_init(&self->depthwise, base->target, middle, &weights, &second, NULL, NULL,
                          self->problem.allowed & ~DRUPE_ALLOW_PAIRS));
    if (!options->dst_format || strcmp(options->dst_format, "any") == 0) {
        drupe_md sized = self->depthwise.dst;
        TRY(layout_like(&self->depthwise.dst, "dst", sized.dims, &self->problem.src));
    }
    TRY(accept_dst(&self->depthwise.dst, dst));

    add_forward_args(base, &self->problem, chain, &self->depthwise.dst);
    TRY(epilogue_init(&self->fill.epilogue, base, self->problem.bias ? DRUPE_ARG_BIAS : NO_ARG,
                      chain, (range){0, index}, middle));
    primitive_add_arg(base, self->weights_arg, ARG_INPUT, &self->depthwise.weights);
    drupe_md bias = conv_bias_md(&self->depthwise);
    if (op->bias) primitive_add_arg(base, DRUPE_ARG_POST_BIAS + index, ARG_INPUT, &bias);
    TRY(epilogue_init(&self->drain.epilogue, base, op->bias ? DRUPE_ARG_POST_BIAS + index : NO_ARG,
                      chain, (range){index + 1, chain->count}, &self->depthwise.dst));

    self->fill.owner = self->drain.owner = base;
    self->fill.view = view_problem(&self->problem, false);
    self->drain.view = view_problem(&self->depthwise, false);
    /* Each sweep sees only one of the two tensors that pass through the caches. */
    conv_view ends = self->drain.view;
    ends.src = self->fill.view.src;
    bool is_large = strips_fetch(&ends);
    self->fill.view.dst = self->drain.view.src = plan_ring(self, is_large);
    self->fill.in_parts = self->drain.in_parts = true;
    TRY(sweep_plan_init(&self->fill));
    TRY(sweep_plan_init(&self->drain));
    name_after_kind(base, &self->fill.view);
    self->fill.fetches_boxes = is_large && self->fill.block_rows;
    self->drain.fetches_boxes = is_large && self->drain.in_phases;
    return DRUPE_OK;
}

drupe_status fused_depthwise_create(drupe_primitive **out, const conv_problem *problem,
                                    const drupe_md *dst, const drupe_conv_options *options,
                                    int index) {
    TRY(primitive_new(out, &fused_class, sizeof(conv_fused), 5 + options->post_ops->count));
    conv_fused *self = (conv_fused *)*out;
    self->problem = *problem;
    return primitive_finish(out, plan(self, dst, options, index));
}
