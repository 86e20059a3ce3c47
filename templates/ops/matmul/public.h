/* ---- Matrix products ---- */

typedef struct {
    size_t size;            /* sizeof(drupe_matmul_options) */
    int bias;               /* whether there is a dense (N,) DRUPE_ARG_BIAS */
    const char *dst_format; /* NULL or "any": row-major */
    const drupe_post_ops *post_ops;
    drupe_algorithm algorithm;
    const drupe_narrow_options *narrow; /* NULL: the defaults */
    drupe_precision precision;          /* as in drupe_conv_extras */
} drupe_matmul_options;

/* src is (..., M, K) and weights is (..., K, N), whose leading axes broadcast as in NumPy. `dst` is
 * (..., M, N) in any layout, or NULL to go by dst_format. `options` may be NULL. */
DRUPE_API drupe_status drupe_matmul_create(drupe_primitive **primitive, const drupe_md *src,
                                           const drupe_md *weights, const drupe_md *dst,
                                           const drupe_matmul_options *options);

/* The backward passes of an f32 product with no post-ops, with the arguments of a convolution's.
 * The gradient of an operand that was broadcast is summed over the broadcast axes. */
DRUPE_API drupe_status drupe_matmul_backward_data_create(drupe_primitive **primitive,
                                                         const drupe_primitive *forward);
DRUPE_API drupe_status drupe_matmul_backward_weights_create(drupe_primitive **primitive,
                                                            const drupe_primitive *forward,
                                                            int accumulate);
