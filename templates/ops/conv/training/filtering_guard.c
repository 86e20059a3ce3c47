/* The guard of forward and backward data, which judges each output as winograd/guard.c judges each
 * tile. Gradients are often zero or tiny beside a large one, so few of their tiles are wholly safe.
 */
#include "ops/conv/training/filtering.h"
#include "ops/conv/winograd/magnitudes.h"

static const pixel_set ALL_PIXELS = ((pixel_set)1 << POINTS) - 1;

static int64_t pixel_bytes(const filtering_thread *t) { return t->room.pixel.pitch * ELEMENT; }

void guard_open(filtering_thread *t, scratch_area *scratch) {
    const winograd_plan *plan = &t->plan->tiles;
    int64_t tiles = t->split->batch_tiles, outputs = tiles * plan->windows.outputs;
    t->routes = area_take(scratch, tiles, sizeof *t->routes);
    t->discounts = area_take(scratch, plan->windows.channels, sizeof *t->discounts);
    t->direct.pixels = area_take(scratch, tiles * POINTS, pixel_bytes(t));
    t->direct.windows = area_take(scratch, outputs, sizeof *t->direct.windows);
    /* They are finished a whole line at a time. */
    t->direct.sums = area_take(scratch, outputs + LINE_SPAN, t->sums.row);
}

/* Those of `pixels` that have a channel whose magnitude, less its discount, is at least `least`. */
static pixel_set reaching(const tile_walk *tile, pixel_set pixels, const int32_t *discounts,
                          int32_t least) {
    int64_t channels = tile->room->plan->windows.channels;
    for (pixel_set left = pixels; left; left &= left - 1) {
        const char *pixel = tile->pixels[__builtin_ctzll(left)];
        if (pixel == tile->room->zeros || !pixel_reaches(pixel, discounts, channels, least))
            pixels ^= left & -left;
    }
    return pixels;
}

/* The outputs whose windows hold one of the pixels, and some beyond the tile. */
static pixel_set seeing(pixel_set pixels) {
    pixels |= pixels >> 1 | pixels >> 2;
    return pixels | pixels >> SPAN | pixels >> 2 * SPAN;
}

static void add_direct(filtering_thread *t, const tile_walk *tile, pixel_set outputs) {
    const winograd_plan *plan = &t->plan->tiles;
    direct_outputs *direct = &t->direct;
    int64_t first = direct->tiles++ * POINTS * pixel_bytes(t);
    for (int p = 0; p < POINTS; p++)
        memcpy(direct->pixels + first + p * pixel_bytes(t), tile->pixels[p],
               plan->windows.channels * ELEMENT);
    for (; outputs; outputs &= outputs - 1)
        direct->windows[direct->outputs++] = first + __builtin_ctzll(outputs) * pixel_bytes(t);
}

/* Those of `outputs` whose windows come near enough to the tile's largest weighted magnitude. They
 * all see one of `loud`, the pixels that reach `least` with no discount. */
static pixel_set safe_when_weighted(const filtering_thread *t, const tile_walk *tile,
                                    pixel_set outputs, pixel_set loud, int32_t least) {
    if (!(outputs & ~seeing(reaching(tile, loud, t->discounts, least)))) return outputs;
    int32_t largest = largest_weighted((const void *const *)tile->pixels, POINTS, t->discounts,
                                       t->plan->tiles.windows.channels);
    return outputs & seeing(reaching(tile, ALL_PIXELS, t->discounts, least_beside(largest)));
}

