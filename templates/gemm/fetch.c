#include "gemm/fetch.h"

int64_t fetch_later(fetch_list *list, const void *at, int64_t bytes, int64_t rows, int64_t pitch) {
    if (bytes == 0 || rows == 0) return 0; /* the pace of an empty region would be 0 */
    /* Runs that fill most of their span go as one. */
    if (pitch <= bytes + bytes / 2) bytes += (rows - 1) * pitch, rows = 1;
    /* A tile fetches from one region only, so a run joins the one that it ends at. */
    fetch_region *top = list->count ? &list->regions[list->count - 1] : NULL;
    if (top && rows == 1 && top->rows == 1 && (uintptr_t)top->at == (uintptr_t)at + bytes) {
        top->at = at, top->bytes += bytes;
        return bytes;
    }
    /* A run that starts inside a line reaches one line further. */
    int64_t before = (int64_t)((uintptr_t)at % CACHE_LINE);
    list->regions[list->count++] =
        (fetch_region){(const char *)at - before, bytes + before, rows, pitch, 0};
    return rows * bytes;
}

/* How far a turn moves along a run. AVX-512's kernels can fetch four lines or eight, which keeps
 * ahead of two tiles or more. A pace far past that means that memory is the limit, and fetching
 * more would only delay the kernel's own loads. */
static int64_t run_step(int64_t pace, int lanes) {
    int64_t step = round_up(pace, CACHE_LINE / 4);
    if (step <= FETCH_WIDTH) return step;
    if (lanes < 16 || step > 6 * FETCH_WIDTH) return FETCH_WIDTH;
    return clamp64(step, 2 * FETCH_WIDTH, 4 * FETCH_WIDTH);
}

int64_t fetch_in_tiles(fetch_list *list, int64_t tiles, int64_t turns, int lanes, gemm_args *args) {
    const void **at = &args->ahead;
    int64_t *step = &args->ahead_step;
    args->flags &= ~GEMM_FETCH_MORE;
    if (list->count == 0 || list->step == 0 || turns == 0) {
        *at = list; /* harmless to prefetch, as it is cached */
        *step = 0;
        return tiles;
    }
    fetch_region *top = &list->regions[list->count - 1];
    *at = top->at + top->row * top->pitch;
    if (top->rows == 1) {
        *step = run_step(list->step, lanes);
        if (*step > FETCH_WIDTH) args->flags |= GEMM_FETCH_MORE;
        tiles = clamp64(div_up(top->bytes, turns * *step), 1, tiles);
        fetch_advance(list, tiles * turns * *step);
        return tiles;
    }
    /* A kernel walks a straight line: along one long run, or down a column of many short ones. */
    int64_t rows = top->rows - top->row;
    if (top->bytes >= top->rows * FETCH_WIDTH || turns >= 2 * top->rows) {
        *step = min64(round_up(div_up(top->bytes, turns), CACHE_LINE / 4), FETCH_WIDTH);
        tiles = min64(div_up(top->bytes, turns * *step), tiles);
        if (++top->row == top->rows) list->count--;
        return tiles;
    }
    *step = top->pitch;
    tiles = min64(div_up(rows, turns), tiles);
    top->row += tiles * turns;
    if (top->row >= top->rows) fetch_advance(list, FETCH_WIDTH);
    return tiles;
}
