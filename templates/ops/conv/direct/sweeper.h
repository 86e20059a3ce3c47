/* One thread's part of a sweep. */
#pragma once
#include "gemm/paired.h"
#include "ops/conv/direct/sweep.h"

/* Under a cut by tap, a piece of the whole box comes before the others, and one after them. */
typedef enum { WHOLE_SUMS, OPENS_SUMS, ADDS_TO_SUMS, CLOSES_SUMS } piece_role;

/* What a piece's kernel calls share. */
struct piece_tables {
    piece_role role;
    int64_t pixels, taps;
    lattice a, c;                           /* its pixels in src and in what is written */
    const int64_t *a_rows, *c_rows, *batch; /* rows count from the lattices' first */
    int64_t joined_taps, a_k, b_k; /* taps that follow each other in memory are one reduction */
    segment phase;                 /* for strips */
};

/* What only the algorithms for weights of 8 or 16 bits use. */
typedef struct {
    int zero_point;       /* of src, as the kernels see it */
    int64_t first_matrix; /* in the stage */
    char *gathered_src, *gathered_addend;
    char *plain, *unwidened; /* a panel of weights before packing, and before widening */
    char *zero_points;
    uint32_t *tap_sums;
    uint32_t *columns;                  /* of a depthwise's kernels, for u8_depthwise */
    char *input_points, *outputs;       /* Winograd's */
    int64_t *corners, *a_rows, *c_rows; /* tables of an algorithm's own */
    int64_t listed_pitch;               /* what `c_rows` was listed for, by finish_in_tiles */
    bool is_finished;                   /* finish_in_tiles has written this slab to dst */
} narrow_scratch;

/* What only the fixed-point product uses. */
typedef struct {
    char *rounded;        /* the box's rows */
    int64_t matrix;       /* the group that they belong to, or -1 */
    int64_t *rows, *taps; /* the rows' offsets, and room for those of a piece's taps */
} fixed_scratch;

typedef struct {
    const sweep_plan *plan;

    /* The tensors, which the caller sets after sweep_open: src.tensor, and these. */
    input src;
    const char *weights;
    char *dst;

    void *const *data;

    drupe_md packed; /* the layout in which the kernels read weights, counted in ELEMENTs */
    int64_t kept_vectors;
    range kept; /* the vectors that an earlier box has visited */
    char *pack, *stage, *regrouped, *post_scratch;

    pixel_box box;
    range later;  /* the thread's pixels after this box */
    addressing c; /* of what the kernels write */
    segment *segments;
    piece_tables *pieces;
    int64_t piece_count, *a_rows, *c_rows, *batch;
    const piece_tables *work, *work_end; /* this box's: `pieces`, or the plan's */

    gemm_panel *panels; /* of the vectors `listed` */
    int64_t panel_count;
    range listed, listed_channels;

    paired_operands paired;
    range paired_depth; /* the input channels that `paired` holds */

    fetch_list ahead;
    bool fetches_weights;   /* the weights are not in L2 yet, or any more */
    int activation_regions; /* how many of `ahead`'s regions are not weights */
    int64_t activations_step;

    narrow_scratch narrow;
    fixed_scratch fixed;
} sweeper;

/* Lays out a thread's scratch. `data` is NULL if that only counts it. */
void sweep_open(sweeper *s, const sweep_plan *plan, int64_t kept_vectors, void *const *data,
                scratch_area *scratch);
int64_t sweep_scratch(const sweep_plan *plan, int64_t kept_vectors);

/* Computes those pixels and vectors. With strips, the pixels keep to strip_granule. */
void sweep_range(sweeper *s, range pixels, range vectors);

/* Paces the fetching of the `bytes` that s->ahead lists, to end with that much work. */
void pace_activations(sweeper *s, int64_t bytes, int64_t pixels, int64_t vectors);

/* Points the sweeper at a call's tensors. */
void sweep_point(sweeper *s, sweep_args args, void *const *data);

/* The steps of sweep_range */

/* Makes the box's tables of offsets. */
void enter_box(sweeper *s, const pixel_box *box);

/* Makes those tables at planning, if dst is one box and they are small. */
void keep_tables(sweep_plan *plan);

/* Lists the next box's src and dst, for the kernels to prefetch during this box. */
void prefetch_next_box(sweeper *s, range vectors);

/* Lists the next panel's weights, for the kernels to prefetch during `depth` steps. */
void prefetch_weights(sweeper *s, const panel *next, range next_depth, int64_t depth);

/* The channels of a staged pixel of dst; regrouped if `group` > 1. */
staged_pixel dst_stage_pixel(const sweep_plan *plan, int64_t group);
