/* What softmax and its backward pass share. */
#pragma once
#include "ops/norm/lines.h"

/* Of columns, which are summed apart so that long ones stay accurate. */
enum { SOFTMAX_BLOCK_ROWS = 32 };

typedef struct {
    drupe_primitive base;
    const drupe_md *src, *dst; /* what the pass reads, and what it writes */
    int axis;
    bool log;
    lines plan;
    workload load;
} softmax;

extern const primitive_class softmax_class;

/* Sets `plan` and `load`. A thread's scratch has at least three arrays over a tile's lines. */
drupe_status softmax_plan(softmax *self);

void softmax_describe(const drupe_primitive *base, text *out);
void softmax_explain(const drupe_primitive *base, text *out);

static inline void combine(const backend *kernels, drupe_binary kind, step_output to, step_input x,
                           step_input y) {
    step_apply(kernels, &(drupe_step){2, kind, .alpha = 1}, to, (step_input[]){x, y});
}

static inline step_input input_of(step_output m) { return (step_input){m.data, m.stride, false}; }
