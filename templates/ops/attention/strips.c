/* Long heads, a strip of queries against a block of keys at a time. plan.h has the method. */
#include <math.h>
#include <string.h>

#include "ops/attention/attender.h"

/* c = left . b, or with `adds` c += left . b. */
static void multiply(const attender *a, step_input left, int64_t terms, gemm_b b, step_output c,
                     bool adds) {
    const gemm_kind *kind = &a->self->kind;
    int64_t steps = div_up(terms, kind->k_pack);
    int64_t panel = even_piece(div_up(c.columns, kind->lanes), gemm_widest(kind));
    int64_t a_rows[STRIP], c_rows[STRIP];
    for (int64_t r = 0; r < c.rows; r++)
        a_rows[r] = r * left.stride * ELEMENT, c_rows[r] = r * c.stride * ELEMENT;
    for (int64_t column = 0; column < c.columns; column += panel * kind->lanes) {
        gemm_product product = {c.rows, min64(c.columns - column, panel * kind->lanes),
                                steps,  .a = {left.data, a_rows, 0, ELEMENT},
                                .b = b, .c = {c.data + column, c_rows, 0, kind->lanes * ELEMENT}};
        if (a->ahead->count) product.ahead = a->ahead;
        if (adds) product.ends = gemm_add_to(c.data + column);
        gemm_multiply(kind, &product);
        b.data = (const char *)b.data + panel * b.vector;
    }
}

/* For a few queries: the keys are the product's rows, and a query is its one column. */
static void score_by_dots(const attender *a, const float *queries, int64_t key,
                          step_output scores) {
    const attention *self = a->self;
    for (int64_t r = 0; r < scores.rows; r++)
        gemm_multiply(&self->dots,
                      &(gemm_product){
                          scores.columns, 1, self->depth,
                          .a = {element_of(a, KEY, key, 0), NULL, self->tensors[KEY].row, ELEMENT},
                          .b = {.data = queries + r * a->query_row},
                          .c = {.data = scores.data + r * scores.stride, .row = ELEMENT}});
}

/* The left operand of the first product. */
static step_input queries_from(const attender *a, int64_t row) {
    if (!a->self->kind.fixed)
        return (step_input){a->queries + row * a->query_row, a->query_row, false};
    int64_t pitch = fixed_pitch(a->self->depth);
    return (step_input){(const float *)(a->rounded.queries + row * pitch), pitch / ELEMENT, false};
}

static void attend(const attender *a, range queries, range keys, gemm_b packed_keys,
                   gemm_b values) {
    const attention *self = a->self;
    keys.end = min64(keys.end, keys_seen(self, queries.end - 1));
    if (size_of(keys) <= 0) return;
    int64_t row = queries.begin - a->first, rows = size_of(queries);
    step_output scores = {a->scores, rows, size_of(keys), a->score_row};
    step_output sums = {a->sums + row * a->sum_row, rows, self->width, a->sum_row};
    step_input scaled = queries_from(a, row);
    if (self->by_dots) score_by_dots(a, scaled.data, keys.begin, scores);
    else multiply(a, scaled, self->depth, packed_keys, scores, false);
    for (int i = 0; i < self->formula.step_count; i++)
        attender_apply_step(a, i, queries.begin, keys.begin, scores);
    for (int64_t r = 0, seen; r < rows && (seen = keys_seen(self, queries.begin + r)) < keys.end;
         r++)
        for (int64_t j = max64(seen - keys.begin, 0); j < scores.columns; j++)
            scores.data[r * scores.stride + j] = -INFINITY;
    attender_exponentiate(a, row, scores, keys.begin ? &sums : NULL);
#ifndef WITHOUT_INT16
    if (self->kind.fixed) {
        step_input weights = round_matrix(a, scores, a->rounded.weights, self->block);
        multiply(a, weights, scores.columns, values, sums, keys.begin > 0);
        return restore_nans(a, queries.begin, sums);
    }
#endif
    multiply(a, input_of(scores), scores.columns, values, sums, keys.begin > 0);
}

static void write_results(const attender *a, range queries) {
    const attention *self = a->self;
    int64_t row = queries.begin - a->first;
    step_output sums = {a->sums + row * a->sum_row, size_of(queries), self->width, a->sum_row};
    float *totals = a->totals + row;
    for (int64_t r = 0; r < sums.rows; r++)
        if (!(totals[r] > 0) && attender_gives_zeros(a, queries.begin + r))
            memset(sums.data + r * sums.stride, 0, sums.columns * ELEMENT), totals[r] = 1;
    const head_matrices *dst = &self->tensors[RESULT];
    void *at = element_of(a, RESULT, queries.begin, 0);
    if (has_f32_rows(dst))
        return attender_divide(a, (step_output){at, sums.rows, sums.columns, dst->row / ELEMENT},
                               sums, totals);
    attender_divide(a, sums, sums, totals);
    loop loops[] = {{sums.rows, sums.stride * ELEMENT, dst->row},
                    {sums.columns, ELEMENT, dst->column}};
    attender_copy(a, DRUPE_F32, sums.data, dst->dtype, at, loops, 2);
}

