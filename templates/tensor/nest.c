/* Gives a nest's innermost loops to a kernel, and orders the others for the caches. */
#include "tensor/nest.h"

#include <string.h>

#include "tensor/convert.h"
#include "threads/threads.h"

enum {
    LOG_LINE = 4,      /* of LINE */
    QUAD = 4,          /* the usual width of a transposition's block */
    SET_PERIOD = 4096, /* bytes from an address to the next in the same set of L1 */
    SMALL_NEST = 4096, /* elements that fit L1, so that their order does not matter */
    LONG_RUN = 2048,   /* elements from which the C library's copy is the better one */
    TILE_RUN = 256,    /* elements of adjacent rows that are copied before turning elsewhere */
    TILE_COLUMNS = 64, /* of a transposition, so that the lines half written stay in L1 */
    MAX_COLUMNS = 256, /* if it streams, or its columns interleave */
};

static const loop ONCE = {1, 0, 0};

typedef struct {
    int count;
    loop loops[MAX_LOOPS]; /* the innermost first */
    const char *from;
    char *to;
    int64_t elements;
} nest;

static int floor_log2(int64_t n) { return 63 - __builtin_clzll(n); }

static int64_t shorter_stride(loop l) { return l.from ? min64(l.from, l.to) : l.to; }

static loop take_loop(nest *n, int i) {
    if (i >= n->count) return ONCE;
    loop taken = n->loops[i];
    for (n->count--; i < n->count; i++) n->loops[i] = n->loops[i + 1];
    return taken;
}

/* Sorts the loops as the destination lies, and joins those that continue one another. */
static void gather_loops(nest *n, const loop *loops, int count) {
    for (int next = 0; next < count; next++) {
        int i = next;
        loop l = loops[count - 1 - next]; /* later axes tend to be inner ones */
        for (; i > 0 && n->loops[i - 1].to > l.to; i--) n->loops[i] = n->loops[i - 1];
        n->loops[i] = l;
    }
    n->count = 0;
    n->elements = 1;
    for (int i = 0; i < count; i++) {
        loop l = n->loops[i], *inner = &n->loops[max64(n->count - 1, 0)];
        n->elements *= l.count;
        if (i && inner->count * inner->to == l.to && inner->count * inner->from == l.from)
            inner->count *= l.count;
        else n->loops[n->count++] = l;
    }
}

/* Narrows a loop to this thread's part, in whole cache lines: the loop that best combines even
 * parts with long runs of memory for each thread. Returns false if nothing is left. */
static bool take_part(nest *n, const copier *by) {
    loop *best = NULL;
    double best_score = 0;
    range part = {0, by->part == 0};
    for (loop *l = n->loops; l < n->loops + n->count; l++) {
        int64_t stride = max64(shorter_stride(*l), dtype_size(by->to));
        int64_t unit = div_up(CACHE_LINE, stride), units = div_up(l->count, unit);
        double longest = min64(div_up(units, by->parts) * unit, l->count), run = longest * stride;
        double score = l->count / longest * run / (run + 8 * CACHE_LINE);
        if (score <= best_score) continue;
        best = l, best_score = score;
        part = balance211(units, by->parts, by->part);
        part = (range){part.begin * unit, min64(part.end * unit, l->count)};
    }
    if (part.begin >= part.end) return false;
    if (best) {
        n->from += part.begin * best->from;
        n->to += part.begin * best->to;
        best->count = part.end - part.begin;
    }
    return true;
}

/* Whether the innermost `inner` loops write whole cache lines, wherever the others take them. */
static bool writes_whole_lines(const nest *n, int inner) {
    int64_t run = ELEMENT, offsets = (int64_t)(uintptr_t)n->to;
    for (int i = 0; i < n->count; i++) {
        if (i < inner && n->loops[i].to == run) run *= n->loops[i].count;
        else offsets |= n->loops[i].to;
    }
    return (run | offsets) % CACHE_LINE == 0;
}

static void run_loops(copy_rows_kernel kernel, copy_args *args, const loop *loops, int count,
                      const char *from, char *to) {
    if (count == 0) {
        args->from = from, args->to = to;
        kernel(args);
        return;
    }
    loop l = loops[count - 1];
    for (int64_t i = 0; i < l.count; i++)
        run_loops(kernel, args, loops, count - 1, from + i * l.from, to + i * l.to);
}

/* Runs a kernel inside what is left of the nest and `count` tiles of `tile` steps of `cut`, from
 * step `first`. The shorter a loop's stride on either side, the further in it goes, so that
 * what was brought into the caches is used up. The innermost is the kernel's own. */
static void run_tiles(copy_rows_kernel kernel, copy_args *args, const nest *n, loop cut,
                      int64_t first, int64_t tile, int64_t count) {
    loop loops[MAX_LOOPS];
    int depth = 0;
    for (int next = 0; next < n->count + (count > 1); next++) {
        loop l = next < n->count ? n->loops[next] : (loop){count, tile * cut.from, tile * cut.to};
        int i = depth++;
        for (; i > 0 && shorter_stride(loops[i - 1]) > shorter_stride(l); i--)
            loops[i] = loops[i - 1];
        loops[i] = l;
    }
    loop own = depth ? loops[0] : ONCE;
    args->matrices = own.count, args->from_matrix = own.from, args->to_matrix = own.to;
    run_loops(kernel, args, loops + 1, max64(depth - 1, 0), n->from + first * cut.from,
              n->to + first * cut.to);
}

