#include "ops/rnn/weights.h"

#include <string.h>

#include "ops/rnn/product.h"
#include "tensor/copy.h"

/* Strips that are multiplied at once: one of each gate, or neighbours in one gate. */
typedef struct {
    range gates, strips;
} panel;

static bool spans_gates(const weights_plan *plan) { return plan->gates > 1 && !plan->transposed; }

static int64_t strip_size(const weights_plan *plan) { return plan->depth * STRIP; }

static int64_t panel_strips(panel at) { return size_of(at.gates) * size_of(at.strips); }

/* Takes the next panel's strips from either end of those that are left. */
static range take_strips(const weights_plan *plan, range *left, bool backwards) {
    int64_t width = spans_gates(plan) ? 1 : even_piece(size_of(*left), PANEL);
    if (backwards) return left->end -= width, (range){left->end, left->end + width};
    return left->begin += width, (range){left->begin - width, left->begin};
}

static float *panel_data(const weights *w, panel at) {
    const weights_plan *plan = w->plan;
    if (plan->home == PER_PANEL) return w->strips;
    int64_t strip = spans_gates(plan) ? at.strips.begin * GATES
                                      : at.gates.begin * strip_count(plan) + at.strips.begin;
    return w->strips + strip * strip_size(plan);
}

/* Copies rows `depth` of a panel from the caller's tensor, or back to it. */
static void move_panel(const weights *w, panel at, range depth, bool back) {
    const weights_plan *plan = w->plan;
    const execution *run = w->us->run;
    const drupe_md *md = run->plan->md[plan->arg];
    int last = md->ndims - 1, along = plan->transposed ? last : 2;
    int across = plan->transposed ? 2 : last;
    int64_t origin[5] = {w->layer, w->us->direction, 0, at.gates.begin};
    int64_t extent[5] = {1, 1, 0, size_of(at.gates)};
    origin[along] = depth.begin, extent[along] = size_of(depth);
    origin[across] = at.strips.begin * STRIP;
    extent[across] = min64(at.strips.end * STRIP, plan->columns) - origin[across];

    const backend *kernels = run->plan->base.backend;
    float *tensor = run->data[plan->arg], *strips = panel_data(w, at) + depth.begin * STRIP;
    if (back) {
        copy_box(kernels, extent, &plan->strips, strips, NULL, md, tensor, origin);
        return;
    }
    if (extent[across] % STRIP) /* so that the workspace's padding is the same in every run */
        for (int64_t s = size_of(at.strips) - 1; s < panel_strips(at); s++)
            memset(strips + s * strip_size(plan), 0, size_of(depth) * CACHE_LINE);
    copy_box(kernels, extent, md, tensor, origin, &plan->strips, strips, NULL);
}

/* The gates of a panel: all at once, or one after the other. */
static range first_gates(const weights_plan *plan) {
    return (range){0, spans_gates(plan) ? GATES : 1};
}

static range next_gates(range gates) { return (range){gates.end, gates.end + 1}; }

weights weights_of(const crew *us, const weights_plan *plan, int64_t layer) {
    const execution *run = us->run;
    weights w = {us, plan, layer, NULL};
    if (!plan->gates) return w;
    if (plan->home == IN_PLACE)
        w.strips = (float *)run->data[plan->arg] + layer * plan->strips.strides[0] +
                   us->direction * plan->strips.strides[1];
    else if (plan->home == KEPT) w.strips = region_at(run->scratch, plan->kept, us->stack, layer);
    else w.strips = own_scratch(us);
    return w;
}

void keep_weights(const weights *w) {
    const weights_plan *plan = w->plan;
    if (plan->home != KEPT) return;
    for (range left = my_part(w->us, strip_count(plan)); size_of(left);) {
        panel at = {first_gates(plan), take_strips(plan, &left, false)};
        for (; at.gates.begin < plan->gates; at.gates = next_gates(at.gates))
            move_panel(w, at, (range){0, plan->depth}, false);
    }
}

static const float *ready_panel(const weights *w, panel at) {
    if (w->plan->home == PER_PANEL) move_panel(w, at, (range){0, w->plan->depth}, false);
    return panel_data(w, at);
}

const float *gates_panel(const weights *w, int64_t strip) {
    return ready_panel(w, (panel){first_gates(w->plan), {strip, strip + 1}});
}

/* The panel to fetch while `at` is multiplied, or NULL. Few rows leave no time for that. */
static const float *panel_after(const weights *w, const sweep *pass, panel at) {
    range left = pass->strips;
    if (w->plan->home == PER_PANEL || pass->rows <= GEMV_ROWS) return NULL;
    if (at.gates.end < w->plan->gates)
        return panel_data(w, (panel){next_gates(at.gates), at.strips});
    if (!size_of(left)) return NULL;
    range strips = take_strips(w->plan, &left, pass->backwards);
    return panel_data(w, (panel){first_gates(w->plan), strips});
}

