/* The matrix product for models, which pass a mask of allowed algorithms. */
#pragma once
#include "drupe.h"

/* drupe_matmul_create, with drupe_allow bits in place of the options' algorithm. Only `dst` may be
 * NULL. */
drupe_status matmul_create(drupe_primitive **out, const drupe_md *src, const drupe_md *weights,
                           const drupe_md *dst, const drupe_matmul_options *options,
                           unsigned allowed);
