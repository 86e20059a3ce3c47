#include "ops/conv/depthwise/strips.h"

#include "ops/conv/explain.h"

int64_t row_phases(const conv_axis *axis) {
    return axis->transposed ? axis->stride * axis->dilation : axis->dilation;
}

segment row_phase(const conv_axis *axis, int64_t out, int64_t end) {
    segment phase = phase_from(axis, out, end);
    phase.outs = div_up(phase.outs, axis->dilation);
    phase.out_step *= axis->dilation;
    phase.in_per_out *= axis->dilation;
    return phase;
}

static int64_t phase_stride(const conv_axis *axis) { return axis->transposed ? 1 : axis->stride; }

/* A phase's inputs that are padding, at its start and at its end. */
static int64_t skipped_first(const segment *phase) {
    return phase->in < 0 ? div_up(-phase->in, phase->in_per_tap) : 0;
}

static int64_t skipped_last(const segment *phase, const conv_axis *axis) {
    int64_t last =
        phase->in + (phase->outs - 1) * phase->in_per_out + (phase->taps - 1) * phase->in_per_tap;
    return last < axis->in ? 0 : (last - axis->in) / phase->in_per_tap + 1;
}

/* A masked kernel also serves for whole vectors, where a family has no other. */
static f32_depthwise_kernel kernel_of(const f32_depthwise_kernel *kernels, bool masked) {
    return kernels[masked] ? kernels[masked] : kernels[true];
}

bool fits_strips(const conv_view *view) {
    const channel_plan *channels = &view->channels;
    return channels->lanewise && channels->depth == 1 && channels->layers == 1;
}

bool suits_strips(const conv_view *view, strip_table table) {
    const conv_axis *axis = &view->axes[LAST_AXIS];
    if (!fits_strips(view)) return false;
    if (axis->stride >= STRIP_STRIDES || (axis->stride > 1 && axis->dilation > 1)) return false;
    /* Pointwise rows are whole images, too few to share among threads. */
    if (axis_is_pointwise(axis) && axis->out < output_pixels(view->axes)) return false;
    bool masked = view->channels.columns % view->channels.lanes;
    int64_t phases = row_phases(axis);
    if (phases > MOST_PHASES || axis->out < phases * DEPTHWISE_STRIP) return false;
    for (int64_t out = 0; out < phases; out++) {
        segment phase = row_phase(axis, out, axis->out);
        if (phase.taps >= STRIP_TAPS || !kernel_of(table[phase.taps][phase_stride(axis)], masked))
            return false;
        if (max64(skipped_first(&phase), skipped_last(&phase, axis)) > phase.taps / 2) return false;
    }
    return true;
}

bool is_channels_last(const drupe_md *md) {
    return md->block_count == 0 && md->strides[CHANNEL_AXIS] == 1;
}

/* Memory is best read in order of address. So a panel takes whole pixels of channels-last tensors,
 * or just enough planes of others to be worth a call. Mixed layouts get a width in between. */
int strip_vectors(const conv_view *view) {
    enum { SOME = 256, WHOLE_PIXELS = 1024, CALL_ELEMENTS = 8192, TALL = 5 };
    int64_t plane = max64(view->axes[LAST_AXIS - 1].out * view->axes[LAST_AXIS].out, 1);
    int64_t channels = min64(round_up(div_up(CALL_ELEMENTS, plane), LINE), SOME);
    if (is_channels_last(&view->src) || is_channels_last(&view->dst)) channels = SOME;
    if (is_channels_last(&view->src) && is_channels_last(&view->dst)) channels = WHOLE_PIXELS;
    /* Each row is read once for each row of a tall kernel, so those under it must stay in L2. */
    const conv_axis *down = &view->axes[LAST_AXIS - 1];
    if (down->taps >= TALL) {
        int64_t pixels = axis_span(down, 2) * max64(view->axes[LAST_AXIS].in, 1);
        int64_t fitting = view->cpu->budget.resident / ELEMENT / pixels / LINE * LINE;
        channels = min64(channels, max64(fitting, 4 * LINE));
    }
    return (int)channels / view->channels.lanes;
}

/* When first_box cuts a row, each part has at least half a box less WHOLE_TILES pixels. */
int64_t least_strip_box(const conv_axis *axes) {
    return 2 * (DEPTHWISE_STRIP * row_phases(&axes[LAST_AXIS]) + WHOLE_TILES);
}

/* Only the rows under the kernel are read twice, so a box may fill L2, unless it is revisited. */
int64_t strip_box(const conv_view *view, bool revisited) {
    int64_t vectors = clamp64(view->channels.vectors, 1, strip_vectors(view));
    int64_t room = revisited ? view->cpu->budget.box : view->cpu->l2;
    int64_t fitting = room / (vectors * view->channels.lanes * ELEMENT);
    for (int64_t most = fitting / 2; most > least_strip_box(view->axes); most -= most / 4) {
        pixel_box box = largest_box(view->axes, most);
        double inputs = 1;
        for (int j = 0; j < PIXEL_AXES; j++) inputs *= inputs_seen(&view->axes[j], box.size[j]);
        if (box.pixels + inputs <= fitting) return most;
    }
    return least_strip_box(view->axes);
}

