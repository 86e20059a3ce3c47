#include "ops/index/walk.h"

#include <inttypes.h>
#include <string.h>

enum { SHORT_ROW = 8 }; /* a shorter row swaps places with a longer loop */

static const int ARGS[WALK_TENSORS] = {DRUPE_ARG_DST, DRUPE_ARG_SRC, DRUPE_ARG_SRC1,
                                       DRUPE_ARG_SRC2};

numbers numbers_of(const drupe_md *md, bool pairs) {
    int last = md->ndims - 1;
    if (pairs && md->dtype == DRUPE_I32 && md->dims[last] == 2 && md->strides[last] == 1)
        return (numbers){DRUPE_I64, last, md->dims};
    return (numbers){md->dtype, md->ndims, md->dims};
}

bool numbers_match(numbers a, numbers b) {
    return a.ndims == b.ndims && !memcmp(a.dims, b.dims, a.ndims * sizeof *a.dims);
}

drupe_status walker_check(drupe_primitive **out, int count, const drupe_md *const *mds) {
    if (out) *out = NULL;
    for (int t = 0; t < count; t++)
        REQUIRE(mds[t] && mds[t]->kind == MD_STRIDED && !mds[t]->block_count,
                "%s needs a descriptor with strides and no blocks", name_of_arg(ARGS[t]).chars);
    return DRUPE_OK;
}

drupe_status walker_new(drupe_primitive **out, const primitive_class *class, size_t bytes,
                        int count, const drupe_md *const *mds) {
    TRY(primitive_new(out, class, bytes, count));
    for (int t = 1; t < count; t++) primitive_add_arg(*out, ARGS[t], ARG_INPUT, mds[t]);
    primitive_add_arg(*out, DRUPE_ARG_DST, ARG_OUTPUT, mds[0]);
    return DRUPE_OK;
}

void walker_describe(const drupe_primitive *self, text *out) {
    md_describe(&self->args[0].md, out);
    text_add(out, " to ");
    md_describe(&self->args[self->arg_count - 1].md, out);
}

void walker_explain(const drupe_primitive *self, text *out) {
    const walk *nest = &((const walker *)self)->nest;
    text_add(out, "loops: ");
    for (int l = nest->depth - 1; l >= 0; l--)
        text_add(out, "%" PRId64 "%s", nest->loops[l].count, l ? " x " : ", on one thread\n");
}

/* Unsigned, as the strides of an empty tensor may be anything. */
static bool continues(const walk_loop *inner, const walk_loop *outer) {
    for (int t = 0; t < WALK_TENSORS; t++)
        if ((uint64_t)inner->count * inner->steps[t] != (uint64_t)outer->steps[t]) return false;
    return true;
}

void walk_init(walk *nest, int depth, const walk_loop *loops) {
    walk_loop *last = nest->loops;
    *last = (walk_loop){.count = 1};
    for (const walk_loop *next = loops; next < loops + depth && last->count; next++) {
        if (next->count == 1) continue;
        if (!next->count || last->count == 1) *(last = nest->loops) = *next;
        else if (continues(last, next)) last->count *= next->count;
        else *++last = *next;
    }
    nest->depth = (int)(last - nest->loops) + 1;
}

void walk_in_step(walk *nest, int ndims, const int64_t *dims, int count,
                  const drupe_md *const *mds) {
    walk_loop sorted[DRUPE_MAX_DIMS]; /* by dst's strides */
    for (int axis = ndims - 1, depth = 0; axis >= 0; axis--) {
        walk_loop next = {.count = dims[axis]};
        for (int t = 0; t < count; t++) next.steps[t] = step_along(mds[t], axis);
        int l = depth++;
        for (; l > 0 && sorted[l - 1].steps[0] > next.steps[0]; l--) sorted[l] = sorted[l - 1];
        sorted[l] = next;
    }
    walk_init(nest, ndims, sorted);
    walk_loop row = nest->loops[0];
    if (nest->depth > 1 && row.count < min64(SHORT_ROW, nest->loops[1].count))
        nest->loops[0] = nest->loops[1], nest->loops[1] = row;
}

drupe_status walk_rows(const walker *self, const walk *nest, walk_row *each, void *const *data) {
    if (!nest->loops[0].count) return DRUPE_OK;
    char *at[WALK_TENSORS];
    for (int t = 0; t < WALK_TENSORS; t++) at[t] = data[ARGS[t < self->base.arg_count ? t : 0]];
    int64_t turns[DRUPE_MAX_DIMS] = {0};
    for (;;) {
        TRY(each(self, nest->loops, at));
        int l = 1;
        for (; l < nest->depth && turns[l] + 1 == nest->loops[l].count; turns[l++] = 0)
            for (int t = 0; t < WALK_TENSORS; t++) at[t] -= turns[l] * nest->loops[l].steps[t];
        if (l == nest->depth) return DRUPE_OK;
        turns[l]++;
        for (int t = 0; t < WALK_TENSORS; t++) at[t] += nest->loops[l].steps[t];
    }
}
