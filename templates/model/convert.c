/* The steps that only change a tensor's form: its layout, or the type of its indices. */
#include <math.h>
#include <string.h>

#include "primitive/primitive.h"
#include "tensor/copy.h"

static const drupe_md *src_of(const drupe_primitive *self) { return &self->args[0].md; }
static const drupe_md *dst_of(const drupe_primitive *self) { return &self->args[1].md; }

static void describe(const drupe_primitive *self, text *out) {
    md_describe(src_of(self), out);
    text_add(out, " to ");
    md_describe(dst_of(self), out);
}

static void explain(const drupe_primitive *self, text *out) {
    text_add(out, "one pass over %zu bytes\n", drupe_md_size(dst_of(self)));
}

static drupe_status create(drupe_primitive **out, const primitive_class *class, const drupe_md *src,
                           const drupe_md *dst) {
    REQUIRE(src->kind == MD_STRIDED && dst->kind == MD_STRIDED, "src and dst must have layouts");
    REQUIRE(!memcmp(src->dims, dst->dims, min64(src->ndims, dst->ndims) * sizeof *src->dims),
            "src and dst must have the same dims");
    TRY(primitive_new(out, class, sizeof **out, 2));
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT, src);
    primitive_add_arg(*out, DRUPE_ARG_DST, ARG_OUTPUT, dst);
    return primitive_finish(out, DRUPE_OK);
}

static drupe_status run_reorder(const drupe_primitive *self, void *const *data) {
    copy_tensor(self->backend, src_of(self), data[DRUPE_ARG_SRC], dst_of(self),
                data[DRUPE_ARG_DST]);
    return DRUPE_OK;
}

drupe_status drupe_reorder_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst) {
    static const primitive_class class = {"reorder", run_reorder, describe, explain};
    REQUIRE(src && dst, "the descriptor of src or dst is NULL");
    REQUIRE(src->ndims == dst->ndims && src->dtype == dst->dtype,
            "src and dst must have the same dims and dtype");
    return create(out, &class, src, dst);
}

/* Casts. Of two tensors with different counts of axes, the one with more has 64 bits. */

static int64_t read_integer(const drupe_md *md, bool wide, const int32_t *at) {
    int64_t number = *at;
    if (wide) memcpy(&number, at, sizeof number);
    if (md->dtype == DRUPE_I32) return number;
    float real;
    memcpy(&real, at, sizeof real);
    if (isnan(real)) return 0;
    return real >= 0x1p63f ? INT64_MAX : real <= -0x1p63f ? INT64_MIN : (int64_t)real;
}

static void write_integer(const drupe_md *md, bool wide, int32_t *at, int64_t number) {
    if (wide) memcpy(at, &number, sizeof number);
    else if (md->dtype == DRUPE_I32) *at = (int32_t)clamp64(number, INT32_MIN, INT32_MAX);
    else memcpy(at, &(float){(float)number}, sizeof(float));
}

static void cast_axis(const drupe_md *src, const int32_t *from, const drupe_md *dst, int32_t *to,
                      int axis) {
    bool is_last = axis + 1 == min64(src->ndims, dst->ndims);
    for (int64_t i = 0; i < src->dims[axis]; i++) {
        const int32_t *source = from + i * src->strides[axis];
        int32_t *result = to + i * dst->strides[axis];
        if (is_last)
            write_integer(dst, dst->ndims > src->ndims, result,
                          read_integer(src, src->ndims > dst->ndims, source));
        else cast_axis(src, source, dst, result, axis + 1);
    }
}

static drupe_status run_cast(const drupe_primitive *self, void *const *data) {
    cast_axis(src_of(self), data[DRUPE_ARG_SRC], dst_of(self), data[DRUPE_ARG_DST], 0);
    return DRUPE_OK;
}

static bool is_castable(const drupe_md *md, const drupe_md *other) {
    int last = md->ndims - 1;
    if (md->block_count) return false;
    if (md->ndims <= other->ndims) return md->dtype == DRUPE_F32 || md->dtype == DRUPE_I32;
    return last == other->ndims && md->dtype == DRUPE_I32 && md->dims[last] == 2 &&
           md->strides[last] == 1;
}

drupe_status drupe_cast_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst) {
    static const primitive_class class = {"cast", run_cast, describe, explain};
    REQUIRE(src && dst, "the descriptor of src or dst is NULL");
    REQUIRE(is_castable(src, dst) && is_castable(dst, src) &&
                (src->dtype == DRUPE_I32 || dst->dtype == DRUPE_I32),
            "a cast is between f32, i32 and pairs of i32, with no blocks, and not from f32 to f32");
    return create(out, &class, src, dst);
}
