/* ---- Fourier transforms ---- */

/* They take f32 with any strides. A last axis of 2 holds the parts of a complex number, and one of
 * 1 a real number. A transform of any length n, up to 2^26, takes time in proportion to n log n. */

typedef struct {
    size_t size;
    int64_t axis;   /* not the last. A negative one counts from the end */
    int64_t length; /* src is cut to it, or padded with zeros. 0: as long as src */
    int inverse;    /* it divides by the length */
    /* dst has only the bins up to length / 2. With `inverse` it is src that has those, dst is real,
     * and a length of 0 stands for 2 * (bins - 1). */
    int onesided;
} drupe_dft_options;

DRUPE_API drupe_status drupe_dft_create(drupe_primitive **primitive, const drupe_md *src,
                                        const drupe_md *dst, const drupe_dft_options *options);

typedef struct {
    size_t size;
    int64_t length; /* of a frame */
    int64_t hop;    /* from one frame's start to the next's */
    int window; /* whether frames are multiplied by DRUPE_ARG_WEIGHTS, dense of dims (length,) */
    int onesided;
} drupe_stft_options;

/* The DFT of each whole frame. src is (N, samples), or (N, samples, 1 or 2), and dst is
 * (N, frames, bins, 2). */
DRUPE_API drupe_status drupe_stft_create(drupe_primitive **primitive, const drupe_md *src,
                                         const drupe_md *dst, const drupe_stft_options *options);
