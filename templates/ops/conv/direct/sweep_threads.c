/* Splits a sweep over threads, and runs it. */
#include "ops/conv/depthwise/strips.h"
#include "ops/conv/direct/algorithm.h"
#include "primitive/narrow.h"
#include "tensor/copy.h"

typedef struct {
    grid threads;
    int64_t granule,
        vector_granule;   /* the pixels in a row of that grid, and the vectors in a column */
    int64_t kept_vectors; /* whose packed weights a thread keeps from box to box, or 0 */
} sweep_split;

/* Whole rows, unless that leaves the parts uneven. */
static int64_t pixel_granule(const sweep_plan *plan, int64_t pixels, int parts) {
    const conv_axis *axes = plan->view.axes;
    if (plan->in_phases) return strip_granule(axes, parts);
    int64_t row = axes[LAST_AXIS].out, rows = pixels / row;
    if (plan->in_squares) return row * (axes[LAST_AXIS - 1].out % 2 ? 1 : 2);
    return round_up(rows, parts) * 32 <= rows * 33 ? row : 1;
}

/* Threads that shared a slab of narrow results would write to the same cache lines. */
static int64_t vector_granule(const sweep_plan *plan, int64_t vectors, int parts) {
    bool whole_slabs = plan->route == DST_FROM_SUMS && vectors >= GEMM_MAX_VECTORS * parts;
    return whole_slabs ? GEMM_MAX_VECTORS : 1;
}

/* A thread's cycles: its FMAs, which a thin tile slows, and its reads from beyond L2. */
static double split_cost(const void *context, const grid *threads) {
    const sweep_plan *plan = context;
    const channel_plan *channels = &plan->view.channels;
    double taps = (double)plan->products, depth = (double)plan->steps;
    if (channels->kind.fixed)
        depth *= taps, taps = 0.5; /* all taps are rounded; pairs are multiplied */
    double height = (double)round_up(div_up(threads->rows, threads->down),
                                     pixel_granule(plan, threads->rows, threads->down));
    int64_t granule = vector_granule(plan, threads->columns, threads->across);
    double width = (double)min64(round_up(div_up(threads->columns, threads->across), granule),
                                 threads->columns);
    double fmas = height * width * channels->layers * (taps * depth + 6) / 2;
    double src = height * depth * (channels->lanewise ? width * channels->lanes : 1);
    double weights = width * channels->lanes * channels->layers * taps * depth;
    weights *= (double)div_up((int64_t)height, output_pixels(plan->view.axes)); /* in a batch */
    if (granule > 1) return fmas + (src + weights) / 4; /* whole slabs have no thin tile or seam */
    double seams = threads->across > 1 ? height * plan->view.cpu->seam_cycles : 0;
    /* Sums that grow tap by tap write a line that straddles the seam many times. */
    if (plan->cut == CUT_BY_TAP && (int64_t)width * channels->lanes % LINE) seams *= 1 + taps / 4;
    return fmas * (1 + 0.15 / width) + seams + (src + weights) / 4;
}

/* The threads of `count` problems, over their pixels and vectors. */
static sweep_split sweep_share(const sweep_plan *plan, int64_t count) {
    enum { GRAIN_CYCLES = 16000 };   /* worth taking over from another thread */
    enum { PIXELS_OF_A_PIECE = 36 }; /* a few of the tallest tiles */
    const channel_plan *channels = &plan->view.channels;
    int64_t each = output_pixels(plan->view.axes), pixels = count * each;
    int64_t vectors = channels->matrices * channels->vectors;
    double cycles = (double)count * sweep_cycles(plan);
    sweep_split split = {grid_choose(pixels, vectors, threads_for(cycles), split_cost, plan), 1, 1,
                         0};
    grid *threads = &split.threads;
    if (min64(div_up(pixels, threads->down), each) > plan->box.pixels)
        split.kept_vectors = sweep_keeps(plan, div_up(vectors, threads->across));
    if (grid_threads(threads) == 1) return split;

    split.granule = pixel_granule(plan, pixels, threads->down);
    split.vector_granule = vector_granule(plan, vectors, threads->across);
    threads->rows /= split.granule;
    threads->columns = div_up(vectors, split.vector_granule);
    /* Stealing a grain of work must not fetch or pack the weights again, or copy src twice. */
    int64_t grains = (int64_t)(cycles / grid_threads(threads) / GRAIN_CYCLES) + 1;
    int64_t height = round_up(div_up(pixels / threads->down, grains), WHOLE_TILES);
    bool cheap_boxes = plan->weights_stay && !plan->packs_weights && !is_paired(&plan->view);
    /* The edges cut each grain into pieces anew, and those should still fill their tiles. */
    int64_t pieces = channels->lanewise ? 1 : most_pieces(plan->view.axes, &plan->box, plan->cut);
    if (pieces > 1) height = max64(height, pieces * PIXELS_OF_A_PIECE);
    if (!cheap_boxes) height = max64(height, plan->box.pixels);
    if (plan->route == DST_FROM_SUMS) height = plan->blocking.pixels;
    if (!plan->in_phases || split.granule > 1) threads->row_grain = div_up(height, split.granule);
    bool copies_src = plan->src.staged || is_paired(&plan->view) || channels->kind.fixed;
    if (!copies_src && !split.kept_vectors)
        threads->column_grain = round_up(div_up(vectors / threads->across, grains),
                                         2 * max64(plan->blocking.vectors, split.vector_granule)) /
                                split.vector_granule;
    return split;
}

