/* The public reorder: its checks, then the copy. */
#include <string.h>

#include "target/target.h"
#include "tensor/copy.h"
#include "tensor/fixed.h"
#include "tensor/winograd.h"

static drupe_status check_buffer(const char *name, const drupe_md *md, const void *data) {
    REQUIRE(md, "reorder: %s_md is NULL", name);
    REQUIRE(md->kind != MD_ANY,
            "reorder: %s has format 'any', which is no layout; name one, or take a primitive's "
            "from drupe_query_md",
            name);
    REQUIRE(data || !md->size, "reorder: %s is NULL", name);
    REQUIRE((uintptr_t)data % dtype_size(md->dtype) == 0 || !md->size,
            "reorder: %s is not aligned to %d bytes", name, dtype_size(md->dtype));
    return DRUPE_OK;
}

static drupe_status check_same_tensor(const drupe_md *src, const drupe_md *dst) {
    bool same_dims = src->ndims == dst->ndims &&
                     memcmp(src->dims, dst->dims, src->ndims * sizeof *src->dims) == 0;
    bool converts =
        dtype_is_floating(src->dtype) && dtype_is_floating(dst->dtype) && !md_is_opaque(dst);
    if (same_dims && (converts || src->dtype == dst->dtype)) return DRUPE_OK;
    char both[1024];
    text out = {.data = both, .capacity = sizeof both};
    md_describe(src, &out);
    text_add(&out, " and dst is ");
    md_describe(dst, &out);
    return fail(DRUPE_INVALID_ARGUMENT, "reorder: src and dst must have the same %s, but src is %s",
                same_dims ? "dtype, or be plain f32, bf16 or f16" : "dims, in logical order", both);
}

drupe_status drupe_reorder(const drupe_md *src_md, const void *src, const drupe_md *dst_md,
                           void *dst) {
    TRY(check_settings());
    TRY(check_buffer("src", src_md, src));
    TRY(check_buffer("dst", dst_md, dst));
    TRY(check_same_tensor(src_md, dst_md));
    REQUIRE(!md_overlaps_itself(dst_md), "reorder: dst's strides make its elements overlap");
    REQUIRE(!md_buffers_overlap(src_md, src, dst_md, dst),
            "reorder: src and dst overlap in memory; reorder into another buffer");
#ifndef WITHOUT_WINOGRAD
    if (winograd_upgrade(src_md, src, dst_md, dst)) return DRUPE_OK;
#endif
    if (md_is_opaque(src_md))
        return fail(DRUPE_UNSUPPORTED,
                    "reorder: src holds %s weights, which cannot be read back; keep the original "
                    "weights",
                    src_md->kind == MD_FIXED ? "rounded" : "Winograd's transformed");
#ifndef WITHOUT_INT16
    if (dst_md->kind == MD_FIXED) return fixed_fill(src_md, src, dst_md, dst);
#endif
#ifndef WITHOUT_WINOGRAD
    if (dst_md->kind == MD_WINOGRAD) return winograd_fill(src_md, src, dst_md, dst);
#endif
    copy_tensor(this_target()->backend, src_md, src, dst_md, dst);
    return DRUPE_OK;
}

drupe_status drupe_reorder_padded(const drupe_md *src_md, const void *src, const drupe_md *dst_md,
                                  void *dst, const void *padding_value) {
    REQUIRE(padding_value, "reorder: padding_value is NULL");
    uint64_t bits = 0; /* read first, as it may lie in dst */
    if (dst_md) memcpy(&bits, padding_value, dtype_size(dst_md->dtype));
    TRY(drupe_reorder(src_md, src, dst_md, dst));
    if (bits && dst_md->kind == MD_STRIDED) fill_padding(dst_md, dst, &bits);
    return DRUPE_OK;
}
