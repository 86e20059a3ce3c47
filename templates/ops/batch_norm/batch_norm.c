/* The two primitives of batch normalisation: their arguments, and each channel's arithmetic. */
#include <math.h>

#include "epilogue/post_ops.h"
#include "ops/batch_norm/passes.h"

/* The workspace has an element of each for every channel. It starts with the kernels' numbers, so
 * that the backward pass finds exactly the elements that were clipped. */
enum {
    SAVED_REST = NUMBER_OFFSET + 1, /* what the mean lost in being rounded to f32 */
    SAVED_INVERSE,                  /* 1 / sqrt(variance + epsilon) */
    SAVED_ROWS,
};

typedef struct {
    drupe_primitive base;
    batch_plan plan;
    float epsilon, momentum;
    bool use_running, accumulate;
} batch_norm;

static void settle_forward(const batch_job *job, range channels) {
    const batch_norm *self = (const batch_norm *)job->primitive;
    void *const *data = job->data;
    const float *scale = data[DRUPE_ARG_SCALE], *bias = data[DRUPE_ARG_BIAS];
    float *running_mean = data[DRUPE_ARG_RUNNING_MEAN], *means = data[DRUPE_ARG_MEAN];
    float *running_variance = data[DRUPE_ARG_RUNNING_VARIANCE];
    float *variances = data[DRUPE_ARG_VARIANCE], *saved = data[DRUPE_ARG_WORKSPACE];
    int64_t pixels = self->plan.pixels;
    double share = 1.0 / max64(pixels, 1), unbias = (double)pixels / max64(pixels - 1, 1);
    double momentum = self->momentum;

    for (int64_t c = channels.begin; c < channels.end; c++) {
        moments total = job->totals[c];
        double rest = total.sum * share, mean = total.shift + rest;
        double variance = total.squares * share - rest * rest;
        if (variance < 0) variance = 0;
        if (self->use_running) {
            mean = running_mean[c], variance = running_variance[c];
        } else if (pixels) {
            if (running_mean) running_mean[c] = (1 - momentum) * running_mean[c] + momentum * mean;
            if (running_variance)
                running_variance[c] =
                    (1 - momentum) * running_variance[c] + momentum * unbias * variance;
        }
        if (means) means[c] = mean;
        if (variances) variances[c] = variance;

        float row[SAVED_ROWS] = {[NUMBER_MEAN] = mean};
        row[SAVED_REST] = mean - row[NUMBER_MEAN];
        row[SAVED_INVERSE] = 1 / sqrtf((float)variance + self->epsilon);
        row[NUMBER_GAIN] = row[SAVED_INVERSE] * (scale ? scale[c] : 1);
        row[NUMBER_OFFSET] = (bias ? bias[c] : 0) - row[SAVED_REST] * row[NUMBER_GAIN];
        for (int i = NUMBER_MEAN; i <= NUMBER_OFFSET; i++) job->numbers[i][c] = row[i];
        for (int i = 0; i < SAVED_ROWS && saved; i++) saved[i * self->plan.channels + c] = row[i];
    }
}

static void settle_backward(const batch_job *job, range channels) {
    const batch_norm *self = (const batch_norm *)job->primitive;
    const float *saved = job->data[DRUPE_ARG_WORKSPACE];
    float *diff_scale = job->data[DRUPE_ARG_DIFF_SCALE],
          *diff_bias = job->data[DRUPE_ARG_DIFF_BIAS];
    int64_t row = self->plan.channels;
    double share = 1.0 / max64(self->plan.pixels, 1);

    for (int64_t c = channels.begin; c < channels.end; c++) {
        double gain = saved[NUMBER_GAIN * row + c], rest = saved[SAVED_REST * row + c];
        double inverse = saved[SAVED_INVERSE * row + c], sum = job->totals[c].sum;
        double of_scale = (job->totals[c].squares - rest * sum) * inverse;
        if (diff_scale) diff_scale[c] = of_scale + (self->accumulate ? diff_scale[c] : 0);
        if (diff_bias) diff_bias[c] = sum + (self->accumulate ? diff_bias[c] : 0);

        /* These are the gradient's ways through the variance and through the mean. */
        double slope = -gain * inverse * of_scale * share, base = -gain * sum * share;
        job->numbers[NUMBER_SLOPE][c] = self->use_running ? 0 : slope;
        job->numbers[NUMBER_BASE][c] = self->use_running ? 0 : base - rest * slope;
    }
}

