/* Whether elements share an address: a bounded search for a sum of strides. */
#include "tensor/md.h"

enum { MAX_TERMS = 2 * DRUPE_MAX_DIMS + 1, MAX_STEPS = 1 << 20 };

/* The sums of stride * n with 0 <= n <= most. Terms are sorted, the longest stride first. */
typedef struct {
    int count;
    struct {
        int64_t stride, most;
    } terms[MAX_TERMS];
    int64_t steps;
} sums;

static void add_term(sums *set, int64_t stride, int64_t most) {
    if (stride == 0 || most == 0) return;
    for (int i = 0; i < set->count; i++) {
        if (set->terms[i].stride != stride) continue;
        set->terms[i].most += most;
        return;
    }
    int i = set->count++;
    for (; i > 0 && set->terms[i - 1].stride < stride; i--) set->terms[i] = set->terms[i - 1];
    set->terms[i].stride = stride;
    set->terms[i].most = most;
}

static int64_t greatest_sum(const sums *set, int first) {
    int64_t sum = 0;
    for (int i = first; i < set->count; i++) sum += set->terms[i].stride * set->terms[i].most;
    return sum;
}

/* Whether the terms from `first` on can sum to `target`; true also once out of steps. */
static bool reaches(sums *set, int first, int64_t target) {
    if (first == set->count || target < 0) return target == 0;
    int64_t stride = set->terms[first].stride, rest = greatest_sum(set, first + 1);
    int64_t most = min64(set->terms[first].most, target / stride);
    for (int64_t n = div_up(max64(target - rest, 0), stride); n <= most; n++)
        if (++set->steps > MAX_STEPS || reaches(set, first + 1, target - n * stride)) return true;
    return false;
}

/* Blocked and opaque layouts are dense. */
static bool is_plain(const drupe_md *md) { return md->kind == MD_STRIDED && !md->block_count; }

bool md_overlaps_itself(const drupe_md *md) {
    if (!is_plain(md) || md->size == 0) return false;
    if (md_element_count(md) * dtype_size(md->dtype) > md->size) return true;
    /* Two indices first differ along some axis, by 1 or more, and then by anything either way. */
    for (int axis = 0; axis < md->ndims; axis++) {
        if (md->dims[axis] == 1) continue;
        sums set;
        set.count = 0, set.steps = 0; /* clearing the terms would take most of the time */
        int64_t target = -md->strides[axis];
        add_term(&set, md->strides[axis], md->dims[axis] - 2);
        for (int later = axis + 1; later < md->ndims; later++) {
            add_term(&set, md->strides[later], 2 * (md->dims[later] - 1));
            target += md->strides[later] * (md->dims[later] - 1);
        }
        if (reaches(&set, 0, target)) return true;
    }
    return false;
}

/* The offsets of a tensor's memory, cut into units of so many bytes. */
static void add_offsets(sums *set, const drupe_md *md, int unit) {
    int units = dtype_size(md->dtype) / unit;
    add_term(set, 1, (is_plain(md) ? units : md->size / unit) - 1);
    for (int axis = 0; is_plain(md) && axis < md->ndims; axis++)
        add_term(set, md->strides[axis] * units, md->dims[axis] - 1);
}

bool md_buffers_overlap(const drupe_md *a, const void *a_data, const drupe_md *b,
                        const void *b_data) {
    uintptr_t a_start = (uintptr_t)a_data, b_start = (uintptr_t)b_data;
    if (!a->size || !b->size || a_start >= b_start + b->size || b_start >= a_start + a->size)
        return false;
    int unit = min64(dtype_size(a->dtype), dtype_size(b->dtype));
    /* Counted back from its last element, b has the same offsets as from its first. */
    int64_t distance = (int64_t)(b_start + b->size - unit - a_start);
    if (distance % unit) return true;
    sums set = {0};
    add_offsets(&set, a, unit);
    add_offsets(&set, b, unit);
    return reaches(&set, 0, distance / unit);
}
