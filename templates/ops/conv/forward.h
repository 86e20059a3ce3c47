/* The forward primitives. conv_create picks one. */
#pragma once
#include "epilogue/post_ops.h"
#include "ops/conv/problem.h"

/* The public functions, with drupe_allow bits in place of a drupe_algorithm. `options` is checked
 * already, as far as its size and its algorithm go. */
drupe_status conv_create(drupe_primitive **out, const drupe_md *src, const drupe_md *weights,
                         const drupe_md *dst, const drupe_conv_options *options,
                         const drupe_narrow_options *narrow, unsigned allowed);
drupe_status conv_transpose_create(drupe_primitive **out, const drupe_md *src,
                                   const drupe_md *weights, const drupe_md *dst,
                                   const drupe_conv_transpose_options *options, unsigned allowed);

/* Gives a forward primitive the arguments that they all have. `dst` is the final result. */
void add_forward_args(drupe_primitive *primitive, const conv_problem *problem,
                      const drupe_post_ops *chain, const drupe_md *dst);

/* Any but Winograd's for f32, with post-ops that include no depthwise. */
drupe_status direct_create(drupe_primitive **out, const conv_problem *problem,
                           const drupe_post_ops *chain);

/* A 1x1 convolution and the depthwise one that is post-op `index`. */
drupe_status fused_depthwise_create(drupe_primitive **out, const conv_problem *problem,
                                    const drupe_md *dst, const drupe_conv_options *options,
                                    int index);

/* The index of the first post-op of that type, or -1. `chain` may be NULL. */
int find_post_op(const drupe_post_ops *chain, post_op_type type);

drupe_status check_algorithm(drupe_algorithm algorithm);

/* Fails if it allows the paired product and that cannot do it, or if it needs what is left out. */
drupe_status check_allowed(const conv_problem *problem);
