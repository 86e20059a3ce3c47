/* Layer, group and instance normalisation. */
#pragma once
#include "ops/norm/lines.h"
#include "ops/strided/map.h"

/* How the kernel takes the scale or the bias. */
typedef enum { NOT_TAKEN, PER_LINE, ALONG_LINE } parameter_use;

typedef struct {
    drupe_primitive base;
    const drupe_md *src, *dst;
    unsigned axes;  /* that a line runs along */
    int64_t groups; /* or 0 */
    int64_t run;    /* neighbouring lines that share a mean and a variance */
    float epsilon;
    bool rms;

    lines plan; /* its extras are the scale and the bias */
    parameter_use scale, bias;
    int64_t parts; /* tiles along a line. With several, all are measured before any is written */
    workload load;

    /* Steps of one operand follow the kernel at once. The first that has more, and all after it,
     * are a map over the result, whose inputs are the result and then these arguments. */
    int fused_count;
    drupe_step fused[DRUPE_MAX_POST_OPS];
    map rest;
    int rest_args[MAP_INPUTS];
} normalization;

/* Chooses the tiles of self->plan, and sets `parts` and `load`. */
void normalization_plan_tiles(normalization *self);

drupe_status normalization_run(const drupe_primitive *self, void *const *data);
