#include "ops/norm/lines.h"

#include "tensor/copy.h"

enum {
    SHORT = 8, /* a row of fewer elements leaves lanes empty */
    MANY = 64, /* so many short rows pay for a transposition */
};

static bool is_contiguous(const loops *nest, int l) {
    return nest->extent[l] == 1 ||
           (nest->of[LINES_FROM].stride[l] == 1 && nest->of[LINES_TO].stride[l] == 1);
}

/* Arranges the nest from `from` to `to`. Returns whether the kernels can address both in place. */
static bool arrange(lines *plan, const lines_problem *problem, const drupe_md *from,
                    const drupe_md *to) {
    static const drupe_md channel_index = {.strides[1] = 1};
    if (from->dtype != DRUPE_F32 || to->dtype != DRUPE_F32) return false;
    const drupe_md *mds[] = {from, to, problem->extras[0], problem->extras[1], NULL};
    int tensors = LINES_EXTRA + problem->extra_count;
    if (problem->by_channel) mds[tensors++] = &channel_index;
    loops *nest = &plan->nest;
    loops_init(nest, tensors, mds, problem->axes);
    if (nest->marked & (nest->marked - 1)) return false;

    loops_move(nest, nest->marked ? __builtin_ctz(nest->marked) : nest->count++, 0);
    int across = 1;
    while (problem->by_channel && !nest->of[tensors - 1].stride[across]) across++;
    loops_move(nest, across, 1);
    plan->vertical = !is_contiguous(nest, 0) || (nest->extent[0] == 1 && is_contiguous(nest, 1));
    plan->along = plan->vertical, plan->across = !plan->vertical;
    if (plan->vertical) loops_move(nest, 1, 0);
    return is_contiguous(nest, 0);
}

static bool fills_lanes(const lines *plan) {
    return plan->nest.extent[0] >= SHORT || plan->nest.extent[1] < MANY;
}

drupe_status lines_plan(lines *plan, const lines_problem *problem) {
    const drupe_md *src = problem->src, *copy = &plan->copy;
    plan->stages_src = plan->stages_dst = false;
    if (problem->dst && arrange(plan, problem, src, problem->dst) && fills_lanes(plan))
        return DRUPE_OK;

    /* Tries three layouts of the copy: src's own order, the lines as columns, and the lines as
     * rows, which always works. */
    plan->stages_dst = true;
    for (int attempt = 0; attempt < 3; attempt++) {
        bool as_rows = attempt == 2;
        TRY(operator_scratch_md(&plan->copy, src, attempt ? problem->axes : 0, as_rows));
        plan->stages_src = !arrange(plan, problem, src, copy) || !fills_lanes(plan);
        if (!plan->stages_src) return DRUPE_OK;
        if (arrange(plan, problem, copy, copy) &&
            (as_rows ||
             (fills_lanes(plan) && (!attempt || plan->nest.extent[plan->along] < SHORT))))
            return DRUPE_OK;
    }
    return DRUPE_UNSUPPORTED;
}

int64_t lines_copy_bytes(const lines *plan) {
    return plan->stages_dst ? round_up(plan->copy.size, CACHE_LINE) : 0;
}

void lines_begin(const lines *plan, const backend *kernels, const drupe_md *src, void *const *data,
                 void *copy, const float **from, float **to) {
    if (plan->stages_src) copy_tensor(kernels, src, data[DRUPE_ARG_SRC], &plan->copy, copy);
    *from = plan->stages_src ? copy : data[DRUPE_ARG_SRC];
    *to = plan->stages_dst ? copy : data[DRUPE_ARG_DST];
}

lines_matrix lines_at(const lines *plan, const loops_tile *tile, const float *from, float *to) {
    const loops *nest = &plan->nest;
    return (lines_matrix){
        {loops_at(nest, LINES_FROM, from, tile), nest->of[LINES_FROM].stride[1], false},
        {loops_at(nest, LINES_TO, to, tile), tile->extent[1], tile->extent[0],
         nest->of[LINES_TO].stride[1]}};
}

lines_matrix lines_part(const lines_matrix *whole, int64_t row, int64_t column, int64_t rows,
                        int64_t columns) {
    lines_matrix part = *whole;
    part.from.data += row * part.from.stride + column;
    part.to.data += row * part.to.stride + column;
    part.to.rows = min64(rows, part.to.rows - row);
    part.to.columns = min64(columns, part.to.columns - column);
    return part;
}

void lines_fold_columns(const backend *kernels, int fold, const lines_matrix *m, float divisor,
                        bool resume, float *results) {
    kernels->f32_fold[fold](&(fold_args){.from = m->from.data,
                                         .rows = 1,
                                         .columns = m->to.columns,
                                         .to = results,
                                         .taps = m->to.rows,
                                         .tap_step = m->from.stride * ELEMENT,
                                         .tap_rows = 1,
                                         .divisor = divisor,
                                         .resume = resume});
}

void lines_explain(const lines *plan, text *out) {
    text_add(out, "statistics: %s\n", plan->vertical ? "down columns" : "along rows");
    loops_explain(&plan->nest, out);
    if (plan->stages_src) text_add(out, "staged in scratch: src\n");
    if (plan->stages_dst) text_add(out, "staged in scratch: dst\n");
}
