/* Plans the guard: which pixels each output of a tile sees, and how the taps are recovered. */
#include "ops/conv/winograd/plan.h"

static void add_term(tap_recipe *tap, int point, double factor) {
    if (factor == 0) return;
    tap->points[tap->terms] = point;
    tap->factors[tap->terms++] = (float)factor;
}

/* Along an axis, the fewest pixels of which each output sees one. Returns their count. */
static int list_witnesses(int tile, int taps, int *witnesses) {
    int count = 0;
    for (int first = 0; first < tile; first += taps)
        witnesses[count++] = min64(first + taps, tile) - 1;
    return count;
}

static void plan_square(tile_windows *windows, int tile) {
    const double (*recovery)[WINOGRAD_MAX_SPAN] = WINOGRAD_RECOVERY[tile];
    int span = winograd_span(tile);
    for (int t = 0; t < MOST_TILE_TAPS; t++) {
        int column = t / WINOGRAD_TAPS, row = t % WINOGRAD_TAPS;
        windows->window |= 1 << (column * span + row);
        for (int y = 0; y < span; y++)
            for (int x = 0; x < span; x++)
                add_term(&windows->taps[t], y * span + x, recovery[row][y] * recovery[column][x]);
    }
    windows->last_window = windows->window;
    int along[WINOGRAD_MAX_TILE], count = list_witnesses(tile, WINOGRAD_TAPS, along);
    for (int i = 0; i < count * count; i++)
        windows->witnesses[windows->witness_count++] = along[i / count] * span + along[i % count];
}

static void plan_line(tile_windows *windows, int tile, int64_t kernel) {
    int taps = line_taps(tile);
    for (int t = 0; t < taps; t++)
        for (int p = 0; p < LINE_SPAN; p++)
            add_term(&windows->taps[t], p, LINE_RECOVERY[tile - LINE_MIN_TILE][t][p]);
    windows->window = (1 << taps) - 1;
    windows->last_window = (1 << (kernel - (windows->segments - 1) * taps)) - 1;
    windows->witness_count = list_witnesses(tile, min64(taps, kernel), windows->witnesses);
}

tile_windows tile_windows_of(const winograd_shape *shape, const conv_problem *problem) {
    enum { TERMS = 300 }; /* in a chunk: enough to pay for a GEMM's ends, and a small panel */
    int tile = shape->tile;
    tile_windows windows = {.lines = max64(shape->line.lines, 1),
                            .segments = max64(shape->line.segments, 1),
                            .channels = problem->ic,
                            .outputs = shape->line.lines ? tile : tile * tile};
    if (shape->line.lines) plan_line(&windows, tile, problem->axes[shape->axis].taps);
    else plan_square(&windows, tile);
    windows.chunk = even_piece(problem->ic, TERMS / __builtin_popcountll(windows.window));
    return windows;
}
