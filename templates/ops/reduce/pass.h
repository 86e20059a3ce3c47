/* One pass of a reduction: it folds one loop, in blocks whose length depends on the shape alone.
 * What is left to fold is a dense tensor in scratch, for the next pass. So sums are added in a
 * tree, which keeps them accurate, and threads can share a single long one. */
#pragma once
#include "epilogue/step.h"
#include "ops/strided/loops.h"
#include "ops/strided/operator.h"

/* What is still to do. `to` is dst with the dims of `from`, and strides of 0 on the marked axes. */
typedef struct {
    drupe_md from, to;
    unsigned marked;
} reduction_state;

typedef struct {
    loops nest;           /* of its source and its result. A tile spans one block */
    bool horizontal;      /* it folds loop 0, along the lanes; otherwise loop 1 */
    bool last;            /* it leaves nothing to fold */
    bool writes_dst;      /* otherwise its result is in scratch */
    int64_t block_stride; /* in the result, in elements */
    workload load;
} reduction_pass;

/* Plans the next pass, and makes `state` what it leaves. `from` is f32, and has a stride of 1. */
void reduction_pass_plan(reduction_pass *pass, reduction_state *state);

typedef struct {
    const reduction_pass *pass;
    const backend *kernels;
    int fold;
    const float *from;
    float *to;
    const drupe_step *last_step; /* of the last pass's results, or NULL */
    float operand;               /* the second of that step */
} reduction_job;

/* The item_work of pass->load, on a reduction_job. */
void reduction_tiles(const void *job, range tiles, void *scratch);
