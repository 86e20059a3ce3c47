/* Short heads, whose time would go to starting kernels. So each stage takes a bundle of them. */
#include <math.h>
#include <string.h>

#include "ops/attention/attender.h"

/* A matrix for each head of a bundle. Strides are in bytes. */
typedef struct {
    void *data;
    int64_t row, head;
} bundled;

static bundled in_place(const attender *a, int tensor) {
    const head_matrices *m = &a->self->tensors[tensor];
    return (bundled){a->matrices[tensor], m->row, m->heads[a->self->bundle_axis]};
}

/* c = left . b for each head, whose b lie `b_head` apart. */
static void multiply_heads(const attention *self, int64_t heads, bundled left, int64_t terms,
                           gemm_b b, int64_t b_head, bundled c, int64_t columns) {
    const gemm_kind *kind = &self->kind;
    int64_t a_rows[MOST_SHORT], c_rows[MOST_SHORT], lanes = kind->lanes;
    for (int64_t r = 0; r < self->queries; r++) a_rows[r] = r * left.row, c_rows[r] = r * c.row;
    gemm_product product = {self->queries, columns,
                            terms,         .a = {left.data, a_rows, 0, ELEMENT},
                            .b = b,        .c = {c.data, c_rows, 0, lanes * ELEMENT}};
    int64_t vectors = div_up(columns, lanes), most = even_piece(vectors, gemm_widest(kind));
    for (int64_t first = 0; first < vectors; first += most) {
        int count = min64(most, vectors - first);
        int last_lanes = min64(columns - (first + count - 1) * lanes, lanes);
        gemm_panel panels[MOST_BUNDLE];
        for (int64_t h = 0; h < heads; h++)
            panels[h] = (gemm_panel){h * left.head,
                                     h * b_head + first * b.vector,
                                     h * c.head + first * lanes * ELEMENT,
                                     0,
                                     count,
                                     last_lanes,
                                     b.ragged && last_lanes < lanes ? GEMM_MASK_B : 0};
        gemm_multiply_panels(kind, &product, panels, heads);
    }
}

static void advance_heads(attender *a, int64_t heads) {
    for (int t = 0; t < FIRST_OPERAND + a->self->formula.step_count; t++)
        a->matrices[t] += heads * a->self->tensors[t].heads[a->self->bundle_axis];
}

static void apply_to_heads(attender *a, int index, step_output scores) {
    int64_t queries = a->self->queries, heads = scores.rows / queries;
    bundled operand = in_place(a, FIRST_OPERAND + index);
    if (operand.head == queries * operand.row) return attender_apply_step(a, index, 0, 0, scores);
    scores.rows = queries;
    for (int64_t h = 0; h < heads; h++, scores.data += queries * scores.stride) {
        advance_heads(a, h);
        attender_apply_step(a, index, 0, 0, scores);
        advance_heads(a, -h);
    }
}

static void run_bundle(attender *a, int64_t heads) {
    const attention *self = a->self;
    range keys = {0, self->keys};
    step_output scores = {a->scores, heads * self->queries, self->keys, a->score_row};
    bundled weights = {a->scores, a->score_row * ELEMENT, self->queries * a->score_row * ELEMENT};
    loop packing = {heads, in_place(a, KEY).head, self->block * self->depth * ELEMENT};
    multiply_heads(self, heads, in_place(a, QUERY), self->depth,
                   attender_right_operand(a, KEY, keys, a->keys, packing), packing.to, weights,
                   self->keys);
    if (self->formula.scale != 1)
        step_apply_eltwise(a->kernels, DRUPE_ELTWISE_LINEAR, self->formula.scale, 0, scores);
    for (int i = 0; i < self->formula.step_count; i++) apply_to_heads(a, i, scores);
    attender_exponentiate(a, 0, scores, NULL);
    attender_divide(a, scores, scores, a->totals);
    multiply_heads(self, heads, weights, self->keys,
                   attender_right_operand(a, VALUE, keys, NULL, packing), in_place(a, VALUE).head,
                   in_place(a, RESULT), self->width);
    for (int64_t row = 0; row < scores.rows; row++) {
        if (isfinite(a->totals[row])) continue;
        int64_t head = row / self->queries, query = row % self->queries;
        advance_heads(a, head);
        if (attender_gives_zeros(a, query))
            memset(element_of(a, RESULT, query, 0), 0, self->width * ELEMENT);
        advance_heads(a, -head);
    }
}

void attend_in_bundles(const void *context, range heads, void *scratch) {
    const attention_job *job = context;
    const attention *self = job->self;
    attender a;
    attender_open(&a, self, scratch);
    int64_t along = self->heads[self->bundle_axis];
    for (int64_t head = heads.begin, count; head < heads.end; head += count) {
        count = even_piece(min64(heads.end - head, along - head % along), self->bundle);
        attender_seek(&a, job->data, head);
        run_bundle(&a, count);
    }
}
