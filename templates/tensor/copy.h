/* Copies between layouts. These run on the calling thread, and check nothing. */
#pragma once
#include "target/kernels.h"
#include "tensor/md.h"

/* Copies a box of `extent` elements per axis from index `from_origin` of one tensor to index
 * `to_origin` of another with as many axes. A NULL origin is all zeros. It reads only dtype,
 * ndims, strides and blocks of the descriptors, and touches only the box: no padding and no gaps.
 * If the dtypes differ it converts, as base/elements.h does. Strides may be zero or negative in
 * `from`. Cheap enough to set up that primitives call it for each tile. */
void copy_box(const backend *kernels, const int64_t *extent, const drupe_md *from,
              const void *from_data, const int64_t *from_origin, const drupe_md *to, void *to_data,
              const int64_t *to_origin);

/* One f32 that stands for every element, since its strides are 0. A copy from it is a fill. */
extern const drupe_md ONE_ELEMENT;

/* Sets the elements between dims and padded_dims to the element at `value`. */
void fill_padding(const drupe_md *md, void *data, const void *value);

/* Zeroes the elements between dims and padded_dims. */
void zero_padding(const drupe_md *md, void *data);

/* The whole tensor, on as many threads as pay, with `to`'s padding zeroed. Takes no scratch. */
void copy_tensor(const backend *kernels, const drupe_md *from, const void *from_data,
                 const drupe_md *to, void *to_data);
