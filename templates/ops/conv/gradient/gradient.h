/* The loop nest of backward weights: a GEMM whose rows are taps and input channels, whose columns
 * are output channels, and which reduces over pixels.
 *
 * The pixels are dealt into shares that depend on the shape alone. Each share has a sum of its own,
 * and these are added in order, so the bits do not depend on the threads. */
#pragma once
#include "ops/conv/staging.h"

typedef struct {
    conv_view view; /* its dst is diff_dst, and its weights are diff_weights */
    bool swapped;   /* src and diff_dst have changed places, and the gradient is transposed */
    bool bias, accumulate;
    int vectors;                      /* a panel's width */
    int64_t slab_vectors, slab_depth; /* the part of the gradient that is summed at a time */
    int64_t box_pixels;
    pixel_box box; /* the largest */
    bool strips;   /* a depthwise whose rows suit the strip kernels */
    cut_style cut;
    input_plan src, diff_dst;
    bool fetches; /* the inputs are too large to be in L2 already */
    int shares;
    bool in_place; /* the first share's sum is diff_weights itself */
    drupe_md sum;  /* the layout of a share's sum */
    int64_t sum_bytes, bias_bytes;
} gradient_plan;

/* Returns how many plans it takes: a swapped plan has no vectors of diff_dst to sum, so a second
 * one makes the bias's gradient. */
enum { MOST_GRADIENT_PLANS = 2 };
int gradient_plans_init(gradient_plan *plans, const conv_problem *problem, bool accumulate);

/* A plan for the bias's gradient alone. */
void gradient_plan_bias(gradient_plan *plan, const conv_problem *problem, bool accumulate);

/* A grid of threads. */
typedef struct {
    int share_parts, vector_parts, depth_parts;
} gradient_split;

gradient_split gradient_share(const gradient_plan *plan);

static inline int gradient_parts(gradient_split split) {
    return split.share_parts * split.vector_parts * split.depth_parts;
}

/* Bytes for each thread, and for the shares' sums. */
int64_t gradient_thread_scratch(const gradient_plan *plan);
int64_t gradient_sums_scratch(const gradient_plan *plan);

/* Where a share's sums go, and whether the weights' hold nothing yet. */
typedef struct {
    char *weights, *bias;
    bool fresh;
} share_sums;

/* Some vectors and some of the depth, over one share of the pixels. */
void gradient_add_share(const gradient_plan *plan, void *const *data, int share, range vectors,
                        range depth, share_sums sums, scratch_area scratch);

/* A row of a panel. Multiplying by it turns the GEMM into a plain sum. */
extern const float ONES[GEMM_MAX_VECTORS * LINE];

/* Adds some vectors of `count` arrays, `stride` bytes apart, to `total`, in order. */
void gradient_add_arrays(const backend *kernels, char *total, const char *arrays, int64_t count,
                         int64_t stride, range vectors);

drupe_status gradient_run(const gradient_plan *plans, int count, void *const *data);

/* The bytes that gradient_run takes. */
int64_t gradient_scratch(const gradient_plan *plans, int count);

/* Runs one plan on the calling thread, with the scratch for its sums and for one thread. */
void gradient_run_alone(const gradient_plan *plan, void *const *data, char *scratch);

void gradient_explain(const gradient_plan *plan, text *out);