static void multiply_panel(const weights *w, const sweep *pass, panel at) {
    const weights_plan *plan = w->plan;
    const lstm *p = w->us->run->plan;
    multiply(p->base.backend,
             &(product){
                 .rows = pass->rows,
                 .depth = plan->depth,
                 .strips = panel_strips(at),
                 .a = pass->a.data + at.gates.begin * p->gate,
                 .a_row = pass->a.row,
                 .a_step = 1,
                 .b = ready_panel(w, at),
                 .b_row = STRIP,
                 .b_strip = strip_size(plan),
                 .c = pass->c.data + at.strips.begin * STRIP,
                 .c_row = pass->c.row,
                 .c_strip = spans_gates(plan) ? p->gate : STRIP,
                 .bias = pass->bias ? pass->bias + at.strips.begin * GATES * STRIP : NULL,
                 .add = pass->add || at.gates.begin > 0,
                 .ahead = panel_after(w, pass, at),
             });
}

range sweep_on(const weights *w, sweep *pass, int64_t most) {
    const weights_plan *plan = w->plan;
    range before = pass->strips, *left = &pass->strips;
    while (pass->rows && size_of(*left) && size_of(before) - size_of(*left) < most) {
        panel at = {first_gates(plan), take_strips(plan, left, pass->backwards)};
        for (; at.gates.begin < plan->gates; at.gates = next_gates(at.gates))
            multiply_panel(w, pass, at);
    }
    return pass->backwards ? (range){left->end, before.end} : (range){before.begin, left->begin};
}

void sweep_whole(const weights *w, sweep pass, grid mine) {
    range rows = my_rows(mine, pass.rows);
    pass.a = from_row(pass.a, rows.begin);
    pass.c = from_row(pass.c, rows.begin);
    pass.rows = size_of(rows);
    pass.strips = mine.strips;
    sweep_on(w, &pass, INT64_MAX);
}

/* ---- Gradients ---- */

/* Copies a box of floats, given each side's strides. */
static void copy_strided(const backend *kernels, const int64_t extent[3], const float *from,
                         const int64_t from_strides[3], float *to, const int64_t to_strides[3]) {
    drupe_md source = {.ndims = 3}, into = {.ndims = 3};
    memcpy(source.strides, from_strides, 3 * sizeof *from_strides);
    memcpy(into.strides, to_strides, 3 * sizeof *to_strides);
    copy_box(kernels, extent, &source, from, NULL, &into, to, NULL);
}

/* Adds inputs' x diffs to the rows `depth` of some strips. Both operands are read down their
 * columns, so unless the product is small they are first copied to lie that way. */
static void add_gradient_block(const weights *gradient, matrix inputs, matrix diffs, int64_t rows,
                               range depth, range left, bool first, bool last) {
    const weights_plan *plan = gradient->plan;
    const lstm *p = gradient->us->run->plan;
    const backend *kernels = p->base.backend;
    bool copied = plan->home != IN_PLACE, large = rows >= 32 && size_of(depth) >= 96;
    float *b_copy = own_scratch(gradient->us) + p->panel_size;
    float *a_copy = b_copy + PANEL * STRIP * rows;
    product sum = {
        .rows = size_of(depth),
        .depth = rows,
        .add = !first || p->accumulate,
        .a = inputs.data + depth.begin,
        .a_row = 1,
        .a_step = inputs.row,
        .c_row = STRIP,
        .c_strip = strip_size(plan),
    };
    if (large) {
        copy_strided(kernels, (int64_t[]){1, rows, sum.rows}, sum.a, (int64_t[]){0, inputs.row, 1},
                     a_copy, (int64_t[]){0, 1, row_of(rows)});
        sum.a = a_copy, sum.a_row = row_of(rows), sum.a_step = 1;
    }
    while (size_of(left)) {
        panel at = {first_gates(plan), take_strips(plan, &left, false)};
        sum.strips = panel_strips(at);
        sum.b = diffs.data + at.strips.begin * STRIP;
        sum.b_row = diffs.row, sum.b_strip = spans_gates(plan) ? p->gate : STRIP;
        if (large) {
            copy_strided(kernels, (int64_t[]){sum.strips, rows, STRIP}, sum.b,
                         (int64_t[]){sum.b_strip, sum.b_row, 1}, b_copy,
                         (int64_t[]){rows * STRIP, STRIP, 1});
            sum.b = b_copy, sum.b_row = STRIP, sum.b_strip = rows * STRIP;
        }
        sum.c = panel_data(gradient, at) + depth.begin * STRIP;
        bool has_next = plan->home != PER_PANEL && size_of(left);
        sum.ahead = has_next ? sum.c + sum.strips * sum.c_strip : NULL;
        if (copied && first && sum.add) move_panel(gradient, at, depth, false);
        multiply(kernels, &sum);
        if (copied && last) move_panel(gradient, at, depth, true);
    }
}

void add_gradient(const weights *gradient, matrix inputs, matrix diffs, int64_t rows, bool first,
                  bool last) {
    grid mine = grid_for(gradient->us, gradient->plan->depth, gradient->plan->columns);
    int64_t pieces = max64(div_up(rows, GRADIENT_ROWS), 1);
    int64_t block = even_piece(size_of(mine.rows), gradient->us->run->plan->gradient_depth);
    for (int64_t piece = 0; piece < pieces; piece++) {
        range some = balance211(rows, pieces, piece);
        for (int64_t k = mine.rows.begin; k < mine.rows.end; k += block)
            add_gradient_block(gradient, from_row(inputs, some.begin), from_row(diffs, some.begin),
                               size_of(some), (range){k, min64(k + block, mine.rows.end)},
                               mine.strips, first && piece == 0, last && piece == pieces - 1);
    }
}
