/* ---- Resize ---- */

/* The meanings are those of ONNX's Resize. Arrays have an entry for each spatial axis. */
typedef struct {
    size_t size;
    drupe_resize kind;
    drupe_coordinates coordinates;
    drupe_rounding rounding;    /* to the nearest pixel */
    const int64_t *output_size; /* NULL: as dst's */
    const double *scales;       /* of dst to src; NULL: the ratios of their sizes */
} drupe_resize_options;

/* src is (N, C, spatial...). */
DRUPE_API drupe_status drupe_resize_create(drupe_primitive **primitive, const drupe_md *src,
                                           const drupe_md *dst,
                                           const drupe_resize_options *options);
