/* The elementwise primitive, as its backward pass sees it. */
#pragma once
#include "ops/strided/map.h"

typedef struct {
    drupe_primitive base;
    drupe_md first; /* the first source, broadcast to dst's dims */
    const drupe_md *dst;
    map plan;
} elementwise;

extern const primitive_class elementwise_class;
