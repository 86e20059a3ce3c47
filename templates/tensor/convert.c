#include "tensor/convert.h"

#include <string.h>

enum { TILE_ROWS = 32, TILE_COLUMNS = 64 }; /* of a conversion that goes through a buffer */
enum { WIDE = sizeof(int64_t) };

/* Inlined for each size, which makes each memcpy one move. */
INLINED void move_each(int size, loop rows, loop columns, const char *from, char *to) {
    for (int64_t r = 0; r < rows.count; r++, from += rows.from, to += rows.to)
        for (int64_t j = 0; j < columns.count; j++)
            memcpy(to + j * columns.to, from + j * columns.from, size);
}

static void move_elements(int size, loop rows, loop columns, const char *from, char *to) {
    if (columns.count < min64(rows.count, 8)) move_elements(size, columns, rows, from, to);
    else if (size == 1) move_each(1, rows, columns, from, to);
    else if (size == 2) move_each(2, rows, columns, from, to);
    else move_each(WIDE, rows, columns, from, to);
}

#ifdef __SSE2__
#include <emmintrin.h>

/* A square of 16 bytes a side. Interleaving the two halves of the rows rotates the bits of each
 * element's index by one, and half a turn is the transposition. */
INLINED void transpose_square(int size, const char *from, int64_t from_row, char *to,
                              int64_t to_row) {
    const int side = 16 / size, half = side / 2;
    __m128i rows[16], mixed[16];
#pragma GCC unroll 16
    for (int i = 0; i < side; i++) rows[i] = _mm_loadu_si128((const void *)(from + i * from_row));
#pragma GCC unroll 4
    for (int turned = 1; turned < side; turned *= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < half; i++) {
            __m128i a = rows[i], b = rows[half + i];
            mixed[2 * i] = size == 1   ? _mm_unpacklo_epi8(a, b)
                           : size == 2 ? _mm_unpacklo_epi16(a, b)
                                       : _mm_unpacklo_epi64(a, b);
            mixed[2 * i + 1] = size == 1   ? _mm_unpackhi_epi8(a, b)
                               : size == 2 ? _mm_unpackhi_epi16(a, b)
                                           : _mm_unpackhi_epi64(a, b);
        }
#pragma GCC unroll 16
        for (int i = 0; i < side; i++) rows[i] = mixed[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; i++) _mm_storeu_si128((void *)(to + i * to_row), rows[i]);
}

/* Returns false if the matrix is no transposition, or too small. Ragged squares overlap. */
static bool transpose(int size, loop rows, loop columns, const char *from, char *to) {
    int side = 16 / size;
    if (rows.from != size || columns.to != size || min64(rows.count, columns.count) < side)
        return false;
    for (int64_t first = 0; first < columns.count; first += TILE_COLUMNS)
        for (int64_t row = 0; row < rows.count; row += side)
            for (int64_t at = first; at < min64(first + TILE_COLUMNS, columns.count); at += side) {
                int64_t r = min64(row, rows.count - side), j = min64(at, columns.count - side);
                const char *source = from + r * size + j * columns.from;
                char *into = to + r * rows.to + j * size;
                if (size == 1) transpose_square(1, source, columns.from, into, rows.to);
                else transpose_square(2, source, columns.from, into, rows.to);
            }
    return true;
}

/* The same for 64 bits, whose squares are so small that the longer loop must be the inner one. */
static bool transpose_wide(loop rows, loop columns, const char *from, char *to) {
    if (rows.from != WIDE || columns.to != WIDE || min64(rows.count, columns.count) < 2)
        return false;
    bool is_thin = columns.count < min64(rows.count, 8);
    loop outer = is_thin ? columns : rows, inner = is_thin ? rows : columns;
    for (int64_t first = 0; first < inner.count; first += TILE_COLUMNS)
        for (int64_t line = 0; line < outer.count; line += 2) {
            int64_t i = min64(line, outer.count - 2);
            int64_t last = min64(first + TILE_COLUMNS, inner.count) - 2;
            const char *source = from + i * outer.from;
            char *into = to + i * outer.to;
            for (int64_t j = first; j < last; j += 2)
                transpose_square(WIDE, source + j * inner.from, columns.from, into + j * inner.to,
                                 rows.to);
            transpose_square(WIDE, source + last * inner.from, columns.from, into + last * inner.to,
                             rows.to);
        }
    return true;
}

/* Returns false unless each row repeats one element of 64 bits. */
static bool fill_wide(loop rows, loop columns, const char *from, char *to) {
    if (columns.from || columns.to != WIDE || columns.count < 2) return false;
    for (int64_t r = 0, last = columns.count - 2; r < rows.count; r++) {
        __m128i one = _mm_loadl_epi64((const void *)(from + r * rows.from));
        __m128i two = _mm_unpacklo_epi64(one, one);
        char *into = to + r * rows.to;
#pragma GCC unroll 4
        for (int64_t j = 0; j < last; j += 2) _mm_storeu_si128((void *)(into + j * WIDE), two);
        _mm_storeu_si128((void *)(into + last * WIDE), two);
    }
    return true;
}

