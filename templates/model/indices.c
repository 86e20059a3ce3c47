/* The steps that compute indices and use them. Models do so on few elements, so these are plain
 * loops on one thread. */
#include <inttypes.h>
#include <string.h>

#include "primitive/primitive.h"

enum { TENSORS = 3 };

typedef struct walk walk;
struct walk {
    drupe_primitive base;
    int ndims, kind;
    int64_t dims[DRUPE_MAX_DIMS], steps[DRUPE_MAX_DIMS][TENSORS]; /* in bytes */
    /* For lookups: the table's axes that the indices select along, and an element's bytes. */
    int depth;
    int64_t sizes[DRUPE_MAX_DIMS], jumps[DRUPE_MAX_DIMS], next_index, bytes;
};

/* Takes an element of each tensor. */
typedef drupe_status visitor(const walk *self, char *first, char *second, char *third);

static drupe_status visit(const walk *self, int axis, visitor *each, char *a, char *b, char *c) {
    if (axis == self->ndims) return each(self, a, b, c);
    const int64_t *step = self->steps[axis];
    for (int64_t i = 0; i < self->dims[axis]; i++)
        TRY(visit(self, axis + 1, each, a + i * step[0], b + i * step[1], c + i * step[2]));
    return DRUPE_OK;
}

static void describe(const drupe_primitive *self, text *out) {
    md_describe(&self->args[self->arg_count - 1].md, out);
}

static void explain(const drupe_primitive *self, text *out) {
    (void)self;
    text_add(out, "one element at a time\n");
}

static bool is_plain(const drupe_md *md) {
    return md && md->kind == MD_STRIDED && !md->block_count;
}

static int64_t step_of(const drupe_md *md, int axis) {
    return md->strides[axis] * dtype_size(md->dtype);
}

static bool has_halves(const drupe_md *md) {
    int last = md->ndims - 1;
    return md->dtype == DRUPE_I32 && md->dims[last] == 2 && md->strides[last] == 1;
}

static bool same_dims(const drupe_md *a, const drupe_md *b, int count) {
    return !memcmp(a->dims, b->dims, count * sizeof *a->dims);
}

/* `second` may be NULL. */
static drupe_status create(drupe_primitive **out, const primitive_class *class, const walk *plan,
                           const drupe_md *src, const drupe_md *second, const drupe_md *dst) {
    TRY(primitive_new(out, class, sizeof *plan, TENSORS));
    drupe_primitive base = **out;
    *(walk *)*out = *plan;
    **out = base;
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT, src);
    if (second) primitive_add_arg(*out, DRUPE_ARG_SRC1, ARG_INPUT, second);
    primitive_add_arg(*out, DRUPE_ARG_DST, ARG_OUTPUT, dst);
    return primitive_finish(out, DRUPE_OK);
}

/* A walk over the first `ndims` axes of three tensors. */
static walk in_step(int ndims, int kind, const drupe_md *a, const drupe_md *b, const drupe_md *c) {
    walk plan = {.ndims = ndims, .kind = kind};
    for (int axis = 0; axis < ndims; axis++) {
        plan.dims[axis] = a->dims[axis];
        const int64_t steps[] = {step_of(a, axis), step_of(b, axis), step_of(c, axis)};
        memcpy(plan.steps[axis], steps, sizeof steps);
    }
    return plan;
}

/* Arithmetic. It is unsigned wherever it may wrap. */

static int64_t load(const char *at) {
    int64_t number;
    memcpy(&number, at, sizeof number);
    return number;
}

