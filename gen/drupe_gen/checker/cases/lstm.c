/* The LSTM's cell and its product of few rows. */
#include "checker.h"

enum { BYTES = 4, STRIP = 16 };

void check_f32_gemv(const trial *t) {
    int64_t rows = t->index[0], strips = t->index[1], k = random_int(1, 12);
    int64_t a_row = random_int(0, 20), b_strip = k * STRIP + random_int(0, 5);
    int64_t c_strip = STRIP + random_int(0, 3), width = (strips - 1) * c_strip + STRIP;
    int64_t c_row = width + random_int(0, 3), c_size = (rows - 1) * c_row + width;
    gemv_args g = {
        .a = small_integers((rows - 1) * a_row + k),
        .b = small_integers((strips - 1) * b_strip + k * STRIP),
        .c = small_integers(c_size),
        .bias = t->flags & 1 ? small_integers(strips * STRIP) : NULL,
        .k = k,
        .a_row = a_row * BYTES,
        .b_strip = b_strip * BYTES,
        .c_row = c_row * BYTES,
        .c_strip = c_strip * BYTES,
    };
    g.addend = t->flags & 2 ? NULL : t->flags & 4 ? g.c : small_integers(c_size);
    COMPARE(g, SAME_VALUE);
}

void check_f32_recurrence(const trial *t) {
    int64_t early = random_int(0, 5), late = random_int(0, 5), own = random_int(0, 5);
    int64_t rows = 1 + early + late + own, b_strip = rows * STRIP + random_int(0, 5);
    int64_t gate = STRIP + random_int(0, 3);
    bool rising = t->flags & 1;
    recurrence_args r = {
        .h = small_integers(rows), .h_next = small_integers(rows),
        .b = small_integers(3 * b_strip + rows * STRIP), .b_strip = b_strip * BYTES,
        .gates = small_integers(3 * gate + STRIP), .gate = gate * BYTES,
        .early = small_integers(4 * STRIP), .early_known = t->flags & 2,
        .early_first = rising ? rows - early : 1, .early_count = early,
        .late_first = rising ? 1 : rows - late, .late_count = late,
        .own_first = 1 + (rising ? late : early), .own_count = own,
    };
    COMPARE(r, SAME_VALUE);
}

/* The shape of a call of either cell, in floats. */
typedef struct {
    int64_t rows, cells, gate, gates_row, state_row;
    int64_t gates, state; /* the sizes of the buffers */
    const float *peephole;
} cells;

static cells random_cells(const trial *t) {
    cells s = {.rows = random_int(1, 3), .cells = STRIP * random_int(1, 3)};
    s.gate = s.cells + random_int(0, 3);
    s.gates_row = 4 * s.gate + random_int(0, 3);
    s.state_row = s.cells + random_int(0, 3);
    s.gates = (s.rows - 1) * s.gates_row + 3 * s.gate + s.cells;
    s.state = (s.rows - 1) * s.state_row + s.cells;
    s.peephole = t->flags & 1 ? random_floats(2 * s.gate + s.cells, -1, 1) : NULL;
    return s;
}

#define SHAPE(s)                                                                     \
    .rows = s.rows, .cells = s.cells, .gate = s.gate * BYTES, .peephole = s.peephole, \
    .gates_row = s.gates_row * BYTES, .state_row = s.state_row * BYTES

static const tolerance ROUNDING = {.ulps = 8, .absolute = 1e-6f};

void check_f32_lstm_forward(const trial *t) {
    static const float reaches[] = {1, 8, 100, 1e30f};
    float reach = reaches[t->flags >> 1 & 3];
    cells s = random_cells(t);
    lstm_forward_args args = {
        SHAPE(s),
        .c_before = random_floats(s.state, -2, 2),
        .gates = random_floats(s.gates, -reach, reach),
        .c = random_floats(s.state, -1, 1),
        .h = random_floats(s.state, -1, 1),
    };
    if (t->flags & 8) args.gates[s.gate * random_int(0, 3)] = __builtin_nanf("");
    COMPARE(args, ROUNDING);
}

void check_f32_lstm_backward(const trial *t) {
    cells s = random_cells(t);
    lstm_backward_args args = {
        SHAPE(s),
        .c_before = random_floats(s.state, -2, 2),
        .gates = random_floats(s.gates, 0, 1),
        .c = random_floats(s.state, -4, 4),
        .diff_h = random_floats(s.state, -1, 1),
        .diff_h_more = t->flags & 2 ? random_floats(s.state, -1, 1) : NULL,
        .diff_c = random_floats(s.state, -1, 1),
        .diff_gates = random_floats(s.gates, -1, 1),
    };
    COMPARE(args, ROUNDING);
}
