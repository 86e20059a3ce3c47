/* Attention's loops. plan.h has the method. */
#include <math.h>
#include <string.h>

#include "epilogue/step.h"
#include "ops/attention/plan.h"
#include "tensor/nest.h"
#include "threads/scratch_area.h"

/* One thread's state. Its rows are the queries of a group. */
typedef struct {
    const attention *self;
    const backend *kernels;
    char *matrices[TENSORS]; /* of the present head */
    int64_t first;           /* the group's first query */
    float *queries, *sums;   /* scaled; of weighted values */
    float *greatest, *totals;
    float *keys, *values;                  /* a block, packed */
    float *scores, *operand;               /* of a strip */
    float *shifts, *factors, *additions;   /* a number for each query of a strip */
    int64_t score_row, query_row, sum_row; /* in elements */
    fetch_list *ahead;                     /* for the products to fetch */
} attender;

static void take_scratch(attender *a, scratch_area *area) {
    const attention *self = a->self;
    a->score_row = self->block + LINE; /* so that rows do not crowd one set of L1 */
    a->query_row = round_up(self->depth, LINE), a->sum_row = round_up(self->width, LINE);
    a->queries = area_take(area, self->group, a->query_row * ELEMENT);
    a->sums = area_take(area, self->group, a->sum_row * ELEMENT);
    a->greatest = area_take(area, self->group, ELEMENT);
    a->totals = area_take(area, self->group, ELEMENT);
    a->keys = area_take(area, self->packs_keys * self->block, self->depth * ELEMENT);
    a->values = area_take(area, self->packs_values * self->block, a->sum_row * ELEMENT);
    a->scores = area_take(area, self->strip, a->score_row * ELEMENT);
    a->operand =
        area_take(area, self->formula.step_count ? self->strip : 0, a->score_row * ELEMENT);
    a->shifts = area_take(area, self->strip, ELEMENT);
    a->factors = area_take(area, self->strip, ELEMENT);
    a->additions = area_take(area, self->strip, ELEMENT);
}

int64_t attention_scratch_bytes(const attention *self) {
    scratch_area counted = {0};
    take_scratch(&(attender){.self = self}, &counted);
    return counted.used;
}

/* ---- Reading the tensors ---- */

static int64_t length_of(range r) { return r.end - r.begin; }

static char *element_of(const attender *a, int tensor, int64_t row, int64_t column) {
    const head_matrices *m = &a->self->tensors[tensor];
    return a->matrices[tensor] + row * m->row + column * m->column;
}

static void copy_loops(const attender *a, drupe_dtype from_dtype, const void *from,
                       drupe_dtype to_dtype, void *to, loop outer, loop middle, loop inner) {
    loop all[] = {outer, middle, inner};
    int count = 0;
    for (int i = 0; i < 3; i++) {
        if (!all[i].count) return;
        if (all[i].count > 1) all[count++] = all[i];
    }
    copier alone = {a->kernels, .parts = 1, .from = from_dtype, .to = to_dtype};
    copy_nest(&alone, all, count, from, to);
}

static const loop ONCE = {1, 0, 0};

/* A part of a tensor's matrix as rows of f32: where it lies, or else copied to `room`. */
static step_input rows_of(const attender *a, int tensor, int64_t row, int64_t column,
                          step_output room) {
    const head_matrices *m = &a->self->tensors[tensor];
    const char *from = element_of(a, tensor, row, column);
    if (m->dtype == DRUPE_F32 && m->column == ELEMENT)
        return (step_input){(const float *)from, m->row / ELEMENT, false};
    if (!m->row && tensor != QUERY) room.rows = 1, room.stride = 0; /* queries are scaled there */
    copy_loops(a, m->dtype, from, DRUPE_F32, room.data, ONCE,
               (loop){room.rows, m->row, room.stride * ELEMENT},
               (loop){room.columns, m->column, ELEMENT});
    return (step_input){room.data, room.stride, false};
}

/* The B of a product: the transposed keys, or the values. With `room` it is packed there, each
 * vector of columns a stream of its own. */
