#include "ops/attention/attender.h"

#include <math.h>
#include <string.h>

#include "threads/scratch_area.h"

static void take_scratch(attender *a, scratch_area *area) {
    const attention *self = a->self;
    a->score_row = self->block + LINE; /* so that rows do not crowd one set of L1 */
    a->query_row = round_up(self->depth, LINE), a->sum_row = round_up(self->width, LINE);
    a->queries = area_take(area, self->bundle ? 0 : self->group, a->query_row * ELEMENT);
    a->sums = area_take(area, self->bundle ? 0 : self->group, a->sum_row * ELEMENT);
    a->greatest = area_take(area, self->group, ELEMENT);
    a->totals = area_take(area, self->group, ELEMENT);
    int64_t key_bytes =
        self->kind.fixed ? fixed_vector_bytes(1, self->depth) : self->depth * ELEMENT;
    a->keys = area_take(area, self->packs_keys * max64(self->bundle, 1) * self->block, key_bytes);
    a->values = area_take(area, self->packs_values * self->block, a->sum_row * ELEMENT);
    a->scores = area_take(area, self->strip, a->score_row * ELEMENT);
    a->operand =
        area_take(area, self->formula.step_count ? self->strip : 0, a->score_row * ELEMENT);
    a->shifts = area_take(area, self->strip, ELEMENT);
    a->factors = area_take(area, self->strip, ELEMENT);
    a->additions = area_take(area, self->strip, ELEMENT);
#ifndef WITHOUT_INT16
    if (self->kind.fixed) take_rounding_scratch(a, area);
#endif
}

int64_t attention_scratch_bytes(const attention *self) {
    scratch_area counted = {0};
    take_scratch(&(attender){.self = self}, &counted);
    return counted.used;
}

void attender_open(attender *a, const attention *self, void *scratch) {
    a->self = self, a->kernels = self->base.backend;
    take_scratch(a, &(scratch_area){scratch, 0});
}

void attender_seek(attender *a, void *const *data, int64_t head) {
    const attention *self = a->self;
    int count = FIRST_OPERAND + self->formula.step_count;
    for (int t = 0; t < count; t++) a->matrices[t] = data[self->tensors[t].arg];
    for (int axis = self->head_axes - 1; head; head /= self->heads[axis--])
        for (int t = 0; t < count; t++)
            a->matrices[t] += head % self->heads[axis] * self->tensors[t].heads[axis];
}

drupe_status attention_run(const drupe_primitive *base, void *const *data) {
    const attention *self = (const attention *)base;
    return workload_execute(&self->load, self->bundle ? attend_in_bundles : attend_in_strips,
                            &(attention_job){self, data});
}

/* ---- Reading the tensors ---- */

void attender_copy(const attender *a, drupe_dtype from_dtype, const void *from,
                   drupe_dtype to_dtype, void *to, loop *loops, int count) {
    int kept = 0;
    for (int i = 0; i < count; i++) {
        if (!loops[i].count) return;
        if (loops[i].count > 1) loops[kept++] = loops[i];
    }
    copier alone = {a->kernels, .parts = 1, .from = from_dtype, .to = to_dtype};
    copy_nest(&alone, loops, kept, from, to);
}

step_input attender_rows(const attender *a, int tensor, int64_t row, int64_t column,
                         step_output room) {
    const head_matrices *m = &a->self->tensors[tensor];
    const char *from = element_of(a, tensor, row, column);
    if (has_f32_rows(m)) return (step_input){(const float *)from, m->row / ELEMENT, false};
    if (!m->row && tensor != QUERY) room.rows = 1, room.stride = 0; /* queries are scaled there */
    loop loops[] = {{room.rows, m->row, room.stride * ELEMENT}, {room.columns, m->column, ELEMENT}};
    attender_copy(a, m->dtype, from, DRUPE_F32, room.data, loops, 2);
    return input_of(room);
}

gemm_b attender_right_operand(const attender *a, int tensor, range keys, float *room, loop heads) {
    const attention *self = a->self;
    const head_matrices *m = &self->tensors[tensor];
    const char *from = element_of(a, tensor, keys.begin, 0);
    loop terms = {size_of(keys), m->row, 0}, columns = {self->width, m->column, 0};
    if (tensor == KEY) columns = terms, terms = (loop){self->depth, m->column, 0};
    int64_t lanes = self->kind.lanes, vector = lanes * ELEMENT;
    if (!room) return (gemm_b){from, terms.from, vector, .ragged = true};

    terms.to = vector;
    loop whole = {columns.count / lanes, lanes * columns.from, terms.count * vector};
    attender_copy(a, m->dtype, from, DRUPE_F32, room,
                  (loop[]){heads, whole, terms, {lanes, columns.from, ELEMENT}}, 4);
    attender_copy(a, m->dtype, from + whole.count * whole.from, DRUPE_F32,
                  (char *)room + whole.count * whole.to,
                  (loop[]){heads, terms, {columns.count % lanes, columns.from, ELEMENT}}, 3);
    return (gemm_b){room, vector, whole.to, .ragged = false};
}

