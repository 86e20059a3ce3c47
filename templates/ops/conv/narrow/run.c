/* Splits a narrow convolution over threads, runs it and explains it. */
#include <inttypes.h>
#include <string.h>

#include "ops/conv/narrow/worker.h"
#include "primitive/narrow.h"

/* The grid's rows are granules of pixels, through the whole batch. Its columns are vectors. */
typedef struct {
    const narrow_plan *plan;
    int64_t batch_count, granule, vector_granule;
    void *const *data;
    const sweep_batch *batch;
    int zero_point;
} narrow_job;

static int64_t all_vectors(const narrow_plan *plan) {
    return plan->view.channels.matrices * plan->view.channels.vectors;
}

static double part_cycles(const narrow_job *job, double pixels, double vectors) {
    const narrow_plan *plan = job->plan;
    const conv_view *view = &plan->view;
    double products = plan->method->cycles(plan);
    /* A thread reads and stages all the inputs of its matrices, and prepares all of its weights. */
    double inputs =
        (double)md_element_count(&view->src) / output_pixels(view->axes) / view->channels.lanes;
    bool shares_inputs = view->channels.matrices == 1 && !view->channels.kind.lanewise;
    if (!shares_inputs) inputs *= vectors / all_vectors(plan);
    double preparations =
        1 + pixels / (plan->weights_stay || !shares_inputs ? output_pixels(view->axes)
                                                           : plan->box_pixels);
    return pixels * (vectors * (products + 4) + inputs * (plan->stages_src ? 1.5 : 0.5)) +
           preparations * vectors * products * 5;
}

static double busiest_cycles(const void *context, const grid *parts) {
    const narrow_job *job = context;
    return part_cycles(job, (double)div_up(parts->rows, parts->down) * job->granule,
                       (double)min64(div_up(parts->columns, parts->across) * job->vector_granule,
                                     all_vectors(job->plan)));
}

static grid share(narrow_job *job) {
    const narrow_plan *plan = job->plan;
    int64_t pixels = output_pixels(plan->view.axes), row = plan->view.axes[LAST_AXIS].out;
    int64_t all = pixels * job->batch_count, vectors = all_vectors(plan);
    int threads = threads_for(part_cycles(job, (double)all, (double)vectors));
    /* Whole rows and whole slabs, unless that leaves the parts uneven. Threads that shared a slab
     * of bytes would write to the same cache lines. */
    job->granule = job->batch_count >= 4 * threads ? pixels : all / row >= 4 * threads ? row : 1;
    job->granule = max64(job->granule, plan->granule);
    job->vector_granule = vectors >= SLAB_VECTORS * threads ? SLAB_VECTORS : 1;
    grid parts = grid_choose(all / job->granule, div_up(vectors, job->vector_granule), threads,
                             busiest_cycles, job);
    parts.row_grain = div_up(plan->box_pixels, job->granule);
    if (!plan->stages_src) parts.column_grain = div_up(4 * SLAB_VECTORS, job->vector_granule);
    return parts;
}

static void open_worker(narrow_worker *w, scratch_area *scratch) {
    results_open(w, scratch);
    w->plan->method->open(w, scratch);
}

static int64_t scratch_each(const narrow_plan *plan) {
    scratch_area counted = {0};
    open_worker(&(narrow_worker){.plan = plan}, &counted);
    return counted.used;
}

static void run_parts(const void *context, scratch_area *scratch, grid_cursor *cursor) {
    const narrow_job *job = context;
    const narrow_plan *plan = job->plan;
    void *moved[ARG_IDS];
    narrow_worker w = {
        .plan = plan, .data = job->batch ? moved : job->data, .zero_point = job->zero_point};
    if (plan->types.src_zero_point_is_arg) w.column_sums = job->data[DRUPE_ARG_COLUMN_SUMS];
    open_worker(&w, scratch);
    int64_t each = output_pixels(plan->view.axes), current = -1;
    for (range rows, columns; grid_next(cursor, &rows, &columns);) {
        range vectors = {columns.begin * job->vector_granule,
                         min64(columns.end * job->vector_granule, all_vectors(plan))};
        range left = {rows.begin * job->granule, rows.end * job->granule};
        while (left.begin < left.end && vectors.begin < vectors.end) {
            int64_t index = left.begin / each, first = index * each;
            if (index != current && job->batch)
                job->batch->move(job->batch->context, index, job->data, moved);
            if (index != current && w.is_ready) memset(w.is_ready, false, all_vectors(plan));
            current = index;
            range pixels = {left.begin - first, min64(left.end - first, each)};
            plan->method->run(&w, pixels, vectors);
            left.begin = first + pixels.end;
        }
    }
}

drupe_status narrow_run(const narrow_plan *plan, void *const *data, const sweep_batch *batch) {
    narrow_job job = {plan, batch ? batch->count : 1, .data = data, .batch = batch,
                      .zero_point = plan->types.src_zero_point};
    if (plan->types.src_zero_point_is_arg) {
        job.zero_point = *(const int32_t *)data[DRUPE_ARG_SRC_ZERO_POINT];
        TRY(check_zero_point("src_zero_point", job.zero_point, plan->view.src.dtype));
    }
    if (plan->forms.src == CONVERT_SHIFTED) job.zero_point -= INT8_MIN;
    if (!job.batch_count || !md_element_count(&plan->view.dst)) return DRUPE_OK;
    grid parts = share(&job);
    return grid_run(&parts, scratch_each(plan), run_parts, &job);
}

void narrow_explain(const narrow_plan *plan, int64_t batch_count, text *out) {
    if (!batch_count || !md_element_count(&plan->view.dst)) {
        text_add(out, "dst is empty\n");
        return;
    }
    text_add(out, "algorithm: %s, with sums of %s\n", plan->method->name,
             plan->integer_sums ? "i32" : "f32");
    text_add(out, "loops: boxes of up to %" PRId64 " pixels, then slabs of up to %d channels\n",
             plan->box.pixels, SLAB_VECTORS * plan->view.channels.lanes);
    text_add(out, "src: %s\n", plan->stages_src ? "staged a box at a time" : "read in place");
    plan->method->explain(plan, out);
    results_explain(plan, out);
    grid parts = share(&(narrow_job){plan, .batch_count = batch_count});
    grid_explain(&parts, "pixels", "output channels", scratch_each(plan), out);
}
