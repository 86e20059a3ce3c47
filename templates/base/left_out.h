/* The algorithms and types of weights that this build leaves out: none. `drupe compile` writes this
 * file anew for each model.
 *
 * It also resolves each `#ifndef WITHOUT_X`, as drupe/compile/needs.py decides, and drops the
 * functions and kernels that only such code calls. That code may hold no other directive. */
#pragma once

enum {
    ALGORITHMS_LEFT_OUT = 0, /* drupe_allow bits */
    WEIGHTS_LEFT_OUT = 0,    /* a bit for each drupe_dtype */
};
