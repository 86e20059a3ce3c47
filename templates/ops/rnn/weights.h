/* Products with a layer's weights, and their gradients, in whatever layout the caller has them.
 *
 * The kernels read blocks: 16 columns by the whole depth, dense. In the layout chosen for "any",
 * all gates' blocks for the same 16 cells lie side by side, and are one panel. A product with only
 * some gates, or with the transpose, takes panels of up to four neighbouring blocks of one gate. */
#pragma once
#include "ops/rnn/crew.h"

typedef struct {
    const crew *us;
    const weights_plan *plan;
    int64_t layer;
    char *packed; /* the layer's packed weights, or the scratch for one panel */
} weights;

weights weights_of(const crew *us, const weights_plan *plan, int64_t layer);

/* Packs this thread's part of weights that are PACKED_ONCE. Others may use it after a barrier. */
void pack_once(const weights *w);

/* The panel of all gates' blocks for one block of cells. The weights must not be transposed. */
const void *gates_panel(const weights *w, int64_t block);

/* A product c (+)= a x weights. `blocks` shrinks as it is computed. */
typedef struct {
    matrix a, c; /* the gates are in `c`, or in `a` if the weights are transposed */
    range gates;
    int64_t rows;
    range blocks;      /* of each gate */
    bool backwards;    /* the last block first */
    bool add;          /* to what c holds */
    const float *bias; /* ordered as the weights' columns are, for all gates; or NULL */
} product_job;

/* Narrows a job to some of its rows, and rounds them to 16 bits if the weights are rounded. */
void take_rows(const weights *w, product_job *job, range rows);

/* Computes whole panels of a job from take_rows, until at least `count` blocks are done, or all.
 * Returns those blocks. */
range multiply_next(const weights *w, product_job *job, int64_t count);

/* Does a thread's share of a job's rows, and of all the blocks. */
void multiply_share(const weights *w, product_job job, share mine);

/* gradient += inputs' x diffs, over `rows` rows. */
typedef struct {
    matrix inputs, diffs;
    range gates;
    int64_t rows;
    bool first, last; /* among a call's additions to those gates' gradient */
} gradient_job;

/* Adds this thread's share of the job to the gradient. */
void add_gradient(const weights *gradient, gradient_job job);
