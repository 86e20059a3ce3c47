/* Forward convolution by Winograd's F(2x2, 3x3) and F(4x4, 3x3), or along one axis. A batch of
 * tiles of the image is transformed to points, each point is a GEMM over the channels, and the sums
 * are transformed back to pixels. */
#pragma once
#include "ops/conv/problem.h"

/* Sets the layout to use, whose tile is 0 for the direct algorithm. `weights` is the
 * descriptor that was asked for. Refuses what the algorithm cannot do. */
drupe_status winograd_choose(winograd_layout *layout, const conv_problem *problem,
                             const drupe_md *weights, const drupe_post_ops *chain);

/* The drupe_allow bits of its forms that can do the problem. */
unsigned winograd_algorithms(const conv_problem *problem);

/* What F(2x2) and F(4x4) need of a problem's geometry and do not get, or NULL. */
const char *obstacle_to_squares(const conv_problem *problem);

/* About what one thread takes for the problem with the direct algorithm. */
double direct_cycles(const conv_problem *problem, const backend *kernels);

drupe_status winograd_create(drupe_primitive **out, const conv_problem *problem,
                             const drupe_post_ops *chain, winograd_layout layout);

bool is_winograd(const drupe_primitive *primitive);
