/* The DFT and the STFT. A few lines at a time are loaded into planes, transformed and stored. The
 * STFT's lines are a view of src in which the frames overlap. */
#include <inttypes.h>
#include <string.h>

#include "ops/fourier/fft.h"
#include "ops/strided/operator.h"

enum { MOST_LENGTH = 1 << 26, MOST_LINES = 16 };

/* A tensor whose last axis holds the real and imaginary parts. */
typedef struct {
    int ndims;
    int64_t dims[DRUPE_MAX_DIMS], strides[DRUPE_MAX_DIMS];
} view;

typedef struct {
    drupe_primitive base;
    view src, dst;
    int axis;
    int64_t length;
    bool inverse, onesided;
    /* A real line of even length is transformed as a complex one of half the length, whose parts
     * are its even and odd elements. These roots then give its bins from that transform. NULL for
     * any other line. */
    complex32 *real_twiddles;
    fft plan;
    int64_t lines, lines_at_once, plane; /* the last in floats */
    workload load;
} fourier;

typedef struct {
    const fourier *self;
    const float *src, *window;
    float *dst;
} fourier_job;

static int64_t line_start(const view *v, int axis, int64_t line) {
    int64_t start = 0;
    for (int a = v->ndims - 2; line; a--)
        if (a != axis) start += line % v->dims[a] * v->strides[a], line /= v->dims[a];
    return start;
}

/* Copies `count` floats, times the window if there is one. */
static void load_part(float *to, int64_t lines, const float *from, int64_t stride, int64_t count,
                      const float *window, int window_stride) {
    if (window)
        for (int64_t i = 0; i < count; i++)
            to[i * lines] = from[i * stride] * window[i * window_stride];
    else
        for (int64_t i = 0; i < count; i++) to[i * lines] = from[i * stride];
}

/* The planes start as zeros. */
static void load_line(const fourier *self, const float *from, const float *window, planes x,
                      int64_t lines) {
    int64_t n = self->length, stride = self->src.strides[self->axis], last = self->src.ndims - 1;
    bool is_half = self->inverse && self->onesided;
    int64_t count = min64(self->src.dims[self->axis], is_half ? n / 2 + 1 : n);
    if (self->real_twiddles) {
        load_part(x.re, lines, from, 2 * stride, (count + 1) / 2, window, 2);
        load_part(x.im, lines, from + stride, 2 * stride, count / 2, window ? window + 1 : NULL, 2);
        return;
    }
    load_part(x.re, lines, from, stride, count, window, 1);
    if (self->src.dims[last] == 2)
        load_part(x.im, lines, from + self->src.strides[last], stride, count, window, 1);
    if (!is_half) return;
    for (int64_t k = 1; k < n - k; k++)
        x.re[(n - k) * lines] = x.re[k * lines], x.im[(n - k) * lines] = -x.im[k * lines];
    x.im[0] = 0;
    if (n % 2 == 0) x.im[n / 2 * lines] = 0;
}

/* Stores a real line's bins from its half-length transform `z`. Bins k and half - k come from the
 * same two elements. */
static void store_joined(const fourier *self, planes z, int64_t lines, float *re, float *im,
                         int64_t stride) {
    int64_t half = self->length / 2;
    re[0] = *z.re + *z.im, re[half * stride] = *z.re - *z.im, im[0] = im[half * stride] = 0;
    for (int64_t k = 1, other = half - 1; k <= other; k++, other--) {
        complex32 a = {z.re[k * lines] / 2, z.im[k * lines] / 2}, w = self->real_twiddles[k];
        complex32 b = {z.re[other * lines] / 2, z.im[other * lines] / 2};
        complex32 even = {a.re + b.re, a.im - b.im}, odd = {a.im + b.im, b.re - a.re};
        odd = (complex32){odd.re * w.re - odd.im * w.im, odd.re * w.im + odd.im * w.re};
        re[k * stride] = even.re + odd.re, im[k * stride] = even.im + odd.im;
        re[other * stride] = even.re - odd.re, im[other * stride] = odd.im - even.im;
    }
    for (int64_t k = 1; !self->onesided && k < half; k++) {
        re[(half + k) * stride] = re[(half - k) * stride];
        im[(half + k) * stride] = -im[(half - k) * stride];
    }
}

