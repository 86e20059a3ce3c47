#include "gemm/fetch.h"

int64_t fetch_later(fetch_list *list, const void *at, int64_t bytes, int64_t rows, int64_t pitch) {
    if (bytes == 0 || rows == 0) return 0; /* the pace of an empty region would be 0 */
    /* Runs that fill most of their span go as one. */
    if (pitch <= bytes + bytes / 2) bytes += (rows - 1) * pitch, rows = 1;
    /* A run that starts inside a line reaches one line further. */
    int64_t before = (int64_t)((uintptr_t)at % CACHE_LINE);
    list->regions[list->count++] =
        (fetch_region){(const char *)at - before, bytes + before, rows, pitch, 0};
    return rows * bytes;
}

static void advance(fetch_list *list, int64_t bytes) {
    fetch_region *top = &list->regions[list->count - 1];
    top->at = (const char *)((uintptr_t)top->at + bytes);
    top->bytes -= bytes;
    top->row = 0;
    if (top->bytes <= 0) list->count--;
}

int64_t fetch_in_tiles(fetch_list *list, int64_t tiles, int64_t turns, const void **at,
                       int64_t *step) {
    if (list->count == 0 || list->step == 0 || turns == 0) {
        *at = list; /* which is cached */
        *step = 0;
        return tiles;
    }
    fetch_region *top = &list->regions[list->count - 1];
    *at = top->at + top->row * top->pitch;
    if (top->rows == 1) {
        *step = min64(round_up(list->step, CACHE_LINE / 4), FETCH_WIDTH);
        tiles = clamp64(div_up(top->bytes, turns * *step), 1, tiles);
        advance(list, tiles * turns * *step);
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
    if (top->row >= top->rows) advance(list, FETCH_WIDTH);
    return tiles;
}
