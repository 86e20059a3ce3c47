/* The operands of attention's two products in fixed point, for precision "int16".
 *
 * Queries, keys and weights are rounded as any rows are. The values cannot be rounded by columns:
 * a large one that a mask hides would then cost the visible ones their bits. So each key's value is
 * divided by its own largest element, and its weights are multiplied by that. The elements become
 * integers of at most LONGEST / sqrt(block), so no column is longer than the kernels allow. */
#include <math.h>
#include <string.h>

#include "base/elements.h"
#include "gemm/fixed.h"
#include "ops/attention/attender.h"
#include "ops/strided/quads.h"

typedef uint32_t words __attribute__((vector_size(16), may_alias));

void take_rounding_scratch(attender *a, scratch_area *area) {
    const attention *self = a->self;
    a->rounded.queries = fixed_take_rows(area, self->group, self->depth);
    a->rounded.weights = fixed_take_rows(area, self->strip, self->block);
    a->rounded.keys = fixed_packer_open(area, self->kind.lanes, self->depth);
    a->rounded.values = area_take(area, LINE, a->sum_row * ELEMENT);
    a->rounded.sizes = area_take(area, self->block, ELEMENT);
    a->rounded.spoilt_from = area_take(area, self->width, sizeof(int64_t));
}

step_input round_matrix(const attender *a, step_output from, char *to, int64_t pitch) {
    int64_t offsets[MOST_SHORT];
    for (int64_t r = 0; r < min64(from.rows, MOST_SHORT); r++)
        offsets[r] = r * from.stride * ELEMENT;
    for (int64_t r = 0; r < from.rows; r += MOST_SHORT)
        fixed_round_rows(a->kernels, from.data + r * from.stride, offsets,
                         min64(from.rows - r, MOST_SHORT), from.columns, to + r * pitch, pitch);
    return (step_input){(const float *)to, pitch / ELEMENT, false};
}

static void stage_rows(const attender *a, int tensor, int64_t first, step_output to) {
    const head_matrices *m = &a->self->tensors[tensor];
    loop loops[] = {{to.rows, m->row, to.stride * ELEMENT}, {to.columns, m->column, ELEMENT}};
    attender_copy(a, m->dtype, element_of(a, tensor, first, 0), DRUPE_F32, to.data, loops, 2);
}

gemm_b round_keys(const attender *a, range keys) {
    const fixed_packer *packer = &a->rounded.keys;
    char *to = (char *)a->keys;
    for (int64_t key = keys.begin; key < keys.end; key += packer->lanes) {
        int64_t count = min64(keys.end - key, packer->lanes);
        stage_rows(a, KEY, key,
                   (step_output){packer->columns, count, packer->terms, packer->pitch});
        fixed_pack_vector(packer, count, to);
        to += fixed_vector_bytes(packer->lanes, packer->terms);
    }
    return fixed_weights(a->keys, packer->lanes, packer->terms, 0);
}

/* The bits of magnitudes are in their order as integers, with infinity and NaN last. */
static float largest_magnitude(const float *row, int64_t count) {
    int_quad even = {0}, odd = {0};
    for (const int_quad *at = (const int_quad *)row; at < (const int_quad *)(row + count);
         at += 2) {
        int_quad x = at[0] & INT32_MAX, y = at[1] & INT32_MAX;
        even ^= (even ^ x) & (x > even), odd ^= (odd ^ y) & (y > odd);
    }
    int32_t bits = 0;
    for (int l = 0; l < QUAD; l++) bits = max64(bits, max64(even[l], odd[l]));
    return float_of_bits(bits);
}

/* Returns what the value is divided by. An element that is not finite is noted, and becomes 0. */
static float measure_value(const attender *a, float *value, int64_t key) {
    float size = largest_magnitude(value, a->sum_row);
    if (isfinite(size)) return size ? fmaxf(size, 0x1p-112f) : 0; /* its inverse stays finite */
    for (int64_t j = 0; j < a->self->width; j++)
        if (!isfinite(value[j]))
            value[j] = 0, a->rounded.spoilt_from[j] = min64(a->rounded.spoilt_from[j], key);
    return measure_value(a, value, key);
}

gemm_b round_values(const attender *a, range keys) {
    const attention *self = a->self;
    const float TO_INTEGER = 0x1.8p23f; /* adding it leaves an integer in the lowest bits */
    float most = (int)(FIXED_LONGEST / sqrt(self->block)), factors[2], *staged = a->rounded.values;
    int64_t lanes = self->kind.lanes, row = a->sum_row, vectors = div_up(self->width, lanes);
    gemm_b packed = fixed_weights(a->values, lanes, length_of(keys), 0);
    int64_t vector = packed.vector / ELEMENT;
    for (int64_t v = 0; v < vectors; v++)
        for (int64_t l = 0; l < lanes; l++) a->values[v * vector + l] = 1 / most;
    for (int64_t j = 0; j < self->width; j++) a->rounded.spoilt_from[j] = INT64_MAX;
    memset(staged, 0, LINE * row * ELEMENT);

    for (int64_t i = 0; i < length_of(keys); i += 2) {
        int64_t left = length_of(keys) - i;
        if (i % LINE == 0)
            stage_rows(a, VALUE, keys.begin + i,
                       (step_output){staged, min64(left, LINE), self->width, row});
        float *pair = staged + i % LINE * row, *to = a->values + (1 + i / 2) * lanes;
        for (int k = 0; k < 2; k++) {
            float size = k < left ? measure_value(a, pair + k * row, keys.begin + i + k) : 0;
            a->rounded.sizes[i + k] = size, factors[k] = size ? most / size : 0;
        }
        for (int64_t v = 0; v < vectors; v++, pair += lanes, to += vector)
            for (int64_t l = 0; l < lanes; l += QUAD) {
                words low = (words)(*(quad *)(pair + l) * factors[0] + TO_INTEGER);
                words high = (words)(*(quad *)(pair + row + l) * factors[1] + TO_INTEGER);
                *(words *)(to + l) = (low & 0xFFFF) | high << 16;
            }
    }
    return packed;
}

step_input round_weights(const attender *a, step_output weights) {
    step_apply(a->kernels, &(drupe_step){2, DRUPE_BINARY_MUL, .alpha = 1}, weights,
               (step_input[]){input_of(weights), {a->rounded.sizes, 0, false}});
    return round_matrix(a, weights, a->rounded.weights, fixed_pitch(a->self->block));
}

void spoil_sums(const attender *a, int64_t query, step_output sums) {
    for (int64_t j = 0; j < sums.columns; j++)
        for (int64_t r = sums.rows - 1;
             r >= 0 && a->rounded.spoilt_from[j] < keys_seen(a->self, query + r); r--)
            sums.data[r * sums.stride + j] = NAN;
}