static void copy_long_rows(const copy_args *a) {
    for (int64_t m = 0; m < a->matrices; m++)
        for (int64_t r = 0; r < a->rows; r++)
            memcpy((char *)a->to + m * a->to_matrix + r * a->to_row,
                   (const char *)a->from + m * a->from_matrix + r * a->from_row,
                   a->length * ELEMENT);
}

/* Any nest can be run so, at worst as rows of one element. */
static void run_as_rows(const copier *by, nest *n) {
    bool stream = by->stream && writes_whole_lines(n, 2);
    bool has_run = n->count && n->loops[0].to == ELEMENT &&
                   (n->loops[0].from == ELEMENT || n->loops[0].from == 0);
    loop run = has_run ? take_loop(n, 0) : ONCE;
    int log_width = floor_log2(min64(run.count, by->kernels->lanes));
    stream = stream && log_width >= 3 && run.count % (1 << log_width) == 0;
    int mode = run.count > 1 && run.from == 0 ? ROWS_FILL : stream ? ROWS_STREAM : ROWS_COPY;
    copy_rows_kernel kernel = by->kernels->copy_rows[mode][log_width];
    if (mode != ROWS_FILL && run.count >= LONG_RUN) kernel = copy_long_rows;

    /* A loop of two or three rows is better outside a longer one. */
    bool few = n->count > 1 && n->loops[0].count < min64(QUAD, n->loops[1].count);
    loop rows = take_loop(n, few && !stream);
    /* If another loop walks the source more closely, take turns with it. */
    int64_t tile = rows.count;
    for (int i = 0; i < n->count && n->elements > SMALL_NEST; i++)
        if (n->loops[i].from < rows.from)
            tile = min64(rows.count, min64(TILE_RUN >> log_width, TILE_COLUMNS));

    copy_args args = {.length = run.count, .rows = tile, .from_row = rows.from, .to_row = rows.to};
    int64_t tiles = tile == rows.count ? 1 : rows.count / tile;
    run_tiles(kernel, &args, n, rows, 0, tile, tiles);
    args.rows = rows.count - tiles * tile;
    if (args.rows) run_tiles(kernel, &args, n, rows, tiles * tile, args.rows, 1);
}

/* One way to give a transposition to a kernel. The loops are indices into the nest. */
typedef struct {
    int mode;
    int rows;    /* the loop that is contiguous on the side of the columns */
    int columns; /* the one that is contiguous on the side of the rows */
    int more;    /* one that continues it there, as the channels of oihw do its taps; or -1 */
    int log_height, width;
    double cost; /* 0 if no kernel fits */
} transposition;

static int64_t stride_of(loop l, bool in_destination) { return in_destination ? l.to : l.from; }

static transposition consider(const backend *kernels, const nest *n, int mode, int rows,
                              int columns) {
    bool to_rows = mode == TRANSPOSE_TO_ROWS;
    transposition t = {mode, rows, columns, .more = -1, .width = QUAD};
    int64_t height = n->loops[rows].count, length = n->loops[columns].count;
    for (int i = 0; i < n->count && length < TILE_COLUMNS; i++)
        if (i != rows && i != columns && stride_of(n->loops[i], to_rows) == length * ELEMENT)
            t.more = i;
    if (t.more >= 0) length *= n->loops[t.more].count;
    int64_t row_stride = stride_of(n->loops[rows], to_rows);
    if (length < QUAD) {
        if (row_stride != length * ELEMENT) return t;
        t.width = (int)length;
    }
    /* Whole lines are the best to store, unless so many rows would crowd one set of L1. */
    bool whole_lines = !to_rows && t.width == QUAD && row_stride % SET_PERIOD;
    t.log_height = floor_log2(min64(height, whole_lines ? LINE : kernels->lanes));
    if (!kernels->transpose[t.mode][t.log_height][t.width]) return t;
    /* Cycles for an element. A block's rows cost more to store than to load, a strip's start
     * costs half a block, and ragged ends cost whole ones. */
    int64_t strips = ((height - 1) >> t.log_height) + 1, blocks = div_up(length, QUAD);
    double block = 4 + (1 << t.log_height) * (to_rows ? 0.75 : 0.5);
    t.cost = block * strips * (blocks + 0.5) / ((double)height * length);
    return t;
}

