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
    char *gathered_src, *spill;
    char *plain, *unwidened; /* weights, on their way to the sweeper's `pack` */
    char *zero_points;
    uint32_t *tap_sums;
    uint32_t *columns;                  /* of a depthwise's kernels, for u8_depthwise */
    char *input_points, *outputs;       /* Winograd's */
    int64_t *corners, *a_rows, *c_rows; /* tables of an algorithm's own */
    int64_t listed_pitch;               /* of `c_rows`, for finish_in_tiles */
    bool is_finished;                   /* the slab, by that */
} narrow_scratch;

/* What only the fixed-point product uses. */
typedef struct {
    char *rounded;        /* the box's rows */
    int64_t matrix;       /* whose they are, or -1 */
    int64_t *rows, *taps; /* their offsets, and room for those of a piece's taps */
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
    range later;  /* the pixels that come after it */
    addressing c; /* of what the kernels write */
    segment *segments;
    piece_tables *pieces;
    int64_t piece_count, *a_rows, *c_rows, *batch;
    const piece_tables *work, *work_end; /* the box's pieces: those, or the plan's */

    gemm_panel *panels; /* of the vectors `listed` */
    int64_t panel_count;
    range listed, listed_channels;

    paired_operands paired;
    range paired_depth; /* the box's channels that it holds */

    fetch_list ahead;
    bool fetches_weights;   /* they are not in L2 yet, or any more */
    int activation_regions; /* the list's first; the next panel's weights come on top */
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

/* Points it at other tensors. */
void sweep_point(sweeper *s, sweep_args args, void *const *data);

/* The steps of sweep_range */

/* Makes the box's tables of offsets. */
void enter_box(sweeper *s, const pixel_box *box);

/* Makes them beforehand, if dst is one box and they are small. */
void keep_tables(sweep_plan *plan);

/* Has the next box fetched during this one. */
void foresee_box(sweeper *s, range vectors);

/* Has the weights of the panel after this one fetched during `depth` steps. */
void foresee_weights(sweeper *s, const panel *next, range next_depth, int64_t depth);

/* The channels of a staged pixel of dst; regrouped if `group` > 1. */
staged_pixel dst_stage_pixel(const sweep_plan *plan, int64_t group);
