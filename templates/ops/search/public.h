/* ---- Searches: the best elements, the nonzero ones, and the best boxes ---- */

typedef struct {
    size_t size;
    int64_t k, axis;
    int smallest;            /* in place of the largest */
    const drupe_md *indices; /* of DRUPE_ARG_DST_INDICES, which is i64; NULL: row-major */
} drupe_top_k_options;

/* The k best elements along the axis, the best first, and their indices. Of equals the earlier
 * comes first, and a NaN is larger than any number. src is f32 or integers. */
DRUPE_API drupe_status drupe_top_k_create(drupe_primitive **primitive, const drupe_md *src,
                                          const drupe_md *dst, const drupe_top_k_options *options);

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

typedef struct {
    size_t size;
    const drupe_md *scores; /* of DRUPE_ARG_SRC1: f32 (images, classes, boxes) */
    int64_t max_per_class;  /* DRUPE_ARG_SRC2, one i64, may lower it for an execution */
    float iou_threshold;    /* DRUPE_ARG_SRC3, one f32, may replace it */
    int has_score_threshold;
    float score_threshold; /* DRUPE_ARG_SRC4, one f32, may replace it */
    int centered;          /* a box is a centre and a size, and not two opposite corners */
} drupe_suppression_options;

/* ONNX's NonMaxSuppression. src is f32 (images, boxes, 4). A row of dst, which is i64, is an image,
 * a class and a box; it has room for min(max_per_class, boxes) in each class of each image. */
DRUPE_API drupe_status drupe_suppression_create(drupe_primitive **primitive, const drupe_md *src,
                                                const drupe_md *dst,
                                                const drupe_suppression_options *options);
