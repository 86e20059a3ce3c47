/* The loop nest of forward and of backward data, for all dtypes: a sweep over the output, a box of
 * pixels by a panel of channels at a time, each a batch-reduce GEMM whose batch is the kernel's
 * taps. From the outer loops inward:
 *
 *   box    output pixels whose inputs stay cached while all channels are computed
 *   slab   output channels whose sums are unfinished at once
 *   chunk  input channels (the depth) that one call of the GEMM sums
 *   panel  output channels of one call: a few vectors
 *   piece  those of a box's pixels that see the same taps, the others being padding
 *   tile   a piece's pixels that one kernel keeps in registers
 *
 * A stage is a copy in scratch of a box of src or dst, for a layout that the kernels cannot use. */
#pragma once
#include "ops/conv/epilogue.h"
#include "ops/conv/staging.h"
#include "target/tuning.h"

typedef struct {
    int vectors;      /* a panel's width */
    int64_t pixels;   /* in a box */
    int64_t channels; /* steps of the depth that are reduced at a time */
} conv_blocking;

typedef enum {
    DST_IN_PLACE,  /* the kernels write the tensor */
    DST_STAGED,    /* they write scratch, which is copied out */
    DST_FROM_SUMS, /* they leave raw sums in scratch, for the kind's finish_sums */
} dst_route;

/* What only the algorithms for weights of 8 or 16 bits plan. */
typedef struct {
    int64_t
        staged_padding[PIXEL_AXES]; /* before the first real input; the axes count it as input */
    int64_t matrix_bytes;           /* in a staged pixel */
    int64_t merged;                 /* groups that share a matrix, along its diagonal */
    int64_t flat_taps; /* of a row, which count as more depth where src has few channels; or 1 */
    int64_t taps;      /* that remain besides `flat_taps` */
    bool widens, compensates;    /* weights are widened; their sums cancel src's zero point */
    bool keeps_weights;          /* prepared panels serve the later boxes too */
    bool finishes_in_tiles;      /* where a kernel can, the sums never leave its registers */
    const post_step *round_trip; /* leading quantise, clip and dequantise steps, or NULL */
} narrow_plan;

typedef struct piece_tables piece_tables;
typedef struct sweep_algorithm sweep_algorithm;

/* A plan depends on the shape and the caches, never on the threads, so each sum has one order. */
typedef struct {
    /* The caller sets these. */
    drupe_primitive *owner;
    conv_view view;
    epilogue epilogue;
    drupe_narrow_options types; /* may be left zero for f32 */
    tuning tuned;               /* overrides the blocking; may be left zero */
    bool in_parts; /* sweep_range runs it, on a band of rows or on one product of a batch */

    const sweep_algorithm *algorithm;
    int64_t steps; /* of the reduction, for each tap: the depth, unless a step has several terms */
    int64_t products; /* for each step of a pixel: the taps, or fewer by Winograd's algorithm */
    conv_blocking blocking;
    pixel_box box; /* the largest */
    input_plan src;
    int64_t run;     /* neighbouring channels of src that are one stride apart */
    bool in_phases;  /* rows are cut into phases, for the strip kernels, and not at their edges */
    bool in_squares; /* boxes are pairs of rows, for Winograd's 2x2 tiles, and have no pieces */
    cut_style cut;   /* by tap, a piece adds one tap's products to dst */
    bool packs_weights; /* weights are copied to scratch, a panel at a time */
    int64_t
        block_rows; /* of a box that go through all panels at a time, or 0: all, panel by panel */
    dst_route route;
    addressing dst;       /* if in place */
    int64_t slab_vectors; /* whose sums are unfinished at once */
    bool weights_stay;    /* the weights stay in L2 from box to box */
    bool fetches_boxes;   /* src and dst are so large that the next box is prefetched */
    bool streams;         /* dst is too large to stay cached */

    /* If dst is one small box, making its tables would take as long as computing it. So they are
     * made once, in the owner's memory. */
    const piece_tables *pieces;
    int64_t piece_count;
    int64_t scratch; /* bytes of a thread that keeps no weights, once they are counted */

    narrow_plan narrow;
} sweep_plan;

/* The drupe_allow bits of the algorithms that can run the view at some size. */
unsigned sweep_algorithms(const conv_view *view);

/* Completes a plan, with the first allowed algorithm that suits it. */
drupe_status sweep_plan_init(sweep_plan *plan);

/* The most arguments that a forward pass has, besides those of its post-ops. */
static inline int sweep_arg_count(const conv_problem *problem) {
    enum { NARROW_ARGS = 4 }; /* which narrow_accept adds */
    return 4 + (is_narrow(problem) ? NARROW_ARGS : 0);
}

/* Plans a primitive's whole pass, and gives it the arguments that only 8-bit layers have. The
 * plan's epilogue must be set. `transposed` is as in view_problem. */
drupe_status sweep_plan_pass(sweep_plan *plan, drupe_primitive *owner, const conv_problem *problem,
                             bool transposed);

double sweep_cycles(const sweep_plan *plan);

/* How many of a thread's `vectors` keep their packed weights from box to box: all, or 0. */
int64_t sweep_keeps(const sweep_plan *plan, int64_t vectors);

typedef struct {
    int src, weights, dst;
} sweep_args;

static const sweep_args FORWARD_ARGS = {DRUPE_ARG_SRC, DRUPE_ARG_WEIGHTS, DRUPE_ARG_DST};

/* Many problems that share a plan made `in_parts`. `move` points the arguments at one of them. */
typedef struct {
    int64_t count;
    void (*move)(const void *context, int64_t index, void *const *first, void **data);
    const void *context;
} sweep_batch;

typedef struct {
    const sweep_plan *plan;
    sweep_args args;
    void *const *data;
    const sweep_batch *batch; /* or NULL. With one, dst's padding is left alone */
} sweep_call;

/* Computes the whole of dst, on all threads. */
drupe_status sweep_run(const sweep_call *call);
void sweep_explain(const sweep_plan *plan, int64_t batch_count, text *out);
