/* Memory that will be needed soon, for the kernels to fetch into L2 while they compute. */
#pragma once
#include "base/base.h"
#include "target/kernels.h"

/* `rows` runs of `bytes`, `pitch` apart. */
typedef struct {
    const char *at;
    int64_t bytes, rows, pitch;
    int64_t row; /* the next run to fetch from */
} fetch_region;

enum { FETCH_REGIONS = 8, FETCH_WIDTH = 2 * CACHE_LINE }; /* a GEMM's turn fetches two lines */

/* A stack of regions: the one that was listed last is fetched first. */
typedef struct {
    fetch_region regions[FETCH_REGIONS];
    int count;
    int64_t step; /* bytes for each turn of a kernel's loop: the pace that ends in time */
} fetch_list;

/* Lists `rows` runs of `bytes`, `pitch` apart, and returns how many bytes that adds. */
int64_t fetch_later(fetch_list *list, const void *at, int64_t bytes, int64_t rows, int64_t pitch);

/* Sets `ahead`, `ahead_step` and GEMM_FETCH_MORE in `args`, for tiles whose loops make `turns`
 * turns each. Returns how many of the tiles to run before calling it again. */
int64_t fetch_in_tiles(fetch_list *list, int64_t tiles, int64_t turns, int lanes, gemm_args *args);

/* Takes `bytes` off the start of each run of the top region, and pops it if that was all. */
static inline void fetch_advance(fetch_list *list, int64_t bytes) {
    fetch_region *top = &list->regions[list->count - 1];
    top->at = (const char *)((uintptr_t)top->at + bytes);
    top->bytes -= bytes;
    top->row = 0;
    if (top->bytes <= 0) list->count--;
}

/* Sets the pace of a list whose regions are single runs, so that they last for `turns` turns. */
static inline void fetch_pace_runs(fetch_list *list, int64_t turns) {
    int64_t bytes = 0;
    for (int i = 0; i < list->count; i++) bytes += list->regions[i].bytes;
    list->step = min64(div_up(bytes, turns), FETCH_WIDTH);
}

/* A cheaper fetch_in_tiles for such a list, for a kernel's whole call of `turns` turns. */
static inline void fetch_along_run(fetch_list *list, int64_t turns, gemm_args *args) {
    args->ahead_step = list->count ? list->step : 0;
    if (!list->count) return;
    args->ahead = list->regions[list->count - 1].at;
    fetch_advance(list, turns * list->step);
}
