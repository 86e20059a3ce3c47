/* The sums of one share of backward weights, on one thread. */
#include "ops/conv/training/correlating.h"

#include <stdatomic.h>
#include <string.h>

/* The points of a batch: [block of channels][point][tile][channel]. */
typedef struct {
    char *first;
    int64_t row, point_stride, block_stride;
} batch_points;

typedef struct {
    const correlating_plan *plan;
    const gradient_bounds *bounds;
    tile_room room;
    int64_t *row_of_tile;
    range needed[EDGE_SETS]; /* the rows that the points on these edges need */
    batch_points src, diff_dst;
    char *sums; /* a block's: [point][vector][input channel][lane] */
    int64_t sum_vector, sum_point;
    int64_t *a_rows, *c_rows;
    uint32_t *by_input, *by_output, *by_tap; /* a slab's bounds, still lane by lane */
} correlating_thread;

static batch_points open_points(const correlating_plan *plan, int64_t blocks, int64_t channels,
                                scratch_area *scratch) {
    batch_points all = {.row = channels * ELEMENT};
    all.point_stride = spread_stride(plan->batch_tiles * all.row);
    all.block_stride = POINTS * all.point_stride;
    all.first = area_take(scratch, blocks, all.block_stride);
    return all;
}

static void open_thread(correlating_thread *t, const correlating_plan *plan,
                        scratch_area *scratch) {
    const channel_plan *channels = &plan->tiles.shape.channels;
    int64_t vector_bytes = channels->lanes * ELEMENT, rows = plan->block_depth;
    int64_t vectors = panel_vectors(plan), columns = vectors * channels->lanes;
    t->plan = plan;
    t->room =
        tile_room_open(&plan->tiles, plan->batch_tiles, max64(plan->slab_depth, columns), scratch);
    t->row_of_tile = area_take(scratch, plan->batch_tiles, sizeof *t->row_of_tile);
    t->src = open_points(plan, div_up(plan->slab_depth, rows), rows, scratch);
    t->diff_dst = open_points(plan, 1, columns, scratch);
    t->sum_vector = rows * vector_bytes;
    t->sum_point = spread_stride(vectors * t->sum_vector);
    t->sums = area_take(scratch, POINTS, t->sum_point);
    t->a_rows = area_take(scratch, rows, sizeof *t->a_rows);
    t->c_rows = area_take(scratch, rows, sizeof *t->c_rows);
    t->by_input = area_take(scratch, 2 * plan->slab_depth, vector_bytes);
    t->by_output = area_take(scratch, 2 * channels->vectors, vector_bytes);
    t->by_tap = area_take(scratch, MOST_TILE_TAPS, vector_bytes);
}

int64_t correlating_thread_scratch(const correlating_plan *plan) {
    scratch_area counter = {0};
    open_thread(&(correlating_thread){0}, plan, &counter);
    return counter.used;
}

/* Sorts a batch's tiles by the edges that they miss, so that each point needs one run of them. */
static void sort_tiles(correlating_thread *t, range batch) {
    static const int ORDER[EDGE_SETS] = {LAST_ROW | LAST_COLUMN, LAST_ROW, 0, LAST_COLUMN};
    int64_t count = batch.end - batch.begin, *rows = t->row_of_tile;
    range sorted[EDGE_SETS] = {0};
    for (int64_t i = 0; i < count; i++)
        sorted[rows[i] = missing_edges(&t->plan->tiles, batch.begin + i)].end++;
    for (int64_t i = 0, first = 0; i < EDGE_SETS; i++) {
        range *some = &sorted[ORDER[i]];
        some->begin = first, first += some->end, some->end = some->begin;
    }
    for (int64_t i = 0; i < count; i++) rows[i] = sorted[rows[i]].end++;
    t->needed[0] = (range){0, count};
    t->needed[LAST_COLUMN] = (range){sorted[LAST_ROW].begin, sorted[0].end};
    t->needed[LAST_ROW] = (range){sorted[0].begin, count};
    t->needed[LAST_ROW | LAST_COLUMN] = sorted[0];
}

/* Raises a bound that all threads share to the greatest of some values. */
static void raise_bound(_Atomic uint32_t *bound, const uint32_t *values, int64_t count) {
    uint32_t most = 0, seen = *bound;
    for (int64_t i = 0; i < count; i++) most = values[i] > most ? values[i] : most;
    while (seen < most && !atomic_compare_exchange_weak(bound, &seen, most)) continue;
}

