/* What a thread does to scores, whether they are those of a strip or of a bundle. */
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
    float *queries, *sums;   /* scaled; of weighted values */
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
        float *sizes;               /* of a block's values */
        int64_t *spoilt_from; /* for each column, the block's first key that is not finite there */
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

static inline int64_t length_of(range r) { return r.end - r.begin; }

static inline char *element_of(const attender *a, int tensor, int64_t row, int64_t column) {
    const head_matrices *m = &a->self->tensors[tensor];
    return a->matrices[tensor] + row * m->row + column * m->column;
}

static inline step_input input_of(step_output m) { return (step_input){m.data, m.stride, false}; }

/* The end of the keys that a query reads. */
static inline int64_t keys_seen(const attention *self, int64_t query) {
    if (!self->formula.causal) return self->keys;
    return clamp64(query + self->formula.causal_offset + 1, 0, self->keys);
}

/* Copies a nest of loops, the outermost first. Any may have one step, or none. */
void attender_copy(const attender *a, drupe_dtype from_dtype, const void *from,
                   drupe_dtype to_dtype, void *to, loop *loops, int count);

/* A part of a tensor's matrix as rows of f32: where it lies, or else copied to `room`. */
step_input attender_rows(const attender *a, int tensor, int64_t row, int64_t column,
                         step_output room);

/* The B of a product: the transposed keys, or the values. With `room` it is packed there, each
 * vector of columns a stream of its own, and likewise for the further `heads`. */
gemm_b attender_right_operand(const attender *a, int tensor, range keys, float *room, loop heads);

void attender_apply_step(const attender *a, int index, int64_t query, int64_t key,
                         step_output scores);

/* Turns the scores into exponentials, for the rows from `row` on. If these have `earlier_sums`, it
 * brings those and the totals to the same shifts. In fixed point it leaves the exponentials times
 * the values' sizes. */
void attender_exponentiate(const attender *a, int64_t row, step_output scores,
                           const step_output *earlier_sums);

/* to = from / totals, row by row. The totals are left as their reciprocals. */
void attender_divide(const attender *a, step_output to, step_output from, float *totals);

/* For a query whose softmax is not a number. It overwrites the scores. */
bool attender_gives_zeros(const attender *a, int64_t query);

/* ---- In fixed point ---- */

void take_rounding_scratch(attender *a, scratch_area *area);

/* A left operand, in room for rows of `most` terms. */
step_input round_matrix(const attender *a, step_output from, char *to, int64_t most);

/* The right operands, for a block. */
gemm_b round_keys(const attender *a, range keys);
gemm_b round_values(const attender *a, range keys);

/* Makes NaNs of the sums, from that query on, that read what is not finite in a block's values. */
void spoil_sums(const attender *a, int64_t query, step_output sums);
