/* A convolution as it was asked for: checked, and with every layout chosen. */
#pragma once
#include "epilogue/post_ops.h"
#include "ops/conv/algorithms.h"
#include "primitive/primitive.h"
#include "window/geometry.h"

typedef struct {
    const target *cpu;          /* what it is planned for */
    const backend *kernels;     /* that CPU's widest, when the problem was made */
    int64_t groups, ic, oc;     /* channels are counted per group */
    conv_axis axes[PIXEL_AXES]; /* the batch, then the spatial axes, with absent ones first */
    int64_t pad_after[PIXEL_AXES];
    bool bias;
    bool transposed;  /* a transposed convolution; `weights` still has the output channels first */
    unsigned allowed; /* drupe_allow bits */
    drupe_narrow_options types; /* checked, and with dst_dtype chosen */
    drupe_md src, weights, dst;
} conv_problem;

static inline bool is_narrow(const conv_problem *problem) {
    return dtype_size(problem->weights.dtype) < ELEMENT;
}

/* Checks all but the post-ops and the algorithm. With an `output_padding`, it is transposed. */
drupe_status conv_problem_init(conv_problem *problem, const target *cpu, const drupe_md *src,
                               const drupe_md *weights, const drupe_conv_options *options,
                               const int64_t *output_padding, const drupe_narrow_options *narrow,
                               unsigned allowed);

/* The same weights with their two axes of channels swapped. */
drupe_md conv_swap_channels(const drupe_md *weights, int src_ndims);

/* The weights with their axes in the caller's order. */
static inline drupe_md conv_given_weights(const conv_problem *problem) {
    return problem->transposed ? conv_swap_channels(&problem->weights, problem->src.ndims)
                               : problem->weights;
}

/* Takes `dst`, unless it is NULL or "any", in place of the one that has been chosen. */
drupe_status accept_dst(drupe_md *chosen, const drupe_md *dst);

/* Gives weights of format "any" the layout that all passes share. */
drupe_status conv_choose_weights(conv_problem *problem);

void conv_describe(const conv_problem *problem, text *out);

/* The dense (OC,) of the bias and of its gradient. */
drupe_md conv_bias_md(const conv_problem *problem);

drupe_status lay_out_row_major(drupe_md *md, const char *name);

/* The dense layout of `dims` that is most like `model`'s. `md` keeps its dtype. */
drupe_status layout_like(drupe_md *md, const char *name, const int64_t *dims,
                         const drupe_md *model);

/* Whether groups are so narrow that a vector should hold one channel of many groups, rather than
 * many channels of one. It depends on the weights and the instruction set alone. */
bool conv_is_lanewise(const conv_problem *problem);

/* The kernels for a direct pass that makes `outs` channels in each group. Vectors of half the
 * length load faster, so they are taken where the other half would be empty. */
const backend *conv_kernels(const conv_problem *problem, int64_t outs);

/* Gives a forward primitive the arguments that they all have. `dst` is the final result. */
void add_forward_args(drupe_primitive *primitive, const conv_problem *problem,
                      const drupe_post_ops *chain, const drupe_md *dst);

/* The index of the first post-op of that type, or -1. `chain` may be NULL. */
int find_post_op(const drupe_post_ops *chain, post_op_type type);
