/* The dtypes of a product, and the options that go with 8 and 16 bits. */
#pragma once
#include "base/base.h"

/* Checks that the dtypes go together and with `given`, which may be NULL, and fills in `checked`
 * with its dst_dtype chosen. `half_weights` allows f16 or bf16 weights with an f32 src. */
drupe_status narrow_options_init(drupe_narrow_options *checked, const drupe_narrow_options *given,
                                 drupe_dtype src, drupe_dtype weights, bool half_weights);

/* Fails if `depth` products of an 8-bit src might not sum within 32 bits. */
drupe_status check_sums_fit(const drupe_narrow_options *options, drupe_dtype src, int64_t depth);

/* Fails if an 8-bit dtype cannot hold the zero point. */
drupe_status check_zero_point(const char *name, int zero_point, drupe_dtype dtype);

static inline int least_of(drupe_dtype bytes) { return bytes == DRUPE_I8 ? INT8_MIN : 0; }
static inline int greatest_of(drupe_dtype bytes) { return least_of(bytes) + UINT8_MAX; }
