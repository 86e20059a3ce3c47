/* What softmax and its backward pass share. */
#pragma once
#include "ops/norm/lines.h"

/* Columns are summed in blocks of so many rows, so that long ones stay accurate. */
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