static drupe_status run_forward(const drupe_primitive *base, void *const *data) {
    const batch_norm *self = (const batch_norm *)base;
    batch_job job = {&self->plan, base, data, .needs_sums = !self->use_running,
                     .settle = settle_forward};
    return batch_run(&job, NULL);
}

static drupe_status run_backward(const drupe_primitive *base, void *const *data) {
    const batch_norm *self = (const batch_norm *)base;
    bool needs_sums = !self->use_running || data[DRUPE_ARG_DIFF_SCALE] || data[DRUPE_ARG_DIFF_BIAS];
    batch_job job = {&self->plan, base, data, true, needs_sums, .settle = settle_backward};
    return batch_run(&job, data[DRUPE_ARG_WORKSPACE]);
}

static void describe(const drupe_primitive *base, text *out) {
    const batch_norm *self = (const batch_norm *)base;
    describe_numbers(out, self->plan.layout.ndims, self->plan.layout.dims);
    if (self->use_running) text_add(out, " by running statistics");
    if (!isnan(self->plan.high)) text_add(out, " clip");
    else if (!isnan(self->plan.low)) text_add(out, " relu");
}

static void explain(const drupe_primitive *base, text *out) {
    batch_explain(&((const batch_norm *)base)->plan, base, out);
}

static const primitive_class FORWARD = {"batch_norm_forward", run_forward, describe, explain};
static const primitive_class BACKWARD = {"batch_norm_backward", run_backward, describe, explain};

static drupe_status take_clip(batch_plan *plan, const drupe_post_ops *chain) {
    plan->low = plan->high = NAN;
    if (!chain || !chain->count) return DRUPE_OK;
    const post_op *op = chain->ops;
    bool is_relu = op->kind == DRUPE_ELTWISE_RELU && op->alpha == 0;
    if (chain->count > 1 || op->type != POST_ELTWISE ||
        !(is_relu || op->kind == DRUPE_ELTWISE_CLIP))
        return fail(DRUPE_UNSUPPORTED,
                    "post_ops: a batch norm takes one relu with no slope, or one clip; "
                    "run anything else as an elementwise primitive");
    plan->low = op->alpha;
    if (!is_relu) plan->high = op->beta;
    return DRUPE_OK;
}

static drupe_status add_vector(batch_norm *self, int id, int role, int64_t rows) {
    drupe_md md;
    int64_t length = rows * self->plan.channels;
    TRY(md_init(&md, name_of_arg(id).chars, 1, &length, DRUPE_F32, "a"));
    primitive_add_arg(&self->base, id, role, &md);
    return DRUPE_OK;
}

