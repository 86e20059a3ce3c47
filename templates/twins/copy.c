/* Portable twins of the copies. */
#include "target/kernels.h"

typedef uint32_t __attribute__((may_alias)) word;

void copy_rows_twin(const copy_args *args, int lanes, int mode, int log_width) {
    (void)lanes, (void)log_width;
    for (int64_t m = 0; m < args->matrices; m++) {
        const char *from = (const char *)args->from + m * args->from_matrix;
        char *to = (char *)args->to + m * args->to_matrix;
        for (int64_t r = 0, length = args->length; r < args->rows; r++) {
            const word *source = (const word *)(from + r * args->from_row);
            word *target = (word *)(to + r * args->to_row);
            for (int64_t j = 0; j < length; j++) target[j] = source[mode == ROWS_FILL ? 0 : j];
        }
    }
}

void transpose_twin(const copy_args *args, int lanes, int mode, int log_height, int width) {
    (void)lanes, (void)log_height, (void)width;
    const copy_args a = *args; /* which no store can then change */
    int to_rows = mode == TRANSPOSE_TO_ROWS;
    for (int64_t m = 0; m < a.matrices; m++) {
        const char *from = (const char *)a.from + m * a.from_matrix;
        char *to = (char *)a.to + m * a.to_matrix;
        for (int64_t r = 0; r < a.rows; r++) {
            for (int64_t j = 0; j < a.length; j++) {
                int64_t in_column = a.columns[j] + 4 * r;
                *(word *)(to + (to_rows ? r * a.to_row + 4 * j : in_column)) =
                    *(const word *)(from + (to_rows ? in_column : r * a.from_row + 4 * j));
            }
        }
    }
}
