/* What the sweep's algorithms for weights of 8 or 16 bits share. The kernels leave a slab's sums in
 * scratch, and their kind then finishes them: scaled, rounded and stored. */
#pragma once
#include "gemm/narrow.h"
#include "ops/conv/direct/algorithm.h"

enum { SLAB_VECTORS = GEMM_MAX_VECTORS, SLAB_COLUMNS = SLAB_VECTORS * LINE };

/* The bytes of one pixel's sums in a slab. */
static inline int64_t slab_bytes(const sweep_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    return clamp64(channels->matrices * channels->vectors, 1, SLAB_VECTORS) * channels->lanes *
           ELEMENT;
}

static inline bool has_integer_sums(const sweep_plan *plan) {
    return plan->view.channels.kind.sums == DRUPE_I32;
}

/* ---- plan.c ---- */

/* Checks a problem before its view is folded, and gives the owner the arguments of 8 bits. */
drupe_status narrow_accept(sweep_plan *plan, const conv_problem *problem);

/* The kind for any layer but a depthwise. */
gemm_kind dense_kind(const conv_view *view);

/* The vectors of the best tile for so many rows. */
int choose_panel(const gemm_kind *kind, int64_t rows);

/* Makes the stage hold the padding of axis `j`, so that every output sees every tap. */
void stage_padding(sweep_plan *plan, int j);

/* Plans how src is read, after any stage_padding. A pixel of the stage has `pixel_bytes`. */
void route_src(sweep_plan *plan, bool staged, int64_t pixel_bytes);

/* The most pixels that a box's inputs span. */
double staged_pixels(const sweep_plan *plan);

/* Sets the box to at most `pixels`, or fewer if the inputs that it stages would exceed `bytes`. */
void choose_box(sweep_plan *plan, int64_t pixels, int64_t bytes);

/* Ends the planning, once the blocking is chosen, and appends `name` to the primitive's `impl`. */
void complete_narrow(sweep_plan *plan, const char *name);

/* Takes the scratch that all narrow algorithms need. Up to `channels` of src are staged at a
 * time. */
void open_narrow(sweeper *s, scratch_area *scratch, int64_t channels);

/* Begins a narrow algorithm's explanation. */
void explain_narrow(const sweep_plan *plan, const char *name, text *out);

/* ---- source.c ---- */

/* Whether each pixel's channels are neighbours, and the pixels evenly spaced. */
bool has_channel_rows(const drupe_md *view);

/* The byte that a true zero is made of. Widening takes the zero point off, but VNNI's bytes keep
 * it. */
static inline int zero_byte(const sweeper *s) {
    return s->plan->view.channels.kind.a_size == 1 ? s->narrow.zero_point : 0;
}

/* Has the kind pack `groups` runs of `length` channels, for the window that s->src has entered.
 * Runs are matrix_bytes apart. The padding is written unless it `is_padded`. */
void stage_inputs(sweeper *s, int64_t channel, int64_t groups, int64_t length, bool is_padded);

/* ---- weights.c ---- */

/* Bytes of a step of one vector, and of the steps of a tap, as the kernels read them. */
static inline int64_t step_bytes(const sweep_plan *plan) {
    const gemm_kind *kind = &plan->view.channels.kind;
    return (int64_t)kind->lanes * kind->k_pack * kind->b_size;
}

static inline int64_t tap_bytes(const sweep_plan *plan) {
    bool is_copied = plan->packs_weights || plan->narrow.widens;
    return (is_copied ? plan->blocking.channels : plan->steps) * step_bytes(plan);
}

/* Whether an earlier box has prepared a vector of the weights, and they are kept. */
static inline bool is_prepared(const sweeper *s, int64_t vector) {
    return s->plan->narrow.keeps_weights && vector < s->kept.end;
}

bool weights_lie_packed(const sweep_plan *plan);

/* The layout in which the kernels read the weights, for the sweeper's `packed`. */
drupe_md prepared_layout(const sweep_plan *plan);
void weights_open(sweeper *s, scratch_area *scratch);

/* Packs a panel if need be, and leaves it in its own dtype. `tap` is set to the taps' distance. */
const char *packed_panel(sweeper *s, const panel *part, range steps, int64_t *tap);

/* A panel of weights as the kernels read it. */
typedef struct {
    const char *data;
    const uint32_t *tap_sums; /* [vector][tap][lane] of zero point * weight; or NULL */
} weights_panel;

weights_panel prepare_panel(sweeper *s, const panel *part, range steps);

/* ---- results.c ---- */

void results_plan(sweep_plan *plan);
void results_explain(const sweep_plan *plan, text *out);

/* Turns `sums`, which have a row of slab_bytes for each pixel of the box, into that part of dst. */
void finish_slab(const sweeper *s, const pixel_box *box, const panel *slab, char *sums);

/* Whether the types and the epilogue are those of gemm_finishing. */
bool can_finish_in_tiles(const sweep_plan *plan);

/* Runs the product of a whole box and slab into dst, or returns false if no kernel can. */
bool finish_in_tiles(sweeper *s, const panel *slab, gemm_product *product);
