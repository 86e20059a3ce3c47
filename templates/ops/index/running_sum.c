/* Running sums. The walk leaves out the axis that is summed. */
#include <string.h>

#include "ops/index/walk.h"

enum { DST, SRC };

typedef struct {
    walker base; /* its kind is the dtype */
    walk_loop line;
} running_sum;

static drupe_status sum_lines(const walker *self, const walk_loop *row, char *const *at) {
    for (int64_t i = 0; i < row->count; i++) {
        walk_loop n = ((const running_sum *)self)->line;
        char *from = at[SRC] + i * row->steps[SRC], *to = at[DST] + i * row->steps[DST];
        if (self->kind == DRUPE_F32)
            for (float sum = 0; n.count; n.count--, from += n.steps[SRC], to += n.steps[DST])
                *(float *)to = sum += *(const float *)from;
        else
            for (uint64_t sum = 0; n.count; n.count--, from += n.steps[SRC], to += n.steps[DST])
                *(loose_i64 *)to = (int64_t)(sum += *(const loose_i64 *)from);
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
    self->base.kind = from.dtype;
    self->line = (walk_loop){src->dims[axis], {step_along(dst, axis), step_along(src, axis)}};
    int64_t starts[DRUPE_MAX_DIMS];
    memcpy(starts, src->dims, sizeof starts);
    starts[axis] = min64(starts[axis], 1);
    walk_in_step(&self->base.nest, from.ndims, starts, 2, mds);
    return primitive_finish(out, DRUPE_OK);
}