static int64_t compute(drupe_integer_op op, int64_t a, int64_t b) {
    uint64_t x = (uint64_t)a, y = (uint64_t)b;
    switch (op) {
    case DRUPE_INTEGER_ADD: return (int64_t)(x + y);
    case DRUPE_INTEGER_SUB: return (int64_t)(x - y);
    case DRUPE_INTEGER_MUL: return (int64_t)(x * y);
    case DRUPE_INTEGER_MIN: return min64(a, b);
    case DRUPE_INTEGER_MAX: return max64(a, b);
    case DRUPE_INTEGER_COMPARE: return (a > b) - (a < b);
    case DRUPE_INTEGER_DIV: return b == -1 ? (int64_t)-x : a / b;
    default: break;
    }
    int64_t rest = b == -1 ? 0 : a % b;
    return op == DRUPE_INTEGER_MOD && rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

static drupe_status check_divisor(const walk *self, char *a, char *b, char *result) {
    (void)self, (void)a, (void)result;
    REQUIRE(load(b), "an integer is divided by zero");
    return DRUPE_OK;
}

static drupe_status compute_one(const walk *self, char *a, char *b, char *result) {
    memcpy(result, &(int64_t){compute(self->kind, load(a), load(b))}, sizeof(int64_t));
    return DRUPE_OK;
}

static drupe_status run_integers(const drupe_primitive *base, void *const *data) {
    const walk *self = (const walk *)base;
    char *a = data[DRUPE_ARG_SRC], *b = data[DRUPE_ARG_SRC1], *result = data[DRUPE_ARG_DST];
    if (self->kind >= DRUPE_INTEGER_DIV) TRY(visit(self, 0, check_divisor, a, b, result));
    return visit(self, 0, compute_one, a, b, result);
}

drupe_status drupe_integers_create(drupe_primitive **out, drupe_integer_op op, const drupe_md *a,
                                   const drupe_md *b, const drupe_md *dst) {
    static const primitive_class class = {"integers", run_integers, describe, explain};
    REQUIRE((unsigned)op <= DRUPE_INTEGER_MOD, "%d is not a drupe_integer_op", (int)op);
    for (const drupe_md *all[] = {dst, a, b}, **md = all; md < all + TENSORS; md++)
        REQUIRE(is_plain(*md) && has_halves(*md) && (*md)->ndims == dst->ndims &&
                    same_dims(*md, dst, dst->ndims),
                "a, b and dst must be 64-bit integers of the same dims");
    walk plan = in_step(dst->ndims - 1, op, a, b, dst);
    return create(out, &class, &plan, a, b, dst);
}

/* Running sums. The walk leaves out the axis that is summed. */

static drupe_status sum_line(const walk *self, char *from, char *unused, char *to) {
    (void)unused;
    uint64_t whole = 0;
    float real = 0;
    for (int64_t i = 0; i < self->sizes[0]; i++) {
        const char *source = from + i * self->jumps[0];
        char *result = to + i * self->jumps[1];
        if (self->kind == DRUPE_F32) *(float *)result = real += *(const float *)source;
        else memcpy(result, &(uint64_t){whole += (uint64_t)load(source)}, sizeof whole);
    }
    return DRUPE_OK;
}

static drupe_status run_running_sum(const drupe_primitive *base, void *const *data) {
    char *src = data[DRUPE_ARG_SRC];
    return visit((const walk *)base, 0, sum_line, src, src, data[DRUPE_ARG_DST]);
}

drupe_status drupe_running_sum_create(drupe_primitive **out, const drupe_md *src,
                                      const drupe_md *dst, int axis) {
    static const primitive_class class = {"running_sum", run_running_sum, describe, explain};
    REQUIRE(is_plain(src) && is_plain(dst) && src->dtype == dst->dtype &&
                src->ndims == dst->ndims && same_dims(src, dst, src->ndims),
            "src and dst must have the same dims and dtype, and no blocks");
    bool is_real = src->dtype == DRUPE_F32;
    REQUIRE(is_real || (has_halves(src) && has_halves(dst)), "src must be f32 or of 64 bits");
    walk plan = in_step(src->ndims - !is_real, src->dtype, src, src, dst);
    REQUIRE(axis >= 0 && axis < plan.ndims, "src has no axis %d", axis);
    plan.sizes[0] = src->dims[axis], plan.dims[axis] = 1;
    plan.jumps[0] = step_of(src, axis), plan.jumps[1] = step_of(dst, axis);
    return create(out, &class, &plan, src, NULL, dst);
}

/* Lookups walk the list, its indices, and the table's axes that follow the list's. */

static int64_t index_at(const walk *self, const char *indices, int k) {
    return *(const int32_t *)(indices + k * self->next_index);
}

static drupe_status check_indices(const walk *self, char *item, char *indices, char *table) {
    (void)item, (void)table;
    for (int k = 0; k < self->depth; k++) {
        int64_t index = index_at(self, indices, k), size = self->sizes[k];
        REQUIRE(index >= -size && index < size,
                "index %" PRId64 " is out of range for %" PRId64 " elements", index, size);
    }
    return DRUPE_OK;
}

static drupe_status move_one(const walk *self, char *item, char *indices, char *table) {
    for (int k = 0; k < self->depth; k++) {
        int64_t index = index_at(self, indices, k);
        table += (index < 0 ? index + self->sizes[k] : index) * self->jumps[k];
    }
    char *to = self->kind ? table : item, *from = self->kind ? item : table;
    if (self->bytes == 4) memcpy(to, from, 4); /* the usual size, with no call */
    else memcpy(to, from, self->bytes);
    return DRUPE_OK;
}

static drupe_status run_lookup(const drupe_primitive *base, void *const *data) {
    const walk *self = (const walk *)base;
    char *list = data[self->kind ? DRUPE_ARG_SRC : DRUPE_ARG_DST];
    char *table = data[self->kind ? DRUPE_ARG_DST : DRUPE_ARG_SRC];
    TRY(visit(self, 0, check_indices, list, data[DRUPE_ARG_SRC1], table));
    return visit(self, 0, move_one, list, data[DRUPE_ARG_SRC1], table);
}

drupe_status drupe_lookup_create(drupe_primitive **out, const drupe_md *src,
                                 const drupe_md *indices, const drupe_md *dst,
                                 const int64_t *follows, int scatter) {
    static const primitive_class class = {"lookup", run_lookup, describe, explain};
    REQUIRE(
        is_plain(src) && is_plain(indices) && is_plain(dst) && src->dtype == dst->dtype && follows,
        "src and dst must have one dtype, nothing may have blocks, and follows must be given");
    const drupe_md *list = scatter ? src : dst, *table = scatter ? dst : src;
    REQUIRE(indices->dtype == DRUPE_I32 && indices->ndims == list->ndims + 1 &&
                same_dims(indices, list, list->ndims),
            "indices must be i32, with the list's dims and one more");
    walk plan = in_step(list->ndims, scatter != 0, list, indices, list);
    for (int axis = 0; axis < list->ndims; axis++) plan.steps[axis][2] = 0;
    for (int axis = 0; axis < table->ndims; axis++) {
        int64_t other = follows[axis];
        if (other < 0) {
            plan.sizes[plan.depth] = table->dims[axis];
            plan.jumps[plan.depth++] = step_of(table, axis);
            continue;
        }
        REQUIRE(other < list->ndims && list->dims[other] <= table->dims[axis],
                "the table's axis %d cannot follow the list's axis %" PRId64, axis, other);
        plan.steps[other][2] += step_of(table, axis);
    }
    REQUIRE(plan.depth == indices->dims[list->ndims], "each element needs %d indices", plan.depth);
    plan.next_index = step_of(indices, list->ndims), plan.bytes = dtype_size(src->dtype);
    return create(out, &class, &plan, src, indices, dst);
}