static void run_as_transposition(const copier *by, nest *n, transposition t) {
    transpose_kernel kernel = by->kernels->transpose[t.mode][t.log_height][t.width];
    bool to_columns = t.mode == TRANSPOSE_TO_COLUMNS;
    bool stream = by->stream && to_columns && t.width == QUAD && writes_whole_lines(n, 1);
    if (stream) kernel = by->kernels->transpose[TRANSPOSE_STREAM][LOG_LINE][QUAD];

    /* A call's columns are a tile of `cut`, each step of which is all of `inner`. */
    loop rows = n->loops[t.rows], inner = ONCE, cut = n->loops[t.columns];
    if (t.more >= 0) inner = cut, cut = n->loops[t.more];
    for (int i = n->count - 1; i >= 0; i--)
        if (i == t.rows || i == t.columns || i == t.more) take_loop(n, i);
    int64_t most = stream || inner.count > 1 ? MAX_COLUMNS : TILE_COLUMNS;
    int64_t tile = cut.count, tiles = 1;
    if (tile * inner.count > most) {
        tile = (int64_t)1 << floor_log2(most / inner.count); /* so no block is ragged */
        tiles = cut.count / tile;
    }

    int64_t columns[MAX_COLUMNS], length = tile * inner.count;
    int64_t inner_step = stride_of(inner, to_columns), cut_step = stride_of(cut, to_columns);
    for (int64_t j = 0; j < inner.count; j++)
        for (int64_t i = 0; i < tile; i++)
            columns[i * inner.count + j] = i * cut_step + j * inner_step;

    copy_args args = {.length = length,
                      .rows = rows.count,
                      .from_row = rows.from,
                      .to_row = rows.to,
                      .columns = columns};
    if (by->prefetch && rows.count > LINE) args.rows_ahead = LINE;
    run_tiles(kernel, &args, n, cut, 0, tile, tiles);
    int64_t left = cut.count - tiles * tile;
    if (!left) return;
    while (left * inner.count < QUAD) left++; /* goes over some columns again */
    args.length = left * inner.count;
    run_tiles(kernel, &args, n, cut, cut.count - left, left, 1);
}

static void run_matrices(const copier *by, const nest *n, int depth, loop rows, loop columns,
                         const char *from, char *to) {
    if (depth == 0) {
        convert_matrix(by, rows, columns, from, to);
        return;
    }
    loop l = n->loops[depth - 1];
    if (depth == 1 && by->from == by->to &&
        interleave_matrices(dtype_size(by->to), l, rows, columns, from, to))
        return;
    for (int64_t i = 0; i < l.count; i++)
        run_matrices(by, n, depth - 1, rows, columns, from + i * l.from, to + i * l.to);
}

/* Other sizes go a matrix at a time: of the loops that walk each side most closely. */
static void run_as_matrices(const copier *by, nest *n) {
    loop columns = take_loop(n, 0);
    int closest = 0;
    for (int i = 1; i < n->count; i++)
        if (n->loops[i].from < min64(n->loops[closest].from, columns.from)) closest = i;
    loop rows = take_loop(n, closest);
    run_matrices(by, n, n->count, rows, columns, n->from, n->to);
}

/* Narrow elements that move in groups of so many bytes become elements of that size. */
static bool join_elements(nest *n, const copier *by, int bytes) {
    int size = dtype_size(by->to);
    if (by->from != by->to || size >= bytes) return by->from == by->to && size == bytes;
    loop *run = n->loops;
    if (!n->count || run->from != size || run->to != size) return false;
    int64_t offsets = (uintptr_t)n->from | (uintptr_t)n->to | run->count * size;
    for (int i = 1; i < n->count; i++) offsets |= n->loops[i].from | n->loops[i].to;
    if (offsets % bytes) return false;
    *run = (loop){run->count * size / bytes, bytes, bytes};
    if (run->count == 1) take_loop(n, 0);
    return true;
}

/* Elements of 64 bits that move in runs become twice as many of 32. */
static bool split_elements(nest *n) {
    loop *run = n->loops;
    if (!n->count || run->from != sizeof(int64_t) || run->to != run->from) return false;
    *run = (loop){2 * run->count, ELEMENT, ELEMENT};
    n->elements *= 2;
    return true;
}

void copy_nest(const copier *by, const loop *loops, int count, const char *from, char *to) {
    nest n; /* no initialiser, which would clear all the loops */
    n.from = from, n.to = to;
    gather_loops(&n, loops, count);
    if (by->parts > 1 && !take_part(&n, by)) return;
    if (by->to == DRUPE_I64) {
        if (split_elements(&n)) run_as_rows(by, &n);
        else run_as_matrices(by, &n);
        return;
    }
    if (!join_elements(&n, by, ELEMENT)) {
        copier halves = {by->kernels, .from = DRUPE_F16, .to = DRUPE_F16};
        run_as_matrices(join_elements(&n, by, 2) ? &halves : by, &n);
        return;
    }

    int along_source = n.count - 1;
    while (along_source > 0 && n.loops[along_source].from != ELEMENT) along_source--;
    transposition best = {.cost = 0};
    if (along_source > 0 && n.loops[0].to == ELEMENT && n.loops[0].from > ELEMENT) {
        best = consider(by->kernels, &n, TRANSPOSE_TO_COLUMNS, 0, along_source);
        transposition other = consider(by->kernels, &n, TRANSPOSE_TO_ROWS, along_source, 0);
        if (!best.cost || (other.cost && other.cost < best.cost)) best = other;
    }
    if (best.cost) run_as_transposition(by, &n, best);
    else run_as_rows(by, &n);
}
