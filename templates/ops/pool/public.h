/* ---- Pooling ---- */

/* Arrays have an entry for each spatial axis. */
typedef struct {
    size_t size;
    drupe_pooling kind;
    const int64_t *kernel;         /* NULL: adaptive, as in PyTorch, and none of the next four */
    const int64_t *stride;         /* NULL: as the kernel */
    const int64_t *dilation;       /* NULL: 1, which is dense */
    const int64_t *padding_before; /* NULL: 0 */
    const int64_t *padding_after;  /* NULL: as padding_before */
    const int64_t *output_size;    /* of adaptive pooling; NULL: 1, which is global pooling */
    int ceil_mode;     /* add a last window that overhangs, unless it starts past src's end */
    int count_padding; /* an average divides by the taps on the padding too */
} drupe_pooling_options;

/* src is (N, C, spatial...). A window with no tap on src gives minus infinity, or an average of 0.
 */
DRUPE_API drupe_status drupe_pooling_create(drupe_primitive **primitive, const drupe_md *src,
                                            const drupe_md *dst,
                                            const drupe_pooling_options *options);

/* Gives DRUPE_ARG_DIFF_SRC from _DIFF_DST and _SRC, in f32. An average does not need src. A max
 * hands a window's gradient to the first of its greatest taps, where a NaN counts as infinity. */
DRUPE_API drupe_status drupe_pooling_backward_create(drupe_primitive **primitive,
                                                     const drupe_primitive *forward);
