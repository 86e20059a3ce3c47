/* Several strided tensors of the same dims, as one nest of loops that is walked in tiles. */
#pragma once
#include "target/kernels.h"
#include "tensor/md.h"

/* A result, a source, a scale, a bias and an operand for each post-op. */
enum { MAX_TENSORS = 4 + DRUPE_MAX_POST_OPS };

/* A loop for each axis, and two that a gather may add. */
enum { MAX_NESTED = DRUPE_MAX_DIMS + 2 };

/* Loop 0 is the innermost. The arrays are filled up with loops of extent 1. */
typedef struct {
    int count, tensors;
    unsigned marked; /* a bit for each loop over axes that the caller marked */
    int64_t extent[MAX_NESTED];
    int64_t tile[MAX_NESTED]; /* starts as all 1 */
    struct {
        drupe_dtype dtype;
        int64_t stride[MAX_NESTED]; /* in elements */
    } of[MAX_TENSORS];
} loops;

/* Orders the axes as the first tensor lies, drops those of size 1, and joins those that continue
 * one another in every tensor and have the same mark. There are at least two loops. */
void loops_init(loops *nest, int tensors, const drupe_md *const *mds, unsigned marked_axes);

/* Makes loop `from` loop `to`, and keeps the others' order. */
void loops_move(loops *nest, int from, int to);

int64_t loops_tile_count(const loops *nest);

typedef struct {
    int64_t origin[MAX_NESTED], extent[MAX_NESTED];
} loops_tile;

/* The tile of that number. Loop 0 counts fastest. */
void loops_seek(const loops *nest, int64_t number, loops_tile *tile);

/* Where a tile of a tensor starts. */
void *loops_at(const loops *nest, int tensor, const void *data, const loops_tile *tile);

/* Copy `extent` elements of a tensor, from `at` on, to and from dense f32. Loop 0 is fastest. */
void loops_read(const backend *kernels, const loops *nest, int tensor, const int64_t *extent,
                const void *at, float *dense);
void loops_write(const backend *kernels, const loops *nest, int tensor, const int64_t *extent,
                 void *at, const float *dense);

/* A line such as "loops: 3136 x 64, in tiles of 32 x 64", the outermost first. */
void loops_explain(const loops *nest, text *out);
