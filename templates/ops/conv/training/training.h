/* The algorithm "training": Winograd's squares in each pass where they pay, on weights that keep
 * the direct algorithm's layout. Each pass also has a direct plan, for the values that the
 * transforms cannot take. */
#pragma once
#include "ops/conv/epilogue.h"
#include "ops/conv/gradient/gradient.h"

/* The plans live as long as `owner`, whose name they complete. They are NULL where the direct
 * algorithm is the faster, or the only one allowed. */

/* Forward or, with `backward`, backward data. `after` is what the direct plan's epilogue was made
 * as, before it absorbed anything. */
typedef struct filtering_plan filtering_plan;
drupe_status filtering_plan_new(const filtering_plan **plan, drupe_primitive *owner,
                                const conv_problem *problem, bool backward, const epilogue *after);

/* Clears `done` if the direct algorithm must do the call, whose output may have been written to. */
drupe_status filtering_run(const filtering_plan *plan, void *const *data, bool *done);
void filtering_explain(const filtering_plan *plan, text *out);

/* Backward weights. `direct` is that of the same problem, and must live as long. */
typedef struct correlating_plan correlating_plan;
drupe_status correlating_plan_new(const correlating_plan **plan, drupe_primitive *owner,
                                  const conv_problem *problem, const gradient_plan *direct);

/* Clears `done` likewise. Gradients that are to be added to are then as they were. */
drupe_status correlating_run(const correlating_plan *plan, void *const *data, bool *done);
void correlating_explain(const correlating_plan *plan, text *out);
