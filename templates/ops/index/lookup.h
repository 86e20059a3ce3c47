#pragma once
#include "drupe.h"

/* drupe_lookup_create with `scatter`, whose list is combined with what dst holds. */
drupe_status scatter_create(drupe_primitive **out, const drupe_md *src, const drupe_md *indices,
                            const drupe_md *dst, const int64_t *follows, drupe_scatter kind);
