/* A copy as a nest of loops, each with one stride on either side. */
#pragma once
#include "base/base.h"
#include "target/kernels.h"

typedef struct {
    int64_t count, from, to; /* the strides are in bytes */
} loop;

/* Every loop counts at least 2, and a tensor has at most 2^44 elements. */
enum { MAX_LOOPS = 48 };

/* The kernels and dtypes of a copy, and one thread's part of it. */
typedef struct {
    const backend *kernels;
    int part, parts; /* of each nest, when threads share the copy */
    drupe_dtype from, to;
    bool prefetch; /* the tensors are too large for L2 */
    bool stream;   /* and for L3: store past the caches, where whole lines can be */
} copier;

/* Runs the copier's part of the loops, in whatever order is fastest. */
void copy_nest(const copier *by, const loop *loops, int count, const char *from, char *to);
