/* What this build lacks: nothing, but `drupe compile` writes this file anew for each model.
 *
 * It also settles each switch, `#ifndef WITHOUT_X`, by drupe/compile/needs.py. With the code under
 * a switch go all functions and kernels that only it names. That code may hold no directive. */
#pragma once

enum {
    ALGORITHMS_LEFT_OUT = 0, /* drupe_allow bits */
    WEIGHTS_LEFT_OUT = 0,    /* a bit for each drupe_dtype */
};
