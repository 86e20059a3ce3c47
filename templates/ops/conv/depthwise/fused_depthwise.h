#pragma once
#include "ops/conv/problem.h"

/* A 1x1 convolution and the depthwise one that is post-op `index`. */
drupe_status fused_depthwise_create(drupe_primitive **out, const conv_problem *problem,
                                    const drupe_md *dst, const drupe_conv_options *options,
                                    int index);
