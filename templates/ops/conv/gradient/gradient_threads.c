/* Splits backward weights over threads, runs it, and adds the shares' sums up. */
#include <string.h>

#include "ops/conv/gradient/gradient.h"
#include "tensor/copy.h"

gradient_split gradient_share(const gradient_plan *plan) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    int64_t vectors = channels->matrices * channels->vectors;
    int64_t depths = channels->lanewise ? 1 : max64(channels->depth, 1);
    double taps = (double)kernel_taps(view->axes) * channels->layers, least = 0;
    int threads =
        threads_for((double)output_pixels(view->axes) * vectors * (taps * channels->depth / 2 + 8));
    gradient_split best = {1, 1, 1};
    for (int shares = min64(threads, plan->shares); shares >= 1; shares--) {
        for (int across = 1; across <= min64(threads / shares, vectors); across++) {
            int down = (int)min64(threads / shares / across, div_up(depths, GEMM_MAX_ROWS));
            double width = (double)div_up(vectors, across), height = (double)div_up(depths, down);
            /* In cycles per pixel: the FMAs, which a thin tile slows, and fetching both inputs. */
            double cost = (double)div_up(plan->shares, shares) *
                          (width * height * taps / 2 * (1 + 0.15 / width) +
                           (width * channels->lanes + height) / 4);
            if (least && cost >= least) continue;
            least = cost;
            best = (gradient_split){shares, across, down};
        }
    }
    return best;
}

int64_t gradient_sums_scratch(const gradient_plan *plan) {
    return round_up((plan->shares - plan->in_place) * plan->sum_bytes, CACHE_LINE) +
           plan->shares * plan->bias_bytes;
}

typedef struct {
    const gradient_plan *plan;
    void *const *data;
    gradient_split split;
    char *sums, *bias_sums, *scratch;
    int64_t scratch_each;
} gradient_job;

static char *weights_sum(const gradient_job *job, int share) {
    if (job->plan->in_place && share == 0) return job->data[DRUPE_ARG_DIFF_WEIGHTS];
    return job->sums + (share - job->plan->in_place) * job->plan->sum_bytes;
}

static void add_parts(void *context, const worker *me) {
    const gradient_job *job = context;
    const channel_plan *channels = &job->plan->view.channels;
    const gradient_split *split = &job->split;
    scratch_area scratch = {job->scratch + me->index * job->scratch_each, 0};
    int each = split->vector_parts * split->depth_parts;
    for (int p = me->index; p < gradient_parts(*split); p += me->count) {
        range vectors, depth, shares = balance211(job->plan->shares, split->share_parts, p / each);
        balance2D(channels->matrices * channels->vectors, channels->depth, split->vector_parts,
                  split->depth_parts, p % each, &vectors, &depth);
        for (int share = (int)shares.begin; share < shares.end; share++) {
            share_sums sums = {weights_sum(job, share),
                               job->bias_sums + share * job->plan->bias_bytes,
                               share > 0 || !job->plan->accumulate};
            gradient_add_share(job->plan, job->data, share, vectors, depth, sums, scratch);
        }
    }
}

/* Adding the shares up */

void gradient_add_arrays(const backend *kernels, char *total, const char *arrays, int64_t count,
                         int64_t stride, range vectors) {
    gemm_kind lanewise = gemm_lanewise(kernels);
    int64_t bytes = kernels->lanes * ELEMENT, first = vectors.begin * bytes;
    gemm_multiply(&lanewise, &(gemm_product){.rows = vectors.end - vectors.begin,
                                             .columns = kernels->lanes,
                                             .k = count,
                                             .a = {arrays + first, .row = bytes, .step = stride},
                                             .b = {ONES},
                                             .c = {total + first, .row = bytes},
                                             .ends = gemm_add_to(total + first)});
}

static void add_shares_up(void *context, const worker *me) {
    const gradient_job *job = context;
    const gradient_plan *plan = job->plan;
    int64_t vector_bytes = plan->view.channels.lanes * ELEMENT;
    gradient_add_arrays(plan->view.backend, weights_sum(job, 0), weights_sum(job, 1),
                        plan->shares - 1, plan->sum_bytes,
                        balance211(plan->sum_bytes / vector_bytes, me->count, me->index));
    if (me->index == 0)
        gradient_add_arrays(plan->view.backend, job->bias_sums, job->bias_sums + plan->bias_bytes,
                            plan->shares - 1, plan->bias_bytes,
                            (range){0, plan->bias_bytes / vector_bytes});
}

static void store_bias(void *context, const worker *me) {
    (void)me;
    const gradient_job *job = context;
    const channel_plan *channels = &job->plan->view.channels;
    float *bias = job->data[DRUPE_ARG_DIFF_BIAS];
    const float *sums = (const float *)job->bias_sums;
    for (int64_t matrix = 0; matrix < channels->matrices; matrix++)
        for (int64_t column = 0; column < channels->columns; column++)
            for (int64_t layer = 0; layer < channels->layers; layer++, bias++) {
                float sum = sums[(matrix + layer) * channels->vectors * channels->lanes + column];
                *bias = job->plan->accumulate ? *bias + sum : sum;
            }
}

static void run_job(gradient_job *job, char *scratch) {
    const gradient_plan *plan = job->plan;
    const conv_view *view = &plan->view;
    job->sums = scratch;
    job->scratch = scratch + gradient_sums_scratch(plan);
    job->bias_sums = job->scratch - plan->shares * plan->bias_bytes;
    memset(job->bias_sums, 0, (size_t)(plan->shares * plan->bias_bytes));

    void *gradient = job->data[DRUPE_ARG_DIFF_WEIGHTS];
    if (!plan->in_place && plan->accumulate && plan->sum_bytes)
        copy_tensor(view->backend, &view->weights, gradient, &plan->sum, job->sums);
    parallel(gradient_parts(job->split), add_parts, job);
    if (plan->shares > 1)
        parallel(threads_for((double)plan->shares * plan->sum_bytes / 16), add_shares_up, job);
    if (plan->bias) parallel(1, store_bias, job); /* for the same rounding mode as the rest */
    if (plan->sum_bytes == 0) return;
    if (plan->in_place) zero_padding(&view->weights, gradient);
    else copy_tensor(view->backend, &plan->sum, job->sums, &view->weights, gradient);
}

void gradient_run_alone(const gradient_plan *plan, void *const *data, char *scratch) {
    run_job(&(gradient_job){plan, data, .split = {1, 1, 1}}, scratch);
}

int64_t gradient_scratch(const gradient_plan *plans, int count) {
    int64_t bytes = 0;
    for (const gradient_plan *plan = plans; plan < plans + count; plan++)
        bytes = max64(bytes, gradient_sums_scratch(plan) + gradient_parts(gradient_share(plan)) *
                                                               gradient_thread_scratch(plan));
    return bytes;
}

drupe_status gradient_run(const gradient_plan *plans, int count, void *const *data) {
    gradient_job jobs[MOST_GRADIENT_PLANS];
    int64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        jobs[i] = (gradient_job){&plans[i], data, gradient_share(&plans[i]),
                                 .scratch_each = gradient_thread_scratch(&plans[i])};
        bytes = max64(bytes, gradient_sums_scratch(&plans[i]) +
                                 gradient_parts(jobs[i].split) * jobs[i].scratch_each);
    }
    void *scratch;
    TRY(scratch_take((size_t)bytes, &scratch));
    for (int i = 0; i < count; i++) run_job(&jobs[i], scratch);
    return DRUPE_OK;
}
