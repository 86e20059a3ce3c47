/* Runs a list of primitives. */
#pragma once
#include "base/base.h"

/* As drupe_sequence_run, but a step that fails is given in *failed, and not in the message. */
drupe_status sequence_run(const drupe_sequence *self, void *const *regions, double *seconds,
                          int *failed);
