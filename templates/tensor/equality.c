/* Equality of descriptors, and a hash that agrees with it. */
#include <string.h>

#include "tensor/md.h"

/* The digits that the axis's indices really use. Two axes give every index the same offset only
 * if these are the same: the first stride is the offset of index 1, the first radix is the least
 * index that breaks the progression, and so on among its multiples. */
static int canonical_digits(const drupe_md *md, int axis, digit *digits) {
    if (md->kind != MD_STRIDED || md->size == 0) return 0;
    md_axis_digits(md, axis, digits);
    int count = 0;
    for (int64_t left = md->dims[axis]; left > 1; count++) {
        digits[count].radix = min64(digits[count].radix, left);
        left = div_up(left, digits[count].radix);
    }
    return count;
}

static bool same_blocks(const drupe_md *a, const drupe_md *b) {
    if (a->block_count != b->block_count) return false;
    for (int i = 0; i < a->block_count; i++)
        if (a->blocks[i].axis != b->blocks[i].axis || a->blocks[i].size != b->blocks[i].size)
            return false;
    return true;
}

static bool same_offsets(const drupe_md *a, const drupe_md *b, int axis) {
    digit ours[MAX_DIGITS], theirs[MAX_DIGITS];
    int count = canonical_digits(a, axis, ours);
    if (count != canonical_digits(b, axis, theirs)) return false;
    for (int i = 0; i < count; i++)
        if (ours[i].radix != theirs[i].radix || ours[i].stride != theirs[i].stride) return false;
    return true;
}

bool md_equal(const drupe_md *a, const drupe_md *b) {
    if (a == b) return true;
    if (a->kind != b->kind || a->dtype != b->dtype || a->ndims != b->ndims || a->size != b->size)
        return false;
    if (a->kind == MD_WINOGRAD &&
        (a->winograd.tile != b->winograd.tile || a->winograd.lanes != b->winograd.lanes ||
         a->winograd.line != b->winograd.line || a->winograd.rounded != b->winograd.rounded ||
         a->winograd.gauged != b->winograd.gauged))
        return false;
    if (a->kind == MD_FIXED && memcmp(&a->fixed, &b->fixed, sizeof a->fixed) != 0) return false;
    bool blocked_alike = same_blocks(a, b);
    for (int axis = 0; axis < a->ndims; axis++) {
        if (a->dims[axis] != b->dims[axis]) return false;
        bool identical = blocked_alike && a->strides[axis] == b->strides[axis];
        if (!identical && !same_offsets(a, b, axis)) return false;
    }
    return true;
}

bool md_matches(const drupe_md *md, const char *format) {
    drupe_md tagged;
    return md_init(&tagged, "a tensor", md->ndims, md->dims, md->dtype, format) == DRUPE_OK &&
           md_equal(md, &tagged);
}

int drupe_md_equal(const drupe_md *a, const drupe_md *b) { return a && b && md_equal(a, b); }

static uint64_t mix(uint64_t hash, int64_t value) {
    hash = (hash + (uint64_t)value + 1) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

uint64_t drupe_md_hash(const drupe_md *md) {
    if (!md) return 0;
    uint64_t hash = mix(mix(mix(0, md->kind), md->dtype), md->size);
    for (int axis = 0; axis < md->ndims; axis++) {
        digit digits[MAX_DIGITS];
        int count = canonical_digits(md, axis, digits);
        hash = mix(hash, md->dims[axis]);
        for (int i = 0; i < count; i++) hash = mix(mix(hash, digits[i].radix), digits[i].stride);
    }
    return hash;
}
