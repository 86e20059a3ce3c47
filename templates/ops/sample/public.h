/* ---- Sampling: an f32 image, read at places that another tensor gives ---- */

typedef struct {
    size_t size;
    const drupe_md *grid; /* of DRUPE_ARG_SRC1: (N, spatial..., axes), with the last axis's first */
    drupe_resize kind;    /* cubic takes two spatial axes */
    drupe_outside outside;
    int align_corners; /* -1 and 1 are the centres of the outer pixels, and not their edges */
} drupe_grid_sample_options;

/* ONNX's GridSample. src is (N, C, spatial...) with two or three spatial axes, and dst has the
 * grid's. A place that is not finite counts as -1. */
DRUPE_API drupe_status drupe_grid_sample_create(drupe_primitive **primitive, const drupe_md *src,
                                                const drupe_md *dst,
                                                const drupe_grid_sample_options *options);

typedef struct {
    size_t size;
    const drupe_md *regions; /* of DRUPE_ARG_SRC1: (R, 4), as left, top, right and bottom */
    const drupe_md *indices; /* of DRUPE_ARG_INDICES: (R,) of i32 or i64, each region's image */
    drupe_pooling kind;
    int64_t output_size[2];
    int64_t sampling_ratio; /* samples along a bin's side; 0: about one for each pixel */
    float spatial_scale;    /* of src's pixels to the regions' units; if this and `size` are 0: 1 */
    int aligned;            /* ONNX's half_pixel; else its output_half_pixel */
} drupe_roi_align_options;

/* ONNX's RoiAlign. src is (N, C, H, W), and dst is (R, C, output_size...). An execution fails, and
 * writes nothing, if an index is out of range or a region is not finite or has a side over 2^24. */
DRUPE_API drupe_status drupe_roi_align_create(drupe_primitive **primitive, const drupe_md *src,
                                              const drupe_md *dst,
                                              const drupe_roi_align_options *options);
