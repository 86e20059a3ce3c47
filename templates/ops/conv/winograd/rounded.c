/* Winograd's products in fixed point. Each point of a tile is a row with a scale of its own. */
#include "gemm/fixed.h"
#include "ops/conv/winograd/runner.h"

void rounded_open(runner *r, scratch_area *scratch) {
    int64_t depth = r->plan->shape.channels.depth, tiles = r->split->batch_tiles;
    r->rounded = fixed_take_rows(scratch, tiles, depth);
    r->rounded_rows = area_take(scratch, tiles, sizeof *r->rounded_rows);
    for (int64_t row = 0; r->rounded_rows && row < tiles; row++)
        r->rounded_rows[row] = row * fixed_pitch(depth);
}

/* Multiplies the rounded rows by one point's weights. If the weights do not stay in L2, the kernels
 * prefetch the next panel of them first, and then what `pixels` lists. */
static void multiply_slab(const runner *r, int point, const gemm_product *whole,
                          fetch_list *pixels) {
    const winograd_shape *shape = &r->plan->shape;
    const channel_plan *channels = &shape->channels;
    int64_t first = (r->slab.matrix * shape->points + point) * channels->vectors +
                    r->slab.column / channels->lanes;
    int64_t widest = r->split->panel_vectors, pace = pixels->step;
    gemm_product product = *whole;
    product.a = (gemm_a){r->rounded, r->rounded_rows, .step = ELEMENT};
    product.b = fixed_weights(r->data[DRUPE_ARG_WEIGHTS], channels->lanes, channels->depth, first);
    product.c.vector = channels->lanes * ELEMENT, product.ahead = pixels;
    for (int64_t v = 0; v < r->slab.vectors; v += widest) {
        int64_t width = min64(widest, r->slab.vectors - v), regions = pixels->count;
        product.columns = width * channels->lanes;
        if (!r->split->weights_stay) {
            int64_t next = v + width < r->slab.vectors ? width : channels->vectors - v;
            const char *at = (const char *)product.b.data - product.b.step;
            int64_t bytes =
                fetch_later(pixels, at + next * product.b.vector, widest * product.b.vector, 1, 0);
            pixels->step +=
                div_up(bytes, gemm_turns(&channels->kind, product.rows, (int)width, product.k));
        }
        gemm_multiply(&channels->kind, &product);
        pixels->count = (int)min64(pixels->count, regions), pixels->step = pace;
        product.b.data = (const char *)product.b.data + width * product.b.vector;
        product.c.data = (char *)product.c.data + width * product.c.vector;
        if (product.ends.addend) product.ends.addend = product.c.data;
    }
}

void rounded_multiply(const runner *r, fetch_list *pixels) {
    const winograd_shape *shape = &r->plan->shape;
    int64_t depth = shape->channels.depth;
    gemm_product product = {.k = div_up(depth, 2)};
    for (int point = 0; point < shape->points; point++) {
        point_rows tiles = rows_needing(r, point);
        if (!tiles.count) continue;
        char *sums = r->points + point * r->point_stride;
        fixed_round_rows(shape->backend, sums + r->point_stride, tiles.offsets, tiles.count, depth,
                         r->rounded, fixed_pitch(depth));
        product.rows = tiles.count, product.c = (gemm_c){sums, .rows = tiles.offsets};
        multiply_slab(r, point, &product, pixels);
    }
}

/* A tap is a sum of a few points' weights, each times a factor. Rounded weights cannot be added up,
 * so the tap's rounded pixels are multiplied by each, with its factor in their scales. */
static void multiply_tap(const runner *r, const tap_recipe *tap, gemm_product *product) {
    for (int term = 0; term < tap->terms; term++) {
        float factor = tap->factors[term] / (term ? tap->factors[term - 1] : 1);
        for (int64_t row = 0; row < product->rows; row++)
            ((float *)(r->rounded + r->rounded_rows[row]))[-1] *= factor;
        multiply_slab(r, tap->points[term], product, &(fetch_list){0});
        product->ends = gemm_add_to(product->c.data);
    }
}

static void multiply_outputs(const runner *r, int64_t first, int64_t count) {
    const winograd_shape *shape = &r->plan->shape;
    const tile_windows *windows = &r->plan->windows;
    int64_t channels = windows->channels, offsets[2] = {0};
    gemm_product product = {.rows = count,
                            .k = div_up(channels, 2),
                            .c = {r->batch->sums + first * r->pixel.pitch * ELEMENT, r->rows},
                            .batch = offsets,
                            .batch_count = 1};
    for (int64_t line = 0; line < windows->lines; line++) {
        offsets[1] = line * channels / 2 * shape->channels.lanes * ELEMENT;
        const tap_recipe *tap = windows->taps;
        for (pixel_set left = window_in(windows, line % windows->segments); left;
             left &= left - 1) {
            const char *pixels =
                r->points + __builtin_ctzll(left) * r->point_stride + line * channels * ELEMENT;
            fixed_round_rows(shape->backend, pixels, r->batch->windows + first, count, channels,
                             r->rounded, fixed_pitch(shape->channels.depth));
            multiply_tap(r, tap++, &product);
        }
    }
}

void rounded_direct_tiles(const runner *r) {
    int64_t outputs = r->batch->direct_outputs, most = r->split->batch_tiles;
    for (int64_t first = 0; first < outputs; first += most)
        multiply_outputs(r, first, min64(most, outputs - first));
}
