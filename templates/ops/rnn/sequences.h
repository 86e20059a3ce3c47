/* Moves sequences and states between the caller's tensors and the rows that are computed on.
 *
 * Sequences are ranked longest first, so those that are still running at a step are the first few,
 * and a step has a row for each of them. Step s of a reverse pass is time length - 1 - s. Thus the
 * arithmetic knows nothing of layouts, directions or lengths, and never sees what lies past a
 * sequence's end. Each function here does the calling thread's part of its job. */
#pragma once
#include "ops/rnn/crew.h"

typedef struct {
    int64_t first, steps;
    bool is_first, is_last;
    int64_t origin;                  /* its row 0 among the rows of the history */
    int64_t before;                  /* where the step before its first starts, from row 0 */
    int64_t row[MAX_SPAN_STEPS + 1]; /* where each step starts, and the last ends */
} span;

/* The count of spans. With no steps to run there is still one empty span, which copies the states
 * to the outputs. */
int64_t span_count(const execution *run);

void find_span(const execution *run, int64_t index, span *part);

static inline int64_t span_rows(const span *part) { return part->row[part->steps]; }

static inline int64_t step_rows(const span *part, int64_t step) {
    return part->row[step + 1] - part->row[step];
}

static inline int64_t row_before(const span *part, int64_t step) {
    return step ? part->row[step - 1] : part->before;
}

/* Odd steps go through weights_iter from its end, where the step before left the cache warm. */
static inline bool runs_backwards(const span *part, int64_t step) {
    return (part->first + step) % 2;
}

/* These move a span's rows to or from an argument of dims (T, N, channels). With concat, each
 * direction has half of dst's channels. */
void read_steps(const crew *us, const span *part, int arg, matrix rows);
void write_steps(const crew *us, const span *part, int arg, matrix rows);
void add_to_steps(const crew *us, const span *part, int arg, matrix rows, matrix spare);
void zero_past_lengths(const crew *us, int arg);

/* These take an argument of dims (L, D, N, channels). One that was not passed reads as zeros. */
void read_states(const crew *us, int arg, int64_t layer, matrix rows);
void write_states(const crew *us, int arg, int64_t layer, matrix rows);

/* Writes the last states of the sequences that end in the span. */
void write_last_states(const crew *us, const span *part, int arg, int64_t layer, matrix states);

/* For each row of the span, the row of `states` one step earlier. Where lengths differ these are
 * not evenly spaced, so they are gathered in `spare`, which is complete after the next barrier. */
matrix rows_before(const crew *us, const span *part, matrix states, matrix spare);
