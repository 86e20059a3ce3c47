/* Lookups walk the list, its indices, and the table's axes that follow the list's. */
#include "ops/index/lookup.h"

#include <inttypes.h>
#include <string.h>

#include "base/quads.h"
#include "ops/index/walk.h"

enum { DST, SRC, INDICES };

/* One of the table's axes that the indices select along. */
typedef struct {
    int64_t size, step;
} indexed_axis;

typedef struct {
    walker base;
    walk checks; /* visits each index once, however it is broadcast */
    drupe_scatter combines;
    bool scatter, wide_indices;
    int depth;
    int64_t next_index; /* bytes from one of an element's indices to the next */
    int64_t bytes;      /* that are moved for each index */
    indexed_axis axes[DRUPE_MAX_DIMS];
} lookup;

static inline int64_t index_at(const char *at, bool wide) {
    return wide ? *(const int64_t *)at : *(const int32_t *)at;
}

static inline int64_t offset_along(indexed_axis axis, int64_t index) {
    return (index + (index >> 63 & axis.size)) * axis.step;
}

static drupe_status check_row(const walker *base, const walk_loop *row, char *const *at) {
    const lookup *self = (const lookup *)base;
    for (int k = 0; k < self->depth; k++) {
        const char *next = at[INDICES] + k * self->next_index;
        for (int64_t i = 0, size = self->axes[k].size; i < row->count; i++) {
            int64_t index = index_at(next + i * row->steps[INDICES], self->wide_indices);
            REQUIRE((uint64_t)index + size < 2 * (uint64_t)size,
                    "index %" PRId64 " is out of range for %" PRId64 " elements", index, size);
        }
    }
    return DRUPE_OK;
}

static inline int64_t offset_of(const lookup *self, const char *indices) {
    int64_t offset = 0;
    for (int k = 0; k < self->depth; k++)
        offset += offset_along(self->axes[k],
                               index_at(indices + k * self->next_index, self->wide_indices));
    return offset;
}

/* Inlined for each usual size, which makes the memcpy one move. */
INLINED void move_each(const lookup *self, int64_t bytes, walk_loop n, char *const *at) {
    char *to = at[DST], *from = at[SRC], *indices = at[INDICES];
    const bool wide = self->wide_indices, scatter = self->scatter;
    const indexed_axis first = self->axes[0];
    for (int depth = self->depth; n.count; n.count--) {
        int64_t offset =
            depth == 1 ? offset_along(first, index_at(indices, wide)) : offset_of(self, indices);
        if (scatter) memcpy(to + offset, from, bytes);
        else memcpy(to, from + offset, bytes);
        to += n.steps[DST], from += n.steps[SRC], indices += n.steps[INDICES];
    }
}

static drupe_status move_row(const walker *base, const walk_loop *row, char *const *at) {
    const lookup *self = (const lookup *)base;
    switch (self->bytes) {
    case 1: move_each(self, 1, *row, at); break;
    case 2: move_each(self, 2, *row, at); break;
    case 4: move_each(self, 4, *row, at); break;
    case 8: move_each(self, 8, *row, at); break;
    default: move_each(self, self->bytes, *row, at);
    }
    return DRUPE_OK;
}

/* Integers wrap, as they are added and multiplied in the unsigned type `wrapping`. */
#define COMBINE_EACH(type, wrapping)                                             \
    for (; n.count; n.count--) {                                                 \
        type *a = (type *)(to + offset_of(self, indices));                       \
        const type *b = (const type *)from, *end = (const type *)(from + bytes); \
        if (kind == DRUPE_SCATTER_ADD)                                           \
            for (; b < end; a++, b++) *a = (wrapping)(*a) + (wrapping)(*b);      \
        else if (kind == DRUPE_SCATTER_MUL)                                      \
            for (; b < end; a++, b++) *a = (wrapping)(*a) * (wrapping)(*b);      \
        else if (kind == DRUPE_SCATTER_MIN)                                      \
            for (; b < end; a++, b++) *a = *a < *b ? *a : *b;                    \
        else                                                                     \
            for (; b < end; a++, b++) *a = *a > *b ? *a : *b;                    \
        to += n.steps[DST], from += n.steps[SRC], indices += n.steps[INDICES];   \
    }

static drupe_status combine_row(const walker *base, const walk_loop *row, char *const *at) {
    const lookup *self = (const lookup *)base;
    const drupe_scatter kind = self->combines;
    const int64_t bytes = self->bytes;
    char *to = at[DST], *from = at[SRC], *indices = at[INDICES];
    walk_loop n = *row;
    switch (base->kind) {
    case DRUPE_F32: COMBINE_EACH(float, float) break;
    case DRUPE_I32: COMBINE_EACH(int32_t, uint32_t) break;
    case DRUPE_I64: COMBINE_EACH(int64_t, uint64_t) break;
    case DRUPE_I8: COMBINE_EACH(int8_t, uint32_t) break;
    default: COMBINE_EACH(uint8_t, uint32_t)
    }
    return DRUPE_OK;
}

