/* Splits a sweep over threads, and runs it. */
#include "ops/conv/depthwise/strips.h"
#include "ops/conv/direct/sweeper.h"
#include "ops/conv/planar/planar.h"
#include "tensor/copy.h"

/* Whole rows, unless that leaves the parts uneven. */
static int64_t pixel_granule(const sweep_plan *plan, int parts) {
    const conv_axis *axes = plan->view.axes;
    if (plan->strips) return strip_granule(axes, parts);
    int64_t row = axes[LAST_AXIS].out, rows = output_pixels(axes) / row;
    return round_up(rows, parts) * 32 <= rows * 33 ? row : 1;
}

sweep_split sweep_share(const sweep_plan *plan) {
    int threads = threads_for(sweep_cycles(plan));
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    int64_t pixels = output_pixels(view->axes), vectors = channels->matrices * channels->vectors;
    double taps = (double)kernel_taps(view->axes), depth = (double)channels->depth, least = 0;
    sweep_split best = {1, 1, 1, 0};
    for (int across = 1; across <= min64(threads, vectors) && pixels; across++) {
        int down = (int)min64(threads / across, pixels);
        int64_t granule = pixel_granule(plan, down);
        double height = (double)round_up(div_up(pixels, down), granule);
        double width = (double)div_up(vectors, across);
        /* In cycles: the FMAs, which a thin tile slows, and what a thread fetches from afar. */
        double fmas = height * width * channels->layers * (taps * depth + 6) / 2;
        double src = height * depth * (channels->lanewise ? width * channels->lanes : 1);
        double weights = width * channels->lanes * channels->layers * taps * depth;
        double cost = fmas * (1 + 0.15 / width) +
                      height * width * 4 / (width < vectors ? width : 1e9) + (src + weights) / 4;
        if (across > 1 && cost >= least) continue;
        least = cost;
        best = (sweep_split){down, across, granule, 0};
    }
    if (div_up(pixels, best.pixel_parts) > plan->box.pixels)
        best.kept_vectors = sweep_keeps(plan, div_up(vectors, best.vector_parts));
    return best;
}

typedef struct {
    const sweep_plan *plan;
    sweep_args args;
    void *const *data;
    sweep_split split;
    char *scratch;
    int64_t scratch_each;
} sweep_job;

static void sweep_parts(void *context, const worker *me) {
    const sweep_job *job = context;
    const sweep_split *split = &job->split;
    const conv_view *view = &job->plan->view;
    arena scratch = {job->scratch + me->index * job->scratch_each, 0};
    sweeper s;
    sweep_open(&s, job->plan, split->kept_vectors, &scratch);
    s.data = job->data;
    s.src.tensor = job->data[job->args.src];
    s.weights = job->data[job->args.weights];
    s.dst = job->data[job->args.dst];
    for (int p = me->index; p < split->pixel_parts * split->vector_parts; p += me->count) {
        range granules, vectors;
        balance2D(output_pixels(view->axes) / split->granule,
                  view->channels.matrices * view->channels.vectors, split->pixel_parts,
                  split->vector_parts, p, &granules, &vectors);
        sweep_range(&s, (range){granules.begin * split->granule, granules.end * split->granule},
                    vectors);
    }
}

drupe_status sweep_run(const sweep_plan *plan, sweep_args args, void *const *data) {
    if (md_element_count(&plan->view.dst) == 0) return DRUPE_OK;
    if (plan->planar) return planar_run(plan, args, data);
    sweep_job job = {plan, args, data, sweep_share(plan), NULL, 0};
    int parts = job.split.pixel_parts * job.split.vector_parts;
    job.scratch_each = sweep_scratch(plan, job.split.kept_vectors);
    TRY(scratch_take((size_t)(parts * job.scratch_each), (void **)&job.scratch));
    parallel(parts, sweep_parts, &job);
    zero_padding(&plan->view.dst, data[args.dst]);
    return DRUPE_OK;
}
