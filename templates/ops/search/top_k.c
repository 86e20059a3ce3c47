/* Scans each line once. An element is kept only if it beats the threshold: a key that k earlier
 * elements reach. Most elements are soon rejected a block at a time. */
#include <inttypes.h>
#include <string.h>

#include "base/quads.h"
#include "ops/search/ranking.h"
#include "ops/search/search.h"

enum { SRC, DST, INDICES };
enum { BLOCK = 16, SMALL_K = 8 }; /* the best of a small k are kept in order all along */

typedef struct {
    drupe_primitive base;
    int axis;
    int64_t length, k, room; /* at `room` kept elements, the worst are dropped */
    uint64_t flip;           /* the bits of a key to invert, so that the best has the least */
    workload load;
} top_k;

INLINED uint64_t key_at(drupe_dtype dtype, const char *at) {
    switch (dtype) {
    case DRUPE_F32: return key_of_f32(at);
    case DRUPE_I32: return *(const uint32_t *)at ^ 0x80000000u;
    case DRUPE_I64: return *(const uint64_t *)at ^ (uint64_t)1 << 63;
    default: return *(const uint8_t *)at ^ (dtype == DRUPE_I8 ? 0x80 : 0);
    }
}

/* key_of_f32 with its top bit inverted, so that signed comparisons keep its order. */
static inline int_quad signed_keys(const char *at) {
    int_quad bits = *(const int_quad *)at, size = bits & INT32_MAX, sign = bits >> 31;
    int_quad is_nan = size > 0x7f800000;
    return (((size ^ sign) - sign) & ~is_nan) | (is_nan & INT32_MAX);
}

static inline bool block_beats(const char *block, int32_t flip, uint32_t threshold) {
    int_quad beats = {0};
#pragma GCC unroll 4
    for (int i = 0; i < BLOCK; i += QUAD)
        beats |= (signed_keys(block + i * ELEMENT) ^ flip) < (int32_t)(threshold ^ 0x80000000u);
    return any_lane(beats);
}

/* The index of the best element in a contiguous line of f32. The last vector may overlap the one
 * before. */
static int64_t find_best(const char *line, int32_t length, int32_t flip) {
    const int_quad lanes = {0, 1, 2, 3};
    int_quad keys = signed_keys(line) ^ flip, places = lanes;
    for (int32_t i = QUAD; i < length; i += QUAD) {
        int32_t at = i < length - QUAD ? i : length - QUAD;
        int_quad next = signed_keys(line + (int64_t)at * ELEMENT) ^ flip, wins = next < keys;
        keys ^= (keys ^ next) & wins, places ^= (places ^ (lanes + at)) & wins;
    }
    int64_t best = INT64_MAX;
    for (int i = 0; i < QUAD; i++) best = min64(best, keys[i] * ((int64_t)1 << 32) + places[i]);
    return best & INT32_MAX;
}

/* Drops many of the kept elements that cannot be among the best k, and returns a threshold that k
 * others beat or equal. A histogram of the keys is quicker than a sort, unless they crowd into one
 * bucket. */
static uint64_t drop_worst(ranked *kept, int64_t *count, int64_t k, ranked *spare) {
    uint64_t least = UINT64_MAX, most = 0;
    for (const ranked *each = kept; each < kept + *count; each++) {
        least = each->key < least ? each->key : least;
        most = each->key > most ? each->key : most;
    }
    const int shift = 56 - __builtin_clzll((most - least) | 255);
    int64_t counts[256] = {0}, left = 0;
    uint64_t last = 0, threshold = 0;
    for (const ranked *each = kept; each < kept + *count; each++)
        counts[(each->key - least) >> shift]++;
    while ((left += counts[last]) < k) last++;
    if (left > k + k / 2) {
        sort_ranked(kept, spare, *count);
        return kept[(*count = k) - 1].key;
    }
    ranked *end = kept;
    for (const ranked *each = kept; each < kept + *count; each++) {
        uint64_t stays = -(uint64_t)((each->key - least) >> shift <= last), key = each->key & stays;
        *end = *each, end -= (int64_t)stays, threshold = key > threshold ? key : threshold;
    }
    *count = left;
    return threshold;
}

