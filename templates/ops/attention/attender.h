/* One thread's operations on scores, which strips and bundles share. */
#pragma once
#include "epilogue/step.h"
#include "ops/attention/plan.h"
#include "tensor/fixed.h"
#include "tensor/nest.h"

/* One thread's state. Its rows are the queries of a group, or of a bundle. */
typedef struct {
    const attention *self;
    const backend *kernels;
    char *matrices[TENSORS]; /* of the present head */
    int64_t first;           /* the group's first query */
    float *queries, *sums;   /* the scaled queries; the sums of weighted values */
    float *greatest, *totals;
    float *keys, *values;                  /* a block, packed */
    float *scores, *operand;               /* of a strip */
    float *shifts, *factors, *additions;   /* a number for each query of a strip */
    int64_t score_row, query_row, sum_row; /* in elements */
    fetch_list *ahead;                     /* for the products to fetch */
    struct {                               /* see rounded.c */
        char *queries, *weights;           /* of a group, and of a strip */
        fixed_packer keys;
        float *values, *magnitudes; /* of a few keys, as rows of f32 */
        float *peaks;               /* the largest magnitude of each value in a block */
        int64_t *first_not_finite;  /* for each column, the block's first such key */
    } rounded;
} attender;

typedef struct {
    const attention *self;
    void *const *data;
} attention_job;

/* The two ways to run a range of the workload's items. */
void attend_in_strips(const void *job, range strips, void *scratch);
void attend_in_bundles(const void *job, range heads, void *scratch);

void attender_open(attender *a, const attention *self, void *scratch);
void attender_seek(attender *a, void *const *data, int64_t head);

static inline char *element_of(const attender *a, int tensor, int64_t row, int64_t column) {
    const head_matrices *m = &a->self->tensors[tensor];
    return a->matrices[tensor] + row * m->row + column * m->column;
}

/* How many keys a query sees: all of them, unless attention is causal. */
static inline int64_t keys_seen(const attention *self, int64_t query) {
    if (!self->formula.causal) return self->keys;
    return clamp64(query + self->formula.causal_offset + 1, 0, self->keys);
}

/* Copies a nest of loops, the outermost first. Any may have one step, or none. */
void attender_copy(const attender *a, drupe_dtype from_dtype, const void *from,
                   drupe_dtype to_dtype, void *to, loop *loops, int count);

/* A part of a tensor's matrix as rows of f32: in place if it can be, or else copied to `room`. */
step_input attender_rows(const attender *a, int tensor, int64_t row, int64_t column,
                         step_output room);

/* The B of a product: the transposed keys, or the values. With `room` it is packed there, each
 * vector of columns a stream of its own, and likewise for the further `heads`. */
gemm_b attender_right_operand(const attender *a, int tensor, range keys, float *room, loop heads);

void attender_apply_step(const attender *a, int index, int64_t query, int64_t key,
                         step_output scores);

/* One step of the online softmax: turns the scores into exponentials, for the rows from `row` on.
 * With `earlier_sums`, it rescales those and the totals to the new greatest scores. In fixed point,
 * each exponential is also multiplied by its value's peak. */
void attender_exponentiate(const attender *a, int64_t row, step_output scores,
                           const step_output *earlier_sums);

/* to = from / totals, row by row. The totals are left as their reciprocals. */
void attender_divide(const attender *a, step_output to, step_output from, float *totals);

/* Whether a query whose softmax is a NaN gives zeros instead. It overwrites the scores. */
bool attender_gives_zeros(const attender *a, int64_t query);

/* ---- In fixed point ---- */

void take_rounding_scratch(attender *a, scratch_area *area);

/* Rounds a left operand into `to`, which has room for rows of `most` terms. */
step_input round_matrix(const attender *a, step_output from, char *to, int64_t most);

/* Round a block's keys or values, and return them as a product's B. */
gemm_b round_keys(const attender *a, range keys);
gemm_b round_values(const attender *a, range keys);

/* Rounding replaces values that are not finite by 0. This sets the sums that read one to NaN, for
 * the queries from `query` on. */
void restore_nans(const attender *a, int64_t query, step_output sums);
