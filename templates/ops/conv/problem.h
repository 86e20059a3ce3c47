/* A convolution as it was asked for: checked, and with every layout chosen. */
#pragma once
#include "primitive/primitive.h"
#include "window/geometry.h"

typedef struct {
    int64_t groups, ic, oc;     /* channels are counted per group */
    conv_axis axes[PIXEL_AXES]; /* the batch, then the spatial axes, with absent ones first */
    int64_t pad_after[PIXEL_AXES];
    bool bias;
    drupe_md src, weights, dst;
} conv_problem;

/* Checks all but the post-ops and the algorithm. */
drupe_status conv_problem_init(conv_problem *problem, const backend *kernels, const drupe_md *src,
                               const drupe_md *weights, const drupe_conv_options *options);

void conv_describe(const conv_problem *problem, text *out);

/* The dense (OC,) of the bias and of its gradient. */
drupe_md conv_bias_md(const conv_problem *problem);

/* The dense layout of `dims` that is most like `model`'s. */
drupe_status layout_like(drupe_md *md, const char *name, const int64_t *dims,
                         const drupe_md *model);

/* Whether groups are so narrow that a vector should hold one channel of many groups, rather than
 * many channels of one. It depends on the weights and the instruction set alone. */
bool conv_is_lanewise(const conv_problem *problem, const backend *kernels);

/* The kernels for a direct pass that makes `outs` channels in each group. Vectors of half the
 * length load faster, so they are taken where the other half would be empty. */
const backend *conv_kernels(const conv_problem *problem, const backend *widest, int64_t outs);

/* The problem of a forward primitive that the backward passes can follow. */
drupe_status conv_problem_of(const drupe_primitive *forward, const conv_problem **problem);
