/* Vectors of four in plain C, for loops that are too irregular to gain from a kernel. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { QUAD = 4 };

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t int_quad __attribute__((vector_size(16), aligned(4), may_alias));

static inline bool any_lane(int_quad mask) {
    typedef uint64_t halves __attribute__((vector_size(16)));
    return ((halves)mask)[0] | ((halves)mask)[1];
}