/* Scatter-add of f32 is common enough to be vectorised. */
static drupe_status add_row(const walker *base, const walk_loop *row, char *const *at) {
    const lookup *self = (const lookup *)base;
    for (int64_t i = 0; i < row->count; i++) {
        char *to = at[DST] + i * row->steps[DST];
        float *a = (float *)(to + offset_of(self, at[INDICES] + i * row->steps[INDICES]));
        const float *b = (const float *)(at[SRC] + i * row->steps[SRC]);
        int64_t left = self->bytes / ELEMENT;
        for (; left >= QUAD; left -= QUAD, a += QUAD, b += QUAD) *(quad *)a += *(const quad *)b;
        for (; left; left--) *a++ += *b++;
    }
    return DRUPE_OK;
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const lookup *self = (const lookup *)base;
    TRY(walk_rows(&self->base, &self->checks, check_row, data));
    bool adds = self->combines == DRUPE_SCATTER_ADD && self->base.kind == DRUPE_F32;
    walk_row *each = adds ? add_row : self->combines ? combine_row : move_row;
    return walk_rows(&self->base, &self->base.nest, each, data);
}

/* `loops` has one for each of the list's axes, the last first. */
static void plan_walks(lookup *self, int depth, walk_loop *loops) {
    walk joined;
    walk_init(&joined, depth, loops);
    const walk_loop *row = joined.loops;
    bool is_run = row->count && row->steps[DST] == self->bytes && row->steps[SRC] == self->bytes &&
                  !row->steps[INDICES];
    if (is_run) self->bytes *= row->count;
    walk_init(&self->base.nest, joined.depth - is_run, row + is_run);

    for (walk_loop *l = loops; l < loops + depth; l++) {
        l->steps[DST] = l->steps[SRC] = 0;
        if (!l->steps[INDICES]) l->count = min64(l->count, 1);
    }
    walk_init(&self->checks, depth, loops);
}

static drupe_status plan(lookup *self, const drupe_md *const *mds, const int64_t *follows) {
    int in_list = self->scatter ? SRC : DST, in_table = self->scatter ? DST : SRC;
    const drupe_md *list = mds[in_list], *table = mds[in_table], *indices = mds[INDICES];
    int last = list->ndims - 1;
    REQUIRE(list->dtype == table->dtype, "src and dst must have one dtype");
    REQUIRE((indices->dtype == DRUPE_I32 || indices->dtype == DRUPE_I64) &&
                indices->ndims == list->ndims + 1 &&
                !memcmp(indices->dims, list->dims, list->ndims * sizeof *list->dims),
            "indices must be i32 or i64, with the list's dims and one more");
    REQUIRE(!self->combines || dtype_size(list->dtype) != 2,
            "a scatter of %s can only replace elements", dtype_name(list->dtype));
    self->base.kind = list->dtype;
    walk_loop loops[DRUPE_MAX_DIMS];
    for (int axis = 0; axis <= last; axis++) {
        loops[last - axis] = (walk_loop){list->dims[axis], {[INDICES] = step_along(indices, axis)}};
        loops[last - axis].steps[in_list] = step_along(list, axis);
    }
    for (int axis = 0; axis < table->ndims; axis++) {
        int64_t other = follows[axis], step = step_along(table, axis);
        if (other < 0) {
            self->axes[self->depth++] = (indexed_axis){table->dims[axis], step};
            continue;
        }
        REQUIRE(other <= last && list->dims[other] <= table->dims[axis],
                "the table's axis %d cannot follow the list's axis %" PRId64, axis, other);
        loops[last - other].steps[in_table] += step;
    }
    REQUIRE(self->depth == indices->dims[list->ndims], "each element needs %d indices",
            self->depth);
    self->wide_indices = indices->dtype == DRUPE_I64;
    self->next_index = step_along(indices, list->ndims), self->bytes = dtype_size(list->dtype);
    plan_walks(self, list->ndims, loops);
    return DRUPE_OK;
}

static drupe_status create(drupe_primitive **out, const drupe_md *const *mds,
                           const int64_t *follows, bool scatter, drupe_scatter combines) {
    static const primitive_class class = {"lookup", run, walker_describe,
                                          EXPLAINER(walker_explain)};
    TRY(walker_check(out, 3, mds));
    REQUIRE(follows, "follows is NULL");
    TRY(walker_new(out, &class, sizeof(lookup), 3, mds));
    lookup *self = (lookup *)*out;
    self->scatter = scatter, self->combines = combines;
    return primitive_finish(out, plan(self, mds, follows));
}

drupe_status drupe_lookup_create(drupe_primitive **out, const drupe_md *src,
                                 const drupe_md *indices, const drupe_md *dst,
                                 const int64_t *follows, int scatter) {
    return create(out, (const drupe_md *[]){dst, src, indices}, follows, scatter,
                  DRUPE_SCATTER_REPLACE);
}

drupe_status scatter_create(drupe_primitive **out, const drupe_md *src, const drupe_md *indices,
                            const drupe_md *dst, const int64_t *follows, drupe_scatter kind) {
    return create(out, (const drupe_md *[]){dst, src, indices}, follows, true, kind);
}
