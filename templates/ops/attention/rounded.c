/* The operands of attention's two products in fixed point, for precision "int16".
 *
 * Queries, keys and weights are rounded as any rows are. The values cannot be rounded by columns:
 * a large one that a mask hides would then cost the visible ones their bits. So each key's value is
 * divided by its own largest element, and its weights are multiplied by that. The elements become
 * integers of at most LONGEST / sqrt(block), so no column is longer than the kernels allow. */
#include <math.h>
#include <string.h>

#include "base/quads.h"
#include "gemm/fixed.h"
#include "ops/attention/attender.h"

typedef uint32_t words __attribute__((vector_size(16), may_alias));

void take_rounding_scratch(attender *a, scratch_area *area) {
    const attention *self = a->self;
    a->rounded.queries = fixed_take_rows(area, self->group, self->depth);
    a->rounded.weights = fixed_take_rows(area, self->strip, self->block);
    a->rounded.keys = fixed_packer_open(area, self->kind.lanes, self->depth);
    a->rounded.values = area_take(area, LINE, a->sum_row * ELEMENT);
    a->rounded.magnitudes = area_take(area, LINE, a->sum_row * ELEMENT);
    a->rounded.peaks = area_take(area, self->block, ELEMENT);
    a->rounded.first_not_finite = area_take(area, self->width, sizeof(int64_t));
}

step_input round_matrix(const attender *a, step_output from, char *to, int64_t most) {
    int64_t pitch = fixed_pitch(most);
    fixed_round_matrix(a->kernels, from.data, from.stride * ELEMENT, from.rows, from.columns, to,
                       pitch);
    return (step_input){(const float *)to, pitch / ELEMENT, false};
}

gemm_b round_keys(const attender *a, range keys) {
    const fixed_packer *room = &a->rounded.keys;
    char *to = (char *)a->keys;
    for (int64_t key = keys.begin; key < keys.end; key += room->lanes) {
        step_output part = {room->columns, min64(keys.end - key, room->lanes), room->terms,
                            room->pitch};
        step_input rows = attender_rows(a, KEY, key, 0, part);
        fixed_packer packer = *room;
        packer.columns = (float *)rows.data, packer.pitch = rows.stride;
        fixed_pack_vector(&packer, part.rows, to);
        to += fixed_vector_bytes(room->lanes, room->terms);
    }
    return fixed_weights(a->keys, room->lanes, room->terms, 0);
}

/* Notes where a key's value is not finite, and puts 0 there. Returns the largest magnitude left. */
static float keep_finite(const attender *a, float *value, int64_t key) {
    float peak = 0;
    for (int64_t j = 0; j < a->self->width; j++) {
        if (!isfinite(value[j]))
            value[j] = 0,
            a->rounded.first_not_finite[j] = min64(a->rounded.first_not_finite[j], key);
        if (fabsf(value[j]) > peak) peak = fabsf(value[j]);
    }
    return peak;
}

/* Copies up to LINE keys' values to the scratch, and finds their peaks. */
static void stage_values(const attender *a, int64_t key, int64_t count, float *peaks) {
    const float LEAST = 0x1p-112f; /* so that any i16 divided by a peak is finite */
    const head_matrices *m = &a->self->tensors[VALUE];
    int64_t width = a->self->width, row = a->sum_row;
    float *values = a->rounded.values, *magnitudes = a->rounded.magnitudes;
    attender_copy(a, m->dtype, element_of(a, VALUE, key, 0), DRUPE_F32, values,
                  (loop[]){{count, m->row, row * ELEMENT}, {width, m->column, ELEMENT}}, 2);
    step_apply(a->kernels, &(drupe_step){1, .kind = DRUPE_ELTWISE_ABS},
               (step_output){magnitudes, count, width, row}, &(step_input){values, row, false});
    a->kernels->f32_row_fold[FOLD_MAX](
        &(row_fold_args){magnitudes, count, width, row * ELEMENT, peaks, 1});
    for (int64_t r = 0; r < count; r++) {
        if (!isfinite(peaks[r])) peaks[r] = keep_finite(a, values + r * row, key + r);
        if (peaks[r] > 0 && peaks[r] < LEAST) peaks[r] = LEAST;
    }
}

gemm_b round_values(const attender *a, range keys) {
    const attention *self = a->self;
    const float TO_INTEGER = 0x1.8p23f; /* adding it leaves an integer in the lowest bits */
    float most = (int)(FIXED_LONGEST / sqrt(self->block)), *peaks = a->rounded.peaks;
    int64_t lanes = self->kind.lanes, row = a->sum_row, vectors = div_up(self->width, lanes);
    gemm_b packed = fixed_weights(a->values, lanes, size_of(keys), 0);
    int64_t vector = packed.vector / ELEMENT;
    for (int64_t v = 0; v < vectors; v++)
        for (int64_t l = 0; l < lanes; l++) a->values[v * vector + l] = 1 / most;
    for (int64_t j = 0; j < self->width; j++) a->rounded.first_not_finite[j] = INT64_MAX;
    memset(a->rounded.values, 0, LINE * row * ELEMENT);

    for (int64_t i = 0; i < size_of(keys); i += 2) {
        int64_t left = size_of(keys) - i;
        if (i % LINE == 0) stage_values(a, keys.begin + i, min64(left, LINE), peaks + i);
        float first = peaks[i] ? most / peaks[i] : 0;
        float second = left > 1 && peaks[i + 1] ? most / peaks[i + 1] : 0;
        float *pair = a->rounded.values + i % LINE * row, *to = a->values + (1 + i / 2) * lanes;
        for (int64_t v = 0; v < vectors; v++, pair += lanes, to += vector)
            for (int64_t l = 0; l < lanes; l += QUAD) {
                words low = (words)(*(quad *)(pair + l) * first + TO_INTEGER);
                words high = (words)(*(quad *)(pair + row + l) * second + TO_INTEGER);
                *(words *)(to + l) = (low & 0xFFFF) | high << 16;
            }
    }
    return packed;
}

void restore_nans(const attender *a, int64_t query, step_output sums) {
    for (int64_t j = 0; j < sums.columns; j++)
        for (int64_t r = sums.rows - 1;
             r >= 0 && a->rounded.first_not_finite[j] < keys_seen(a->self, query + r); r--)
            sums.data[r * sums.stride + j] = NAN;
}
