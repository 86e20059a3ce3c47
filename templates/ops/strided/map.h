/* A program of elementwise steps over strided tensors, run a tile at a time so that its values
 * stay in L1. A tensor that the kernels cannot address where it lies is staged in scratch. */
#pragma once
#include "epilogue/step.h"
#include "ops/strided/loops.h"
#include "ops/strided/operator.h"

enum {
    MAP_INPUTS = MAX_TENSORS - 1,
    MAP_STEPS = 2 + 2 * DRUPE_MAX_POST_OPS, /* a scale, a bias, and post-ops that dequantise */
    NO_SLOT = -1,
};

#define STAYS_IN_SCRATCH ((uint64_t)1 << MAP_INPUTS)

typedef struct {
    /* The caller fills these. Values are numbered as in drupe_step, and a binary step's alpha
     * is 1, or for an addition the scale of its second operand. */
    int input_count, step_count;
    drupe_step steps[MAP_STEPS];

    const backend *kernels;
    loops nest; /* of the result, and then of each input */
    bool flat;  /* the kernels see a tile as one row; otherwise as loop 1 by loop 0 */
    /* Where in scratch a staged tensor's tile, a step's result, and a spread scalar are kept. */
    int8_t tensor_slot[MAX_TENSORS], step_slot[MAP_STEPS], spare_slot;
    /* For each step: a bit for each input that later steps read, and STAYS_IN_SCRATCH if any step
     * but the next reads its result. A result that needs no slot is kept in dst, whose stores then
     * overlap the inputs' loads. */
    uint64_t read_later[MAP_STEPS];
    int64_t slot_size; /* in elements */
    workload load;
} map;

/* `mds` has the result's descriptor, and then each input's, broadcast to the same dims. */
void map_plan(map *plan, const backend *kernels, const drupe_md *const *mds);

typedef struct {
    const map *plan;
    void *data[MAX_TENSORS]; /* in the order of `mds` */
} map_job;

/* The item_work of plan->load, on a map_job. */
void map_tiles(const void *job, range tiles, void *scratch);

void map_explain(const map *plan, text *out);
