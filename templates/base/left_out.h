/* What this build lacks: nothing, but `drupe compile` writes this file anew for each model.
 *
 * It then also defines switches. Whatever lies between `#ifndef WITHOUT_X` and its `#else` or
 * `#endif` goes, and with it all functions and kernels that only that code names. */
#pragma once

enum {
    ALGORITHMS_LEFT_OUT = 0, /* drupe_allow bits */
    WEIGHTS_LEFT_OUT = 0,    /* a bit for each drupe_dtype */
};
