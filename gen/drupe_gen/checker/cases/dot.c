/* The GEMM whose vectors run along the reduction, on numbers that make every sum exact. */
#include "checker.h"

enum { BYTES = 4 };

void check_f32_dot(const trial *t) {
    int64_t columns = t->index[1];
    gemm_args g = {
        .flags = t->flags,
        .tiles = random_count(1, 3),
        .batch_count = !one_in(8),
        .k = t->tail + t->lanes * random_count(0, 4),
        .last_lanes = columns,
        .ahead = (void *)random_int(0, 1 << 30),
        .ahead_step = random_int(0, 128),
        .addend_scale = random_int(-2, 3),
        .lower = random_int(-40, 0),
        .upper = random_int(1, 40),
    };
    int64_t rows = g.tiles * t->index[0], c_pitch = columns + random_int(0, 1);
    int64_t *a_rows = new_offsets(rows), *c_rows = new_offsets(rows),
            first = random_int(0, rows - 1);
    for (int64_t r = 0; r < rows; r++) {
        a_rows[r] = BYTES * 3 * ((first + r) % rows);
        c_rows[r] = BYTES * c_pitch * ((first + rows - r) % rows);
    }
    g.a_rows = a_rows, g.c_rows = c_rows, g.b_vector = BYTES * random_int(1, 40);
    g.a = small_integers(3 * (rows - 1) + g.k);
    g.b = small_integers((columns - 1) * g.b_vector / BYTES + g.k);
    if (one_in(4)) ((float *)g.a)[random_int(0, g.k - 1)] = __builtin_nanf("");
    g.c = small_integers((rows - 1) * c_pitch + columns);
    g.bias = one_in(4) ? NULL : small_integers(columns);
    g.addend = one_in(3) ? NULL : one_in(2) ? g.c : small_integers((rows - 1) * c_pitch + columns);
    COMPARE(g, SAME_VALUE);
}
