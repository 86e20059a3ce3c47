/* Chains of post-ops, and their application to a tile of a result. */
#pragma once
#include "epilogue/step.h"
#include "tensor/md.h"

typedef enum { POST_ELTWISE, POST_SUM, POST_BINARY, POST_DEPTHWISE } post_op_type;

typedef struct {
    post_op_type type;
    int kind;                    /* a drupe_eltwise or drupe_binary */
    float alpha, beta;           /* of a sum or a binary: its operand's scale and zero point */
    drupe_md md;                 /* of a binary's operand */
    int64_t kernel, stride;      /* of a depthwise */
    int64_t before[2], after[2]; /* its padding */
    bool bias;
} post_op;

struct drupe_post_ops {
    int count;
    post_op ops[DRUPE_MAX_POST_OPS];
};

/* An eltwise, sum or binary post-op as a primitive has planned it. */
typedef struct {
    post_op_type type;
    int kind;
    float alpha, beta; /* as a post_op's; only an 8-bit operand has a zero point */
    int arg;           /* the operand's argument id; dst's for a sum */
    drupe_md operand;  /* with the tile's axes, and after post_operand_broadcast */
} post_step;

/* A box of the result, in a matrix with a row for each pixel. Axis 1 is the channels, which are
 * contiguous; the rows run over all other axes, the last fastest. */
typedef struct {
    float *data;
    int64_t row_stride; /* in elements */
    const int64_t *origin, *extent;
} post_tile;

enum { POST_TILE_AXES = 5, POST_SCRATCH_BYTES = 16384 };

/* Makes every index along an axis of size 1 mean its one element: stride 0, and no block. */
void post_operand_broadcast(drupe_md *operand);

/* Applies `count` steps to the tile in place, a few rows at a time so that they stay in L1.
 * `data` is indexed by argument id. `scratch` has POST_SCRATCH_BYTES, for operands that must be
 * gathered. Touches only the box, in the tile and in the operands. */
void post_steps_apply(const backend *kernels, const post_step *steps, int count,
                      const post_tile *tile, void *const *data, void *scratch);

/* An eltwise, sum or binary post-op as a step, with no operands yet. A binary's own scale and zero
 * point are not in it. */
drupe_step post_op_step(post_op_type type, int kind, float alpha, float beta);

/* Such as "relu" or "add", for explain(). */
const char *post_step_name(const post_step *step);
