/* How batch normalisation walks its tensors. Forward or backward, a first pass takes two sums for
 * each channel, the sums are settled into the kernels' numbers, and a second pass writes the
 * result.
 *
 * An item of work is a slab of the channels over a share of the pixels. Both depend on the shape
 * alone, and the shares' sums are added in order, so the bits do not depend on the threads. */
#pragma once
#include "ops/norm/moments.h"
#include "ops/strided/operator.h"

typedef struct {
    const backend *kernels;
    drupe_md layout; /* dense. A tensor that has another is staged */
    int64_t channels, pixels;
    int64_t plane;  /* contiguous pixels of one channel: 1 if the channels are last */
    int64_t folded; /* pixels in a row of the kernels', so that few channels still fill vectors */
    int64_t slab, share, shares;
    float low, high; /* as the kernels take them */
    workload load;
} batch_plan;

/* Sets all but the kernels and the bounds. */
drupe_status batch_plan_init(batch_plan *plan, const drupe_md *src);

typedef struct batch_job batch_job;

struct batch_job {
    const batch_plan *plan;
    const drupe_primitive *primitive;
    void *const *data;
    bool is_backward;
    bool needs_sums; /* otherwise the first pass is left out, and the totals are zero */
    /* Sets a slab's numbers: forward from its totals, and backward the slope and the base. */
    void (*settle)(const batch_job *job, range channels);

    /* batch_run fills these. Backward, a total's `squares` is the sum of g * d. */
    const float *from, *gradient;
    float *to;
    moments *totals;
    float *numbers[NUMBER_BASE + 1];
};

/* Backward, `saved` has the means, then the gains, then the offsets. */
drupe_status batch_run(batch_job *job, const float *saved);

void batch_explain(const batch_plan *plan, const drupe_primitive *primitive, text *out);
