/* Turns a use of something that `drupe compile` left out into a refusal. */
#pragma once
#include "base/base.h"

/* The body of a function that was left out, and that has no status to return. */
void note_left_out(const char *what);

/* Fails if anything that was left out has been called since `trap_left_out_kernels`. */
drupe_status check_left_out(void);

/* Has primitives created from now on use tables in which each kernel that was left out is a trap.
 * Neither this nor `rehearse` may run while a primitive does. */
void trap_left_out_kernels(void);

/* Calls `work` on this thread alone, while the kernels that were kept do nothing. That shows which
 * kernels a model calls on this CPU, for a fraction of the time that it takes to run. */
drupe_status rehearse(drupe_status (*work)(void *context), void *context);
