/* The forward primitives. drupe_conv_forward_create picks one. */
#pragma once
#include "epilogue/post_ops.h"
#include "ops/conv/problem.h"

/* Gives a forward primitive the arguments that they all have. `dst` is the final result. */
void add_forward_args(drupe_primitive *primitive, const conv_problem *problem,
                      const drupe_post_ops *chain, const drupe_md *dst);

/* The direct algorithm, with post-ops that include no depthwise. */
drupe_status direct_create(drupe_primitive **out, const conv_problem *problem,
                           const drupe_post_ops *chain);

/* A 1x1 convolution and the depthwise one that is post-op `index`. */
drupe_status fused_depthwise_create(drupe_primitive **out, const conv_problem *problem,
                                    const drupe_md *dst, const drupe_conv_options *options,
                                    int index);

/* The index of the first post-op of that type, or -1. `chain` may be NULL. */
int find_post_op(const drupe_post_ops *chain, post_op_type type);

drupe_status check_algorithm(drupe_algorithm algorithm);

/* Fails if the paired product was asked for, and cannot do the problem. */
drupe_status check_pairs(const conv_problem *problem);
