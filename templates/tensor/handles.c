/* The public calls that make descriptors and query them. */
#include <inttypes.h>
#include <stdlib.h>

#include "tensor/fixed.h"
#include "tensor/winograd.h"

#define NAME "the descriptor"

static drupe_status clear(drupe_md **out) {
    REQUIRE(out, "the pointer that receives the descriptor is NULL");
    *out = NULL;
    return DRUPE_OK;
}

drupe_status drupe_md_clone(drupe_md **copy, const drupe_md *md) {
    TRY(clear(copy));
    REQUIRE(md, "md is NULL");
    *copy = malloc(sizeof *md);
    if (!*copy) return fail(DRUPE_OUT_OF_MEMORY, "no memory for a descriptor");
    **copy = *md;
    return DRUPE_OK;
}

drupe_status drupe_md_create(drupe_md **md, int ndims, const int64_t *dims, drupe_dtype dtype,
                             const char *format) {
    drupe_md made;
    TRY(clear(md));
    /* Opaque formats are read here, and not by md_init, so that no dst_format can name one. */
    winograd_layout opaque = winograd_layout_of(format);
    fixed_layout rounded = fixed_layout_of(format);
    TRY(md_init(&made, NAME, ndims, dims, dtype, opaque.tile || rounded.lanes ? "any" : format));
    if (rounded.lanes) TRY(fixed_lay_out(&made, NAME, rounded));
    if (opaque.tile) TRY(winograd_lay_out(&made, NAME, opaque));
    return drupe_md_clone(md, &made);
}

drupe_status drupe_md_create_strided(drupe_md **md, int ndims, const int64_t *dims,
                                     drupe_dtype dtype, const int64_t *strides) {
    drupe_md made;
    TRY(clear(md));
    TRY(md_init_strided(&made, NAME, ndims, dims, dtype, strides));
    return drupe_md_clone(md, &made);
}

static drupe_status check_axes(const char *name, const int64_t *axes, int count, int ndims) {
    unsigned seen = 0;
    for (int i = 0; i < count; i++) {
        REQUIRE(axes[i] >= 0 && axes[i] < ndims, "%s[%d] is %" PRId64 ", but the axes are 0 to %d",
                name, i, axes[i], ndims - 1);
        REQUIRE(!(seen >> axes[i] & 1), "%s names axis %" PRId64 " twice", name, axes[i]);
        seen |= 1u << axes[i];
    }
    return DRUPE_OK;
}

drupe_status drupe_md_pack(drupe_md **packed, const drupe_md *md, int count,
                           const int64_t *inner_dims_pos, const int64_t *inner_tiles,
                           const int64_t *outer_dims_perm) {
    TRY(clear(packed));
    REQUIRE(md, "md is NULL");
    REQUIRE(count >= 0 && count <= md->ndims, "inner_dims_pos has %d entries, for %d axes", count,
            md->ndims);
    REQUIRE(!count || (inner_dims_pos && inner_tiles), "inner_dims_pos or inner_tiles is NULL");
    TRY(check_axes("inner_dims_pos", inner_dims_pos, count, md->ndims));
    if (outer_dims_perm) TRY(check_axes("outer_dims_perm", outer_dims_perm, md->ndims, md->ndims));

    drupe_md made;
    TRY(md_init(&made, NAME, md->ndims, md->dims, md->dtype, "any"));
    made.block_count = count;
    for (int i = 0; i < count; i++) {
        REQUIRE(inner_tiles[i] >= 1 && inner_tiles[i] <= MAX_EXTENT,
                "inner_tiles[%d] is %" PRId64 "; the limit is 1 to 2^40", i, inner_tiles[i]);
        made.blocks[i].axis = (int)inner_dims_pos[i];
        made.blocks[i].size = inner_tiles[i];
    }
    int order[DRUPE_MAX_DIMS];
    for (int i = 0; i < md->ndims; i++) order[i] = outer_dims_perm ? (int)outer_dims_perm[i] : i;
    TRY(md_lay_out(&made, "the packed tensor", order));
    return drupe_md_clone(packed, &made);
}

void drupe_md_destroy(drupe_md *md) { free(md); }

int drupe_md_ndims(const drupe_md *md) { return md ? md->ndims : 0; }
drupe_dtype drupe_md_dtype(const drupe_md *md) { return md ? md->dtype : 0; }
const int64_t *drupe_md_dims(const drupe_md *md) { return md ? md->dims : NULL; }
const int64_t *drupe_md_padded_dims(const drupe_md *md) { return md ? md->padded_dims : NULL; }
size_t drupe_md_size(const drupe_md *md) { return md ? (size_t)md->size : 0; }

const int64_t *drupe_md_strides(const drupe_md *md) {
    return md && md->kind == MD_STRIDED ? md->strides : NULL;
}

int drupe_md_inner_blocks(const drupe_md *md, int *axes, int64_t *sizes) {
    if (!md || md->kind != MD_STRIDED) return 0;
    for (int b = 0; b < md->block_count; b++) {
        if (axes) axes[b] = md->blocks[b].axis;
        if (sizes) sizes[b] = md->blocks[b].size;
    }
    return md->block_count;
}

size_t drupe_md_format(const drupe_md *md, char *buffer, size_t capacity) {
    text out = {.data = buffer, .capacity = buffer ? capacity : 0};
    if (out.capacity) buffer[0] = '\0';
    if (md) md_format(md, &out);
    return out.length;
}
