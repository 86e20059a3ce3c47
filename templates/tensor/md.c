/* Making descriptors, and the offsets that they give. */
#include "tensor/md.h"

#include <inttypes.h>
#include <string.h>

#define MAX_ELEMENTS (MAX_BYTES / ELEMENT)
#define TOO_LARGE "%s is too large: a tensor may take at most 2^46 bytes and 2^44 elements"

/* Multiplies *product, and says whether it is still a count that a tensor may have. */
static bool grow(int64_t *product, int64_t factor) {
    return !__builtin_mul_overflow(*product, factor, product) && *product <= MAX_ELEMENTS;
}

/* Makes "any" of these dims, which are not md's own. */
static drupe_status init_dims(drupe_md *md, const char *name, int ndims, const int64_t *dims,
                              drupe_dtype dtype) {
    REQUIRE(ndims >= 1 && ndims <= DRUPE_MAX_DIMS, "%s has %d dims; the limit is 1 to %d", name,
            ndims, DRUPE_MAX_DIMS);
    REQUIRE(dims, "%s: dims is NULL", name);
    REQUIRE((unsigned)dtype < DTYPE_COUNT, "%s: dtype %d is no drupe_dtype", name, (int)dtype);
    *md = (drupe_md){.kind = MD_ANY, .dtype = dtype, .ndims = ndims};
    int64_t count = 1;
    for (int axis = 0; axis < ndims; axis++) {
        REQUIRE(dims[axis] >= 0 && dims[axis] <= MAX_EXTENT,
                "%s: dims[%d] is %" PRId64 "; the limit is 0 to 2^40", name, axis, dims[axis]);
        REQUIRE(grow(&count, max64(dims[axis], 1)), TOO_LARGE, name);
        md->dims[axis] = md->padded_dims[axis] = dims[axis];
    }
    return DRUPE_OK;
}

drupe_status md_lay_out(drupe_md *md, const char *name, const int *order) {
    int64_t tile[DRUPE_MAX_DIMS], stride = 1;
    for (int axis = 0; axis < md->ndims; axis++) tile[axis] = 1;
    for (int b = 0; b < md->block_count; b++) {
        REQUIRE(grow(&stride, md->blocks[b].size), TOO_LARGE, name);
        tile[md->blocks[b].axis] *= md->blocks[b].size;
    }
    for (int i = md->ndims - 1; i >= 0; i--) {
        int axis = order[i];
        int64_t tiles = div_up(md->dims[axis], tile[axis]);
        md->padded_dims[axis] = tiles * tile[axis];
        md->strides[axis] = stride;
        REQUIRE(grow(&stride, max64(tiles, 1)), TOO_LARGE, name);
    }
    md->kind = MD_STRIDED;
    md->size = md_element_count(md) ? stride * dtype_size(md->dtype) : 0;
    REQUIRE(md->size <= MAX_BYTES, TOO_LARGE, name);
    return DRUPE_OK;
}

drupe_status md_init(drupe_md *md, const char *name, int ndims, const int64_t *dims,
                     drupe_dtype dtype, const char *format) {
    REQUIRE(format, "%s: format is NULL", name);
    drupe_md made; /* a copy, since `dims` may point into *md */
    TRY(init_dims(&made, name, ndims, dims, dtype));
    if (strcmp(format, "any") != 0) {
        int order[DRUPE_MAX_DIMS];
        TRY(parse_tag(format, name, &made, order));
        TRY(md_lay_out(&made, name, order));
        if (strlen(format) < sizeof made.tag) strcpy(made.tag, format);
    }
    *md = made;
    return DRUPE_OK;
}

drupe_status md_init_strided(drupe_md *md, const char *name, int ndims, const int64_t *dims,
                             drupe_dtype dtype, const int64_t *strides) {
    drupe_md made;
    TRY(init_dims(&made, name, ndims, dims, dtype));
    REQUIRE(strides, "%s: strides is NULL", name);
    bool empty = md_element_count(&made) == 0;
    int64_t span = 1;
    for (int axis = 0; axis < ndims; axis++) {
        int64_t stride = strides[axis], reach = dims[axis] - 1;
        bool valid = stride >= 0 && stride <= MAX_ELEMENTS;
        made.strides[axis] = valid ? stride : 0;
        if (empty || reach == 0) continue; /* no element depends on this stride */
        REQUIRE(valid, "%s: strides[%d] is %" PRId64 "; the limit is 0 to 2^44", name, axis,
                stride);
        REQUIRE(grow(&reach, stride) && (span += reach) <= MAX_ELEMENTS, TOO_LARGE, name);
    }
    made.kind = MD_STRIDED;
    made.size = empty ? 0 : span * dtype_size(dtype);
    REQUIRE(made.size <= MAX_BYTES, TOO_LARGE, name);
    *md = made;
    return DRUPE_OK;
}

drupe_status refuse_i64(drupe_dtype dtype, const char *name) {
    REQUIRE(dtype != DRUPE_I64,
            "%s is i64, which this primitive does not compute with; convert it to i32 or f32 "
            "with drupe_cast_create",
            name);
    return DRUPE_OK;
}

int64_t md_element_count(const drupe_md *md) {
    int64_t count = 1;
    for (int axis = 0; axis < md->ndims; axis++) count *= md->dims[axis];
    return count;
}

int64_t md_axis_offset(const drupe_md *md, int axis, int64_t index) {
    int64_t offset = 0, stride = 1;
    for (int b = md->block_count - 1; b >= 0; b--) {
        int64_t size = md->blocks[b].size;
        if (md->blocks[b].axis == axis) {
            offset += index % size * stride;
            index /= size;
        }
        stride *= size;
    }
    return offset + index * md->strides[axis];
}

static int append_digit(digit *digits, int count, int64_t radix, int64_t stride) {
    if (count && digits[count - 1].radix * digits[count - 1].stride == stride) {
        digits[count - 1].radix *= radix;
        return count;
    }
    digits[count] = (digit){radix, stride};
    return count + 1;
}

int md_axis_digits(const drupe_md *md, int axis, digit digits[MAX_DIGITS]) {
    int count = 0;
    int64_t stride = 1;
    for (int b = md->block_count - 1; b >= 0; b--) {
        int64_t size = md->blocks[b].size;
        if (md->blocks[b].axis == axis && size > 1)
            count = append_digit(digits, count, size, stride);
        stride *= size;
    }
    count = append_digit(digits, count, 1, md->strides[axis]);
    digits[count - 1].radix = INT64_MAX;
    return count;
}
