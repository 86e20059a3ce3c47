/* An operator over the pixels of (N, C, spatial...) tensors, such as pooling: its tiles, and the
 * staging of those that the kernels cannot address where they lie. */
#pragma once
#include "ops/strided/loops.h"
#include "ops/strided/operator.h"

/* Missing spatial axes come first, at size 1. */
enum { IMAGE_N, IMAGE_C, IMAGE_D, IMAGE_H, IMAGE_W, IMAGE_AXES };

enum { IMAGE_MAX_SIZE = 1 << 28 }; /* along a spatial axis, since planning walks along it */

/* A box of a tensor, in f32. Along C or, if the operator is planar, along W its stride is 1. */
typedef struct {
    float *data; /* the box's first element in the image at hand */
    int64_t origin[IMAGE_AXES], extent[IMAGE_AXES];
    int64_t strides[IMAGE_AXES]; /* in elements */
} image_box;

typedef struct {
    image_box src, dst;
    float *buffers[2]; /* each has room for the src box's W by C */
} image_tile;

typedef struct image_operator image_operator;

struct image_operator {
    drupe_primitive base;

    /* The caller fills these. The pixels of src that some of dst need, along a spatial axis: */
    range (*reach)(const image_operator *self, int axis, range pixels);
    /* Computes the row (d, h) of dst's box, which starts at `to`. */
    void (*compute_row)(const image_operator *self, const image_tile *tile, int64_t d, int64_t h,
                        float *to);
    bool planar, uses_buffers;
    double cycles_per_element; /* of dst */
    drupe_md src, dst;         /* with all five axes, from image_add_args */

    bool stages_src, stages_dst;
    loops grid;                                          /* over dst's axes, W first */
    int64_t src_elements, dst_elements, buffer_elements; /* in scratch */
    workload load;
};

/* With all five axes. One of size 1 has a stride of 1. */
drupe_md image_view(const drupe_md *md);

void image_add_args(image_operator *self, const drupe_md *src, const drupe_md *dst);

void image_plan(image_operator *self);
drupe_status image_run(const drupe_primitive *self, void *const *data);
void image_explain(const drupe_primitive *self, text *out);