typedef struct {
    const sweep_call *call;
    sweep_split split;
} sweep_job;

/* Pixels are numbered through the batch. */
static void sweep_some_of_batch(const sweep_call *call, sweeper *s, range pixels, range vectors) {
    int64_t each = output_pixels(call->plan->view.axes);
    void *data[ARG_IDS];
    for (int64_t index = pixels.begin / each; index * each < pixels.end; index++) {
        call->batch->move(call->batch->context, index, call->data, data);
        sweep_point(s, call->args, data);
        int64_t first = index * each;
        sweep_range(s, (range){max64(pixels.begin - first, 0), min64(pixels.end - first, each)},
                    vectors);
    }
}

static void sweep_parts(const void *context, scratch_area *scratch, grid_cursor *cursor) {
    const sweep_call *call = ((const sweep_job *)context)->call;
    const sweep_split *split = &((const sweep_job *)context)->split;
    const channel_plan *channels = &call->plan->view.channels;
    sweeper s;
    sweep_open(&s, call->plan, split->kept_vectors, call->data, scratch);
    sweep_point(&s, call->args, call->data);
    for (range rows, columns; grid_next(cursor, &rows, &columns);) {
        range pixels = {rows.begin * split->granule, rows.end * split->granule};
        range vectors = {
            columns.begin * split->vector_granule,
            min64(columns.end * split->vector_granule, channels->matrices * channels->vectors)};
        if (vectors.begin >= vectors.end) continue;
        if (call->batch) sweep_some_of_batch(call, &s, pixels, vectors);
        else sweep_range(&s, pixels, vectors);
    }
}

static drupe_status run_nest(const sweep_call *call) {
    sweep_job job = {call, sweep_share(call->plan, call->batch ? call->batch->count : 1)};
    return grid_run(&job.split.threads, sweep_scratch(call->plan, job.split.kept_vectors),
                    sweep_parts, &job);
}

drupe_status sweep_run(const sweep_call *call) {
    const sweep_plan *plan = call->plan;
#ifndef WITHOUT_I8
    if (plan->types.src_zero_point_is_arg)
        TRY(check_zero_point("src_zero_point",
                             *(const int32_t *)call->data[DRUPE_ARG_SRC_ZERO_POINT],
                             plan->view.src.dtype));
#endif
    if (md_element_count(&plan->view.dst) == 0) return DRUPE_OK;
    TRY(plan->algorithm->run ? plan->algorithm->run(call) : run_nest(call));
    if (!call->batch) zero_padding(&plan->view.dst, call->data[call->args.dst]);
    return DRUPE_OK;
}

void sweep_explain(const sweep_plan *plan, int64_t batch_count, text *out) {
    sweep_split split = plan->algorithm->run ? (sweep_split){0} : sweep_share(plan, batch_count);
    plan->algorithm->explain(plan, split.kept_vectors, out);
    if (!plan->algorithm->run)
        grid_explain(&split.threads, "pixels", "output channels",
                     sweep_scratch(plan, split.kept_vectors), out);
}
