/* Random numbers from Philox 4x32-10, which encrypts a counter, so any thread can compute any part.
 * The key is the seed. The counter holds the index of a group of four elements, and that of the
 * draw. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/random.h>

#include "epilogue/step.h"
#include "ops/strided/operator.h"

enum { TILE = 1024, WORDS = 4 }; /* elements, and how many of them one counter gives */

typedef struct {
    drupe_primitive base;
    drupe_random_options options;
    int64_t count;
    workload load;
} noise;

typedef struct {
    const noise *self;
    uint64_t seed, draw;
    float *dst;
} noise_job;

static void philox(uint64_t key, uint64_t place, uint64_t draw, uint32_t *words) {
    uint32_t a = place, b = place >> 32, c = draw, d = draw >> 32, low = key, high = key >> 32;
#pragma GCC unroll 10
    for (int round = 0; round < 10; round++, low += 0x9e3779b9, high += 0xbb67ae85) {
        uint64_t first = a * (uint64_t)0xd2511f53, second = c * (uint64_t)0xcd9e8d57;
        a = second >> 32 ^ b ^ low, b = second, c = first >> 32 ^ d ^ high, d = first;
    }
    words[0] = a, words[1] = b, words[2] = c, words[3] = d;
}

static void to_uniform(const noise *self, const uint32_t *words, int64_t count, float *to) {
    float low = self->options.alpha, high = self->options.beta;
    double step = ((double)high - low) * 0x1p-24;
    for (int64_t i = 0; i < count; i++) {
        float x = low + step * (words[i] >> 8);
        to[i] = x == high ? low : x; /* rounding may reach `high` */
    }
}

/* The Box-Muller transform: two words give a radius and an angle, and so two elements. */
static void to_normal(const noise *self, const uint32_t *words, int64_t count, float *to) {
    const backend *kernels = self->base.backend;
    float radii[TILE / 2], cosines[TILE / 2], sines[TILE / 2];
    int64_t pairs = div_up(count, 2);
    for (int64_t i = 0; i < pairs; i++) {
        radii[i] = (words[2 * i] + 1.f) * 0x1p-32f;
        cosines[i] = sines[i] = (int32_t)words[2 * i + 1] * (float)(M_PI * 0x1p-31);
    }
    step_output all_radii = {radii, 1, pairs, pairs};
    step_apply_eltwise(kernels, DRUPE_ELTWISE_LOG, 0, 0, all_radii);
    step_apply_eltwise(kernels, DRUPE_ELTWISE_LINEAR, -2, 0, all_radii);
    step_apply_eltwise(kernels, DRUPE_ELTWISE_SQRT, 0, 0, all_radii);
    step_apply_eltwise(kernels, DRUPE_ELTWISE_COS, 0, 0, (step_output){cosines, 1, pairs, pairs});
    step_apply_eltwise(kernels, DRUPE_ELTWISE_SIN, 0, 0, (step_output){sines, 1, pairs, pairs});
    float mean = self->options.alpha, deviation = self->options.beta;
    for (int64_t i = 0; i < count; i++)
        to[i] = radii[i / 2] * (i & 1 ? sines : cosines)[i / 2] * deviation + mean;
}

static void run_tiles(const void *context, range tiles, void *scratch) {
    const noise_job *job = context;
    const noise *self = job->self;
    uint32_t *words = scratch;
    for (int64_t first = tiles.begin * TILE; first < tiles.end * TILE; first += TILE) {
        int64_t count = min64(TILE, self->count - first);
        for (int64_t i = 0; i < count; i += WORDS)
            philox(job->seed, (first + i) / WORDS, job->draw, words + i);
        bool is_normal = self->options.kind == DRUPE_DISTRIBUTION_NORMAL;
        (is_normal ? to_normal : to_uniform)(self, words, count, job->dst + first);
    }
}

/* The process keeps no generator, so there is none that a fork could copy. */
static drupe_status run(const drupe_primitive *base, void *const *data) {
    const noise *self = (const noise *)base;
    int64_t *state = data[DRUPE_ARG_STATE];
    uint64_t start[2];
    if (state && __atomic_load_n(state + 1, __ATOMIC_RELAXED) >= 0)
        start[0] = state[0], start[1] = __atomic_fetch_add(state + 1, 1, __ATOMIC_RELAXED);
    else if (getentropy(start, sizeof start))
        return fail(DRUPE_UNSUPPORTED, "the system gives no seed: %s", strerror(errno));
    noise_job job = {self, start[0], start[1], data[DRUPE_ARG_DST]};
    return workload_execute(&self->load, run_tiles, &job);
}

static void describe(const drupe_primitive *base, text *out) {
    const drupe_random_options *o = &((const noise *)base)->options;
    describe_numbers(out, base->args[0].md.ndims, base->args[0].md.dims);
    text_add(out, " %s(%g, %g)", o->kind == DRUPE_DISTRIBUTION_NORMAL ? "normal" : "uniform",
             o->alpha, o->beta);
}

static void explain(const drupe_primitive *base, text *out) {
    workload_explain(&((const noise *)base)->load, "tiles", out);
}

static drupe_status plan(noise *self, const drupe_md *given, const drupe_random_options *options) {
    drupe_md dst, dense, state;
    REQUIRE((unsigned)options->kind <= DRUPE_DISTRIBUTION_NORMAL,
            "kind is %d, which is no drupe_distribution", options->kind);
    REQUIRE(isfinite(options->alpha) && isfinite(options->beta),
            "a distribution needs finite parameters, not %g and %g", options->alpha, options->beta);
    TRY(operator_input(&dst, given, "dst", false));
    TRY(operator_output(&dense, NULL, dst.ndims, dst.dims, &(drupe_md){.dtype = DRUPE_F32}));
    if (!md_equal(&dst, &dense)) return fail(DRUPE_UNSUPPORTED, "dst must be dense, row-major f32");
    TRY(md_init_strided(&state, "state", 1, (int64_t[]){2}, DRUPE_I64, (int64_t[]){1}));
    primitive_add_arg(&self->base, DRUPE_ARG_DST, ARG_OUTPUT, &dst);
    primitive_add_arg(&self->base, DRUPE_ARG_STATE, ARG_INPUT | ARG_OUTPUT | ARG_OPTIONAL, &state);
    self->options = *options, self->count = md_element_count(&dst);
    if (!options->size && options->alpha == 0 && options->beta == 0) self->options.beta = 1;
    self->load = (workload){div_up(self->count, TILE), 10. * self->count, TILE * ELEMENT};
    return DRUPE_OK;
}

drupe_status drupe_random_create(drupe_primitive **out, const drupe_md *dst,
                                 const drupe_random_options *options) {
    static const primitive_class class = {"random", run, describe, EXPLAINER(explain)};
    CHECK_OPTIONS(out, options);
    TRY(primitive_new(out, &class, sizeof(noise), 2));
    return primitive_finish(out, plan((noise *)*out, dst, options));
}
