/* A 1x1 sweep over channels-first tensors, with no transposition: the weights are broadcast, and
 * the vectors are pixels. */
#pragma once
#include "ops/conv/direct/sweep.h"

/* Completes a plan whose view is folded, if it suits; else returns false. */
bool planar_plan_init(sweep_plan *plan);

/* A grid of threads over vectors of pixels and output channels. */
typedef struct {
    int vector_parts, row_parts;
} planar_split;

planar_split planar_share(const sweep_plan *plan);
int64_t planar_scratch(const sweep_plan *plan);

drupe_status planar_run(const sweep_plan *plan, sweep_args args, void *const *data);