/* ---- From scores to weights ---- */

void attender_apply_step(const attender *a, int index, int64_t query, int64_t key,
                         step_output scores) {
    const score_step *step = &a->self->formula.steps[index];
    if (step->action == SCORE_FUNCTION)
        return step_apply_eltwise(a->kernels, step->kind, step->alpha, step->beta, scores);
    step_output room = {a->operand, scores.rows, scores.columns, a->score_row};
    step_input operand = attender_rows(a, FIRST_OPERAND + index, query, key, room);
    if (step->action == SCORE_OPERAND)
        return step_apply_binary(a->kernels, step->kind, scores, input_of(scores), operand);
    step_input from[] = {operand, input_of(scores), input_of(scores)};
    from[step->action == SCORE_KEEP ? 2 : 1] = (step_input){&step->alpha, 0, true};
    step_apply(a->kernels, &(drupe_step){3, .kind = DRUPE_TERNARY_SELECT}, scores, from);
}

void attender_exponentiate(const attender *a, int64_t row, step_output scores,
                           const step_output *earlier_sums) {
    bool is_first = !earlier_sums;
    float *greatest = a->greatest + row, *totals = a->totals + row;
    int64_t rows = scores.rows, stride = scores.stride * ELEMENT;
    a->kernels->f32_row_fold[FOLD_GREATEST](
        &(row_fold_args){scores.data, rows, scores.columns, stride, a->shifts, 1});
    for (int64_t r = 0; r < rows; r++) {
        float before = is_first ? -INFINITY : greatest[r];
        greatest[r] = a->shifts[r] > before ? a->shifts[r] : before;
        a->shifts[r] = greatest[r] > -INFINITY ? greatest[r] : 0; /* -inf - -inf would be a NaN */
        a->factors[r] = before - a->shifts[r];
    }
    bool weighs = a->self->kind.fixed;
    a->kernels->f32_row_exp[weighs ? EXP_WEIGH : EXP_KEEP](&(row_exp_args){
        scores.data, rows, scores.columns, stride, scores.data, stride, a->shifts,
        is_first ? totals : a->additions, scores.data, weighs ? a->rounded.peaks : NULL});
    if (is_first) return;
    step_apply_eltwise(a->kernels, DRUPE_ELTWISE_EXP, 0, 0,
                       (step_output){a->factors, 1, rows, rows});
    for (int64_t r = 0; r < rows; r++) totals[r] = totals[r] * a->factors[r] + a->additions[r];
    step_apply_binary(a->kernels, DRUPE_BINARY_MUL, *earlier_sums, input_of(*earlier_sums),
                      (step_input){a->factors, 1, true});
}

void attender_divide(const attender *a, step_output to, step_output from, float *totals) {
    step_apply_eltwise(a->kernels, DRUPE_ELTWISE_RECIPROCAL, 0, 0,
                       (step_output){totals, 1, to.rows, to.rows});
    step_apply_binary(a->kernels, DRUPE_BINARY_MUL, to, input_of(from),
                      (step_input){totals, 1, true});
}

static bool hides_all_keys(const attender *a, int64_t query) {
    const attention *self = a->self;
    int last = self->formula.step_count - 1;
    for (int64_t key = 0, end = keys_seen(self, query); key < end; key += self->block) {
        if (last < 0) return false;
        step_output scores = {a->scores, 1, min64(end - key, self->block), a->score_row};
        memset(scores.data, 0, scores.columns * ELEMENT);
        attender_apply_step(a, last, query, key, scores);
        for (int64_t j = 0; j < scores.columns; j++)
            if (scores.data[j] != -INFINITY) return false;
    }
    return true;
}

bool attender_gives_zeros(const attender *a, int64_t query) {
    const attention_formula *formula = &a->self->formula;
    return keys_seen(a->self, query) == 0 || formula->zeroes_nans ||
           (formula->zeroes_masked && hides_all_keys(a, query));
}
