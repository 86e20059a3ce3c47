/* The paired product and its packing, on numbers that make every sum exact. */
#include "checker.h"

enum { BYTES = 4, HEADER = 2 };

/* A random length of the reduction: up to three blocks, with or without terms left over. */
static int64_t some_terms(const trial *t) {
    int64_t block = t->lanes * (t->lanes == 8 ? PAIRED_TERMS_8 : PAIRED_TERMS_16);
    int64_t blocks = one_in(2) ? 0 : random_count(1, 3);
    return blocks * block + (blocks && one_in(2) ? 0 : random_int(1, one_in(2) ? 3 : block - 1));
}

void check_f32_paired(const trial *t) {
    int64_t vectors = t->index[1], vector = t->lanes * BYTES;
    gemm_args g = {
        .flags = t->flags,
        .k = some_terms(t),
        .ahead = (void *)random_int(0, 1 << 30),
        .ahead_step = random_int(0, 128),
        .addend_scale = random_int(-2, 3),
        .lower = random_int(-4000, 0),
        .upper = random_int(1, 4000),
    };
    g.tiles = g.k < 2 * t->lanes || one_in(8) ? random_count(1, 3) : 1;
    bool stream = g.flags & GEMM_STREAM;
    g.last_lanes = stream ? t->lanes : t->tail;
    int64_t rows = g.tiles * t->index[0], last = g.last_lanes * BYTES;
    int64_t grain = stream ? vector : BYTES;
    g.c_vector = vector + grain * random_int(0, 1);
    int64_t c_width = (vectors - 1) * g.c_vector + last,
            c_pitch = c_width + grain * random_int(0, 1);
    int64_t *a_rows = new_offsets(rows), *c_rows = new_offsets(rows),
            first = random_int(0, rows - 1);
    for (int64_t r = 0; r < rows; r++) {
        a_rows[r] = BYTES * (HEADER + 3 * ((first + r) % rows));
        c_rows[r] = (first + rows - r) % rows * c_pitch;
    }
    g.a_rows = a_rows, g.c_rows = c_rows;
    g.a = small_integers(HEADER + 3 * (rows - 1) + g.k);
    if (one_in(4)) ((float *)g.a)[a_rows[0] / BYTES] = __builtin_nanf("");
    g.b_vector = BYTES * random_int(1, 40);
    g.b = small_integers((vectors - 1) * g.b_vector / BYTES + (HEADER + g.k) * t->lanes);
    int64_t c_count = ((rows - 1) * c_pitch + c_width) / BYTES;
    g.c = small_integers(c_count);
    g.bias = one_in(4) ? NULL : small_integers((vectors - 1) * t->lanes + g.last_lanes);
    g.addend = one_in(3) ? NULL : one_in(2) ? g.c : small_integers(c_count);
    COMPARE(g, SAME_VALUE);
}

/* `extent` floats from each offset are read, `written` from each row or vector of dst. */
static void check_packing(paired_pack_args p, int64_t extent, int64_t before, int64_t written) {
    static const float sizes[] = {0, 0x1p-100f, 0x1p-3f, 1, 0x1p40f, 0x1p122f};
    int64_t *offsets = new_offsets(p.count), count = extent + 5 * (p.count - 1);
    for (int64_t i = 0; i < p.count; i++) offsets[i] = BYTES * 5 * (p.count - 1 - i);
    float *src = small_integers(count), size = sizes[random_int(0, 5)];
    if (one_in(2)) src[random_int(0, count - 1)] = -31; /* the greatest may be anywhere */
    for (int64_t i = 0; i < count; i++) src[i] *= size;
    int64_t pitch = before + written + random_int(0, 3);
    p.src = src, p.offsets = offsets, p.dst_pitch = pitch * BYTES;
    p.dst = small_integers((p.count - 1) * pitch + before + written) + before;
    COMPARE(p, SAME_VALUE);
}

void check_f32_paired_rows(const trial *t) {
    paired_pack_args p = {.count = random_count(1, 3), .k = some_terms(t)};
    if (one_in(2)) p.k += t->tail + t->lanes * random_int(0, 6);
    check_packing(p, p.k, HEADER, (p.k / t->lanes + 1) * t->lanes);
}

void check_f32_paired_columns(const trial *t) {
    int64_t step = random_int(1, t->lanes + 3);
    paired_pack_args p = {.count = random_count(1, 3), .k = some_terms(t), .src_k = step * BYTES};
    check_packing(p, (p.k - 1) * step + t->lanes, 0, (HEADER + p.k) * t->lanes);
}