static drupe_status plan_forward(batch_norm *self, const drupe_md *given_src,
                                 const drupe_md *given_dst, const drupe_batch_norm_options *o) {
    self->epsilon = o->epsilon ? *o->epsilon : 1e-5f;
    self->momentum = o->momentum ? *o->momentum : 0.1f;
    self->use_running = o->use_running;
    REQUIRE(self->epsilon >= 0 && isfinite(self->epsilon),
            "epsilon is %g; it must be finite, and not negative", self->epsilon);
    REQUIRE(0 <= self->momentum && self->momentum <= 1, "momentum is %g; it must be from 0 to 1",
            self->momentum);
    TRY(take_clip(&self->plan, o->post_ops));

    drupe_md src, dst;
    bool is_image = given_src && 3 <= given_src->ndims && given_src->ndims <= 5;
    TRY(operator_f32_input(&src, given_src, "src", is_image));
    REQUIRE(src.ndims >= 2, "src has %d dim(s), but needs (N, C) and any spatial axes", src.ndims);
    TRY(operator_f32_output(&dst, given_dst, src.ndims, src.dims, &src));
    self->plan.kernels = self->base.backend;
    TRY(batch_plan_init(&self->plan, &src));
    REQUIRE(self->plan.pixels != 1 || self->use_running,
            "src has one value in each channel, which has no variance; "
            "pass a larger batch, or use the running statistics");

    int running = self->use_running ? ARG_INPUT : ARG_INPUT | ARG_OUTPUT | ARG_OPTIONAL;
    primitive_add_arg(&self->base, DRUPE_ARG_SRC, ARG_INPUT | ARG_MAY_BE_DST, &src);
    TRY(add_vector(self, DRUPE_ARG_SCALE, ARG_INPUT | ARG_OPTIONAL, 1));
    TRY(add_vector(self, DRUPE_ARG_BIAS, ARG_INPUT | ARG_OPTIONAL, 1));
    TRY(add_vector(self, DRUPE_ARG_RUNNING_MEAN, running, 1));
    TRY(add_vector(self, DRUPE_ARG_RUNNING_VARIANCE, running, 1));
    primitive_add_arg(&self->base, DRUPE_ARG_DST, ARG_OUTPUT, &dst);
    TRY(add_vector(self, DRUPE_ARG_MEAN, ARG_OUTPUT | ARG_OPTIONAL, 1));
    TRY(add_vector(self, DRUPE_ARG_VARIANCE, ARG_OUTPUT | ARG_OPTIONAL, 1));
    return add_vector(self, DRUPE_ARG_WORKSPACE, ARG_OUTPUT | ARG_OPTIONAL, SAVED_ROWS);
}

drupe_status drupe_batch_norm_forward_create(drupe_primitive **out, const drupe_md *src,
                                             const drupe_md *dst,
                                             const drupe_batch_norm_options *options) {
    CHECK_OPTIONS(out, options);
    TRY(primitive_new(out, &FORWARD, sizeof(batch_norm), 9));
    return primitive_finish(out, plan_forward((batch_norm *)*out, src, dst, options));
}

static drupe_status plan_backward(batch_norm *self, const batch_norm *forward, bool accumulate) {
    drupe_primitive *base = &self->base;
    const drupe_md *src = drupe_query_md(&forward->base, DRUPE_ARG_SRC);
    self->plan = forward->plan, self->plan.kernels = base->backend;
    self->use_running = forward->use_running, self->accumulate = accumulate;
    int role = (accumulate ? ARG_INPUT : 0) | ARG_OUTPUT | ARG_OPTIONAL;
    primitive_add_arg(base, DRUPE_ARG_SRC, ARG_INPUT, src);
    primitive_add_arg(base, DRUPE_ARG_DIFF_DST, ARG_INPUT | ARG_MAY_BE_DST,
                      drupe_query_md(&forward->base, DRUPE_ARG_DST));
    TRY(add_vector(self, DRUPE_ARG_WORKSPACE, ARG_INPUT, SAVED_ROWS));
    primitive_add_arg(base, DRUPE_ARG_DIFF_SRC, ARG_OUTPUT | ARG_OPTIONAL, src);
    TRY(add_vector(self, DRUPE_ARG_DIFF_SCALE, role, 1));
    return add_vector(self, DRUPE_ARG_DIFF_BIAS, role, 1);
}

drupe_status drupe_batch_norm_backward_create(drupe_primitive **out, const drupe_primitive *forward,
                                              int accumulate) {
    TRY(operator_check_forward(out, forward, &FORWARD));
    TRY(primitive_new(out, &BACKWARD, sizeof(batch_norm), 6));
    return primitive_finish(
        out, plan_backward((batch_norm *)*out, (const batch_norm *)forward, accumulate));
}
