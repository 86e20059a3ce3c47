/* What the parts of a narrow convolution share: a thread's state, and the methods. */
#pragma once
#include "ops/conv/narrow/narrow.h"

enum { SLAB_VECTORS = GEMM_MAX_VECTORS, SLAB_COLUMNS = SLAB_VECTORS * LINE };

/* Neighbouring vectors whose sums are finished together. Their channels are neighbours too. */
typedef struct {
    range vectors, channels;
} slab;

/* Where inputs lie, in bytes: at first + the sum of index[j] * step[j]. */
typedef struct {
    const char *data;
    int64_t first, step[PIXEL_AXES];
} input_place;

/* The tables of one piece of a box. */
typedef struct {
    lattice a, c;
    int64_t pixels, taps, pairs, joined; /* each pair has `joined` taps */
    const int64_t *a_rows, *c_rows, *batch, *tap_list;
} piece_rows;

typedef struct {
    const narrow_plan *plan;
    void *const *data;
    int zero_point;              /* of src, as the kernels see it */
    const uint32_t *column_sums; /* of the weights, if the caller has them */
    char *stage, *gathered_src, *sums, *spill, *post_scratch;

    char *plain, *packed, *prepared; /* weights, on their way to the kernels */
    char *zero_points;
    uint32_t *tap_sums;
    bool *is_ready; /* for each vector of the weights that are kept */

    char *input_points, *output_points; /* Winograd's */

    input_place inputs; /* of the box */
    segment *segments;
    piece_rows *pieces;
    int64_t piece_count, *a_rows, *c_rows, *batch, *tap_list;
    fetch_list ahead;
} narrow_worker;

struct narrow_method {
    const char *name;
    void (*plan)(narrow_plan *plan);
    void (*open)(narrow_worker *w, scratch_area *scratch); /* takes the method's own scratch */
    void (*run)(narrow_worker *w, range pixels, range vectors);
    double (*cycles)(const narrow_plan *plan); /* for a vector of one pixel's sums */
    void (*explain)(const narrow_plan *plan, text *out);
};

extern const narrow_method narrow_direct, narrow_depthwise, narrow_winograd;

bool winograd16_fits(const conv_problem *problem); /* at some size */
bool winograd16_pays(const narrow_plan *plan);

static inline int64_t slab_bytes(const narrow_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    return clamp64(channels->matrices * channels->vectors, 1, SLAB_VECTORS) * channels->lanes *
           ELEMENT;
}

slab first_slab(const channel_plan *channels, range vectors);

/* ---- plan.c ---- */

/* The vectors of the best tile for so many rows. */
int choose_panel(const gemm_kind *kind, int64_t rows);

/* Makes the stage hold the padding of axis `j`, so that every output sees every tap. */
void stage_padding(narrow_plan *plan, int j);

/* Sets the box to at most `pixels`, or fewer if the inputs that it stages would exceed `bytes`. */
void choose_box(narrow_plan *plan, int64_t pixels, int64_t bytes);

/* ---- source.c ---- */

/* Whether each pixel's channels are neighbours, and the pixels evenly spaced. */
bool has_channel_rows(const drupe_md *view);

/* The most pixels that a box's inputs span. */
double staged_pixels(const narrow_plan *plan);

void source_open(narrow_worker *w, scratch_area *scratch, int64_t channels);

/* Brings `groups` runs of `length` channels into the kernels' form, for a box of inputs. Runs are
 * matrix_bytes apart, and pixels pixel_bytes. The padding is written unless it `is_padded`. */
input_place stage_inputs(narrow_worker *w, const pixel_box *inputs, int64_t channel, int64_t groups,
                         int64_t length, bool is_padded);

/* ---- weights.c ---- */

/* A panel of weights as the kernels read it. Distances are in bytes. */
typedef struct {
    const char *data;
    int64_t vector;
    const uint32_t *tap_sums; /* [vector][tap][lane] of zero point * weight; or NULL */
} weights_panel;

/* Bytes of a step of one vector, and of the steps of a tap, as the kernels read them. */
int64_t step_bytes(const narrow_plan *plan);
int64_t tap_bytes(const narrow_plan *plan);

bool weights_lie_packed(const narrow_plan *plan);
void weights_open(narrow_worker *w, scratch_area *scratch);

/* Packs a panel if need be, and leaves it in its own dtype. `tap` is set to the taps' distance. */
const char *packed_panel(narrow_worker *w, const panel *part, range steps, int64_t *tap);
weights_panel prepare_panel(narrow_worker *w, const panel *part, range steps);

/* Whether some of these vectors of the kept weights are not ready. They then count as ready. */
bool needs_preparing(narrow_worker *w, int64_t first_vector, int64_t count);

/* Adds a chunk of a panel's products to the sums of a box, from `column` of the slab on. */
typedef void (*chunk_product)(narrow_worker *w, const pixel_box *box, const panel *part,
                              range steps, int64_t column);

/* Does that for each chunk of each panel of a slab. Meanwhile the next weights before `last_vector`
 * are fetched, at a pace for a GEMM of `rows` rows over all taps; or not at all, for 0. */
void multiply_slab(narrow_worker *w, const pixel_box *box, const slab *whole, int64_t last_vector,
                   int64_t rows, chunk_product multiply);

/* ---- results.c ---- */

void results_plan(narrow_plan *plan);
void results_open(narrow_worker *w, scratch_area *scratch);
void results_explain(const narrow_plan *plan, text *out);

/* Turns `sums`, which have a row of slab_bytes for each pixel of the box, into that part of dst. */
void finish_slab(narrow_worker *w, const pixel_box *box, const slab *part, char *sums);