static void store_line(const fourier *self, planes z, int64_t lines, float *to) {
    int64_t stride = self->dst.strides[self->axis], count = self->dst.dims[self->axis];
    int last = self->dst.ndims - 1;
    float *im = to + self->dst.strides[last], scale = self->inverse ? 1.0 / self->length : 1;
    if (self->real_twiddles) return store_joined(self, z, lines, to, im, stride);
    for (int64_t k = 0; k < count; k++) to[k * stride] = z.re[k * lines] * scale;
    if (self->dst.dims[last] == 1) return;
    for (int64_t k = 0; k < count; k++) im[k * stride] = z.im[k * lines] * scale;
    if (self->src.dims[last] == 1) *im = 0; /* exactly, or a phase would be pi or -pi by chance */
}

static void run_groups(const void *context, range groups, void *scratch) {
    const fourier_job *job = context;
    const fourier *self = job->self;
    float *memory = scratch;
    planes x = {memory, memory + self->plane};
    planes spare = {memory + 2 * self->plane, memory + 3 * self->plane};
    for (int64_t group = groups.begin; group < groups.end; group++) {
        int64_t first = group * self->lines_at_once;
        int64_t lines = min64(self->lines_at_once, self->lines - first);
        memset(memory, 0, 2 * self->plane * ELEMENT);
        for (int64_t l = 0; l < lines; l++)
            load_line(self, job->src + line_start(&self->src, self->axis, first + l), job->window,
                      (planes){x.re + l, x.im + l}, lines);
        planes z = fft_run(&self->plan, lines, self->inverse ? swapped(x) : x, spare);
        if (self->inverse) z = swapped(z);
        for (int64_t l = 0; l < lines; l++)
            store_line(self, (planes){z.re + l, z.im + l}, lines,
                       job->dst + line_start(&self->dst, self->axis, first + l));
    }
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const fourier *self = (const fourier *)base;
    fourier_job job = {self, data[DRUPE_ARG_SRC], data[DRUPE_ARG_WEIGHTS], data[DRUPE_ARG_DST]};
    return workload_execute(&self->load, run_groups, &job);
}

static void describe(const drupe_primitive *base, text *out) {
    const fourier *self = (const fourier *)base;
    text_add(out, "%" PRId64 " lines of length %" PRId64 "%s%s", self->lines, self->length,
             self->inverse ? ", inverse" : "", self->onesided ? ", one-sided" : "");
}

static void explain(const drupe_primitive *base, text *out) {
    const fourier *self = (const fourier *)base;
    text_add(out, "passes: of length %" PRId64 "%s, on %" PRId64 " lines at once\n",
             self->plan.padded, self->plan.chirp ? ", as a convolution" : "", self->lines_at_once);
    workload_explain(&self->load, "groups of lines", out);
}

static view view_of(const drupe_md *md) {
    view v = {.ndims = md->ndims};
    memcpy(v.dims, md->dims, sizeof v.dims), memcpy(v.strides, md->strides, sizeof v.strides);
    return v;
}

static drupe_status require_f32(const drupe_md *md, const char *name) {
    if (md->dtype == DRUPE_F32) return DRUPE_OK;
    return fail(DRUPE_UNSUPPORTED, "%s must be f32, not %s", name, dtype_name(md->dtype));
}

static drupe_status take_src(fourier *self, drupe_md *src, const drupe_md *given) {
    TRY(operator_input(src, given, "src", false));
    primitive_add_arg(&self->base, DRUPE_ARG_SRC, ARG_INPUT, src);
    return require_f32(src, "src");
}