tile_route guard_route(filtering_thread *t, const tile_walk *tile, uint32_t largest) {
    const winograd_plan *plan = &t->plan->tiles;
    int32_t least = least_beside((int32_t)largest);
    pixel_set witnesses = 0;
    for (int i = 0; i < plan->windows.witness_count; i++)
        witnesses |= (pixel_set)1 << plan->windows.witnesses[i];
    if (largest >= LEAST_NORMAL && reaching(tile, witnesses, t->discounts, least) == witnesses)
        return (tile_route){.row = t->rows[0]};

    pixel_set outputs = outputs_of(plan, &tile->box, tile->at);
    if (largest < LEAST_NORMAL) return (tile_route){NO_ROW, .empty = outputs};
    const int32_t *no_discounts = (const int32_t *)t->room.zeros;
    pixel_set nonzero = reaching(tile, ALL_PIXELS, no_discounts, LEAST_NORMAL);
    pixel_set loud = reaching(tile, nonzero, no_discounts, least);
    pixel_set safe = safe_when_weighted(t, tile, outputs & seeing(loud), loud, least);
    /* A row of the points costs as much as a few direct outputs. */
    if (__builtin_popcountll(safe) * MOST_TILE_TAPS <= POINTS) safe = 0;
    pixel_set empty = outputs & ~seeing(nonzero), direct = outputs & ~empty & ~safe;
    if (direct) add_direct(t, tile, direct);
    return (tile_route){safe ? t->rows[0] : NO_ROW, empty, direct};
}

void guard_multiply(const filtering_thread *t) {
    const winograd_plan *plan = &t->plan->tiles;
    const channel_plan *channels = &plan->shape.channels;
    const weights_block *block = &t->block;
    int64_t offsets[2 * MOST_TILE_TAPS], vector_bytes = channels->lanes * ELEMENT;
    for (int tap = 0; tap < MOST_TILE_TAPS; tap++) {
        int y = tap / WINOGRAD_TAPS, x = tap % WINOGRAD_TAPS;
        offsets[2 * tap] = (x * SPAN + y) * pixel_bytes(t);
        offsets[2 * tap + 1] = tap * block->tap_stride;
    }
    for (range part = {0, 0}; part.end < block->part.vectors; part.begin = part.end) {
        part.end += even_piece(block->part.vectors - part.begin, gemm_widest(&channels->kind));
        char *sums = t->direct.sums + part.begin * vector_bytes;
        gemm_product chunk = {
            .rows = t->direct.outputs,
            .columns = (part.end - part.begin) * channels->lanes,
            .a = {.rows = t->direct.windows, .step = ELEMENT},
            .b = {.step = vector_bytes, .vector = block->tap_vector},
            .c = {sums, .row = t->sums.row, .vector = vector_bytes},
            .batch = offsets,
            .batch_count = MOST_TILE_TAPS,
        };
        for (int64_t c = block->depth.begin; c < block->depth.end; c += chunk.k) {
            chunk.k = min64(block->depth.end - c, plan->windows.chunk);
            chunk.a.data = t->direct.pixels + c * ELEMENT;
            chunk.b.data = block->taps + part.begin * block->tap_vector +
                           (c - block->depth.begin) * vector_bytes;
            chunk.ends = gemm_add_to(c ? sums : NULL);
            gemm_multiply(&channels->kind, &chunk);
        }
    }
}

/* Adds the bias to sums that lie `stride` apart, clips them, and stores them as the outputs. */
static void finish_outputs(const filtering_thread *t, pixel_set outputs, const char *sums,
                           int64_t stride, void *const *pixels,
                           const winograd_output_args *transform) {
    const winograd_shape *shape = &t->plan->tiles.shape;
    void *line[LINE_SPAN];
    line_output_args args = {.point_stride = stride,
                             .channels = transform->length / ELEMENT,
                             .pixels = line,
                             .addends = transform->addends,
                             .bias = transform->bias,
                             .lower = transform->lower,
                             .upper = transform->upper};
    for (; outputs; sums += LINE_SPAN * stride) {
        for (int i = 0; i < LINE_SPAN; i++, outputs &= outputs - 1) {
            int first = outputs ? __builtin_ctzll(outputs) : 0;
            line[i] = outputs ? pixels[first / SPAN * TILE + first % SPAN] : t->room.discard;
        }
        args.points = sums;
        shape->backend->winograd_line_output[LINE_SPAN](&args);
    }
}

void guard_finish(filtering_thread *t, const tile_route *route, void *const *pixels,
                  const winograd_output_args *transform) {
    const char *sums = t->direct.sums + t->direct.finished * t->sums.row;
    finish_outputs(t, route->empty, t->room.zeros, 0, pixels, transform);
    finish_outputs(t, route->direct, sums, t->sums.row, pixels, transform);
    t->direct.finished += __builtin_popcountll(route->direct);
}