bool strips_fetch(const conv_view *view) {
    const target *cpu = view->cpu;
    return view->src.size + view->dst.size > max64(cpu->nearby / 2, 2 * cpu->l2);
}

int64_t strip_granule(const conv_axis *axes, int parts) {
    int64_t row = axes[LAST_AXIS].out;
    return row == output_pixels(axes) && row / parts >= least_strip_box(axes) ? 1 : row;
}

void cut_into_rows(box_cut *cut, const conv_axis *axis, const pixel_box *box,
                   segment room[MOST_PHASES]) {
    int64_t begin = box->begin[LAST_AXIS], phases = row_phases(axis);
    for (int64_t p = 0; p < phases; p++) {
        segment phase = row_phase(axis, begin + p, begin + box->size[LAST_AXIS]);
        room[p] =
            (segment){.outs = 1, .out = phase.out, .taps = 1, .tap = phase.tap, .in = phase.in};
    }
    cut->pieces = cut->pieces / cut->counts[LAST_AXIS] * phases;
    cut->segments[LAST_AXIS] = room;
    cut->counts[LAST_AXIS] = phases;
}

segment strip_phase(const conv_axis *axes, const pixel_box *box, const piece *part) {
    return row_phase(&axes[LAST_AXIS], part->along[LAST_AXIS]->out,
                     box->begin[LAST_AXIS] + box->size[LAST_AXIS]);
}

/* Has each strip fetch the next, or one further on if strips are short. Of the kernel's rows, only
 * the last are new. Pixels that are mostly another panel's are left alone. */
static void fetch_ahead(depthwise_args *args, const strip_rows *rows, int64_t stride,
                        int64_t size) {
    enum { LEAST_AHEAD = 2048 };
    int64_t most = rows->columns * size * rows->phase->out_step * 3 / 2;
    if (rows->fetches_c && args->c_pixel <= most) {
        int64_t bytes = DEPTHWISE_STRIP * args->c_pixel;
        args->c_ahead = max64(bytes, LEAST_AHEAD);
        args->c_lines = div_up(bytes, args->vectors * CACHE_LINE);
    }
    if (rows->fetches_a && args->a_pixel <= most && args->batch_count) {
        const int64_t *last = args->batch + 2 * (args->batch_count - 1);
        int64_t bytes = DEPTHWISE_STRIP * stride * args->a_pixel;
        args->a_ahead = last[0] + max64(bytes, LEAST_AHEAD);
        args->a_lines = div_up(bytes, args->vectors * CACHE_LINE);
        args->a_row = args->batch_count > 1 ? last[-2] - last[0] : 0;
    }
}

void run_strips(strip_table table, const conv_view *view, depthwise_args args, strip_rows rows) {
    const conv_axis *axis = &view->axes[LAST_AXIS];
    const segment *phase = rows.phase;
    const f32_depthwise_kernel *kernels = table[phase->taps][phase_stride(axis)];
    args.outputs = phase->outs;
    args.a_pixel *= phase->in_per_tap;
    args.b_tap *= phase->tap_step;
    args.c_pixel *= phase->out_step;
    args.skip_first = skipped_first(phase);
    args.skip_last = skipped_last(phase, axis);

    int64_t whole = args.vectors = rows.columns / view->channels.lanes;
    args.lanes = view->channels.lanes;
    if (whole) {
        if (phase->out % phase->out_step == 0) /* the other phases find it all fetched */
            fetch_ahead(&args, &rows, phase_stride(axis), dtype_size(view->src.dtype));
        kernel_of(kernels, false)(&args);
    }
    args.lanes = rows.columns % view->channels.lanes;
    if (args.lanes == 0) return;
    args.a = (const char *)args.a + whole * args.a_vector;
    args.b = (char *)args.b + whole * args.b_vector;
    args.c = (char *)args.c + whole * args.c_vector;
    if (args.bias) args.bias = (float *)args.bias + whole * view->channels.lanes;
    args.vectors = 1;
    args.a_lines = args.c_lines = 0;
    kernels[true](&args);
}

void explain_strips(text *out, const conv_view *view, const char *family) {
    const conv_axis *axis = &view->axes[LAST_AXIS];
    for (int64_t p = 0; p < row_phases(axis); p++) {
        segment phase = row_phase(axis, p, axis->out);
        if (row_phases(axis) > 1)
            text_add(out, "phase " I64 " of " I64 ":\n", p + 1, row_phases(axis));
        text_add(out,
                 "matmul in each lane: m = %d, n = %d, k = " I64 ", over a batch of at most " I64
                 "; each vector is contiguous\n",
                 DEPTHWISE_STRIP, view->channels.lanes, phase.taps,
                 kernel_taps(view->axes) / axis->taps);
        text_add(out, "kernel: %s_" I64 "s" I64 "_%s%s\n", family, phase.taps,
                 phase.in_per_out / phase.in_per_tap, view->backend->like,
                 twin_remark(view->backend));
    }
}
