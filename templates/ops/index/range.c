/* Evenly spaced numbers. */
#include "ops/index/walk.h"

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const walker *self = (const walker *)base;
    const void *start = data[DRUPE_ARG_SRC], *step = data[DRUPE_ARG_SRC1];
    int64_t count = self->nest.loops[0].count, stride = self->nest.loops[0].steps[0];
    char *to = data[DRUPE_ARG_DST];
    if (self->kind == DRUPE_F32) {
        double first = *(const float *)start, by = *(const float *)step;
        for (int64_t i = 0; i < count; i++) *(float *)(to + i * stride) = (float)(first + i * by);
    } else if (self->kind == DRUPE_I32) {
        uint32_t next = *(const uint32_t *)start, by = *(const uint32_t *)step;
        for (int64_t i = 0; i < count; i++, next += by) *(uint32_t *)(to + i * stride) = next;
    } else {
        uint64_t next = *(const uint64_t *)start, by = *(const uint64_t *)step;
        for (int64_t i = 0; i < count; i++, next += by) *(uint64_t *)(to + i * stride) = next;
    }
    return DRUPE_OK;
}

drupe_status drupe_range_create(drupe_primitive **out, const drupe_md *dst) {
    static const primitive_class class = {"range", run, walker_describe, EXPLAINER(walker_explain)};
    TRY(walker_check(out, 1, &dst));
    REQUIRE(dst->ndims == 1 && dtype_size(dst->dtype) >= 4,
            "dst must have one axis, of f32, i32 or i64");
    drupe_md number;
    TRY(md_init_strided(&number, "src", 1, (int64_t[]){1}, dst->dtype, (int64_t[]){1}));
    TRY(walker_new(out, &class, sizeof(walker), 3, (const drupe_md *[]){dst, &number, &number}));
    walker *self = (walker *)*out;
    self->kind = dst->dtype;
    walk_in_step(&self->nest, 1, dst->dims, 1, &dst);
    return primitive_finish(out, DRUPE_OK);
}
