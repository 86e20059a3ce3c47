/* ---- Resize ---- */

/* The meanings are those of ONNX's Resize. Arrays have an entry for each spatial axis. */
typedef struct {
    size_t size;
    drupe_resize kind;
    drupe_coordinates coordinates;
    drupe_rounding rounding;    /* to the nearest pixel */
    const int64_t *output_size; /* NULL: as dst's */
    const double *scales;       /* of dst to src; NULL: the ratios of their sizes */
    /* A cubic or antialiased resize takes only f32. */
    const double *cubic_coefficient; /* NULL: -0.75 */
    int antialias;                   /* not with nearest */
    int exclude_outside;             /* pixels past an edge have no weight; else they repeat it */
} drupe_resize_options;

/* src is (N, C, spatial...). */
DRUPE_API drupe_status drupe_resize_create(drupe_primitive **primitive, const drupe_md *src,
                                           const drupe_md *dst,
                                           const drupe_resize_options *options);