static void transform_tiles(const correlating_thread *t, tile_walk *tile, const batch_points *to,
                            _Atomic uint32_t *by_tile) {
    const winograd_shape *shape = &t->plan->tiles.shape;
    int64_t length =
        round_up(tile->channels.end - tile->channels.begin, shape->channels.lanes) * ELEMENT;
    const void *const *pixels = (const void *const *)tile->pixels;
    uint32_t largest;
    by_tile += tile->tiles.begin;
    for (const int64_t *row = t->row_of_tile; next_tile(tile); row++, by_tile++) {
        char *points = to->first + *row * to->row;
        for (int64_t done = 0; done < length; done += to->row, points += to->block_stride) {
            int64_t bytes = min64(length - done, to->row);
            if (tile->access == READ_INPUTS) {
                if (done) move_pixels(tile->pixels, POINTS, to->row);
                shape->backend->winograd_input[TILE](
                    &(winograd_input_args){pixels, points, to->point_stride, bytes, &largest});
            } else {
                if (done) move_pixels(tile->pixels, TILE * TILE, to->row);
                shape->backend->winograd_diff_output(&(winograd_diff_output_args){
                    pixels, points, to->point_stride, bytes, &largest});
            }
            raise_bound(by_tile, &largest, 1);
        }
    }
}

/* Makes a block's sums from its points of src. It will be transformed to `taps`. */
static void multiply(const correlating_thread *t, const char *src, int64_t rows, int vectors,
                     const char *taps) {
    const channel_plan *channels = &t->plan->tiles.shape.channels;
    int64_t vector_bytes = channels->lanes * ELEMENT, tiles = t->needed[0].end;
    int64_t turns = gemm_turns(&channels->kind, rows, vectors, tiles);
    const char *diff_dst = t->diff_dst.first;
    for (int point = 0; point < POINTS; point++) {
        /* The next point's operands, and a part of the taps. */
        fetch_list ahead = {0};
        int64_t bytes = 0;
        if (point < vectors * MOST_TILE_TAPS)
            bytes += fetch_later(&ahead, taps + point * channels->depth * vector_bytes,
                                 rows * vector_bytes, 1, 0);
        bytes += fetch_later(&ahead, src + t->src.point_stride, tiles * t->src.row, 1, 0);
        bytes +=
            fetch_later(&ahead, diff_dst + t->diff_dst.point_stride, tiles * t->diff_dst.row, 1, 0);
        ahead.step = div_up(bytes, turns);

        range some = t->needed[edges_of_point(point)];
        gemm_multiply(&channels->kind,
                      &(gemm_product){
                          .rows = rows,
                          .columns = vectors * channels->lanes,
                          .k = some.end - some.begin,
                          .a = {src + some.begin * t->src.row, t->a_rows, .step = t->src.row},
                          .b = {diff_dst + some.begin * t->diff_dst.row, t->diff_dst.row,
                                .vector = vector_bytes},
                          .c = {t->sums + point * t->sum_point, t->c_rows, .vector = t->sum_vector},
                          .ahead = &ahead,
                      });
        src += t->src.point_stride, diff_dst += t->diff_dst.point_stride;
    }
}

/* A batch's gradient for a panel and a slab of the depth, block by block. */
static void correlate_panel(const correlating_thread *t, const panel *part, range depth, char *sum,
                            bool adds) {
    const correlating_plan *plan = t->plan;
    const winograd_shape *shape = &plan->tiles.shape;
    int64_t lanes = shape->channels.lanes, vector_bytes = lanes * ELEMENT;
    winograd_diff_filter_args args = {.point_stride = t->sum_point,
                                      .tap_stride = shape->channels.depth * vector_bytes,
                                      .by_tap = t->by_tap,
                                      .adds = -adds};
    int64_t filters = MOST_TILE_TAPS * args.tap_stride; /* of one vector */
    const char *src = t->src.first;
    for (int64_t c = depth.begin; c < depth.end;
         c += plan->block_depth, src += t->src.block_stride) {
        int64_t rows = min64(plan->block_depth, depth.end - c);
        char *taps = sum + part->first_vector * filters + c * vector_bytes;
        multiply(t, src, rows, part->vectors, taps);
        args.length = rows * vector_bytes;
        args.by_vector = t->by_input + 2 * lanes * (c - depth.begin);
        for (int64_t v = 0; v < part->vectors; v++) {
            args.points = t->sums + v * t->sum_vector;
            args.taps = taps + v * filters;
            args.by_lane = t->by_output + 2 * (part->column + v * lanes);
            shape->backend->winograd_diff_filter(&args);
        }
    }
}

