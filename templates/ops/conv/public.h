/* ---- Convolution ---- */

/* Arrays have an entry for each spatial axis. */
typedef struct {
    const int64_t *stride;         /* NULL: 1 */
    const int64_t *dilation;       /* NULL: 1, which is dense */
    const int64_t *padding_before; /* NULL: 0 */
    const int64_t *padding_after;  /* NULL: as padding_before */
    int bias;                      /* whether there is a dense (OC,) DRUPE_ARG_BIAS */
    const char *dst_format;        /* NULL or "any": follows src */
    const drupe_post_ops *post_ops;
    drupe_algorithm algorithm;
} drupe_conv_options;

/* src is (N, C, spatial...). weights is (OC, IC, kernel...) or (G, OC/G, IC/G, kernel...).
 * `options` may be NULL. */
DRUPE_API drupe_status drupe_conv_forward_create(drupe_primitive **primitive, const drupe_md *src,
                                                 const drupe_md *weights,
                                                 const drupe_conv_options *options);
/* The same, with a `dst` of any layout, such as some channels of a wider tensor, and with the
 * options of narrow types. Either may be NULL. */
DRUPE_API drupe_status drupe_conv_forward_create_into(drupe_primitive **primitive,
                                                      const drupe_md *src, const drupe_md *weights,
                                                      const drupe_md *dst,
                                                      const drupe_conv_options *options,
                                                      const drupe_narrow_options *narrow);

typedef struct {
    size_t size; /* sizeof(drupe_conv_extras) */
    /* DRUPE_PRECISION_INT16 lets f32 tensors be multiplied in 16-bit fixed point, where that is
     * faster. It needs weights of format "any", and has no backward passes. */
    drupe_precision precision;
    const drupe_narrow_options *narrow; /* NULL: the defaults */
} drupe_conv_extras;

/* The same, with all further options. `dst`, `options` and `extras` may be NULL. */
DRUPE_API drupe_status drupe_conv_forward_create_with(drupe_primitive **primitive,
                                                      const drupe_md *src, const drupe_md *weights,
                                                      const drupe_md *dst,
                                                      const drupe_conv_options *options,
                                                      const drupe_conv_extras *extras);

/* Arrays have an entry for each spatial axis. */
typedef struct {
    size_t size;                   /* sizeof(drupe_conv_transpose_options) */
    const int64_t *stride;         /* NULL: 1 */
    const int64_t *dilation;       /* NULL: 1 */
    const int64_t *padding_before; /* outputs that are cut off; NULL: 0 */
    const int64_t *padding_after;  /* NULL: as padding_before */
    const int64_t *output_padding; /* outputs added at the end, fewer than the stride or dilation */
    int bias;                      /* whether there is a dense (OC,) DRUPE_ARG_BIAS */
    const char *dst_format;        /* NULL or "any": follows src */
    const drupe_post_ops *post_ops;
    const drupe_narrow_options *narrow; /* NULL: the defaults */
    drupe_precision precision;          /* as in drupe_conv_extras */
} drupe_conv_transpose_options;

/* A transposed convolution: input i adds to output i * stride + tap * dilation - padding_before.
 * src is (N, C, spatial...). weights is (IC, OC, kernel...) or (G, IC/G, OC/G, kernel...).
 * `options` may be NULL. */
DRUPE_API drupe_status drupe_conv_transpose_create(drupe_primitive **primitive, const drupe_md *src,
                                                   const drupe_md *weights,
                                                   const drupe_conv_transpose_options *options);
/* The same, with a `dst` of any layout, or NULL. */
DRUPE_API drupe_status drupe_conv_transpose_create_into(
    drupe_primitive **primitive, const drupe_md *src, const drupe_md *weights, const drupe_md *dst,
    const drupe_conv_transpose_options *options);

/* The backward passes of a direct or transposed convolution with no post-ops. They share its
 * descriptors. */
DRUPE_API drupe_status drupe_conv_backward_data_create(drupe_primitive **primitive,
                                                       const drupe_primitive *forward);
/* With `accumulate`, the gradients are added to what their buffers hold. */
DRUPE_API drupe_status drupe_conv_backward_weights_create(drupe_primitive **primitive,
                                                          const drupe_primitive *forward,
                                                          int accumulate);
