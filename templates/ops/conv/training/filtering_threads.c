/* Runs forward or backward data on its threads. */
#include <stdatomic.h>

#include "ops/conv/training/filtering.h"
#include "tensor/copy.h"

typedef struct {
    const filtering_plan *plan;
    filtering_split split;
    void *const *data;
    void *src, *dst;
    atomic_bool *gives_up;
} filtering_job;

static void run_parts(const void *context, scratch_area *scratch, grid_cursor *cursor) {
    const filtering_job *job = context;
    filtering_thread t;
    filtering_open(&t, job->plan, &job->split, scratch);
    t.room.data = job->data, t.src = job->src, t.dst = job->dst;
    int64_t group = -1;
    for (range tiles, vectors; grid_next(cursor, &tiles, &vectors);) {
        for (panel slab; vectors.begin < vectors.end; vectors.begin += slab.vectors) {
            slab = first_panel(&job->plan->tiles.shape.channels, vectors, job->split.slab_vectors);
            if (slab.matrix != group)
                find_discounts(&job->plan->view, job->data[DRUPE_ARG_WEIGHTS], group = slab.matrix,
                               t.discounts);
            for (range batch = {tiles.begin, tiles.begin}; batch.end < tiles.end && !*job->gives_up;
                 batch.begin = batch.end) {
                batch.end = min64(batch.begin + job->split.batch_tiles, tiles.end);
                filter_batch(&t, &slab, batch);
                if (t.has_huge_weight) *job->gives_up = true;
            }
        }
    }
}

drupe_status filtering_run(const filtering_plan *plan, void *const *data, bool *done) {
    /* A transform would let a little of the pixels under a masked tap through. */
    *done = reads_all_taps(&plan->view, data[DRUPE_ARG_WEIGHTS]);
    if (!*done) return DRUPE_OK;

    atomic_bool gives_up = false;
    filtering_job job = {plan,
                         filtering_share(plan),
                         data,
                         data[plan->backward ? DRUPE_ARG_DIFF_DST : DRUPE_ARG_SRC],
                         data[plan->backward ? DRUPE_ARG_DIFF_SRC : DRUPE_ARG_DST],
                         &gives_up};
    TRY(grid_run(&job.split.threads, filtering_scratch(plan, &job.split), run_parts, &job));
    zero_padding(&plan->tiles.dst.view, job.dst);
    *done = !gives_up;
    return DRUPE_OK;
}
