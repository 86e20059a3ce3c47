/* What the searches share. */
#pragma once
#include "ops/strided/operator.h"

/* The descriptor of an output of i64 and these dims: `given` if that has a layout, and otherwise
 * row-major. */
drupe_status search_output(drupe_md *md, const char *name, const drupe_md *given, int ndims,
                           const int64_t *dims);

/* Adds dst, which has room for `rows` of `columns` i64, and the count of the rows that are used. */
drupe_status search_add_counted(drupe_primitive *self, const drupe_md *given, int64_t rows,
                                int64_t columns);
