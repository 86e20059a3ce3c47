#include "ops/search/search.h"

drupe_status search_output(drupe_md *md, const char *name, const drupe_md *given, int ndims,
                           const int64_t *dims) {
    TRY(operator_output(md, given, ndims, dims, &(drupe_md){.dtype = DRUPE_I64}));
    REQUIRE(md->dtype == DRUPE_I64, "%s must be i64, not %s", name, dtype_name(md->dtype));
    return DRUPE_OK;
}

drupe_status search_add_counted(drupe_primitive *self, const drupe_md *given, int64_t rows,
                                int64_t columns) {
    drupe_md md;
    TRY(search_output(&md, "dst", given, 2, (int64_t[]){rows, columns}));
    primitive_add_arg(self, DRUPE_ARG_DST, ARG_OUTPUT, &md);
    TRY(search_output(&md, "dst_count", NULL, 1, (int64_t[]){1}));
    primitive_add_arg(self, DRUPE_ARG_DST_COUNT, ARG_OUTPUT, &md);
    return DRUPE_OK;
}
