/* The forward primitives. conv_create picks one. */
#pragma once
#include "ops/conv/permissions.h"

/* The public functions, with drupe_allow bits in place of a drupe_algorithm. `options` is checked
 * already, as far as its size and its algorithm go. */
drupe_status conv_create(drupe_primitive **out, const drupe_md *src, const drupe_md *weights,
                         const drupe_md *dst, const drupe_conv_options *options,
                         const drupe_narrow_options *narrow, unsigned allowed);
drupe_status conv_transpose_create(drupe_primitive **out, const drupe_md *src,
                                   const drupe_md *weights, const drupe_md *dst,
                                   const drupe_conv_transpose_options *options, unsigned allowed);

/* Creates a primitive on the sweep, for any dtype. `chain` has no depthwise post-op. */
drupe_status direct_create(drupe_primitive **out, const conv_problem *problem,
                           const drupe_post_ops *chain);

/* The problem of a forward primitive that the backward passes can follow. */
drupe_status conv_problem_of(const drupe_primitive *forward, const conv_problem **problem);
