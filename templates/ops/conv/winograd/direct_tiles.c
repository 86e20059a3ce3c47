/* The direct algorithm, for the tiles that the guard turns down. Only the transformed weights are
 * at hand, so the taps are recovered from those, a panel and a chunk at a time. */
#include <string.h>

#include "ops/conv/winograd/runner.h"

void direct_tiles_open(sorted_batch *batch, const runner *r, scratch_area *scratch) {
    const tile_windows *windows = &r->plan->windows;
    int64_t outputs = r->split->batch_tiles * windows->outputs;
    int64_t columns = r->split->panel_vectors * r->plan->shape.channels.lanes;
    batch->windows = area_take(scratch, outputs, sizeof *batch->windows);
    /* They are finished a whole line at a time. */
    batch->sums = area_take(scratch, outputs + LINE_SPAN, r->pixel.pitch * ELEMENT);
    batch->taps = area_take(scratch, __builtin_popcountll(windows->window) * windows->chunk,
                            columns * ELEMENT);
}

void direct_tiles_add(const runner *r, const void *const *pixels, pixel_set outputs) {
    const tile_windows *windows = &r->plan->windows;
    sorted_batch *batch = r->batch;
    batch->tiles[batch->transformed + batch->direct] =
        (tile_sums){batch->sums + batch->direct_outputs * r->pixel.pitch * ELEMENT, true};
    int64_t row = r->point_stride + r->rows[r->split->batch_tiles - ++batch->direct];
    int64_t bytes = windows->channels * ELEMENT;
    for (int64_t line = 0; line < windows->lines; line++)
        for (int p = 0; p < r->plan->shape.points; p++)
            memcpy(r->points + row + p * r->point_stride + line * bytes, *pixels++, bytes);
    for (; outputs; outputs &= outputs - 1)
        batch->windows[batch->direct_outputs++] = row + __builtin_ctzll(outputs) * r->point_stride;
}

/* Writes `length` bytes of a tap, for one vector of the slab and from row `first` of the depth. */
static void recover(const runner *r, const tap_recipe *recipe, int64_t vector, int64_t first,
                    int64_t length, char *tap) {
    const backend *kernels = r->plan->shape.backend;
    const void *points[WINOGRAD_TAP_TERMS];
    for (int i = 0; i < recipe->terms; i++)
        points[i] = weights_of(r, recipe->points[i], vector) + first * kernels->lanes * ELEMENT;
    kernels->winograd_tap[recipe->terms](&(winograd_tap_args){points, recipe->factors, tap, length,
                                                              r->split->weights_stay ? 0 : length});
}

/* Adds what a chunk of one line's channels gives to a panel's sums. */
static void multiply_chunk(const runner *r, range vectors, pixel_set window, range depth) {
    const channel_plan *channels = &r->plan->shape.channels;
    const sorted_batch *batch = r->batch;
    int64_t vector_bytes = channels->lanes * ELEMENT, width = vectors.end - vectors.begin;
    int64_t length = (depth.end - depth.begin) * vector_bytes;
    int64_t offsets[2 * MOST_TILE_TAPS], taps = 0;
    for (; window; window &= window - 1, taps++) {
        offsets[2 * taps] = __builtin_ctzll(window) * r->point_stride;
        offsets[2 * taps + 1] = taps * length;
    }
    for (int64_t v = 0; v < width; v++)
        for (int64_t t = 0; t < taps; t++)
            recover(r, &r->plan->windows.taps[t], vectors.begin + v, depth.begin, length,
                    batch->taps + (v * taps + t) * length);

    char *sums = batch->sums + vectors.begin * vector_bytes;
    gemm_multiply(&channels->kind,
                  &(gemm_product){
                      .rows = batch->direct_outputs,
                      .columns = width * channels->lanes,
                      .k = depth.end - depth.begin,
                      .a = {r->points + depth.begin * ELEMENT, batch->windows, .step = ELEMENT},
                      .b = {batch->taps, .step = vector_bytes, .vector = taps * length},
                      .c = {sums, .row = r->pixel.pitch * ELEMENT, .vector = vector_bytes},
                      .batch = offsets,
                      .batch_count = taps,
                      .ends = gemm_add_to(depth.begin ? sums : NULL),
                  });
}

void direct_tiles_multiply(const runner *r) {
#ifndef WITHOUT_INT16
    if (r->plan->shape.channels.kind.fixed) {
        rounded_direct_tiles(r);
        return;
    }
#endif
    const tile_windows *windows = &r->plan->windows;
    for (range part = {0, 0}; part.end < r->slab.vectors; part.begin = part.end) {
        part.end += even_piece(r->slab.vectors - part.begin, r->split->panel_vectors);
        for (int64_t line = 0; line < windows->lines; line++) {
            int64_t end = (line + 1) * windows->channels;
            for (int64_t c = end - windows->channels; c < end; c += windows->chunk)
                multiply_chunk(r, part, window_in(windows, line % windows->segments),
                               (range){c, min64(c + windows->chunk, end)});
        }
    }
}

void direct_tiles_finish(const runner *r, const char *sums, void *const *pixels,
                         const void *const *addends) {
    enum { MOST = WINOGRAD_MAX_TILE * WINOGRAD_MAX_TILE };
    void *kept[MOST];
    const void *added[MOST];
    int count = 0;
    for (int i = 0; i < r->plan->windows.outputs; i++)
        if (pixels[i] != r->discard) kept[count] = pixels[i], added[count++] = addends[i];
    while (count % LINE_SPAN) kept[count] = r->discard, added[count++] = r->zeros;

    line_output_args args = line_ends(r);
    args.point_stride = r->pixel.pitch * ELEMENT;
    for (int first = 0; first < count; first += LINE_SPAN) {
        args.points = sums + first * args.point_stride;
        args.pixels = kept + first, args.addends = added + first;
        r->plan->shape.backend->winograd_line_output[LINE_SPAN](&args);
    }
}
