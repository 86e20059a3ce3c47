/* Splits a sweep over threads, and runs it. */
#include "ops/conv/depthwise/strips.h"
#include "ops/conv/direct/algorithm.h"
#include "tensor/copy.h"

/* Whole rows, unless that leaves the parts uneven. */
static int64_t pixel_granule(const sweep_plan *plan, int64_t pixels, int parts) {
    const conv_axis *axes = plan->view.axes;
    if (plan->in_phases) return strip_granule(axes, parts);
    int64_t row = axes[LAST_AXIS].out, rows = pixels / row;
    return round_up(rows, parts) * 32 <= rows * 33 ? row : 1;
}

/* In cycles: the FMAs, which a thin tile slows, and what a thread fetches from afar. */
static double split_cost(const void *context, const grid *threads) {
    const sweep_plan *plan = context;
    const channel_plan *channels = &plan->view.channels;
    double taps = (double)kernel_taps(plan->view.axes), depth = (double)channels->depth;
    double height = (double)round_up(div_up(threads->rows, threads->down),
                                     pixel_granule(plan, threads->rows, threads->down));
    double width = (double)div_up(threads->columns, threads->across);
    double fmas = height * width * channels->layers * (taps * depth + 6) / 2;
    double src = height * depth * (channels->lanewise ? width * channels->lanes : 1);
    double weights = width * channels->lanes * channels->layers * taps * depth;
    weights *= (double)div_up((int64_t)height, output_pixels(plan->view.axes)); /* in a batch */
    double seams = threads->across > 1 ? height * 4 : 0;
    return fmas * (1 + 0.15 / width) + seams + (src + weights) / 4;
}

sweep_split sweep_share(const sweep_plan *plan, int64_t count) {
    enum { GRAIN_CYCLES = 16000 }; /* worth taking over from another thread */
    const channel_plan *channels = &plan->view.channels;
    int64_t each = output_pixels(plan->view.axes), pixels = count * each;
    int64_t vectors = channels->matrices * channels->vectors;
    double cycles = (double)count * sweep_cycles(plan);
    sweep_split split = {grid_choose(pixels, vectors, threads_for(cycles), split_cost, plan), 1, 0};
    grid *threads = &split.threads;
    if (min64(div_up(pixels, threads->down), each) > plan->box.pixels)
        split.kept_vectors = sweep_keeps(plan, div_up(vectors, threads->across));
    if (grid_threads(threads) == 1) return split;

    split.granule = pixel_granule(plan, pixels, threads->down);
    threads->rows /= split.granule;
    /* A grain adds no box that would fetch or pack weights again, and no copy of src. */
    int64_t grains = (int64_t)(cycles / grid_threads(threads) / GRAIN_CYCLES) + 1;
    int64_t height = round_up(div_up(pixels / threads->down, grains), WHOLE_TILES);
    bool cheap_boxes = plan->weights_stay && !plan->packs_weights && !is_paired(&plan->view);
    if (!plan->in_phases || split.granule > 1)
        threads->row_grain =
            div_up(max64(height, cheap_boxes ? 1 : plan->box.pixels), split.granule);
    if (!plan->src.staged && !split.kept_vectors && !is_paired(&plan->view))
        threads->column_grain =
            round_up(div_up(vectors / threads->across, grains), 2 * plan->blocking.vectors);
    return split;
}

typedef struct {
    const sweep_plan *plan;
    sweep_args args;
    void *const *data;
    const sweep_batch *batch; /* or NULL */
    sweep_split split;
} sweep_job;

/* Pixels are numbered through the batch. */
static void sweep_some_of_batch(const sweep_job *job, sweeper *s, range pixels, range vectors) {
    int64_t each = output_pixels(job->plan->view.axes);
    void *data[ARG_IDS];
    for (int64_t index = pixels.begin / each; index * each < pixels.end; index++) {
        job->batch->move(job->batch->context, index, job->data, data);
        sweep_point(s, job->args, data);
        int64_t first = index * each;
        sweep_range(s, (range){max64(pixels.begin - first, 0), min64(pixels.end - first, each)},
                    vectors);
    }
}

static void sweep_parts(const void *context, scratch_area *scratch, grid_cursor *cursor) {
    const sweep_job *job = context;
    sweeper s;
    sweep_open(&s, job->plan, job->split.kept_vectors, scratch);
    sweep_point(&s, job->args, job->data);
    for (range rows, vectors; grid_next(cursor, &rows, &vectors);) {
        range pixels = {rows.begin * job->split.granule, rows.end * job->split.granule};
        if (job->batch) sweep_some_of_batch(job, &s, pixels, vectors);
        else sweep_range(&s, pixels, vectors);
    }
}

drupe_status sweep_run_batch(const sweep_plan *plan, sweep_args args, void *const *data,
                             const sweep_batch *batch) {
    sweep_job job = {plan, args, data, batch, sweep_share(plan, batch ? batch->count : 1)};
    return grid_run(&job.split.threads, sweep_scratch(plan, job.split.kept_vectors), sweep_parts,
                    &job);
}

drupe_status run_nest(const sweep_plan *plan, sweep_args args, void *const *data) {
    TRY(sweep_run_batch(plan, args, data, NULL));
    zero_padding(&plan->view.dst, data[args.dst]);
    return DRUPE_OK;
}
