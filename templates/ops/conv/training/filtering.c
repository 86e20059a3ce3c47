/* A batch of tiles of forward or backward data, on one thread. */
#include "ops/conv/training/filtering.h"

#include <string.h>

#include "ops/conv/winograd/runner.h"

static point_matrices open_matrices(int64_t count, int64_t rows, int64_t channels,
                                    scratch_area *scratch) {
    point_matrices all = {.row = stage_channels(channels, 1).pitch * ELEMENT};
    all.point_stride = spread_stride(rows * all.row);
    all.first = area_take(scratch, count, all.point_stride);
    for (int e = 0; e < EDGE_SETS; e++) all.rows[e] = area_take(scratch, rows, sizeof(int64_t));
    return all;
}

void filtering_open(filtering_thread *t, const filtering_plan *plan, const filtering_split *split,
                    scratch_area *scratch) {
    const winograd_shape *shape = &plan->tiles.shape;
    int64_t lanes = shape->channels.lanes, tiles = split->batch_tiles;
    int64_t columns = split->block_vectors * lanes, depth = round_up(plan->block_depth, lanes);
    *t = (filtering_thread){.plan = plan, .split = split};
    t->room = tile_room_open(&plan->tiles, tiles, max64(shape->channels.depth, columns), scratch);
    t->bias = area_take(scratch, columns, ELEMENT);
    if (plan->keeps) { /* each point's sums replace the inputs of the point before, still cached */
        t->inputs = t->sums = open_matrices(POINTS + 1, tiles, max64(depth, columns), scratch);
        if (t->inputs.first) t->inputs.first += t->inputs.point_stride;
    } else {
        int64_t chunks = div_up(shape->channels.depth, plan->block_depth);
        t->inputs = open_matrices(chunks * POINTS, tiles, depth, scratch);
        t->sums = open_matrices(POINTS, tiles, columns, scratch);
    }
    t->chunk_stride = POINTS * t->inputs.point_stride;

    weights_block *block = &t->block;
    int64_t bytes = plan->block_depth * columns * ELEMENT;
    block->point_vector = plan->block_depth * lanes * ELEMENT;
    block->point_stride = spread_stride(bytes);
    block->points = area_take(scratch, POINTS, block->point_stride);
    if (plan->packs) block->packed = area_take(scratch, MOST_TILE_TAPS, bytes);
    guard_open(t, scratch);
}

int64_t filtering_scratch(const filtering_plan *plan, const filtering_split *split) {
    scratch_area counter = {0};
    filtering_open(&(filtering_thread){0}, plan, split, &counter);
    return counter.used;
}

/* Lists the batch's next row for the points that its tile needs. */
static void add_row(filtering_thread *t, int missing) {
    int64_t row = t->rows[0];
    for (int edges = 0; edges < EDGE_SETS; edges++) {
        if (edges & missing) continue;
        t->inputs.rows[edges][t->rows[edges]] = row * t->inputs.row;
        t->sums.rows[edges][t->rows[edges]++] = row * t->sums.row;
    }
}

static void transform_inputs(filtering_thread *t, const panel *slab, range tiles) {
    const winograd_shape *shape = &t->plan->tiles.shape;
    int64_t depth = shape->channels.depth, lanes = shape->channels.lanes;
    int64_t length = round_up(depth, lanes) * ELEMENT;
    int64_t chunk = round_up(t->plan->block_depth, lanes) * ELEMENT;
    tile_walk tile = {&t->room, READ_INPUTS, t->src,
                      input_channels(&shape->channels, slab, (range){0, depth}), .tiles = tiles};
    uint32_t found;
    winograd_input_args args = {.pixels = (const void *const *)tile.pixels,
                                .point_stride = t->inputs.point_stride,
                                .largest = &found};
    memset(t->rows, 0, sizeof t->rows);
    t->direct.tiles = t->direct.outputs = 0;
    for (tile_route *route = t->routes; next_tile(&tile); route++) {
        uint32_t largest = 0;
        int64_t done = 0;
        for (args.points = t->inputs.first + t->rows[0] * t->inputs.row;; done += chunk) {
            args.length = min64(length - done, chunk);
            shape->backend->winograd_input[TILE](&args);
            largest = max64(largest, found);
            if (done + chunk >= length) break;
            move_pixels(tile.pixels, POINTS, chunk);
            args.points = (char *)args.points + t->chunk_stride;
        }
        if (done) move_pixels(tile.pixels, POINTS, -done);
        *route = guard_route(t, &tile, largest);
        if (route->row != NO_ROW)
            add_row(t, missing_edges(&t->plan->tiles, tiles.begin + (route - t->routes)));
    }
}

