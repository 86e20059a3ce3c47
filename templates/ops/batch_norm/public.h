/* ---- Batch normalisation ---- */

typedef struct {
    size_t size;           /* sizeof(drupe_batch_norm_options) */
    const float *epsilon;  /* NULL: 1e-5 */
    const float *momentum; /* the batch's weight in the running statistics; NULL: 0.1 */
    int use_running;       /* normalise by the running statistics, and leave them as they are */
    const drupe_post_ops *post_ops; /* none, a relu, or a clip */
} drupe_batch_norm_options;

/* dst = post_ops((src - mean) / sqrt(variance + epsilon) * scale + bias), for an f32 src of
 * (N, C, ...). dst may be the very buffer of src. The other arguments are optional, and but for the
 * workspace are dense (C,):
 *
 *   DRUPE_ARG_SCALE, _BIAS                      inputs; 1 and 0 if left out
 *   DRUPE_ARG_RUNNING_MEAN, _RUNNING_VARIANCE   updated, with the unbiased variance. With
 *                                               use_running they are inputs, and must be passed
 *   DRUPE_ARG_MEAN, _VARIANCE                   outputs: those that were used
 *   DRUPE_ARG_WORKSPACE                         an output, which the backward pass reads */
DRUPE_API drupe_status drupe_batch_norm_forward_create(drupe_primitive **primitive,
                                                       const drupe_md *src, const drupe_md *dst,
                                                       const drupe_batch_norm_options *options);

/* From DRUPE_ARG_SRC, _DIFF_DST and _WORKSPACE, gives whichever are passed of DRUPE_ARG_DIFF_SRC,
 * _DIFF_SCALE and _DIFF_BIAS. diff_src may be the very buffer of diff_dst. With `accumulate`, the
 * last two are added to what their buffers hold. */
DRUPE_API drupe_status drupe_batch_norm_backward_create(drupe_primitive **primitive,
                                                        const drupe_primitive *forward,
                                                        int accumulate);
