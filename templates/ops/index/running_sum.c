/* Running sums. The walk leaves out the axis that is summed. */
#include "ops/index/running_sum.h"

#include <string.h>

#include "ops/index/walk.h"
#include "ops/strided/operator.h"

enum { DST, SRC };

typedef struct {
    walker base; /* its kind is the dtype */
    walk_loop line;
    drupe_reduction fold;
    bool exclusive, reverse;
} running_sum;

/* Several lines go together, so that their additions overlap and their cache lines are shared. */
#define FOLD_LINES(type, start, next)                                                \
    do {                                                                             \
        type folds[LINE];                                                            \
        for (int l = 0; l < lines; l++) folds[l] = start;                            \
        for (; n.count; n.count--, from += n.steps[SRC], to += n.steps[DST])         \
            for (int l = 0; l < lines; l++) {                                        \
                type a = folds[l], b = *(const type *)(from + l * apart.steps[SRC]); \
                folds[l] = next;                                                     \
                *(type *)(to + l * apart.steps[DST]) = exclusive ? a : folds[l];     \
            }                                                                        \
    } while (0)

static drupe_status sum_lines(const walker *base, const walk_loop *row, char *const *at) {
    const running_sum *self = (const running_sum *)base;
    const walk_loop apart = *row;
    const bool exclusive = self->exclusive;
    for (int64_t i = 0; i < apart.count; i += LINE) {
        walk_loop n = self->line;
        int lines = min64(LINE, apart.count - i);
        char *from = at[SRC] + i * apart.steps[SRC], *to = at[DST] + i * apart.steps[DST];
        if (self->reverse) {
            from += (n.count - 1) * n.steps[SRC], to += (n.count - 1) * n.steps[DST];
            n.steps[SRC] *= -1, n.steps[DST] *= -1;
        }
        if (base->kind == DRUPE_F32) FOLD_LINES(float, 0, a + b);
        else if (self->fold == DRUPE_REDUCTION_MAX) FOLD_LINES(loose_i64, INT64_MIN, max64(a, b));
        else if (self->fold == DRUPE_REDUCTION_MIN) FOLD_LINES(loose_i64, INT64_MAX, min64(a, b));
        else FOLD_LINES(loose_i64, 0, (int64_t)((uint64_t)a + b));
    }
    return DRUPE_OK;
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const walker *self = (const walker *)base;
    return walk_rows(self, &self->nest, sum_lines, data);
}

drupe_status drupe_running_sum_create(drupe_primitive **out, const drupe_md *src,
                                      const drupe_md *dst, int axis) {
    static const primitive_class class = {"running_sum", run, walker_describe,
                                          EXPLAINER(walker_explain)};
    const drupe_md *mds[] = {dst, src};
    TRY(walker_check(out, 2, mds));
    numbers from = numbers_of(src, true), to = numbers_of(dst, true);
    REQUIRE(from.dtype == to.dtype && numbers_match(from, to),
            "src and dst must have the same dims and dtype");
    REQUIRE(from.dtype == DRUPE_F32 || from.dtype == DRUPE_I64, "src must be f32 or i64, not %s",
            dtype_name(from.dtype));
    REQUIRE(axis >= 0 && axis < from.ndims, "src has no axis %d", axis);
    TRY(walker_new(out, &class, sizeof(running_sum), 2, mds));
    running_sum *self = (running_sum *)*out;
    self->base.kind = from.dtype, self->fold = DRUPE_REDUCTION_SUM;
    self->line = (walk_loop){src->dims[axis], {step_along(dst, axis), step_along(src, axis)}};
    int64_t starts[DRUPE_MAX_DIMS];
    memcpy(starts, src->dims, sizeof starts);
    starts[axis] = min64(starts[axis], 1);
    walk_in_step(&self->base.nest, from.ndims, starts, 2, mds);
    return primitive_finish(out, DRUPE_OK);
}

drupe_status running_fold_create(drupe_primitive **out, const drupe_md *given_src,
                                 const drupe_md *given_dst, const drupe_cumsum_options *options,
                                 drupe_reduction kind) {
    CHECK_OPTIONS(out, options);
    drupe_md src, dst;
    int axis;
    TRY(operator_moved_input(&src, given_src, "src"));
    REQUIRE(src.dtype != DRUPE_I32, "src must be f32 or i64, not i32"); /* even if it is pairs */
    TRY(operator_axis(&axis, options->axis, "axis", &src));
    TRY(operator_output(&dst, given_dst, src.ndims, src.dims, &src));
    TRY(drupe_running_sum_create(out, &src, &dst, axis));
    running_sum *self = (running_sum *)*out;
    self->fold = kind, self->exclusive = options->exclusive, self->reverse = options->reverse;
    return DRUPE_OK;
}

drupe_status drupe_cumsum_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst,
                                 const drupe_cumsum_options *options) {
    return running_fold_create(out, src, dst, options, DRUPE_REDUCTION_SUM);
}
