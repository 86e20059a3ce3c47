/* The choice between two tensors, element by element. */
#include <string.h>

#include "ops/index/walk.h"

enum { DST, CONDITION, IF_TRUE, IF_FALSE };

/* Inlined for each size, which makes each memcpy one move. A mask chooses, as a branch on the
 * condition would often be mispredicted. */
INLINED void select_each(int size, walk_loop n, char *const *at) {
    char *to = at[DST], *condition = at[CONDITION], *a = at[IF_TRUE], *b = at[IF_FALSE];
    for (; n.count; n.count--) {
        uint64_t x = 0, y = 0;
        memcpy(&x, a, size), memcpy(&y, b, size);
        y ^= (x ^ y) & -(uint64_t)(*condition != 0);
        memcpy(to, &y, size);
        to += n.steps[DST], condition += n.steps[CONDITION];
        a += n.steps[IF_TRUE], b += n.steps[IF_FALSE];
    }
}

static drupe_status select_row(const walker *self, const walk_loop *row, char *const *at) {
    switch (self->kind) {
    case 1: select_each(1, *row, at); break;
    case 2: select_each(2, *row, at); break;
    case 4: select_each(4, *row, at); break;
    default: select_each(8, *row, at);
    }
    return DRUPE_OK;
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const walker *self = (const walker *)base;
    return walk_rows(self, &self->nest, select_row, data);
}

drupe_status drupe_select_create(drupe_primitive **out, const drupe_md *condition,
                                 const drupe_md *a, const drupe_md *b, const drupe_md *dst) {
    static const primitive_class class = {"select", run, walker_describe,
                                          EXPLAINER(walker_explain)};
    const drupe_md *mds[] = {dst, condition, a, b};
    TRY(walker_check(out, 4, mds));
    REQUIRE(condition->dtype == DRUPE_U8, "the condition must be u8, not %s",
            dtype_name(condition->dtype));
    REQUIRE(a->dtype == dst->dtype && b->dtype == dst->dtype, "a, b and dst must have one dtype");
    for (int t = CONDITION; t <= IF_FALSE; t++)
        REQUIRE(numbers_match(numbers_of(mds[t], false), numbers_of(dst, false)),
                "the condition, a, b and dst must have the same dims");
    TRY(walker_new(out, &class, sizeof(walker), 4, mds));
    walker *self = (walker *)*out;
    self->kind = dtype_size(dst->dtype);
    walk_in_step(&self->nest, dst->ndims, dst->dims, 4, mds);
    return primitive_finish(out, DRUPE_OK);
}
