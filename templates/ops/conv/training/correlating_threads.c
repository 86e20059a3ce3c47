/* Runs backward weights on its threads, judges the result, and adds the shares' sums up. */
#include "ops/conv/training/correlating.h"
#include "ops/conv/winograd/magnitudes.h"
#include "tensor/copy.h"

typedef struct {
    const correlating_plan *plan;
    void *const *data;
    grid threads;
    gradient_bounds bounds;
    int64_t bound_count; /* they are one array */
    char *sums;          /* the first is what a gradient that is added to held */
    char *scratch;
    int64_t scratch_each;
} correlating_job;

static int64_t sum_count(const correlating_plan *plan) {
    return plan->direct->accumulate + plan->shares;
}

static char *sum_of(const correlating_job *job, int64_t index) {
    const correlating_plan *plan = job->plan;
    if (plan->in_place && index == 0) return job->data[DRUPE_ARG_DIFF_WEIGHTS];
    return job->sums + (index - plan->in_place) * plan->direct->sum_bytes;
}

static void open_job(correlating_job *job, scratch_area *scratch) {
    const correlating_plan *plan = job->plan;
    const channel_plan *channels = &plan->tiles.shape.channels;
    int64_t inputs = channels->matrices * channels->depth;
    job->bound_count = inputs + channels->matrices * channels->columns + MOST_TILE_TAPS;
    job->scratch = area_take(scratch, grid_threads(&job->threads), job->scratch_each);
    job->sums = area_take(scratch, sum_count(plan) - plan->in_place, plan->direct->sum_bytes);
    filter_bounds *all = area_take(scratch, job->bound_count, sizeof *all);
    int64_t tiles = tile_count(&plan->tiles.shape);
    _Atomic uint32_t *by_tile = area_take(scratch, 2 * tiles, sizeof *by_tile);
    if (!all) return;
    memset(by_tile, 0, 2 * tiles * sizeof *by_tile);
    memset(all, 0, job->bound_count * sizeof *all);
    job->bounds = (gradient_bounds){all, all + inputs, all + job->bound_count - MOST_TILE_TAPS,
                                    by_tile, by_tile + tiles};
}

static void correlate_parts(void *context, const worker *me) {
    const correlating_job *job = context;
    const correlating_plan *plan = job->plan;
    const grid *parts = &job->threads;
    scratch_area scratch = {job->scratch + me->index * job->scratch_each, 0};
    for (range items; take_items(me, parts->rows * parts->across, 1, &items);) {
        for (int64_t item = items.begin; item < items.end; item++) {
            int64_t row = item % parts->rows, share = row / depth_slabs(plan);
            int64_t first = row % depth_slabs(plan) * plan->slab_depth;
            range depth = {first,
                           min64(first + plan->slab_depth, plan->tiles.shape.channels.depth)};
            range vectors = balance211(parts->columns, parts->across, item / parts->rows);
            correlate_share(plan, job->data, share, vectors, depth,
                            sum_of(job, plan->direct->accumulate + share), &job->bounds, scratch);
        }
    }
}

/* Whether a few tiles dwarf all the others that are not zero. Their rounding would swamp the
 * gradient of any weight that does not see their large values, as where a ReLU's zero meets them.
 */
static bool has_outliers(const _Atomic uint32_t *by_tile, int64_t tiles) {
    enum { OUTLYING = 14 * DOUBLING, FEW = 8 }; /* 2^14 times as large, in one tile of eight */
    int64_t most = 0, nonzero = 0, large = 0;
    for (int64_t i = 0; i < tiles; i++) most = max64(most, by_tile[i]);
    for (int64_t i = 0; i < tiles; i++) {
        int64_t size = by_tile[i];
        if (size >= LEAST_NORMAL) nonzero++, large += size + OUTLYING > most;
    }
    return large < nonzero && large <= max64(nonzero / FEW, 4); /* a pixel is in up to 4 tiles */
}

/* The guard. A tap errs by about 2^-24 of its filter's reach, which is some 50 times a tap on
 * ordinary data. It is far more where a large value shares its tiles with gradients that do not see
 * it, as no-data does under a masked loss. So each channel, and each of the nine taps, must have a
 * weight whose gradient stands clear of all their rounding. No infinity or NaN passes. */
static bool is_accurate(const correlating_job *job) {
    enum { MOST_REACH = 10 * DOUBLING };
    filter_bounds *all = job->bounds.by_input;
    uint32_t most = 0;
    for (filter_bounds *some = all; some < all + job->bound_count; some++) {
        uint32_t reach = some < job->bounds.by_tap ? some->reach : most;
        if (reach >= MAY_OVERFLOW || reach > some->size + MOST_REACH) return false;
        most = max64(most, reach);
    }
    int64_t tiles = tile_count(&job->plan->tiles.shape);
    return !has_outliers(job->bounds.src_tiles, tiles) &&
           !has_outliers(job->bounds.diff_dst_tiles, tiles);
}

static void add_shares_up(void *context, const worker *me) {
    const correlating_job *job = context;
    const gradient_plan *direct = job->plan->direct;
    int64_t vectors = direct->sum_bytes / (direct->view.channels.lanes * ELEMENT);
    gradient_add_arrays(direct->view.backend, sum_of(job, 0), sum_of(job, 1),
                        sum_count(job->plan) - 1, direct->sum_bytes,
                        balance211(vectors, me->count, me->index));
}

drupe_status correlating_run(const correlating_plan *plan, void *const *data, bool *done) {
    const gradient_plan *direct = plan->direct;
    const conv_view *view = &direct->view;
    correlating_job job = {plan, data, correlating_share(plan),
                           .scratch_each = correlating_thread_scratch(plan)};
    scratch_area scratch = {0};
    open_job(&job, &scratch);
    TRY(scratch_take((size_t)scratch.used, (void **)&scratch.memory));
    scratch.used = 0;
    open_job(&job, &scratch);

    parallel(grid_threads(&job.threads), correlate_parts, &job);
    *done = is_accurate(&job);
    if (!*done) return DRUPE_OK;

    void *gradient = data[DRUPE_ARG_DIFF_WEIGHTS];
    if (direct->accumulate)
        copy_tensor(view->backend, &view->weights, gradient, &direct->sum, job.sums);
    if (sum_count(plan) > 1)
        parallel(threads_for((double)sum_count(plan) * direct->sum_bytes / 16), add_shares_up,
                 &job);
    if (plan->in_place) zero_padding(&view->weights, gradient);
    else copy_tensor(view->backend, &direct->sum, job.sums, &view->weights, gradient);
    return direct->bias ? gradient_run(&plan->bias, 1, data) : DRUPE_OK;
}
