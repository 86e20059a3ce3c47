/* Memory descriptors: where each element of a tensor lies. */
#pragma once
#include "base/base.h"

typedef enum {
    MD_ANY,      /* no layout yet */
    MD_STRIDED,  /* strides, with or without inner blocks */
    MD_WINOGRAD, /* transformed weights: only a reorder fills them */
    MD_FIXED,    /* weights rounded to 16 bits: likewise */
} md_kind;

typedef struct {
    int tile, lanes;
    bool line;    /* the tile runs along one axis, and is not a square */
    bool rounded; /* each point is a matrix in the layout of MD_FIXED */
    bool gauged;  /* the points are followed by each input channel's largest magnitude */
} winograd_layout;

typedef struct {
    int lanes, column_axis, depth_axis;
} fixed_layout;

/* As in oneDNN, the inner blocks form a dense tile, the last block varying fastest, and
 * strides[axis] is the distance between tiles along the axis, in elements. Plain data: copy it. */
struct drupe_md {
    md_kind kind;
    drupe_dtype dtype;
    int ndims, block_count;
    int64_t dims[DRUPE_MAX_DIMS];
    int64_t padded_dims[DRUPE_MAX_DIMS]; /* rounded up to whole blocks */
    int64_t strides[DRUPE_MAX_DIMS];
    struct {
        int axis;
        int64_t size;
    } blocks[DRUPE_MAX_DIMS];
    union { /* by the kind; with these there are no blocks, nor strides within a matrix */
        winograd_layout winograd;
        fixed_layout fixed;
    };
    int64_t size; /* bytes */
    char tag[24]; /* the format as it was given, or "". md_format checks it before use */
};

/* No dim, stride, padding or dilation exceeds the first, and no tensor's bytes or count of
 * elements the second, so that sums and products of a few of them fit 64 bits. */
#define MAX_EXTENT ((int64_t)1 << 40)
#define MAX_BYTES ((int64_t)1 << 46)

static inline bool md_is_opaque(const drupe_md *md) { return md->kind > MD_STRIDED; }

/* These check their arguments. `name` is what an error calls the tensor. */
drupe_status md_init(drupe_md *md, const char *name, int ndims, const int64_t *dims,
                     drupe_dtype dtype, const char *format);
drupe_status md_init_strided(drupe_md *md, const char *name, int ndims, const int64_t *dims,
                             drupe_dtype dtype, const int64_t *strides);

/* For whatever computes with kernels, none of which takes i64. */
drupe_status refuse_i64(drupe_dtype dtype, const char *name);

/* Whether dims, dtype and size agree and every element lies at the same offset. */
bool md_equal(const drupe_md *a, const drupe_md *b);

/* Whether `md` equals the descriptor of its dims in the tag `format`. */
bool md_matches(const drupe_md *md, const char *format);

/* Whether two elements share an address. Strides too tangled to decide quickly count as yes. */
bool md_overlaps_itself(const drupe_md *md);

/* Whether two tensors share a byte, on the same terms. Slices that interleave do not. */
bool md_buffers_overlap(const drupe_md *a, const void *a_data, const drupe_md *b,
                        const void *b_data);

int64_t md_element_count(const drupe_md *md);

/* What `index` along `axis` adds to an element's offset, in elements. */
int64_t md_axis_offset(const drupe_md *md, int axis, int64_t index);

/* An index along an axis is a number in a mixed radix: a digit for each of the axis's blocks,
 * the fastest first, and one for the tile, which has no upper bound. */
typedef struct {
    int64_t radix, stride;
} digit;

enum { MAX_DIGITS = DRUPE_MAX_DIMS + 1 };

/* Returns their count. Blocks of 1 are left out, and digits that continue one another merged. */
int md_axis_digits(const drupe_md *md, int axis, digit digits[MAX_DIGITS]);

/* Reads a tag into md's blocks and `order`, its md->ndims axes from the outermost in. */
drupe_status parse_tag(const char *tag, const char *name, drupe_md *md, int *order);

/* Completes a descriptor that has its dims and blocks: dense tiles, in that order of axes. */
drupe_status md_lay_out(drupe_md *md, const char *name, const int *order);

/* A tag that gives this layout, or "any", "strided" or the name of an opaque one. */
void md_format(const drupe_md *md, text *out);

/* Such as "f32 (1, 8, 4, 4) nhwc", for messages. */
void md_describe(const drupe_md *md, text *out);
