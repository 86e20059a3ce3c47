/* One elementwise step on a matrix, by the kernel that is fastest for it. */
#pragma once
#include "base/base.h"
#include "target/kernels.h"

typedef struct {
    float *data;
    int64_t rows, columns, stride; /* in elements */
} step_output;

typedef struct {
    const float *data;
    int64_t stride; /* from row to row, in elements; may be 0 */
    bool scalar;    /* a row is one element for all columns. Never so of a step's first input */
} step_input;

static inline step_input input_of(step_output m) { return (step_input){m.data, m.stride, false}; }

/* Sets `to` to the step of `from`, which has an entry for each operand. An input is `to` itself,
 * or apart from it. An addition multiplies its second operand by alpha. */
void step_apply(const backend *kernels, const drupe_step *step, step_output to,
                const step_input *from);

/* The same for a function of one operand, in place. */
void step_apply_eltwise(const backend *kernels, drupe_eltwise kind, float alpha, float beta,
                        step_output to);

/* The same for a function of two operands. */
static inline void step_apply_binary(const backend *kernels, drupe_binary kind, step_output to,
                                     step_input x, step_input y) {
    step_apply(kernels, &(drupe_step){2, kind, .alpha = 1}, to, (step_input[]){x, y});
}

/* Refuses an arity, kind, alpha or beta that no kernel takes. */
drupe_status step_check(const drupe_step *step);

/* Such as "relu" or "add". */
const char *step_name(const drupe_step *step);

/* About how many cycles an element takes. */
double step_cost(const drupe_step *step);
