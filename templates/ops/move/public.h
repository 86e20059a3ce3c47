/* ---- Reorder, pad and gather, which keep src's dtype and move its bits ---- */

/* dst = src, in another layout: drupe_reorder as a primitive. */
DRUPE_API drupe_status drupe_reorder_create(drupe_primitive **primitive, const drupe_md *src,
                                            const drupe_md *dst);

typedef struct {
    size_t size;
    drupe_pad mode;
    const int64_t *before, *after; /* for each axis of src, or NULL; a negative amount crops */
    double value;                  /* of DRUPE_PAD_CONSTANT */
} drupe_pad_options;

DRUPE_API drupe_status drupe_pad_create(drupe_primitive **primitive, const drupe_md *src,
                                        const drupe_md *dst, const drupe_pad_options *options);

typedef struct {
    size_t size;
    int64_t axis;
    const drupe_md *indices; /* of DRUPE_ARG_INDICES, which is i32 or i64 */
} drupe_gather_options;

/* dst has src's dims, with those of the indices in place of the axis. A negative index counts from
 * the end. An execution with an index out of range fails, and writes nothing. */
DRUPE_API drupe_status drupe_gather_create(drupe_primitive **primitive, const drupe_md *src,
                                           const drupe_md *dst,
                                           const drupe_gather_options *options);
