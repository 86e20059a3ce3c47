/* Attention runs on strips of a head's queries. A few strips go through the keys together, a block
 * at a time, so that each block is packed once for all of them. Each query keeps its greatest score
 * so far, its sum of exponentials, and its sum of weighted values, which are rescaled when the
 * greatest score grows. A query's bits depend on the blocks alone, and those on the shapes.
 * Short heads are one strip and one block each, and run in bundles. */
#pragma once
#include "gemm/gemm.h"
#include "ops/attention/attention.h"
#include "ops/strided/operator.h"

enum { QUERY, KEY, VALUE, RESULT, FIRST_OPERAND, TENSORS = FIRST_OPERAND + MAX_SCORE_STEPS };

enum { STRIP = 48 };                        /* queries: whole tiles of 4, 6 or 8 rows */
enum { MOST_SHORT = 64, MOST_BUNDLE = 16 }; /* queries or keys of a short head; heads */

/* A matrix for each head. Strides are in bytes, and 0 where it broadcasts. */
typedef struct {
    int arg;
    drupe_dtype dtype;
    int64_t row, column;
    int64_t heads[DRUPE_MAX_DIMS];
} head_matrices;

static inline bool has_f32_rows(const head_matrices *m) {
    return m->dtype == DRUPE_F32 && m->column == ELEMENT;
}

typedef struct {
    drupe_primitive base;
    attention_formula formula;
    int64_t queries, keys, depth, width; /* L, S, E and F */
    int head_axes;
    int64_t heads[DRUPE_MAX_DIMS];
    head_matrices tensors[TENSORS];

    gemm_kind kind, dots;
    int64_t strip, group, block; /* queries, queries and keys */
    bool by_dots;                /* the keys are read in place, with E in the vectors */
    bool packs_keys, packs_values;
    int64_t bundle;  /* heads, or 0 unless they are short. `strip` and `group` are then its rows */
    int bundle_axis; /* the last axis that has several heads */
    workload load;   /* an item is a strip */
} attention;

/* The bytes of scratch that a thread needs. */
int64_t attention_scratch_bytes(const attention *self);

drupe_status attention_run(const drupe_primitive *base, void *const *data);