static int64_t fetch_rows(const attender *a, int tensor, range rows, int64_t columns) {
    const head_matrices *m = &a->self->tensors[tensor];
    if (m->column != dtype_size(m->dtype)) return 0;
    return fetch_later(a->ahead, element_of(a, tensor, rows.begin, 0), columns * m->column,
                       size_of(rows), m->row);
}

/* A head's rows lie too far apart for the hardware prefetcher. So a block's products prefetch the
 * next block's keys and values, and the last block's prefetch the rows of dst. */
static void plan_fetching(const attender *a, range queries, range keys, int64_t end) {
    const attention *self = a->self;
    a->ahead->count = 0;
    if (self->queries <= self->strip || end <= self->block) return;
    range next = {keys.end, min64(keys.end + self->block, end)};
    int64_t bytes = keys.end == end ? fetch_rows(a, RESULT, queries, self->width)
                                    : fetch_rows(a, VALUE, next, self->width) +
                                          fetch_rows(a, KEY, next, self->depth);
    int widest = gemm_widest(&self->kind);
    int64_t steps = size_of(keys) * (self->depth + self->width) /
                    (widest * self->kind.lanes * self->kind.k_pack);
    a->ahead->step = div_up(bytes, gemm_turns(&self->kind, size_of(queries), widest, steps));
}

static gemm_b right_operand(const attender *a, int tensor, range keys) {
    const attention *self = a->self;
#ifndef WITHOUT_INT16
    if (self->kind.fixed) return tensor == KEY ? round_keys(a, keys) : round_values(a, keys);
#endif
    bool packs = tensor == KEY ? self->packs_keys : self->packs_values;
    float *room = tensor == KEY ? a->keys : a->values;
    return attender_right_operand(a, tensor, keys, packs ? room : NULL, (loop){1, 0, 0});
}

/* Computes the totals and sums of some of the group's queries, `strip` queries at a time. */
static void sweep_keys(const attender *a, range queries, int64_t strip) {
    const attention *self = a->self;
    memset(a->totals + queries.begin - a->first, 0, size_of(queries) * ELEMENT);
    for (int64_t key = 0, end = keys_seen(self, queries.end - 1); key < end; key += self->block) {
        range keys = {key, min64(key + self->block, end)};
        gemm_b packed_keys = right_operand(a, KEY, keys), values = right_operand(a, VALUE, keys);
        plan_fetching(a, queries, keys, end);
        for (int64_t query = queries.begin; query < queries.end; query += strip)
            attend(a, (range){query, min64(query + strip, queries.end)}, keys, packed_keys, values);
    }
}

/* A causal strip multiplies all values up to its last query's, and gives the hidden ones a weight
 * of 0. In f32 a NaN or an infinity among those still makes a NaN, so the strip must be done again,
 * query by query. */
static bool may_have_read_later_values(const attender *a, range strip) {
    const attention *self = a->self;
    if (self->kind.fixed || keys_seen(self, strip.begin) == keys_seen(self, strip.end - 1))
        return false;
    float total;
    for (int64_t row = strip.begin - a->first; row < strip.end - a->first; row++) {
        a->kernels->f32_row_fold[FOLD_SUM](
            &(row_fold_args){a->sums + row * a->sum_row, 1, self->width, 0, &total, 1});
        if (isnan(total)) return true;
    }
    return false;
}

static void run_group(attender *a, range queries) {
    const attention *self = a->self;
    a->first = queries.begin;
    step_output scaled = {a->queries, size_of(queries), self->depth, a->query_row};
    if (self->depth) {
        step_input given = attender_rows(a, QUERY, queries.begin, 0, scaled);
        step_apply(a->kernels, &(drupe_step){1, DRUPE_ELTWISE_LINEAR, .alpha = self->formula.scale},
                   scaled, &given);
    }
#ifndef WITHOUT_INT16
    if (self->kind.fixed) round_matrix(a, scaled, a->rounded.queries, self->depth);
#endif
    sweep_keys(a, queries, self->strip);
    for (int64_t query = queries.begin; query < queries.end; query += self->strip) {
        range strip = {query, min64(query + self->strip, queries.end)};
        if (may_have_read_later_values(a, strip)) sweep_keys(a, strip, 1);
        write_results(a, strip);
    }
}

void attend_in_strips(const void *context, range items, void *scratch) {
    const attention_job *job = context;
    const attention *self = job->self;
    fetch_list ahead;
    attender a = {.ahead = &ahead};
    attender_open(&a, self, scratch);
    int64_t strips = div_up(self->queries, self->strip);
    for (int64_t item = items.begin, count; item < items.end; item += count) {
        int64_t strip = item % strips, left = min64(items.end - item, strips - strip);
        count = even_piece(left, div_up(self->group, self->strip));
        attender_seek(&a, job->data, item / strips);
        run_group(
            &a, (range){strip * self->strip, min64((strip + count) * self->strip, self->queries)});
    }
}
