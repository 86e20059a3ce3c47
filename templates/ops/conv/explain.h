/* Prints plans, from the same data and the same splits that running them uses. */
#pragma once
#include "ops/conv/direct/sweep.h"
#include "ops/conv/gradient/gradient.h"

/* The loops of one thread, which keeps `kept_vectors` of packed weights. */
void sweep_explain_nest(const sweep_plan *plan, int64_t kept_vectors, text *out);

void planar_explain_nest(const sweep_plan *plan, text *out);
void gradient_explain(const gradient_plan *plan, text *out);
