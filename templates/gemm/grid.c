#include "gemm/grid.h"

#include <inttypes.h>

enum { MOST_SLICES = 8 }; /* of a part, for other threads to take over */

grid grid_choose(int64_t rows, int64_t columns, int threads, grid_cost cost, const void *context) {
    grid best = {rows, columns, .down = 1, .across = 1}, candidate = best;
    double least = 0;
    for (; threads > 1 && rows && candidate.across <= min64(threads, columns); candidate.across++) {
        candidate.down = (int)min64(threads / candidate.across, rows);
        double time = cost(context, &candidate);
        if (candidate.across == 1 || time < least) least = time, best = candidate;
    }
    return best;
}

/* The size of the largest of `parts` parts of `count`, divided by the mean size. */
static double excess(int64_t count, int parts) {
    return count ? (double)round_up(count, parts) / (double)count : 1;
}

void grid_explain(const grid *parts, const char *rows, const char *columns, int64_t scratch_each,
                  text *out) {
    text_add(out,
             "threads: %d = %d over %s x %d over %s; the busiest has %.2f times an even share\n"
             "scratch: %" PRId64 " bytes per thread\n",
             grid_threads(parts), parts->down, rows, parts->across, columns,
             excess(parts->rows, parts->down) * excess(parts->columns, parts->across),
             scratch_each);
}

typedef struct {
    const grid *parts;
    int64_t slices; /* of each part */
    bool slices_rows;
    void (*work)(const void *job, scratch_area *scratch, grid_cursor *cursor);
    const void *job;
    char *scratch;
    int64_t scratch_each;
} grid_job;

struct grid_cursor {
    const grid_job *all;
    const worker *me;
    range taken; /* slices, numbered through all parts */
};

/* Slices `some` of `whole`, cut at multiples of the grain. */
static range slice(range whole, int64_t grain, int64_t slices, range some) {
    int64_t grains = div_up(whole.end - whole.begin, grain);
    int64_t begin = balance211(grains, slices, some.begin).begin * grain;
    int64_t end = balance211(grains, slices, some.end - 1).end * grain;
    return (range){whole.begin + begin, min64(whole.begin + end, whole.end)};
}

bool grid_next(grid_cursor *cursor, range *rows, range *columns) {
    const grid_job *all = cursor->all;
    const grid *parts = all->parts;
    range *taken = &cursor->taken;
    if (grid_threads(parts) == 1) { /* spares a small call the divisions below */
        *rows = (range){0, parts->rows}, *columns = (range){0, parts->columns};
        return taken->end++ == 0;
    }
    if (taken->begin == taken->end &&
        !take_items(cursor->me, grid_threads(parts) * all->slices, 1, taken))
        return false;
    int64_t part = taken->begin / all->slices, first = part * all->slices;
    range some = {taken->begin - first, min64(taken->end - first, all->slices)};
    taken->begin = first + some.end;
    balance2D(parts->rows, parts->columns, parts->down, parts->across, (int)part, rows, columns);
    if (all->slices == 1) return true;
    if (all->slices_rows) *rows = slice(*rows, parts->row_grain, all->slices, some);
    else *columns = slice(*columns, parts->column_grain, all->slices, some);
    return true;
}

static void run_worker(void *context, const worker *me) {
    const grid_job *all = context;
    scratch_area scratch = {all->scratch + me->index * all->scratch_each, 0};
    all->work(all->job, &scratch, &(grid_cursor){all, me, {0, 0}});
}

static int64_t count_slices(int64_t count, int parts, int64_t grain) {
    return grain ? clamp64(count / parts / grain, 1, MOST_SLICES) : 1;
}

drupe_status grid_run(const grid *parts, int64_t scratch_each,
                      void (*work)(const void *job, scratch_area *scratch, grid_cursor *cursor),
                      const void *job) {
    grid_job all = {parts, 1, true, work, job, .scratch_each = scratch_each};
    int threads = grid_threads(parts);
    if (threads > 1) {
        all.slices = count_slices(parts->rows, parts->down, parts->row_grain);
        all.slices_rows = all.slices > 1;
        if (!all.slices_rows)
            all.slices = count_slices(parts->columns, parts->across, parts->column_grain);
    }
    TRY(scratch_take((size_t)(threads * scratch_each), (void **)&all.scratch));
    parallel(threads, run_worker, &all);
    return DRUPE_OK;
}
