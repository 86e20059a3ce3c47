/* Products with weights that `reorder` has rounded, for precision "int16". In their layout each
 * gate is a matrix of its own. A row is rounded alone and its sums are exact, so its bits depend
 * neither on the other rows nor on how the work is split. */
#pragma once
#include "ops/rnn/weights.h"

/* Rounds rows to 16 bits, into the thread's own scratch. They are valid until its next product. */
matrix round_rows(const weights *w, matrix from, int64_t rows);

/* multiply_next, for rounded weights and rows. */
range multiply_rounded(const weights *w, product_job *job, int64_t count);
