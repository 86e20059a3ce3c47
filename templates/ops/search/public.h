/* ---- Searches: the nonzero elements ---- */

/* Where only the values show how many results there are, dst has room for the most that there can
 * be. The results fill its first rows, and DRUPE_ARG_DST_COUNT, one i64, tells how many. */

typedef struct {
    size_t size;
} drupe_nonzero_options;

/* The index of each element that is not 0, in row-major order. src has any dtype, and dst is i64 of
 * dims (src's elements, src's axes). A NaN is not 0, and -0 is. */
DRUPE_API drupe_status drupe_nonzero_create(drupe_primitive **primitive, const drupe_md *src,
                                            const drupe_md *dst,
                                            const drupe_nonzero_options *options);
