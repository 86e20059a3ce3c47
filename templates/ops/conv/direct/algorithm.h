/* The ways to compute a sweep. A new one is a file that defines a sweep_algorithm, a bit of
 * drupe_allow, and a line in choice.c's table. */
#pragma once
#include "ops/conv/direct/sweeper.h"
#include "ops/conv/explain.h"

/* A range of the depth's steps, as equal runs of channels. */
typedef struct {
    range depth;
    int64_t runs, run_length;
} chunk;

struct sweep_algorithm {
    drupe_allow permission;
    /* Whether it can take the view's channels and taps, whatever the sizes. NULL takes all. */
    bool (*fits)(const conv_view *view);
    /* Completes the plan of a view that fits or, if it does not suit, returns false. */
    bool (*plan)(sweep_plan *plan);
    /* Describes the loops of a thread that keeps so many vectors of packed weights. */
    void (*explain)(const sweep_plan *plan, int64_t kept_vectors, text *out);

    /* Only for an algorithm with a loop nest of its own. It also splits and explains its
     * threads. */
    drupe_status (*run)(const sweep_call *call);

    /* For algorithms on the sweep's nest. `open` takes the algorithm's own scratch, or is NULL. */
    void (*open)(sweeper *s, scratch_area *scratch);
    void (*sweep_box)(sweeper *s, range vectors);
    /* What sweep_slabs calls: for each panel and chunk, whose sums go to `c`, and after a slab. */
    void (*multiply)(sweeper *s, const panel *part, const chunk *reduced, char *c);
    void (*end_slab)(sweeper *s, const panel *slab);
};

extern const sweep_algorithm BY_DOTS;        /* a 1x1 with input channels in the vectors */
extern const sweep_algorithm BY_FIXED_POINT; /* for rounded weights, which suit no other */
extern const sweep_algorithm BY_PAIRS;       /* the paired product, for a 1x1 */
extern const sweep_algorithm BY_PLANES;      /* a channels-first 1x1, with pixels in the vectors */
extern const sweep_algorithm BY_ROWS;        /* short sums: all panels for a few pixels at a time */
extern const sweep_algorithm BY_STRIPS;      /* depthwise rows */
extern const sweep_algorithm BY_TAPS;        /* few output channels, with taps in the vectors */
extern const sweep_algorithm BY_TILES;       /* the batch-reduce GEMM, which suits everything */

/* For weights of 8 or 16 bits. */
extern const sweep_algorithm BF16_BY_STRIPS;    /* depthwise rows, read and written in place */
extern const sweep_algorithm NARROW_BY_LANES;   /* depthwise */
extern const sweep_algorithm NARROW_BY_SQUARES; /* Winograd's F(2x2, 3x3), on integers */
extern const sweep_algorithm NARROW_BY_TILES;   /* which suits everything */

/* Steps of planning for the nest, in their order */

/* Decides whether the kernels write dst itself, and what of the epilogue they do. */
void route_dst(sweep_plan *plan, bool takes_addend);

/* Whether dst is so large, and so laid out, that stores should go past the caches. */
bool should_stream(const sweep_plan *plan);

/* Chooses the GEMM's kind and width, and whether it streams. */
void choose_panels(sweep_plan *plan);

bool src_works_in_place(const conv_view *view);

/* The size of the packed weights for that many vectors and input channels. */
int64_t weights_bytes(const conv_view *view, int64_t vectors, int64_t depth);

/* Plans the box, src's route and the slabs, once the blocking is chosen. A box has at least
 * `least_pixels`, whatever a tuning says. */
void complete_nest(sweep_plan *plan, bool stages_src, int64_t least_pixels);

/* All of those steps, for an algorithm that goes on with sweep_blocks_of_rows. False if dst cannot
 * be written in place. */
bool plan_blocks_of_rows(sweep_plan *plan);

/* Steps of running it */

/* Multiplies the box by the sweeper's `panels`, a block of rows at a time. */
void sweep_blocks_of_rows(sweeper *s, const gemm_kind *kind, gemm_b weights);

/* The usual `sweep_box`: slabs, chunks of the depth, panels. */
void sweep_slabs(sweeper *s, range vectors);

/* The operands and ends of a panel of f32 or i32, of which piece_product fills in the rest. */
void panel_product(sweeper *s, const panel *part, const chunk *reduced, char *c,
                   gemm_product *whole);

/* The `end_slab` for f32 and i32: applies the post-ops to a staged slab, and copies it to dst. */
void unstage_slab(sweeper *s, const panel *slab);

/* The first slab and the first panel of `vectors`. Only a slab of raw sums may span matrices. */
panel first_slab(const sweep_plan *plan, range vectors);
panel next_panel(const sweep_plan *plan, range vectors);

/* From one vector of the weights to the next, in bytes. */
static inline int64_t vector_of_weights(const sweeper *s) {
    return ELEMENT *
           (s->packed.block_count ? s->packed.strides[COLUMN_AXIS] : s->plan->view.channels.lanes);
}

/* Applies the epilogue's other steps to some channels of a box of dst, where they lie. */
void finish_in_place(const sweeper *s, const pixel_box *box, range channels);

/* The product for one piece and chunk, from the panel's. False if it has nothing to do. */
bool piece_product(const sweeper *s, const piece_tables *p, const gemm_product *whole,
                   const chunk *reduced, gemm_product *product);

/* Steps of explaining it, from the outer loops inward */

/* Describes the problem and the loop over boxes. Returns the shape of the first tile. */
tile_shape explain_boxes(const sweep_plan *plan, text *out);
void explain_slabs(const sweep_plan *plan, text *out);

/* The loops over panels and over each `unit` of a tile's rows, and the sizes of what they hold. */
void explain_panels(const sweep_plan *plan, int64_t kept_vectors, tile_shape tile, const char *unit,
                    text *out);

/* A tile's GEMM, and the epilogue. */
void explain_product(const sweep_plan *plan, tile_shape tile, text *out);

/* Calls the four above. */
void explain_tiles(const sweep_plan *plan, int64_t kept_vectors, text *out);