/* Completes a transform that has its src, axis, length and options. */
static drupe_status plan(fourier *self, const drupe_md *given_dst) {
    int last = self->src.ndims - 1;
    int64_t n = self->length, parts = self->src.dims[last], dims[DRUPE_MAX_DIMS];
    REQUIRE(parts == 1 || parts == 2,
            "src's last axis has size %" PRId64 ", but must be 1 for real numbers or 2 for complex",
            parts);
    REQUIRE(1 <= n && n <= MOST_LENGTH, "the length is %" PRId64 ", but must be from 1 to 2^26", n);
    memcpy(dims, self->src.dims, sizeof dims);
    dims[self->axis] = self->onesided && !self->inverse ? n / 2 + 1 : n;
    dims[last] = self->onesided && self->inverse ? 1 : 2;
    drupe_md dst;
    TRY(operator_output(&dst, given_dst, last + 1, dims, &(drupe_md){.dtype = DRUPE_F32}));
    TRY(require_f32(&dst, "dst"));
    self->dst = view_of(primitive_add_arg(&self->base, DRUPE_ARG_DST, ARG_OUTPUT, &dst));
    if (!(self->lines = md_element_count(&dst) / dims[self->axis] / dims[last])) return DRUPE_OK;

    bool is_halved = parts == 1 && n % 2 == 0 && !self->inverse;
    if (is_halved) TRY(fft_roots(&self->real_twiddles, &self->base, n / 4 + 1, n));
    TRY(fft_init(&self->plan, &self->base, is_halved ? n / 2 : n));
    int64_t padded = self->plan.padded;
    /* Short lines share the cost of a pass. Long ones fill the vectors by themselves. */
    int64_t at_once = padded <= 64 ? MOST_LINES : padded <= 4096 ? FFT_SLACK : 1;
    self->lines_at_once = min64(at_once, self->lines);
    self->plane = round_up(padded * self->lines_at_once + FFT_SLACK, LINE);
    double cycles = (self->plan.chirp ? 30. : 12.) * padded * self->lines;
    self->load = (workload){div_up(self->lines, at_once), cycles, 4 * self->plane * ELEMENT};
    return DRUPE_OK;
}

static drupe_status plan_dft(fourier *self, const drupe_md *given_src, const drupe_md *given_dst,
                             const drupe_dft_options *options) {
    drupe_md src;
    TRY(take_src(self, &src, given_src));
    TRY(operator_axis(&self->axis, options->axis, "axis", &src));
    REQUIRE(self->axis < src.ndims - 1, "the axis is src's last, which holds a number's parts");
    self->src = view_of(&src), self->inverse = options->inverse, self->onesided = options->onesided;
    int64_t size = src.dims[self->axis],
            usual = self->inverse && self->onesided ? 2 * size - 2 : size;
    self->length = options->length ? options->length : usual;
    return plan(self, given_dst);
}

static drupe_status plan_stft(fourier *self, const drupe_md *given_src, const drupe_md *given_dst,
                              const drupe_stft_options *options) {
    drupe_md src, window;
    TRY(take_src(self, &src, given_src));
    REQUIRE(src.ndims == 2 || src.ndims == 3,
            "src has %d dims, but must be (N, samples), or (N, samples, 1 or 2)", src.ndims);
    int64_t n = options->length, samples = src.dims[1], stride = src.strides[1];
    REQUIRE(options->hop >= 1, "hop is %" PRId64 ", but must be at least 1", options->hop);
    REQUIRE(1 <= n && n <= samples,
            "the length of a frame is %" PRId64 ", but must be from 1 to the %" PRId64 " samples",
            n, samples);
    int64_t hop = min64(options->hop, samples);
    self->src =
        (view){4,
               {src.dims[0], (samples - n) / hop + 1, n, src.ndims == 3 ? src.dims[2] : 1},
               {src.strides[0], src.size ? hop * stride : 0, stride, src.strides[src.ndims - 1]}};
    self->axis = 2, self->length = n, self->onesided = options->onesided;
    TRY(md_init_strided(&window, "weights", 1, &n, DRUPE_F32, (int64_t[]){1}));
    if (options->window) primitive_add_arg(&self->base, DRUPE_ARG_WEIGHTS, ARG_INPUT, &window);
    return plan(self, given_dst);
}

drupe_status drupe_dft_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst,
                              const drupe_dft_options *options) {
    static const primitive_class class = {"dft", run, describe, EXPLAINER(explain)};
    CHECK_OPTIONS(out, options);
    TRY(primitive_new(out, &class, sizeof(fourier), 2));
    return primitive_finish(out, plan_dft((fourier *)*out, src, dst, options));
}

drupe_status drupe_stft_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst,
                               const drupe_stft_options *options) {
    static const primitive_class class = {"stft", run, describe, EXPLAINER(explain)};
    CHECK_OPTIONS(out, options);
    TRY(primitive_new(out, &class, sizeof(fourier), 3));
    return primitive_finish(out, plan_stft((fourier *)*out, src, dst, options));
}
