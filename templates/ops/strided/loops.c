#include "ops/strided/loops.h"

#include <inttypes.h>

#include "ops/strided/operator.h"
#include "tensor/copy.h"

static bool continues(const loops *nest, const drupe_md *const *mds, int axis, bool marked) {
    int inner = nest->count - 1;
    if (inner < 0 || (nest->marked >> inner & 1) != marked) return false;
    for (int t = 0; t < nest->tensors; t++)
        if (mds[t]->strides[axis] != nest->of[t].stride[inner] * nest->extent[inner]) return false;
    return true;
}

void loops_init(loops *nest, int tensors, const drupe_md *const *mds, unsigned marked_axes) {
    nest->count = 0, nest->tensors = tensors, nest->marked = 0;
    for (int t = 0; t < tensors; t++) nest->of[t] = (typeof(nest->of[t])){.dtype = mds[t]->dtype};
    for (int l = 0; l < MAX_NESTED; l++) nest->extent[l] = nest->tile[l] = 1;

    int order[DRUPE_MAX_DIMS];
    order_of_axes(mds[0], order);
    bool empty = md_element_count(mds[0]) == 0; /* then the strides may be anything */
    for (int i = mds[0]->ndims - 1; i >= 0 && !empty; i--) {
        int axis = order[i];
        bool marked = marked_axes >> axis & 1;
        if (mds[0]->dims[axis] == 1) continue;
        if (!continues(nest, mds, axis, marked)) {
            for (int t = 0; t < tensors; t++)
                nest->of[t].stride[nest->count] = mds[t]->strides[axis];
            nest->marked |= (unsigned)marked << nest->count++;
        }
        nest->extent[nest->count - 1] *= mds[0]->dims[axis];
    }
    if (nest->count == 0)
        for (int t = 0; t < tensors; t++) nest->of[t].stride[0] = 1;
    if (empty) nest->extent[1] = 0;
    if (nest->count < 2) nest->count = 2;
}

static void swap(int64_t *array, int a, int b) {
    int64_t kept = array[a];
    array[a] = array[b], array[b] = kept;
}

void loops_move(loops *nest, int from, int to) {
    for (int next; from != to; from = next) {
        next = from < to ? from + 1 : from - 1;
        swap(nest->extent, from, next);
        swap(nest->tile, from, next);
        for (int t = 0; t < nest->tensors; t++) swap(nest->of[t].stride, from, next);
        if ((nest->marked >> from ^ nest->marked >> next) & 1)
            nest->marked ^= 1u << from | 1u << next;
    }
}

int64_t loops_tile_count(const loops *nest) {
    int64_t count = 1;
    for (int l = 0; l < nest->count; l++) count *= div_up(nest->extent[l], nest->tile[l]);
    return count;
}

void loops_seek(const loops *nest, int64_t number, loops_tile *tile) {
    for (int l = 0; l < nest->count; l++) {
        int64_t size = nest->tile[l], extent = nest->extent[l], place = 0;
        if (number * size < extent) place = number, number = 0; /* spares the divisions */
        else if (size < extent) {
            int64_t tiles = div_up(extent, size);
            place = number % tiles, number /= tiles;
        }
        tile->origin[l] = place * size;
        tile->extent[l] = min64(size, extent - place * size);
    }
}

void *loops_at(const loops *nest, int tensor, const void *data, const loops_tile *tile) {
    int64_t offset = 0;
    for (int l = 0; l < nest->count; l++) offset += tile->origin[l] * nest->of[tensor].stride[l];
    return (char *)data + offset * dtype_size(nest->of[tensor].dtype);
}

/* Sets only what copy_box reads. */
static void describe_sides(const loops *nest, int tensor, const int64_t *extent, drupe_md *strided,
                           drupe_md *dense) {
    strided->dtype = nest->of[tensor].dtype, dense->dtype = DRUPE_F32;
    strided->ndims = dense->ndims = nest->count;
    strided->block_count = dense->block_count = 0;
    int64_t stride = 1;
    for (int l = 0; l < nest->count; stride *= extent[l++])
        strided->strides[l] = nest->of[tensor].stride[l], dense->strides[l] = stride;
}

void loops_read(const backend *kernels, const loops *nest, int tensor, const int64_t *extent,
                const void *at, float *dense) {
    drupe_md from, to;
    describe_sides(nest, tensor, extent, &from, &to);
    copy_box(kernels, extent, &from, at, NULL, &to, dense, NULL);
}

void loops_write(const backend *kernels, const loops *nest, int tensor, const int64_t *extent,
                 void *at, const float *dense) {
    drupe_md from, to;
    describe_sides(nest, tensor, extent, &to, &from);
    copy_box(kernels, extent, &from, dense, NULL, &to, at, NULL);
}

static void explain_product(const int64_t *factors, int count, text *out) {
    for (int l = count - 1; l >= 0; l--) text_add(out, "%" PRId64 "%s", factors[l], l ? " x " : "");
}

void loops_explain(const loops *nest, text *out) {
    text_add(out, "loops: ");
    explain_product(nest->extent, nest->count, out);
    text_add(out, ", in tiles of ");
    explain_product(nest->tile, nest->count, out);
    text_add(out, "\n");
}
