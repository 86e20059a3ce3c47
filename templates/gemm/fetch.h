/* Memory that will be needed soon, for the kernels to fetch into L2 while they compute. */
#pragma once
#include "base/base.h"
#include "target/kernels.h"

/* `rows` runs of `bytes`, `pitch` apart. */
typedef struct {
    const char *at;
    int64_t bytes, rows, pitch;
    int64_t row; /* how far down its first column the fetching is */
} fetch_region;

enum { FETCH_REGIONS = 8, FETCH_WIDTH = 2 * CACHE_LINE }; /* a GEMM's turn fetches two lines */

/* The last region goes first. */
typedef struct {
    fetch_region regions[FETCH_REGIONS];
    int count;
    int64_t step; /* bytes for each turn of a kernel's loop: the pace that ends in time */
} fetch_list;

/* Returns the bytes listed. */
int64_t fetch_later(fetch_list *list, const void *at, int64_t bytes, int64_t rows, int64_t pitch);

/* For GEMM tiles of `turns` turns each: sets `ahead`, `ahead_step` and GEMM_FETCH_MORE, and returns
 * for how many of the tiles they hold. */
int64_t fetch_in_tiles(fetch_list *list, int64_t tiles, int64_t turns, int lanes, gemm_args *args);
