/* Lists the nonzero elements, a line at a time, on one thread. */
#include <string.h>

#include "base/quads.h"
#include "ops/search/search.h"

enum { SRC, DST };
enum { RUN = 256 }; /* elements that are searched before their indices are written */

/* Notes which of `count` elements have a bit of `mask`, with no branch on any one of them. It is
 * inlined for each size, which makes the memcpy one move. */
INLINED int find_each(int size, uint64_t mask, const char *from, int64_t step, int count,
                      uint8_t *hits) {
    int found = 0, i = 0;
    for (uint64_t word; size == 1 && step == 1 && i + 8 <= count; i += 8) {
        memcpy(&word, from + i, 8);
        for (int k = 0; word && k < 8; k++) hits[found] = i + k, found += from[i + k] != 0;
    }
    for (; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, from + i * step, size);
        hits[found] = i, found += (bits & mask) != 0;
    }
    return found;
}

static int find(drupe_dtype dtype, const char *from, int64_t step, int count, uint8_t *hits) {
    switch (dtype_size(dtype)) {
    case 1: return find_each(1, 0xff, from, step, count, hits);
    case 2: return find_each(2, 0x7fff, from, step, count, hits);
    case 4: return find_each(4, dtype == DRUPE_F32 ? INT32_MAX : ~0u, from, step, count, hits);
    default: return find_each(8, UINT64_MAX, from, step, count, hits);
    }
}

static drupe_status run(const drupe_primitive *self, void *const *data) {
    const drupe_md *src = &self->args[SRC].md, *dst = &self->args[DST].md;
    const int64_t size = dtype_size(src->dtype), row = dst->strides[0], column = dst->strides[1];
    int last = src->ndims - 1;
    while (last && src->dims[last] == 1) last--;
    const int64_t length = src->dims[last], step = src->strides[last] * size;
    const char *line = data[DRUPE_ARG_SRC];
    int64_t index[DRUPE_MAX_DIMS] = {0}, total = 0;
    for (int64_t left = dst->dims[0]; left; left -= length) {
        for (int64_t first = 0; first < length; first += RUN) {
            uint8_t hits[RUN];
            int found =
                find(src->dtype, line + first * step, step, min64(RUN, length - first), hits);
            for (int axis = 0; found && axis < src->ndims; axis++) {
                int64_t *to = (int64_t *)data[DRUPE_ARG_DST] + total * row + axis * column;
                const int64_t start = axis == last ? first : index[axis], keep = -(axis == last);
                for (int i = 0; i < found; i++) to[i * row] = start + (hits[i] & keep);
            }
            total += found;
        }
        for (int axis = last - 1; axis >= 0; index[axis--] = 0) {
            line += src->strides[axis] * size;
            if (++index[axis] < src->dims[axis]) break;
            line -= src->dims[axis] * src->strides[axis] * size;
        }
    }
    *(int64_t *)data[DRUPE_ARG_DST_COUNT] = total;
    return DRUPE_OK;
}

static void explain(const drupe_primitive *self, text *out) {
    (void)self;
    text_add(out, "threads: 1\n");
}

drupe_status drupe_nonzero_create(drupe_primitive **out, const drupe_md *given_src,
                                  const drupe_md *dst, const drupe_nonzero_options *options) {
    static const primitive_class class = {"nonzero", run, operator_describe, EXPLAINER(explain)};
    CHECK_OPTIONS(out, options);
    drupe_md src;
    TRY(operator_moved_input(&src, given_src, "src"));
    TRY(primitive_new(out, &class, sizeof **out, 3));
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT, &src);
    return primitive_finish(out, search_add_counted(*out, dst, md_element_count(&src), src.ndims));
}
