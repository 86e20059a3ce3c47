/* The loop nest of forward and of backward data: a sweep over the output, a box of pixels by a
 * panel of channels at a time, each a batch-reduce GEMM whose batch is the kernel's taps. */
#pragma once
#include "ops/conv/epilogue.h"
#include "ops/conv/staging.h"
#include "target/tuning.h"

typedef struct {
    int vectors;      /* a panel's width */
    int64_t pixels;   /* in a box */
    int64_t channels; /* of the depth, reduced at a time */
} conv_blocking;

typedef enum {
    DST_IN_PLACE, /* the kernels write the tensor */
    DST_STAGED,   /* they write scratch, which is copied out */
} dst_route;

typedef struct piece_tables piece_tables;
typedef struct sweep_algorithm sweep_algorithm;

/* Depends on the shape and the caches, never on the threads: each sum has one order. */
typedef struct {
    /* The caller sets these. */
    drupe_primitive *owner;
    conv_view view;
    epilogue epilogue;
    tuning tuned;  /* overrides the blocking; may be left zero */
    bool in_parts; /* sweep_range runs it, on a band of rows or on one product of a batch */

    const sweep_algorithm *algorithm;
    conv_blocking blocking;
    pixel_box box; /* the largest */
    input_plan src;
    int64_t run;    /* neighbouring channels of src that are one stride apart */
    bool in_phases; /* rows are cut into phases, for the strip kernels, and not at their edges */
    cut_style cut;  /* by tap, a piece adds one tap's products to dst */
    bool packs_weights; /* they are copied to scratch, a panel at a time */
    int64_t
        block_rows; /* of a box that go through all panels at a time, or 0: all, panel by panel */
    dst_route route;
    addressing dst;       /* if in place */
    int64_t slab_vectors; /* whose sums are unfinished at once */
    bool weights_stay;    /* in L2, from box to box */
    bool fetches_boxes;   /* src and dst are too large to arrive in time unasked */
    bool streams;         /* dst is too large to stay cached */

    /* If dst is one small box, making its tables would take as long as computing it. So they are
     * made once, in the owner's memory. */
    const piece_tables *pieces;
    int64_t piece_count;
} sweep_plan;

/* The drupe_allow bits of those that some sizes of the view may take. */
unsigned sweep_algorithms(const conv_view *view);

/* Completes a plan, with the first allowed algorithm that suits it. */
void sweep_plan_init(sweep_plan *plan);

double sweep_cycles(const sweep_plan *plan);

/* For sweep_open: the `kept_vectors` of a thread that visits `vectors` in many boxes. */
int64_t sweep_keeps(const sweep_plan *plan, int64_t vectors);

typedef struct {
    int src, weights, dst;
} sweep_args;

/* The whole of dst, on all threads. */
drupe_status sweep_run(const sweep_plan *plan, sweep_args args, void *const *data);
void sweep_explain(const sweep_plan *plan, text *out);

/* Many problems that share a plan made `in_parts`. `move` points the arguments at one of them. */
typedef struct {
    int64_t count;
    void (*move)(const void *context, int64_t index, void *const *first, void **data);
    const void *context;
} sweep_batch;

/* These leave dst's padding alone. */
drupe_status sweep_run_batch(const sweep_plan *plan, sweep_args args, void *const *data,
                             const sweep_batch *batch);
void sweep_explain_batch(const sweep_plan *plan, int64_t count, text *out);
