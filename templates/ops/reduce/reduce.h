/* The reduction primitive, which a global pooling is too. */
#pragma once
#include "primitive/primitive.h"

extern const primitive_class reduction_class;

/* Whether a reduction is the max or the mean over all of an image's pixels, and which. */
bool reduction_is_pooling(const drupe_primitive *reduction, bool *average);
