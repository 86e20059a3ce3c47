/* ---- Softmax and normalisation ---- */

typedef struct {
    size_t size;
    int64_t axis; /* 0 by default, unlike in Python. A negative one counts from the end */
    int log;      /* gives the logarithm */
} drupe_softmax_options;

/* Here and in a normalisation, dst may be the very buffer of src, if it has that descriptor. */
DRUPE_API drupe_status drupe_softmax_create(drupe_primitive **primitive, const drupe_md *src,
                                            const drupe_md *dst,
                                            const drupe_softmax_options *options);

/* Gives DRUPE_ARG_DIFF_SRC from _DST, which is the forward's result, and _DIFF_DST, in f32. */
DRUPE_API drupe_status drupe_softmax_backward_create(drupe_primitive **primitive,
                                                     const drupe_primitive *forward);

typedef struct {
    size_t size;
    int axis_count;
    const int64_t *axes; /* that share a mean and a variance; NULL: the last */
    int64_t groups;      /* in place of axes: each group of an image's channels shares them */
    float epsilon;       /* if this and `size` are 0: 1e-5 */
    int rms;             /* takes the mean as 0 */
    const drupe_md *scale, *bias; /* NULL, or of f32 arguments that broadcast as in NumPy */
    const drupe_post_ops *post_ops;
} drupe_normalization_options;

/* dst = post_ops((src - mean) / sqrt(variance + epsilon) * scale + bias) */
DRUPE_API drupe_status drupe_normalization_create(drupe_primitive **primitive, const drupe_md *src,
                                                  const drupe_md *dst,
                                                  const drupe_normalization_options *options);