static gemm_b right_operand(const attender *a, int tensor, range keys, float *room) {
    const attention *self = a->self;
    const head_matrices *m = &self->tensors[tensor];
    const char *from = element_of(a, tensor, keys.begin, 0);
    loop terms = {length_of(keys), m->row, 0}, columns = {self->width, m->column, 0};
    if (tensor == KEY) columns = terms, terms = (loop){self->depth, m->column, 0};
    int64_t lanes = self->kind.lanes, vector = lanes * ELEMENT;
    if (!room) return (gemm_b){from, terms.from, vector, .ragged = true};

    terms.to = vector;
    loop whole = {columns.count / lanes, lanes * columns.from, terms.count * vector};
    copy_loops(a, m->dtype, from, DRUPE_F32, room, whole, terms,
               (loop){lanes, columns.from, ELEMENT});
    copy_loops(a, m->dtype, from + whole.count * whole.from, DRUPE_F32,
               (char *)room + whole.count * whole.to, ONCE, terms,
               (loop){columns.count % lanes, columns.from, ELEMENT});
    return (gemm_b){room, vector, whole.to, .ragged = false};
}

/* ---- A strip of queries against a block of keys ---- */

static step_input input_of(step_output m) { return (step_input){m.data, m.stride, false}; }

static void combine(const attender *a, drupe_binary kind, step_output to, step_input x,
                    step_input y) {
    step_apply(a->kernels, &(drupe_step){2, kind, .alpha = 1}, to, (step_input[]){x, y});
}