/* Adds what the block of weights gives to one point's sums. */
static void multiply_point(const filtering_thread *t, int point, fetch_list *ahead) {
    const winograd_plan *plan = &t->plan->tiles;
    const channel_plan *channels = &plan->shape.channels;
    const weights_block *block = &t->block;
    int64_t vector_bytes = channels->lanes * ELEMENT, depth = block->depth.end - block->depth.begin;
    const char *a = t->inputs.first + point * t->inputs.point_stride +
                    block->depth.begin / t->plan->block_depth * t->chunk_stride;
    const char *b = block->points + point * block->point_stride;
    int edges = edges_of_point(point);
    gemm_product chunk = {
        .rows = t->rows[edges],
        .a = {.rows = t->inputs.rows[edges], .step = ELEMENT},
        .b = {.step = vector_bytes, .vector = block->point_vector},
        .c = {.rows = t->sums.rows[edges], .vector = vector_bytes},
        .ahead = ahead,
    };
    for (range part = {0, 0}; part.end < block->part.vectors; part.begin = part.end) {
        part.end += even_piece(block->part.vectors - part.begin, gemm_widest(&channels->kind));
        chunk.columns = (part.end - part.begin) * channels->lanes;
        chunk.c.data = t->sums.first + point * t->sums.point_stride + part.begin * vector_bytes;
        for (int64_t done = 0; done < depth; done += chunk.k) {
            chunk.k = min64(depth - done, plan->chunk);
            chunk.a.data = a + done * ELEMENT;
            chunk.b.data = b + part.begin * block->point_vector + done * vector_bytes;
            chunk.ends = gemm_add_to(block->depth.begin + done ? chunk.c.data : NULL);
            gemm_multiply(&channels->kind, &chunk);
        }
    }
}

/* Meanwhile it fetches `next`, which is the next block's taps or, if the block is kept, nothing.
 * Kept points that outgrow L2 are fetched one point ahead. */
static void multiply(const filtering_thread *t, fetch_list *next, int64_t bytes) {
    const winograd_shape *shape = &t->plan->tiles.shape;
    const weights_block *block = &t->block;
    int64_t vectors = block->part.vectors;
    int width = (int)even_piece(vectors, gemm_widest(&shape->channels.kind));
    int64_t turns = div_up(vectors, width) * gemm_turns(&shape->channels.kind, t->rows[0], width,
                                                        block->depth.end - block->depth.begin);
    bool fetches_points =
        t->plan->keeps && POINTS * block->point_stride > shape->cpu->budget.resident;
    next->step = div_up(bytes, (POINTS - SPAN) * turns);
    for (int point = 0; point < POINTS; point++) {
        if (fetches_points) {
            next->count = 0;
            bytes = fetch_later(next, block->points + (point + 1) % POINTS * block->point_stride,
                                vectors * block->point_vector, 1, 0);
            next->step = div_up(bytes, turns);
        }
        multiply_point(t, point, next);
    }
}

static void transform_outputs(filtering_thread *t, range tiles) {
    const winograd_shape *shape = &t->plan->tiles.shape;
    const epilogue *after = &t->plan->tiles.epilogue;
    const panel *part = &t->block.part;
    tile_walk tile = {&t->room, WRITE_OUTPUTS, t->dst, output_channels(&shape->channels, part),
                      .tiles = tiles};
    const void *no_addends[POINTS];
    for (int i = 0; i < POINTS; i++) no_addends[i] = t->room.zeros;
    winograd_output_args args = {
        .work = t->sums.first, /* the first tile's, which stay in L1 */
        .point_stride = t->sums.point_stride,
        .length = part->vectors * shape->channels.lanes * ELEMENT,
        .pixels = tile.pixels,
        .addends = no_addends,
        .bias = t->bias,
        .lower = lower_of(after),
        .upper = upper_of(after),
    };
    memset(t->bias, 0, args.length);
    if (after->bias != NO_ARG)
        memcpy(t->bias, (float *)t->room.data[after->bias] + tile.channels.begin,
               part->columns * ELEMENT);
    t->direct.finished = 0;
    for (const tile_route *route = t->routes; next_tile(&tile); route++) {
        if (route->row != NO_ROW) {
            args.points = t->sums.first + route->row * t->sums.row;
            shape->backend->winograd_output[TILE](&args);
        }
        if (route->empty | route->direct) guard_finish(t, route, tile.pixels, &args);
    }
}

static range depth_from(const filtering_plan *plan, int64_t first) {
    return (range){first, min64(first + plan->block_depth, plan->tiles.shape.channels.depth)};
}

void filter_batch(filtering_thread *t, const panel *slab, range tiles) {
    const filtering_plan *plan = t->plan;
    const channel_plan *channels = &plan->tiles.shape.channels;
    transform_inputs(t, slab, tiles);
    range left = {slab->first_vector, slab->first_vector + slab->vectors};
    panel part = first_panel(channels, left, t->split->block_vectors);
    for (range depth = depth_from(plan, 0); left.begin < left.end;) {
        transform_weights(t, &part, depth);
        bool ends_part = depth.end == channels->depth;
        depth = depth_from(plan, ends_part ? 0 : depth.end);
        if (ends_part) left.begin += part.vectors;
        fetch_list next = {0};
        int64_t bytes = 0;
        if (left.begin < left.end) {
            part = first_panel(channels, left, t->split->block_vectors);
            bytes = fetch_taps(&next, &plan->view, t->room.data[DRUPE_ARG_WEIGHTS], &part, depth);
        }
        if (t->rows[0]) multiply(t, &next, bytes);
        if (t->direct.outputs) guard_multiply(t);
        if (ends_part) transform_outputs(t, tiles);
    }
}
