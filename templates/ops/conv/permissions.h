/* Refuses the algorithms that do not exist, or that a problem or a build cannot have. */
#pragma once
#include "ops/conv/problem.h"

drupe_status check_algorithm(drupe_algorithm algorithm);

/* Fails if it allows the paired product and that cannot do it, or if it needs what is left out. */
drupe_status check_allowed(const conv_problem *problem);