bool interleave_matrices(int size, loop matrices, loop rows, loop columns, const char *from,
                         char *to) {
    int64_t ways = columns.count, bytes = rows.count * size;
    if (size > 2 || (ways != 2 && ways * size != 4) || columns.to != size || rows.from != size ||
        rows.to != ways * size || bytes % 8)
        return false;
    for (int64_t m = 0; m < matrices.count; m++, from += matrices.from, to += matrices.to)
        for (int64_t at = 0; at < bytes; at += 8) {
#define COLUMN(j) _mm_loadl_epi64((const void *)(from + at + j * columns.from))
            __m128i *into = (void *)(to + at * ways);
            __m128i first = size == 1 ? _mm_unpacklo_epi8(COLUMN(0), COLUMN(1))
                                      : _mm_unpacklo_epi16(COLUMN(0), COLUMN(1));
            if (ways == 4) {
                __m128i second = _mm_unpacklo_epi8(COLUMN(2), COLUMN(3));
                _mm_storeu_si128(into + 1, _mm_unpackhi_epi16(first, second));
                first = _mm_unpacklo_epi16(first, second);
            }
            _mm_storeu_si128(into, first);
        }
    return true;
}
#else
#define transpose(...) false
#define transpose_wide(...) false
#define fill_wide(...) false
#endif

static void move_matrix(const backend *kernels, drupe_dtype dtype, loop rows, loop columns,
                        const char *from, char *to) {
    int size = dtype_size(dtype);
    if (size == ELEMENT) {
        loop loops[] = {rows, columns};
        copy_nest(&(copier){kernels, .parts = 1}, loops + (rows.count == 1),
                  (rows.count > 1) + (columns.count > 1), from, to);
    } else if (columns.from == size && columns.to == size && columns.count > 4) {
        for (int64_t r = 0; r < rows.count; r++)
            memcpy(to + r * rows.to, from + r * rows.from, columns.count * size);
    } else if (size == WIDE) {
        if (!fill_wide(rows, columns, from, to) && !transpose_wide(rows, columns, from, to))
            move_elements(size, rows, columns, from, to);
    } else if (!transpose(size, rows, columns, from, to)) {
        move_elements(size, rows, columns, from, to);
    }
}

void convert_rows(const backend *kernels, drupe_dtype from, int to, convert_args *args) {
    int size = to == CONVERT_SHIFTED ? 1 : to == CONVERT_I16 ? 2 : ELEMENT;
    bool fills = kernels->lanes > 8 || args->length * size >= kernels->lanes * ELEMENT;
    if (fills && kernels->convert[from][to]) kernels->convert[from][to](args);
    else convert_twin(args, kernels->lanes, from, to);
}

static void convert_dense(const copier *by, loop rows, int64_t length, const char *from, char *to) {
    convert_args args = {from, to, length, rows.count, rows.from, rows.to, 0};
    convert_rows(by->kernels, by->from, by->to, &args);
}

/* Gathers a tile, converts it as one row, and scatters it. */
static void convert_tile(const copier *by, loop rows, loop columns, const char *from, char *to) {
    _Alignas(CACHE_LINE) char before[TILE_ROWS * TILE_COLUMNS * ELEMENT], after[sizeof before];
    int64_t in = dtype_size(by->from), out = dtype_size(by->to), length = columns.count;
    move_matrix(by->kernels, by->from, (loop){rows.count, rows.from, length * in},
                (loop){length, columns.from, in}, from, before);
    convert_dense(by, (loop){1, 0, 0}, rows.count * length, before, after);
    move_matrix(by->kernels, by->to, (loop){rows.count, length * out, rows.to},
                (loop){length, out, columns.to}, after, to);
}

void convert_matrix(const copier *by, loop rows, loop columns, const char *from, char *to) {
    if (by->from == by->to) {
        move_matrix(by->kernels, by->to, rows, columns, from, to);
    } else if (columns.from == dtype_size(by->from) && columns.to == dtype_size(by->to) &&
               columns.count >= by->kernels->lanes) {
        convert_dense(by, rows, columns.count, from, to);
    } else {
        int64_t width = min64(columns.count, TILE_COLUMNS);
        int64_t height = TILE_ROWS * TILE_COLUMNS / width;
        for (int64_t j = 0; j < columns.count; j += width)
            for (int64_t r = 0; r < rows.count; r += height)
                convert_tile(by, (loop){min64(height, rows.count - r), rows.from, rows.to},
                             (loop){min64(width, columns.count - j), columns.from, columns.to},
                             from + r * rows.from + j * columns.from,
                             to + r * rows.to + j * columns.to);
    }
}
