/* Casts. Each goes by way of i64, so five loops in and five out serve every pair of dtypes. */
#include "ops/index/walk.h"

enum { DST, SRC };
enum { CHUNK = 256 }; /* elements that are held as i64 at a time */

typedef struct {
    walker base;
    drupe_dtype from, to;
    bool saturates; /* to the range of i32 */
} cast;

/* A strided row. */
typedef struct {
    char *at;
    int64_t step;
} cursor;

#define EACH(from_type, to_type, result)                             \
    for (; count; count--, from.at += from.step, to.at += to.step) { \
        from_type x = *(const from_type *)from.at;                   \
        *(to_type *)to.at = (to_type)(result);                       \
    }                                                                \
    return

static inline int64_t whole_part(float x) {
    if (__builtin_fabsf(x) < 0x1p63f) return (int64_t)x;
    return x != x ? 0 : x < 0 ? INT64_MIN : INT64_MAX;
}

static void to_i64(drupe_dtype dtype, int64_t count, cursor from, cursor to) {
    switch (dtype) {
    case DRUPE_F32: EACH(float, loose_i64, whole_part(x));
    case DRUPE_I32: EACH(int32_t, loose_i64, x);
    case DRUPE_I8: EACH(int8_t, loose_i64, x);
    case DRUPE_U8: EACH(uint8_t, loose_i64, x);
    default: EACH(loose_i64, loose_i64, x);
    }
}

static void from_i64(const cast *self, int64_t count, cursor from, cursor to) {
    switch (self->to) {
    case DRUPE_F32: EACH(loose_i64, float, x);
    case DRUPE_I32:
        if (self->saturates) {
            EACH(loose_i64, int32_t, clamp64(x, INT32_MIN, INT32_MAX));
        }
        EACH(loose_i64, uint32_t, x);
    default:
        if (self->saturates) {
            EACH(loose_i64, uint8_t, clamp64(x, INT32_MIN, INT32_MAX));
        }
        EACH(loose_i64, uint8_t, x);
    }
}

static drupe_status cast_row(const walker *base, const walk_loop *row, char *const *at) {
    const cast *self = (const cast *)base;
    int64_t held[CHUNK];
    cursor middle = {(char *)held, sizeof *held};
    for (int64_t done = 0; done < row->count; done += CHUNK) {
        int64_t count = min64(row->count - done, CHUNK);
        cursor from = {at[SRC] + done * row->steps[SRC], row->steps[SRC]};
        cursor to = {at[DST] + done * row->steps[DST], row->steps[DST]};
        bool ends_wide = self->to == DRUPE_I64, starts_wide = self->from == DRUPE_I64;
        if (ends_wide || !starts_wide) to_i64(self->from, count, from, ends_wide ? to : middle);
        if (!ends_wide) from_i64(self, count, starts_wide ? from : middle, to);
    }
    return DRUPE_OK;
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const walker *self = (const walker *)base;
    return walk_rows(self, &self->nest, cast_row, data);
}

drupe_status drupe_cast_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst) {
    static const primitive_class class = {"cast", run, walker_describe, EXPLAINER(walker_explain)};
    const drupe_md *mds[] = {dst, src};
    TRY(walker_check(out, 2, mds));
    numbers from = numbers_of(src, src->ndims > dst->ndims);
    numbers to = numbers_of(dst, dst->ndims > src->ndims);
    REQUIRE(numbers_match(from, to), "src and dst must have the same dims");
    REQUIRE(dtype_size(from.dtype) != 2 && dtype_size(to.dtype) != 2 &&
                (from.dtype != DRUPE_F32 || to.dtype != DRUPE_F32),
            "a cast is between f32, i32, i64, u8 and i8, with an integer on one side, and not from "
            "%s to %s",
            dtype_name(from.dtype), dtype_name(to.dtype));
    TRY(walker_new(out, &class, sizeof(cast), 2, mds));
    cast *self = (cast *)*out;
    self->from = from.dtype, self->to = to.dtype;
    self->saturates =
        from.dtype == DRUPE_F32 || (from.dtype != src->dtype && to.dtype == DRUPE_I32);
    walk_in_step(&self->base.nest, to.ndims, to.dims, 2, mds);
    return primitive_finish(out, DRUPE_OK);
}
