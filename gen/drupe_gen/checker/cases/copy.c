/* The copies and transpositions, with ragged ends and gaps. */
#include "checker.h"

enum { BYTES = 4, QUAD = 4 };

static int64_t with_gap(int64_t bytes, int64_t grain) { return bytes + grain * random_int(0, 2); }

/* Allocates source and destination matrices of the given sizes, and compares. The destination's
 * strides are multiples of `grain` bytes, as non-temporal stores require. */
static void check_copy(const trial *t, copy_args args, int64_t from_bytes, int64_t to_bytes,
                       int64_t grain) {
    args.matrices = t->flags & 1 ? random_count(2, 3) : 1;
    args.from_matrix = with_gap(from_bytes, BYTES);
    args.to_matrix = with_gap(to_bytes, grain);
    args.from = random_words(((args.matrices - 1) * args.from_matrix + from_bytes) / BYTES);
    args.to = random_words(((args.matrices - 1) * args.to_matrix + to_bytes) / BYTES);
    args.rows_ahead = t->flags & 2 ? random_int(1, 4096) : 0;
    COMPARE(args, SAME_BITS);
}

void check_copy_rows(const trial *t) {
    int64_t mode = t->index[0], width = 1 << t->index[1];
    int64_t grain = mode == ROWS_STREAM ? width * BYTES : BYTES;
    copy_args args = {.length = width, .rows = random_count(1, 6)};
    if (width > 1 && !one_in(4))
        args.length = width * random_count(1, 7) + (mode == ROWS_STREAM ? 0 : t->tail % width);
    int64_t to_row = args.length * BYTES, from_row = mode == ROWS_FILL ? BYTES : to_row;
    args.from_row = t->flags & 4 ? 0 : with_gap(from_row, BYTES);
    args.to_row = with_gap(to_row, grain);
    check_copy(t, args, (args.rows - 1) * args.from_row + from_row,
               (args.rows - 1) * args.to_row + to_row, grain);
}

void check_transpose(const trial *t) {
    bool to_rows = t->index[0] == TRANSPOSE_TO_ROWS, stream = t->index[0] == TRANSPOSE_STREAM;
    int64_t height = 1 << t->index[1], width = t->index[2], grain = stream ? height * BYTES : BYTES;
    copy_args args = {.rows = height * random_count(1, 3), .length = width};
    if (!stream) args.rows += random_int(0, height - 1);
    if (width == QUAD) args.length += random_count(0, 20);
    int64_t row = args.length * BYTES, row_pitch = width == QUAD ? with_gap(row, BYTES) : row;
    *(to_rows ? &args.to_row : &args.from_row) = row_pitch;

    int64_t column = args.rows * BYTES, column_pitch = with_gap(column, grain);
    int64_t *columns = new_offsets(args.length), first = random_int(0, args.length - 1);
    for (int64_t j = 0; j < args.length; j++) columns[j] = (first + j) % args.length * column_pitch;
    args.columns = columns;

    int64_t in_rows = (args.rows - 1) * row_pitch + row;
    int64_t in_columns = (args.length - 1) * column_pitch + column;
    check_copy(t, args, to_rows ? in_columns : in_rows, to_rows ? in_rows : in_columns, grain);
}
