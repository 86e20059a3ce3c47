/* drupe_reorder as a primitive, so that it can be a step of a model. */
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

static drupe_status run(const drupe_primitive *self, void *const *data) {
    copy_tensor(self->backend, src_of(self), data[DRUPE_ARG_SRC], dst_of(self),
                data[DRUPE_ARG_DST]);
    return DRUPE_OK;
}

drupe_status drupe_reorder_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst) {
    static const primitive_class class = {"reorder", run, describe, EXPLAINER(explain)};
    REQUIRE(src && dst, "the descriptor of src or dst is NULL");
    REQUIRE(src->kind == MD_STRIDED && dst->kind == MD_STRIDED, "src and dst must have layouts");
    REQUIRE(src->ndims == dst->ndims && src->dtype == dst->dtype &&
                !memcmp(src->dims, dst->dims, src->ndims * sizeof *src->dims),
            "src and dst must have the same dims and dtype");
    TRY(primitive_new(out, &class, sizeof **out, 2));
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT, src);
    primitive_add_arg(*out, DRUPE_ARG_DST, ARG_OUTPUT, dst);
    return primitive_finish(out, DRUPE_OK);
}
