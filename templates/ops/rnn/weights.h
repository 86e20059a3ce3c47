/* Products with a layer's weights, and their gradients, in whatever layout the caller has them.
 *
 * The kernels read strips: 16 columns by the whole depth, dense. In the layout chosen for "any" the
 * four gates' strips of the same 16 cells lie side by side, and are one panel. The backward pass
 * needs strips of the transpose, of which a panel is up to four neighbours of one gate. */
#pragma once
#include "ops/rnn/crew.h"

typedef struct {
    const crew *us;
    const weights_plan *plan;
    int64_t layer;
    float *strips; /* at their home */
} weights;

weights weights_of(const crew *us, const weights_plan *plan, int64_t layer);

/* Copies this thread's part of weights that are KEPT. The crew must meet before it uses them. */
void keep_weights(const weights *w);

/* The four gates' strips of those 16 cells, of weights that are not transposed. */
const float *gates_panel(const weights *w, int64_t strip);

/* A thread's pass over its strips of some weights. */
typedef struct {
    matrix a, c; /* the gates are in `c`, or in `a` if the weights are transposed */
    int64_t rows;
    range strips;      /* of each gate */
    bool backwards;    /* the last strip first */
    bool add;          /* to what c holds */
    const float *bias; /* ordered as the strips are; or NULL */
} sweep;

/* Computes c (+)= a x weights for up to `most` more strips, and returns which: none at the end. */
range sweep_on(const weights *w, sweep *pass, int64_t most);

/* Does this thread's share of the whole pass. */
void sweep_whole(const weights *w, sweep pass, grid mine);

/* Adds this thread's share of inputs' x diffs, over `rows` rows, to a gradient. The first and the
 * last of a call's contributions say so. */
void add_gradient(const weights *gradient, matrix inputs, matrix diffs, int64_t rows, bool first,
                  bool last);
