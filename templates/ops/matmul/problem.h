/* A matrix product is a 1x1 convolution whose pixels are the rows of src. Leading axes that share
 * their weights are more axes of pixels; along the others, it is a batch of such convolutions. */
#pragma once
#include "ops/conv/views.h"

typedef struct {
    drupe_md src, weights, dst;
    conv_problem each;                           /* one product of the batch, as a convolution */
    int dst_axes[ACTIVATION_AXES];               /* the axes of `dst` that make each.dst */
    int batch_ndims, batch_axes[DRUPE_MAX_DIMS]; /* of dst */
    int64_t batch_count;
} matmul_problem;

/* Checks the shapes, and chooses all layouts. */
drupe_status matmul_problem_init(matmul_problem *problem, const drupe_md *src,
                                 const drupe_md *weights, const drupe_md *dst,
                                 drupe_dtype dst_dtype, const drupe_matmul_options *options);

/* Gives weights of format "any" the layout that `each` has been given, matrix after matrix. */
drupe_status matmul_follow_weights(matmul_problem *problem);

/* Fails if one of the leading axes is blocked. */
drupe_status matmul_check_layout(const drupe_md *md, const char *name);

/* Whether several products of the batch read the same part of src, or of the weights. */
bool matmul_shares(const matmul_problem *problem, const drupe_md *operand);

/* Points each of a primitive's arguments at product `index` of the batch. */
void matmul_move(const matmul_problem *problem, const drupe_primitive *primitive, int64_t index,
                 void *const *first, void **data);

void matmul_describe(const matmul_problem *problem, text *out);
