/* ---- Reduction ---- */

typedef struct {
    size_t size;
    drupe_reduction kind;
    int axis_count;
    const int64_t *axes; /* NULL: all. A negative axis counts from the end */
} drupe_reduction_options;

/* dst has src's dims, with the reduced axes at size 1. Over no elements, a mean is a NaN and the
 * other kinds give their identity. */
DRUPE_API drupe_status drupe_reduction_create(drupe_primitive **primitive, const drupe_md *src,
                                              const drupe_md *dst,
                                              const drupe_reduction_options *options);
