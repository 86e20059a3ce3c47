#include "gemm/gemm.h"

enum { ROW_GROUP = 48 }; /* evenly spaced rows that are tabulated: whole tiles of 4, 6 or 8 */

/* `tall` tiles of `height` rows, and then `shorter` ones with a row less. */
typedef struct {
    int64_t tall, shorter;
    int height;
} row_cut;

static inline row_cut cut_rows(const gemm_kind *kind, int64_t rows, int vectors) {
    int tallest = gemm_tallest(kind, vectors);
    if (rows <= tallest) return (row_cut){1, 0, (int)rows};
    int64_t tiles = div_up(rows, tallest);
    int height = tiles >= tallest ? tallest : (int)div_up(rows, tiles);
    return (row_cut){rows - tiles * (height - 1), tiles * height - rows, height};
}

/* For an empty fetch_list: has each tile prefetch the next tile's rows of A, if A is dense. */
static void fetch_next_rows(const gemm_kind *kind, gemm_args *args, int height) {
    int64_t row_bytes = args->k * args->a_k;
    if (args->batch_count != 1 || height < 2 || args->a_rows[1] - args->a_rows[0] != row_bytes)
        return;
    int64_t first = args->a_rows[0] + args->batch[0];
    args->ahead = (const void *)((uintptr_t)args->a + first + height * row_bytes + CACHE_LINE);
    args->ahead_step = height * kind->turn_steps * args->a_k;
}

/* Runs tiles of one height, and moves `args` on to the rows below them. */
static void run_tiles(const gemm_kind *kind, gemm_args *args, int64_t tiles, int height,
                      int vectors, fetch_list *list) {
    int64_t turns = list && list->count ? args->batch_count * (args->k / kind->turn_steps) : 0;
    for (args->tiles = tiles; tiles > 0; tiles -= args->tiles) {
        if (list) args->tiles = fetch_in_tiles(list, tiles, turns, kind->lanes, args);
        if (list && args->ahead_step == 0) fetch_next_rows(kind, args, height);
        kind->kernels[height][vectors](args);
        int64_t rows = args->tiles * height;
        args->a_rows += rows;
        args->c_rows += rows;
        if (args->bias && args->flags & GEMM_ROW_BIAS)
            args->bias = (const float *)args->bias + rows;
    }
}

static void run_rows(const gemm_kind *kind, gemm_args *args, int64_t rows, int vectors,
                     fetch_list *list) {
    row_cut cut = cut_rows(kind, rows, vectors);
    run_tiles(kind, args, cut.tall, cut.height, vectors, list);
    if (cut.shorter) run_tiles(kind, args, cut.shorter, cut.height - 1, vectors, list);
}

static void run_spaced_rows(const gemm_kind *kind, const gemm_product *p, gemm_args *args,
                            int vectors) {
    int64_t a_rows[ROW_GROUP], c_rows[ROW_GROUP];
    for (int64_t first = 0, rows; first < p->rows; first += rows) {
        int64_t left = p->rows - first; /* the last group is not left much shorter than a tile */
        rows = left <= ROW_GROUP ? left : left < ROW_GROUP * 3 / 2 ? ROW_GROUP / 2 : ROW_GROUP;
        for (int64_t r = 0; r < rows; r++)
            a_rows[r] = (first + r) * p->a.row, c_rows[r] = (first + r) * p->c.row;
        args->a_rows = p->a.rows ? p->a.rows + first : a_rows;
        args->c_rows = p->c.rows ? p->c.rows + first : c_rows;
        run_rows(kind, args, rows, vectors, p->ahead);
    }
}

/* Fills in the kernels' arguments, except those that depend on the count of columns. */
static inline void fill_args(gemm_args *args, const gemm_product *p) {
    static const int64_t no_offsets[2];
    args->a = p->a.data, args->a_rows = p->a.rows, args->a_k = p->a.step;
    args->b = p->b.data, args->b_k = p->b.step, args->b_vector = p->b.vector;
    args->c = p->c.data, args->c_rows = p->c.rows, args->c_vector = p->c.vector;
    args->batch = p->batch ? p->batch : no_offsets;
    args->batch_count = p->k == 0 ? 0 : p->batch ? p->batch_count : 1;
    args->k = max64(p->k, 1);
    args->bias = p->ends.bias, args->addend = p->ends.addend;
    args->addend_scale = p->ends.addend_scale;
    args->lower = p->ends.lower, args->upper = p->ends.upper;
    args->ahead = args, args->ahead_step = 0; /* harmless to prefetch, as it is cached */
}

void gemm_multiply_extended(const gemm_kind *kind, const gemm_product *p, gemm_args *args) {
    if (p->rows == 0) return;
    int vectors = 1;
    while (vectors * kind->lanes < p->columns) vectors++;
    fill_args(args, p);
    args->last_lanes = p->columns - (vectors - 1) * kind->lanes;
    args->flags = p->ends.flags | (p->b.ragged && args->last_lanes < kind->lanes ? GEMM_MASK_B : 0);
    if (p->a.rows && p->c.rows) run_rows(kind, args, p->rows, vectors, p->ahead);
    else run_spaced_rows(kind, p, args, vectors);
}

void gemm_multiply(const gemm_kind *kind, const gemm_product *product) {
    gemm_args args;
    gemm_multiply_extended(kind, product, &args);
}

void gemm_multiply_panels(const gemm_kind *kind, const gemm_product *p, const gemm_panel *panels,
                          int64_t count) {
    gemm_args args;
    fill_args(&args, p);
    int64_t turns = args.batch_count * (args.k / kind->turn_steps);
    row_cut cut = cut_rows(kind, p->rows, panels->vectors);
    fetch_list *list = turns ? p->ahead : NULL;
    if (list) fetch_pace_runs(list, count * cut.tall * turns);

    for (const gemm_panel *panel = panels; panel < panels + count; panel++) {
        if (panel > panels && panel->vectors != panel[-1].vectors)
            cut = cut_rows(kind, p->rows, panel->vectors);
        args.a = (const char *)p->a.data + panel->a;
        args.b = (const char *)p->b.data + panel->b;
        args.c = (char *)p->c.data + panel->c;
        if (p->ends.bias) args.bias = (const char *)p->ends.bias + panel->bias;
        if (p->ends.addend) args.addend = (const char *)p->ends.addend + panel->c;
        args.last_lanes = panel->last_lanes;
        args.flags = p->ends.flags | panel->flags;
        if (list) fetch_along_run(list, cut.tall * turns, &args);
        args.a_rows = p->a.rows, args.c_rows = p->c.rows, args.tiles = cut.tall;
        kind->kernels[cut.height][panel->vectors](&args);
        if (cut.shorter == 0) continue;
        args.a_rows += cut.tall * cut.height, args.c_rows += cut.tall * cut.height;
        args.tiles = cut.shorter;
        kind->kernels[cut.height - 1][panel->vectors](&args);
    }
}
