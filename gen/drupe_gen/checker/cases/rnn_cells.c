/* The cells of the LSTM and of the GRU. */
#include "checker.h"

enum { BYTES = 4, BLOCK = 16 };

/* The shape of a call of any cell, in floats. */
typedef struct {
    int64_t rows, cells, gate, gates_row, state_row;
    int64_t gates, state; /* the sizes of the buffers */
    const float *peephole;
} cells;

static cells random_cells(const trial *t) {
    cells s = {.rows = random_count(1, 3), .cells = BLOCK * random_count(1, 3)};
    s.gate = s.cells + random_int(0, 3);
    s.gates_row = 4 * s.gate + random_int(0, 3);
    s.state_row = s.cells + random_int(0, 3);
    s.gates = (s.rows - 1) * s.gates_row + 3 * s.gate + s.cells;
    s.state = (s.rows - 1) * s.state_row + s.cells;
    s.peephole = t->flags & 1 ? random_floats(2 * s.gate + s.cells, -1, 1) : NULL;
    return s;
}

#define SHAPE(s)                                                                                \
    .rows = s.rows, .cells = s.cells, .gate = s.gate * BYTES, .gates_row = s.gates_row * BYTES, \
    .state_row = s.state_row * BYTES

static const tolerance ROUNDING = {.ulps = 8, .absolute = 1e-6f};

/* The greatest magnitude of the gates' sums in this trial. */
static float reach_of(const trial *t) {
    static const float reaches[] = {1, 8, 100, 1e30f};
    return reaches[t->flags >> 1 & 3];
}

void check_f32_lstm_forward(const trial *t) {
    float reach = reach_of(t);
    cells s = random_cells(t);
    lstm_forward_args args = {
        SHAPE(s),
        .peephole = s.peephole,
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
        .peephole = s.peephole,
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

void check_f32_gru_forward(const trial *t) {
    bool whole = t->index[0] == GRU_WHOLE;
    float reach = reach_of(t);
    cells s = random_cells(t);
    gru_forward_args args = {
        SHAPE(s),
        .update = t->flags & 1 ? s.gate * BYTES : 0,
        .h_before = random_floats(s.state, -1, 1),
        .gates = random_floats(s.gates, -reach, reach),
        .recurrent = whole ? random_floats(s.gates - s.gate, -1, 1) : NULL,
        .bias = whole ? random_floats(s.cells, -1, 1) : NULL,
        .h = random_floats(s.state, -1, 1),
    };
    for (int64_t r = 0; t->index[0] == GRU_OUTPUT && r < s.rows; r++) /* u is activated already */
        for (int64_t j = 0; j < s.cells; j++)
            args.gates[r * s.gates_row + args.update / BYTES + j] = random_float(0, 1);
    if (t->flags & 8) args.gates[s.gate * random_int(0, 2)] = __builtin_nanf("");
    COMPARE(args, ROUNDING);
}

void check_f32_gru_backward(const trial *t) {
    cells s = random_cells(t);
    gru_backward_args args = {
        SHAPE(s),
        .update = t->flags & 1 ? s.gate * BYTES : 0,
        .h_before = random_floats(s.state, -1, 1),
        .gates = random_floats(s.gates, 0, 1),
        .diff = random_floats(s.state, -1, 1),
        .diff_h = random_floats(s.state, -1, 1),
        .diff_gates = random_floats(s.gates - s.gate, -1, 1),
        .diff_recurrent = t->index[0] == GRU_WHOLE ? random_floats(s.gates - s.gate, -1, 1) : NULL,
    };
    COMPARE(args, ROUNDING);
}
