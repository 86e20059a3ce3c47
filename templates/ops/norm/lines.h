/* A tensor as matrices of lines, each of which has a statistic: the rows, or the columns. A tensor
 * that cannot be seen so, or that is not f32, is worked on in a dense copy. */
#pragma once
#include "epilogue/step.h"
#include "ops/strided/loops.h"
#include "ops/strided/operator.h"

enum { LINES_FROM, LINES_TO, LINES_EXTRA }; /* the nest's tensors */

typedef struct {
    const drupe_md *src, *dst; /* dst is NULL if the result must go to the copy */
    unsigned axes;             /* that a line runs along */
    bool by_channel;           /* neighbouring lines must be neighbours along axis 1 */
    int extra_count;           /* at most 2 */
    const drupe_md *extras[2]; /* broadcast tensors that the nest is to follow too */
} lines_problem;

typedef struct {
    loops nest;    /* loop 0 is contiguous; loops 0 and 1 are `along` and `across` */
    bool vertical; /* the lines are the columns */
    int along, across;
    bool stages_src, stages_dst; /* src is staged only if dst is */
    drupe_md copy;
} lines;

/* DRUPE_UNSUPPORTED, with no message, if the extras do not lie evenly along a line. */
drupe_status lines_plan(lines *plan, const lines_problem *problem);

/* The bytes of scratch that the copy takes. */
int64_t lines_copy_bytes(const lines *plan);

/* Fills the copy if need be, and says where the kernels read and write. */
void lines_begin(const lines *plan, const backend *kernels, const drupe_md *src, void *const *data,
                 void *copy, const float **from, float **to);

/* A tile, as the kernels take it. */
typedef struct {
    step_input from;
    step_output to;
} lines_matrix;

lines_matrix lines_at(const lines *plan, const loops_tile *tile, const float *from, float *to);

/* The part that starts at a row and a column, and has at most so many of each. */
lines_matrix lines_part(const lines_matrix *whole, int64_t row, int64_t column, int64_t rows,
                        int64_t columns);

#define FROM_MATRIX(m)                                                     \
    .from = (m).from.data, .rows = (m).to.rows, .columns = (m).to.columns, \
    .from_row = (m).from.stride * ELEMENT
#define TO_MATRIX(m) .to = (m).to.data, .to_row = (m).to.stride * ELEMENT
#define NEXT_MATRIX(m) .ahead = (m).from.data + (m).to.rows * (m).from.stride

/* results[j] = the fold of column j of `from`, which has the shape of `to`, over the divisor. */
void lines_fold_columns(const backend *kernels, int fold, const lines_matrix *m, float divisor,
                        bool resume, float *results);

void lines_explain(const lines *plan, text *out);
