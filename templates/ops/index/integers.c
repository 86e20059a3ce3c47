/* Arithmetic on i64. It is unsigned wherever it may wrap. */
#include "ops/index/walk.h"

enum { DST, FIRST, SECOND };

static inline int64_t remainder_of(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }

static inline int64_t modulo(int64_t a, int64_t b) {
    int64_t rest = remainder_of(a, b);
    return rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

#define EACH(type, result)                                                                      \
    for (; n.count; n.count--, x += n.steps[FIRST], y += n.steps[SECOND], to += n.steps[DST]) { \
        int64_t a = *(const loose_i64 *)x, b = *(const loose_i64 *)y;                           \
        *(type *)to = (type)(result);                                                           \
    }                                                                                           \
    break

static drupe_status compute_row(const walker *self, const walk_loop *row, char *const *at) {
    walk_loop n = *row;
    char *x = at[FIRST], *y = at[SECOND], *to = at[DST];
    switch ((drupe_integer_op)self->kind) {
    case DRUPE_INTEGER_ADD: EACH(loose_i64, (uint64_t)a + b);
    case DRUPE_INTEGER_SUB: EACH(loose_i64, (uint64_t)a - b);
    case DRUPE_INTEGER_MUL: EACH(loose_i64, (uint64_t)a * b);
    case DRUPE_INTEGER_MIN: EACH(loose_i64, min64(a, b));
    case DRUPE_INTEGER_MAX: EACH(loose_i64, max64(a, b));
    case DRUPE_INTEGER_COMPARE: EACH(loose_i64, (a > b) - (a < b));
    case DRUPE_INTEGER_DIV: EACH(loose_i64, b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b);
    case DRUPE_INTEGER_REM: EACH(loose_i64, remainder_of(a, b));
    case DRUPE_INTEGER_MOD: EACH(loose_i64, modulo(a, b));
    case DRUPE_INTEGER_EQUAL: EACH(uint8_t, a == b);
    case DRUPE_INTEGER_LESS: EACH(uint8_t, a < b);
    case DRUPE_INTEGER_LESS_OR_EQUAL: EACH(uint8_t, a <= b);
    case DRUPE_INTEGER_AND: EACH(loose_i64, a & b);
    case DRUPE_INTEGER_OR: EACH(loose_i64, a | b);
    case DRUPE_INTEGER_XOR: EACH(loose_i64, a ^ b);
    }
    return DRUPE_OK;
}

static drupe_status check_divisors(const walker *self, const walk_loop *row, char *const *at) {
    (void)self;
    for (int64_t i = 0, step = row->steps[SECOND]; i < (step ? row->count : 1); i++)
        REQUIRE(*(const loose_i64 *)(at[SECOND] + i * step), "an integer is divided by zero");
    return DRUPE_OK;
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const walker *self = (const walker *)base;
    if (DRUPE_INTEGER_DIV <= self->kind && self->kind <= DRUPE_INTEGER_MOD)
        TRY(walk_rows(self, &self->nest, check_divisors, data));
    return walk_rows(self, &self->nest, compute_row, data);
}

drupe_status drupe_integers_create(drupe_primitive **out, drupe_integer_op op, const drupe_md *a,
                                   const drupe_md *b, const drupe_md *dst) {
    static const primitive_class class = {"integers", run, walker_describe,
                                          EXPLAINER(walker_explain)};
    REQUIRE((unsigned)op <= DRUPE_INTEGER_XOR, "%d is not a drupe_integer_op", (int)op);
    const drupe_md *mds[] = {dst, a, b};
    TRY(walker_check(out, 3, mds));
    numbers x = numbers_of(a, true), y = numbers_of(b, true), result = numbers_of(dst, true);
    bool is_test = DRUPE_INTEGER_EQUAL <= op && op <= DRUPE_INTEGER_LESS_OR_EQUAL;
    drupe_dtype wanted = is_test ? DRUPE_U8 : DRUPE_I64;
    REQUIRE(x.dtype == DRUPE_I64 && y.dtype == DRUPE_I64 && result.dtype == wanted,
            "a and b must be i64 and dst %s, but they are %s, %s and %s", dtype_name(wanted),
            dtype_name(x.dtype), dtype_name(y.dtype), dtype_name(result.dtype));
    REQUIRE(numbers_match(x, result) && numbers_match(y, result),
            "a, b and dst must have the same dims");
    TRY(walker_new(out, &class, sizeof(walker), 3, mds));
    walker *self = (walker *)*out;
    self->kind = op;
    walk_in_step(&self->nest, result.ndims, result.dims, 3, mds);
    return primitive_finish(out, DRUPE_OK);
}