/* Leaves the best k in order at the start of `kept`. */
INLINED void rank_line(const top_k *self, drupe_dtype dtype, const char *line, int64_t step,
                       ranked *kept) {
    const int64_t k = self->k, length = self->length, room = self->room;
    const uint64_t flip = self->flip;
    const bool has_vectors = dtype == DRUPE_F32 && step == ELEMENT;
    if (has_vectors && k == 1 && QUAD <= length && length <= INT32_MAX / 2) {
        kept->index = find_best(line, length, flip);
        return;
    }
    ranked *spare = kept + room + BLOCK;
    int64_t count = k, i = 0;
    uint64_t threshold = 0;
    for (; i < k; i++) {
        kept[i] = (ranked){key_at(dtype, line + i * step) ^ flip, i};
        threshold = kept[i].key > threshold ? kept[i].key : threshold;
        if (k <= SMALL_K) insert_ranked(kept, i, kept[i]);
    }
    while (i < length) {
        int64_t end = min64(i + BLOCK, length);
        if (has_vectors && end - i == BLOCK && !block_beats(line + i * step, flip, threshold))
            i = end;
        else if (k <= SMALL_K)
            for (; i < end; i++) {
                ranked next = {key_at(dtype, line + i * step) ^ flip, i};
                if (next.key < threshold)
                    insert_ranked(kept, k - 1, next), threshold = kept[k - 1].key;
            }
        else
            for (; i < end; i++) {
                uint64_t key = key_at(dtype, line + i * step) ^ flip;
                kept[count] = (ranked){key, i}, count += key < threshold;
            }
        if (count >= room) threshold = drop_worst(kept, &count, k, spare);
    }
    if (k > SMALL_K) sort_ranked(kept, spare, count);
}

static void rank_lines(const void *job, range lines, void *scratch) {
    const top_k *self = ((const operator_call *)job)->self;
    void *const *data = ((const operator_call *)job)->data;
    const drupe_md *src = &self->base.args[SRC].md, *dst = &self->base.args[DST].md;
    const int64_t *places = self->base.args[INDICES].md.strides, size = dtype_size(src->dtype);
    const int64_t step = src->strides[self->axis] * size;
    ranked *kept = scratch;
    for (int64_t line = lines.begin; line < lines.end; line++) {
        const char *from = data[DRUPE_ARG_SRC];
        char *to = data[DRUPE_ARG_DST];
        int64_t *indices = data[DRUPE_ARG_DST_INDICES], left = line;
        for (int axis = src->ndims - 1; left; axis--) {
            if (axis == self->axis) continue;
            int64_t at = left < src->dims[axis] ? left : left % src->dims[axis];
            left = at == left ? 0 : left / src->dims[axis];
            from += at * src->strides[axis] * size, to += at * dst->strides[axis] * size;
            indices += at * places[axis];
        }
        if (src->dtype == DRUPE_F32) rank_line(self, DRUPE_F32, from, step, kept);
        else rank_line(self, src->dtype, from, step, kept);
        for (int64_t i = 0; i < self->k; i++, to += dst->strides[self->axis] * size) {
            const char *found = from + kept[i].index * step;
            if (size == ELEMENT) memcpy(to, found, ELEMENT);
            else memcpy(to, found, size);
            indices[i * places[self->axis]] = kept[i].index;
        }
    }
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    return workload_execute(&((const top_k *)base)->load, rank_lines, &(operator_call){base, data});
}

static void explain(const drupe_primitive *base, text *out) {
    workload_explain(&((const top_k *)base)->load, "lines", out);
}

drupe_status drupe_top_k_create(drupe_primitive **out, const drupe_md *given_src,
                                const drupe_md *given_dst, const drupe_top_k_options *options) {
    static const primitive_class class = {"top_k", run, operator_describe, EXPLAINER(explain)};
    CHECK_OPTIONS(out, options);
    drupe_md src, dst, indices;
    int axis;
    TRY(operator_moved_input(&src, given_src, "src"));
    TRY(operator_axis(&axis, options->axis, "axis", &src));
    REQUIRE(dtype_size(src.dtype) != 2, "src must be f32 or integers, not %s",
            dtype_name(src.dtype));
    const int64_t k = options->k, length = src.dims[axis];
    REQUIRE(0 <= k && k <= length, "k is %" PRId64 ", but must be from 0 to %" PRId64, k, length);
    int64_t dims[DRUPE_MAX_DIMS];
    memcpy(dims, src.dims, sizeof dims);
    dims[axis] = k;
    TRY(operator_output(&dst, given_dst, src.ndims, dims, &src));
    REQUIRE(dst.dtype == src.dtype, "src and dst must have one dtype");
    TRY(search_output(&indices, "dst_indices", options->indices, src.ndims, dims));

    TRY(primitive_new(out, &class, sizeof(top_k), 3));
    top_k *self = (top_k *)*out;
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT, &src);
    primitive_add_arg(*out, DRUPE_ARG_DST, ARG_OUTPUT, &dst);
    primitive_add_arg(*out, DRUPE_ARG_DST_INDICES, ARG_OUTPUT, &indices);
    self->axis = axis, self->length = length, self->k = k, self->room = 2 * k;
    self->flip = options->smallest ? 0 : src.dtype == DRUPE_I64 ? UINT64_MAX : UINT32_MAX;
    int64_t lines = k ? md_element_count(&dst) / k : 0;
    self->load =
        (workload){lines, lines * (length + 100.0 * k), 2 * (self->room + BLOCK) * sizeof(ranked)};
    return primitive_finish(out, DRUPE_OK);
}
