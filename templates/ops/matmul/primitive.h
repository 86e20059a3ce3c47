/* The passes of a matrix product that run as a convolution's sweep: forward, and backward data. */
#pragma once
#include "ops/conv/direct/sweep.h"
#include "ops/matmul/problem.h"

typedef struct {
    drupe_primitive base;
    matmul_problem problem;
    sweep_plan sweep;
} matmul;

extern const primitive_class matmul_class; /* of the forward pass */

/* Runs the whole batch. */
drupe_status matmul_sweep(const matmul *self, sweep_args args, void *const *data);

/* The `move` of a sweep_batch, whose context is a matmul. */
void matmul_move_in_sweep(const void *context, int64_t index, void *const *first, void **data);

void matmul_describe_primitive(const drupe_primitive *base, text *out);
void matmul_explain(const drupe_primitive *base, text *out);
