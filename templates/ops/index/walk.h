/* What the steps on indices share: a few strided tensors, walked in step a row at a time. */
#pragma once
#include "primitive/primitive.h"

enum { WALK_TENSORS = 4 };

/* A pair of i32 is aligned to 4 bytes only. */
typedef int64_t __attribute__((aligned(4), may_alias)) loose_i64;

typedef struct {
    int64_t count, steps[WALK_TENSORS]; /* in bytes */
} walk_loop;

typedef struct {
    int depth;
    walk_loop loops[DRUPE_MAX_DIMS]; /* the innermost first */
} walk;

/* The first member of these primitives. `kind` is for each to use. */
typedef struct {
    drupe_primitive base;
    walk nest;
    int kind;
} walker;

/* A tensor's dtype and dims, with pairs of i32 seen as i64. */
typedef struct {
    drupe_dtype dtype;
    int ndims;
    const int64_t *dims;
} numbers;

/* With `pairs`, an i32 whose last axis can hold the halves of a number is i64, less that axis. */
numbers numbers_of(const drupe_md *md, bool pairs);

bool numbers_match(numbers a, numbers b); /* in their dims */

static inline int64_t step_along(const drupe_md *md, int axis) {
    return md->strides[axis] * dtype_size(md->dtype);
}

/* Clears *out, and refuses a descriptor that is NULL, has no layout or has blocks. `mds` are dst
 * and then the sources, here and below. */
drupe_status walker_check(drupe_primitive **out, int count, const drupe_md *const *mds);

/* Calls primitive_new, and adds the arguments. */
drupe_status walker_new(drupe_primitive **out, const primitive_class *class, size_t bytes,
                        int count, const drupe_md *const *mds);

void walker_describe(const drupe_primitive *self, text *out);
void walker_explain(const drupe_primitive *self, text *out);

/* Makes a walk of these loops, which are the innermost first, and keeps their order. Loops of one
 * turn are dropped, and those that continue one another joined. */
void walk_init(walk *nest, int depth, const walk_loop *loops);

/* Makes a walk over `dims` of the tensors, in whatever order is quickest. */
void walk_in_step(walk *nest, int ndims, const int64_t *dims, int count,
                  const drupe_md *const *mds);

/* Does the innermost loop, from `at` in each tensor. */
typedef drupe_status walk_row(const walker *self, const walk_loop *row, char *const *at);

/* Stops at a row that fails. */
drupe_status walk_rows(const walker *self, const walk *nest, walk_row *each, void *const *data);
