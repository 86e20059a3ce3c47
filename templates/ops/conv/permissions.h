/* Refuses the algorithms that do not exist, or that a problem or a build cannot have. */
#pragma once
#include "ops/conv/problem.h"

drupe_status check_algorithm(drupe_algorithm algorithm);

/* Fails if the problem asks for the paired product and does not suit it, or if it needs code that
 * this build leaves out. */
drupe_status check_allowed(const conv_problem *problem);