static void correlate_slab(correlating_thread *t, range tiles, const panel *slab, range depth,
                           char *sum) {
    const correlating_plan *plan = t->plan;
    const channel_plan *channels = &plan->tiles.shape.channels;
    void *const *data = t->room.data;
    for (range batch = {tiles.begin, tiles.begin}; batch.end < tiles.end; batch.begin = batch.end) {
        batch.end += even_piece(tiles.end - batch.begin, plan->batch_tiles);
        sort_tiles(t, batch);
        tile_walk src = {&t->room, READ_INPUTS, data[DRUPE_ARG_SRC],
                         input_channels(channels, slab, depth), .tiles = batch};
        transform_tiles(t, &src, &t->src, t->bounds->src_tiles);
        range left = {slab->first_vector, slab->first_vector + slab->vectors};
        for (panel part; left.begin < left.end; left.begin += part.vectors) {
            part = first_panel(channels, left, panel_vectors(plan));
            tile_walk diff_dst = {&t->room, READ_OUTPUTS, data[DRUPE_ARG_DIFF_DST],
                                  output_channels(channels, &part), .tiles = batch};
            transform_tiles(t, &diff_dst, &t->diff_dst, t->bounds->diff_dst_tiles);
            correlate_panel(t, &part, depth, sum, batch.begin > tiles.begin);
        }
    }
}

static void report_bounds(const correlating_thread *t, const panel *slab, range depth) {
    const gradient_bounds *bounds = t->bounds;
    const channel_plan *channels = &t->plan->tiles.shape.channels;
    int64_t lanes = channels->lanes;
    filter_bounds *ins = bounds->by_input + input_channels(channels, slab, depth).begin;
    filter_bounds *outs = bounds->by_output + output_channels(channels, slab).begin;
    for (int64_t c = 0; c < depth.end - depth.begin; c++) {
        raise_bound(&ins[c].reach, t->by_input + 2 * c * lanes, lanes);
        raise_bound(&ins[c].size, t->by_input + (2 * c + 1) * lanes, lanes);
    }
    for (int64_t c = 0; c < slab->columns; c++) {
        const uint32_t *reach = t->by_output + 2 * slab->column + c + c / lanes * lanes;
        raise_bound(&outs[c].reach, reach, 1);
        raise_bound(&outs[c].size, reach + lanes, 1);
    }
    for (int tap = 0; tap < MOST_TILE_TAPS; tap++)
        raise_bound(&bounds->by_tap[tap].size, t->by_tap + tap * lanes, lanes);
}

void correlate_share(const correlating_plan *plan, void *const *data, int64_t share, range vectors,
                     range depth, char *sum, const gradient_bounds *bounds, scratch_area scratch) {
    const channel_plan *channels = &plan->tiles.shape.channels;
    int64_t vector_bytes = channels->lanes * ELEMENT;
    correlating_thread t;
    open_thread(&t, plan, &scratch);
    t.room.data = data, t.bounds = bounds;
    for (int64_t c = 0; c < plan->block_depth; c++)
        t.a_rows[c] = c * ELEMENT, t.c_rows[c] = c * vector_bytes;
    range tiles = balance211(tile_count(&plan->tiles.shape), plan->shares, share);
    for (panel slab; vectors.begin < vectors.end; vectors.begin += slab.vectors) {
        slab = first_panel(channels, vectors, channels->vectors);
        memset(t.by_input, 0, 2 * plan->slab_depth * vector_bytes);
        memset(t.by_output, 0, 2 * channels->vectors * vector_bytes);
        memset(t.by_tap, 0, MOST_TILE_TAPS * vector_bytes);
        correlate_slab(&t, tiles, &slab, depth, sum);
        report_bounds(&t, &slab, depth);
    }
}
