#include "gemm/gemm.h"

/* Runs `tiles` tiles, and moves the arguments on to the rows below them. */
static void run_tiles(gemm_table kernels, gemm_args *args, int64_t tiles, int height, int vectors) {
    args->tiles = tiles;
    kernels[height][vectors](args);
    int64_t fetched = tiles * args->batch_count * (args->k / 4) * args->ahead_step;
    args->ahead = (const void *)((uintptr_t)args->ahead + fetched);
    args->a_rows += tiles * height;
    args->c_rows += tiles * height;
    if (args->bias && args->flags & GEMM_ROW_BIAS)
        args->bias = (const char *)args->bias + tiles * height * ELEMENT;
}

/* With nothing listed, each tile fetches the next one's rows of A, if they follow its own. */
static void fetch_next_rows(gemm_args *args, int height) {
    int64_t row_bytes = args->k * ELEMENT;
    if (args->batch_count != 1 || height < 2 || args->a_rows[1] - args->a_rows[0] != row_bytes)
        return;
    int64_t first = args->a_rows[0] + args->batch[0];
    args->ahead = (const void *)((uintptr_t)args->a + first + height * row_bytes + CACHE_LINE);
    args->ahead_step = height * 4 * ELEMENT;
}

static void run_fetching(gemm_table kernels, gemm_args *args, int64_t tiles, int height,
                         int vectors, fetch_list *list) {
    int64_t turns = args->batch_count * (args->k / 4);
    for (int64_t some = tiles; tiles > 0; tiles -= some) {
        if (list) some = fetch_in_tiles(list, tiles, turns, &args->ahead, &args->ahead_step);
        if (list && args->ahead_step == 0) fetch_next_rows(args, height);
        run_tiles(kernels, args, some, height, vectors);
    }
}

void gemm_run_fetching(gemm_table kernels, gemm_args *args, int64_t rows, int vectors,
                       fetch_list *list) {
    const void *bias = args->bias;
    int64_t tiles = div_up(rows, gemm_tallest(kernels, vectors));
    int height = (int)div_up(rows, tiles);
    int64_t tall = rows - tiles * (height - 1);
    run_fetching(kernels, args, tall, height, vectors, list);
    if (tall < tiles) run_fetching(kernels, args, tiles - tall, height - 1, vectors, list);
    args->a_rows -= rows;
    args->c_rows -= rows;
    args->bias = bias;
}

void gemm_run(gemm_table kernels, gemm_args *args, int64_t rows, int vectors) {
    gemm_run_fetching(kernels, args, rows, vectors, NULL);
}
