/* Running sums, minima and maxima. Models reduce i64 with these, as no other reduction is exact. */
#pragma once
#include "drupe.h"

/* drupe_cumsum_create, if `kind` is a sum. Of i64 it may also be the greatest or the least. */
drupe_status running_fold_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst,
                                 const drupe_cumsum_options *options, drupe_reduction kind);
