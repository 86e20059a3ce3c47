/* ONNX's two scatters, as lookups. */
#include <inttypes.h>
#include <string.h>

#include "ops/index/lookup.h"
#include "ops/strided/operator.h"

/* Gives `indices` an axis before `axis`, along which it repeats itself. */
static void insert_axis(drupe_md *indices, int axis, int64_t size) {
    for (int a = indices->ndims++; a > axis; a--)
        indices->dims[a] = indices->dims[a - 1], indices->strides[a] = indices->strides[a - 1];
    indices->dims[axis] = size, indices->strides[axis] = 0;
}

static drupe_status along_axis(drupe_md *indices, const drupe_md *dst, int64_t given,
                               int64_t *follows) {
    int axis;
    TRY(operator_axis(&axis, given, "axis", dst));
    REQUIRE(indices->ndims == dst->ndims, "indices and dst must have as many axes");
    for (int a = 0; a < dst->ndims; a++) follows[a] = a == axis ? -1 : a;
    insert_axis(indices, indices->ndims, 1);
    return DRUPE_OK;
}

static drupe_status by_coordinates(drupe_md *indices, const drupe_md *src, const drupe_md *dst,
                                   int64_t *follows) {
    const int outer = indices->ndims - 1;
    const int64_t depth = indices->dims[outer];
    REQUIRE(1 <= depth && depth <= dst->ndims && src->ndims == outer + dst->ndims - depth,
            "src has %d axes and dst %d, which do not fit indices of %d axes and depth %" PRId64,
            src->ndims, dst->ndims, indices->ndims, depth);
    for (int a = 0; a < dst->ndims; a++) {
        follows[a] = a < depth ? -1 : outer + a - depth;
        if (a >= depth) insert_axis(indices, indices->ndims - 1, dst->dims[a]);
    }
    return DRUPE_OK;
}

drupe_status drupe_scatter_create(drupe_primitive **out, const drupe_md *given_src,
                                  const drupe_md *given_dst, const drupe_scatter_options *options) {
    CHECK_OPTIONS(out, options);
    REQUIRE((unsigned)options->kind <= DRUPE_SCATTER_MAX, "kind is %d, which is no drupe_scatter",
            options->kind);
    drupe_md src, dst, indices;
    TRY(operator_moved_input(&src, given_src, "src"));
    TRY(operator_moved_input(&dst, given_dst, "dst"));
    TRY(operator_moved_input(&indices, options->indices, "indices"));
    REQUIRE(max64(src.ndims, indices.ndims) < DRUPE_MAX_DIMS, "src or indices has over %d axes",
            DRUPE_MAX_DIMS - 1);
    drupe_md spread = indices;
    int64_t follows[DRUPE_MAX_DIMS];
    TRY(options->by_coordinates ? by_coordinates(&spread, &src, &dst, follows)
                                : along_axis(&spread, &dst, options->axis, follows));
    REQUIRE(spread.ndims == src.ndims + 1 &&
                !memcmp(spread.dims, src.dims, src.ndims * sizeof *src.dims),
            "src must have the dims of what the indices select");
    TRY(scatter_create(out, &src, &spread, &dst, follows, options->kind));
    /* The lookup keeps only its strides of the spread indices. Its caller passes the plain ones. */
    (*out)->args[1].md = indices;
    (*out)->args[2].role |= ARG_INPUT;
    return DRUPE_OK;
}