/* c = left . b, or with `adds` c += left . b. */
static void multiply(const attender *a, step_input left, int64_t terms, gemm_b b, step_output c,
                     bool adds) {
    const gemm_kind *kind = &a->self->kind;
    int64_t panel = even_piece(div_up(c.columns, kind->lanes), gemm_widest(kind));
    for (int64_t column = 0; column < c.columns; column += panel * kind->lanes) {
        gemm_product product = {
            c.rows, min64(c.columns - column, panel * kind->lanes),
            terms,  .a = {left.data, NULL, left.stride * ELEMENT, ELEMENT},
            .b = b, .c = {c.data + column, NULL, c.stride * ELEMENT, kind->lanes * ELEMENT}};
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

static void apply_score_step(const attender *a, int index, int64_t query, int64_t key,
                             step_output scores) {
    const score_step *step = &a->self->formula.steps[index];
    if (step->action == SCORE_FUNCTION)
        return step_apply_eltwise(a->kernels, step->kind, step->alpha, step->beta, scores);
    step_output room = {a->operand, scores.rows, scores.columns, a->score_row};
    step_input operand = rows_of(a, FIRST_OPERAND + index, query, key, room);
    if (step->action == SCORE_OPERAND)
        return combine(a, step->kind, scores, input_of(scores), operand);
    step_input from[] = {operand, input_of(scores), input_of(scores)};
    from[step->action == SCORE_KEEP ? 2 : 1] = (step_input){&step->alpha, 0, true};
    step_apply(a->kernels, &(drupe_step){3, .kind = DRUPE_TERNARY_SELECT}, scores, from);
}

/* The end of the keys that a query reads. */
static int64_t keys_seen(const attention *self, int64_t query) {
    if (!self->formula.causal) return self->keys;
    return clamp64(query + self->formula.causal_offset + 1, 0, self->keys);
}

/* Turns the scores into exponentials, and brings the totals and sums to the same shifts. */
static void exponentiate(const attender *a, int64_t row, step_output scores, step_output sums,
                         bool is_first) {
    float *greatest = a->greatest + row, *totals = a->totals + row;
    int64_t rows = scores.rows, stride = scores.stride * ELEMENT;
    a->kernels->f32_row_fold[FOLD_GREATEST](
        &(row_fold_args){scores.data, rows, scores.columns, stride, a->shifts, 1});
    for (int64_t r = 0; r < rows; r++) {
        float before = is_first ? -INFINITY : greatest[r];
        greatest[r] = a->shifts[r] > before ? a->shifts[r] : before;
        a->shifts[r] = greatest[r] > -INFINITY ? greatest[r] : 0; /* later keys may be seen */
        a->factors[r] = before - a->shifts[r];
    }
    a->kernels->f32_row_exp[EXP_KEEP](
        &(row_exp_args){scores.data, rows, scores.columns, stride, scores.data, stride, a->shifts,
                        is_first ? totals : a->additions, scores.data});
    if (is_first) return;
    step_apply_eltwise(a->kernels, DRUPE_ELTWISE_EXP, 0, 0,
                       (step_output){a->factors, 1, rows, rows});
    for (int64_t r = 0; r < rows; r++) totals[r] = totals[r] * a->factors[r] + a->additions[r];
    combine(a, DRUPE_BINARY_MUL, sums, input_of(sums), (step_input){a->factors, 1, true});
}

static void attend(const attender *a, range queries, range keys, gemm_b packed_keys,
                   gemm_b values) {
    const attention *self = a->self;
    keys.end = min64(keys.end, keys_seen(self, queries.end - 1));
    if (length_of(keys) <= 0) return;
    int64_t row = queries.begin - a->first, rows = length_of(queries);
    step_output scores = {a->scores, rows, length_of(keys), a->score_row};
    step_output sums = {a->sums + row * a->sum_row, rows, self->width, a->sum_row};
    step_input scaled = {a->queries + row * a->query_row, a->query_row, false};
    if (self->by_dots) score_by_dots(a, scaled.data, keys.begin, scores);
    else multiply(a, scaled, self->depth, packed_keys, scores, false);
    for (int i = 0; i < self->formula.step_count; i++)
        apply_score_step(a, i, queries.begin, keys.begin, scores);
    for (int64_t r = 0, seen; r < rows && (seen = keys_seen(self, queries.begin + r)) < keys.end;
         r++)
        for (int64_t j = max64(seen - keys.begin, 0); j < scores.columns; j++)
            scores.data[r * scores.stride + j] = -INFINITY;
    exponentiate(a, row, scores, sums, keys.begin == 0);
    multiply(a, input_of(scores), scores.columns, values, sums, keys.begin > 0);
}

/* ---- A group of queries ---- */

static bool hides_all_keys(const attender *a, int64_t query) {
    const attention *self = a->self;
    int last = self->formula.step_count - 1;
    for (int64_t key = 0, end = keys_seen(self, query); key < end; key += self->block) {
        if (last < 0) return false;
        step_output scores = {a->scores, 1, min64(end - key, self->block), a->score_row};
        memset(scores.data, 0, scores.columns * ELEMENT);
        apply_score_step(a, last, query, key, scores);
        for (int64_t j = 0; j < scores.columns; j++)
            if (scores.data[j] != -INFINITY) return false;
    }
    return true;
}

static void write_results(const attender *a, range queries) {
    const attention *self = a->self;
    int64_t row = queries.begin - a->first;
    step_output sums = {a->sums + row * a->sum_row, length_of(queries), self->width, a->sum_row};
    float *totals = a->totals + row;
    for (int64_t r = 0; r < sums.rows; r++) {
        int64_t query = queries.begin + r;
        if (totals[r] > 0) continue;
        if (keys_seen(self, query) == 0 || self->formula.zeroes_nans ||
            (self->formula.zeroes_masked && hides_all_keys(a, query)))
            memset(sums.data + r * sums.stride, 0, sums.columns * ELEMENT), totals[r] = 1;
    }
    step_apply_eltwise(a->kernels, DRUPE_ELTWISE_RECIPROCAL, 0, 0,
                       (step_output){totals, 1, sums.rows, sums.rows});
    const head_matrices *dst = &self->tensors[RESULT];
    char *at = element_of(a, RESULT, queries.begin, 0);
    bool in_place = dst->dtype == DRUPE_F32 && dst->column == ELEMENT;
    step_output to = sums;
    if (in_place) to.data = (float *)at, to.stride = dst->row / ELEMENT;
    combine(a, DRUPE_BINARY_MUL, to, input_of(sums), (step_input){totals, 1, true});
    if (!in_place)
        copy_loops(a, DRUPE_F32, sums.data, dst->dtype, at, ONCE,
                   (loop){sums.rows, sums.stride * ELEMENT, dst->row},
                   (loop){sums.columns, ELEMENT, dst->column});
}

static int64_t fetch_rows(const attender *a, int tensor, range rows, int64_t columns) {
    const head_matrices *m = &a->self->tensors[tensor];
    if (m->column != dtype_size(m->dtype)) return 0;
    return fetch_later(a->ahead, element_of(a, tensor, rows.begin, 0), columns * m->column,
                       length_of(rows), m->row);
}

/* A head's rows lie too far apart for the CPU to foresee. So a block's products fetch the next
 * block, or after the last one the results' place. */
static void plan_fetching(const attender *a, range queries, range keys, int64_t end) {
    const attention *self = a->self;
    a->ahead->count = 0;
    if (self->queries <= self->strip || end <= self->block) return;
    range next = {keys.end, min64(keys.end + self->block, end)};
    int64_t bytes = keys.end == end ? fetch_rows(a, RESULT, queries, self->width)
                                    : fetch_rows(a, VALUE, next, self->width) +
                                          fetch_rows(a, KEY, next, self->depth);
    int widest = gemm_widest(&self->kind);
    int64_t steps = length_of(keys) * (self->depth + self->width) / (widest * self->kind.lanes);
    a->ahead->step = div_up(bytes, gemm_turns(&self->kind, length_of(queries), widest, steps));
}

/* Leaves the totals and sums of some of the group's queries, taken `strip` at a time. */
static void sweep_keys(const attender *a, range queries, int64_t strip) {
    const attention *self = a->self;
    memset(a->totals + queries.begin - a->first, 0, length_of(queries) * ELEMENT);
    for (int64_t key = 0, end = keys_seen(self, queries.end - 1); key < end; key += self->block) {
        range keys = {key, min64(key + self->block, end)};
        gemm_b packed_keys = right_operand(a, KEY, keys, self->packs_keys ? a->keys : NULL);
        gemm_b values = right_operand(a, VALUE, keys, self->packs_values ? a->values : NULL);
        plan_fetching(a, queries, keys, end);
        for (int64_t query = queries.begin; query < queries.end; query += strip)
            attend(a, (range){query, min64(query + strip, queries.end)}, keys, packed_keys, values);
    }
}

/* A causal strip weighs the values up to its last query's, some by 0, which keeps a NaN. */
static bool may_have_read_later_values(const attender *a, range strip) {
    const attention *self = a->self;
    if (keys_seen(self, strip.begin) == keys_seen(self, strip.end - 1)) return false;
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
    step_output scaled = {a->queries, length_of(queries), self->depth, a->query_row};
    if (self->depth) {
        step_input given = rows_of(a, QUERY, queries.begin, 0, scaled);
        step_apply(a->kernels, &(drupe_step){1, DRUPE_ELTWISE_LINEAR, .alpha = self->formula.scale},
                   scaled, &given);
    }
    sweep_keys(a, queries, self->strip);
    for (int64_t query = queries.begin; query < queries.end; query += self->strip) {
        range strip = {query, min64(query + self->strip, queries.end)};
        if (may_have_read_later_values(a, strip)) sweep_keys(a, strip, 1);
        write_results(a, strip);
    }
}

typedef struct {
    const attention *self;
    void *const *data;
} attention_job;

static void find_head(attender *a, void *const *data, int64_t head) {
    const attention *self = a->self;
    int count = FIRST_OPERAND + self->formula.step_count;
    for (int t = 0; t < count; t++) a->matrices[t] = data[self->tensors[t].arg];
    for (int axis = self->head_axes - 1; head; head /= self->heads[axis--])
        for (int t = 0; t < count; t++)
            a->matrices[t] += head % self->heads[axis] * self->tensors[t].heads[axis];
}

static void run_strips(const void *context, range items, void *scratch) {
    const attention_job *job = context;
    const attention *self = job->self;
    fetch_list ahead;
    attender a = {self, .kernels = self->base.backend, .ahead = &ahead};
    take_scratch(&a, &(scratch_area){scratch, 0});
    int64_t strips = div_up(self->queries, self->strip);
    for (int64_t item = items.begin, count; item < items.end; item += count) {
        int64_t strip = item % strips, left = min64(items.end - item, strips - strip);
        count = even_piece(left, div_up(self->group, self->strip));
        find_head(&a, job->data, item / strips);
        run_group(
            &a, (range){strip * self->strip, min64((strip + count) * self->strip, self->queries)});
    }
}

drupe_status attention_run(const drupe_primitive *base, void *const *data) {
    const attention *self = (const attention *)base;
    return workload_execute(&self->load, run_strips, &(attention_job){self, data});
}
