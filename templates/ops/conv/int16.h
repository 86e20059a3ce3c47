/* Precision "int16": which layers may take the fixed-point product, and for which it pays. */
#pragma once
#include "ops/conv/problem.h"

/* Adds the precision's permission to the drupe_allow bits of an algorithm. */
drupe_status int16_allow(unsigned *allowed, drupe_algorithm algorithm, drupe_precision precision);

/* Checks the weights against the precision. `given` is the kind that the caller asked for. */
drupe_status int16_check(const conv_problem *problem, md_kind given);

/* The next three functions ignore the sizes of the tensors, so that with one algorithm and tile
 * neither a row's bits nor the weights' layout depend on the batch. */

/* Whether Winograd's points, of that many terms, are to be rounded. */
bool int16_rounds_points(const conv_problem *problem, int64_t terms);

/* The direct algorithm's time in fixed point, as a share of that in f32; 1 if it stays in f32. */
double int16_direct_share(const conv_problem *problem);

/* For the direct algorithm: gives weights that were "any" the rounded layout, if that pays. */
drupe_status int16_choose(conv_problem *problem, md_kind given);
