/* A grid of threads over the rows and columns of a product. */
#pragma once
#include "threads/scratch_area.h"
#include "threads/threads.h"

typedef struct {
    int64_t rows, columns; /* in the units that the caller splits by */
    int down, across;      /* threads */
    /* The fewest rows, or columns, that are worth stealing from a slower thread; 0 forbids it. Work
     * is stolen by rows if a part has two grains of them, and else by columns. */
    int64_t row_grain, column_grain;
} grid;

/* The time of the busiest thread, in any unit. */
typedef double (*grid_cost)(const void *context, const grid *candidate);

/* The cheapest grid of at most `threads`. Of equals, it is the one with the fewest across. */
grid grid_choose(int64_t rows, int64_t columns, int threads, grid_cost cost, const void *context);

static inline int grid_threads(const grid *parts) { return parts->down * parts->across; }

/* Such as "threads: 2 = 2 over pixels x 1 over output channels; ...", and the scratch. */
void grid_explain(const grid *parts, const char *rows, const char *columns, int64_t scratch_each,
                  text *out);

typedef struct grid_cursor grid_cursor;

/* Calls `work` on each thread, with `scratch_each` bytes of its own. It should go on with
 * `while (grid_next(cursor, &rows, &columns))`. Fails, having done nothing, if memory is short. */
drupe_status grid_run(const grid *parts, int64_t scratch_each,
                      void (*work)(const void *job, scratch_area *scratch, grid_cursor *cursor),
                      const void *job);

bool grid_next(grid_cursor *cursor, range *rows, range *columns);
