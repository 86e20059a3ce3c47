/* Portable twins of the recurrent cells. None depends on the vector width. */
#include "twins/maths.h"
#include "twins/twin.h"

/* What peephole `index` adds at cell `j`, given what it sees. */
#define PEEP(args, index, seen) \
    ((args)->peephole ? (args)->peephole[(index) * gate + j] * (seen) : 0)

void f32_lstm_forward_twin(const lstm_forward_args *args, int lanes) {
    (void)lanes;
    int64_t gate = args->gate / FLOAT_BYTES;
    for (int64_t r = 0; r < args->rows; r++) {
        for (int64_t j = 0; j < args->cells; j++) {
            int64_t at = r * args->state_row / FLOAT_BYTES + j;
            float *i = args->gates + r * args->gates_row / FLOAT_BYTES + j;
            float *f = i + gate, *g = f + gate, *o = g + gate;
            float before = args->c_before[at];
            *i = twin_logistic(*i + PEEP(args, 0, before));
            *f = twin_logistic(*f + PEEP(args, 1, before));
            *g = twin_tanh(*g);
            float c = args->c[at] = *f * before + *i * *g;
            *o = twin_logistic(*o + PEEP(args, 2, c));
            args->h[at] = *o * twin_tanh(c);
        }
    }
}

void f32_lstm_backward_twin(const lstm_backward_args *args, int lanes) {
    (void)lanes;
    int64_t gate = args->gate / FLOAT_BYTES;
    for (int64_t r = 0; r < args->rows; r++) {
        for (int64_t j = 0; j < args->cells; j++) {
            int64_t at = r * args->state_row / FLOAT_BYTES + j,
                    first = r * args->gates_row / FLOAT_BYTES + j;
            const float *gates = args->gates + first;
            float i = gates[0], f = gates[gate], g = gates[2 * gate], o = gates[3 * gate];
            float *di = args->diff_gates + first;
            float *df = di + gate, *dg = df + gate, *d_o = dg + gate;
            float squashed = twin_tanh(args->c[at]);
            float dh = args->diff_h[at] + (args->diff_h_more ? args->diff_h_more[at] : 0);
            *d_o = dh * squashed * o * (1 - o);
            float dc = args->diff_c[at] + dh * o * (1 - squashed * squashed) + PEEP(args, 2, *d_o);
            *di = dc * g * i * (1 - i);
            *df = dc * args->c_before[at] * f * (1 - f);
            *dg = dc * i * (1 - g * g);
            args->diff_c[at] = dc * f + PEEP(args, 0, *di) + PEEP(args, 1, *df);
        }
    }
}

void f32_gru_forward_twin(const gru_forward_args *args, int lanes, int part) {
    (void)lanes;
    int64_t gate = args->gate / FLOAT_BYTES, update = args->update / FLOAT_BYTES,
            reset = gate - update;
    for (int64_t row = 0; row < args->rows; row++) {
        for (int64_t j = 0; j < args->cells; j++) {
            int64_t at = row * args->state_row / FLOAT_BYTES + j,
                    first = row * args->gates_row / FLOAT_BYTES + j;
            float *gates = args->gates + first;
            float *u = gates + update, *r = gates + reset, *o = gates + 2 * gate, *m = o + gate;
            if (part == GRU_WHOLE) {
                const float *recurrent = args->recurrent + first;
                *u = twin_logistic(*u + recurrent[update]);
                *r = twin_logistic(*r + recurrent[reset]);
                *m = recurrent[2 * gate] + args->bias[j];
                *o += *r * *m;
            } else if (part == GRU_RESET) {
                *u = twin_logistic(*u);
                *r = twin_logistic(*r);
                *m = *r * args->h_before[at];
                continue;
            }
            *o = twin_tanh(*o);
            args->h[at] = *o + *u * (args->h_before[at] - *o);
        }
    }
}

void f32_gru_backward_twin(const gru_backward_args *args, int lanes, int part) {
    (void)lanes;
    int64_t gate = args->gate / FLOAT_BYTES, update = args->update / FLOAT_BYTES,
            reset = gate - update;
    for (int64_t row = 0; row < args->rows; row++) {
        for (int64_t j = 0; j < args->cells; j++) {
            int64_t at = row * args->state_row / FLOAT_BYTES + j,
                    first = row * args->gates_row / FLOAT_BYTES + j;
            const float *gates = args->gates + first;
            float u = gates[update], r = gates[reset], o = gates[2 * gate], m = gates[3 * gate];
            float *diffs = args->diff_gates + first;
            float *du = diffs + update, *dr = diffs + reset, *d_o = diffs + 2 * gate;
            if (part == GRU_RESET) {
                *dr = args->diff[at] * m * (1 - r);
                args->diff_h[at] += args->diff[at] * r;
                continue;
            }
            float dh = args->diff[at] + args->diff_h[at];
            args->diff_h[at] = dh * u;
            *du = dh * (1 - u) * u * (args->h_before[at] - o);
            *d_o = dh * (1 - u) * (1 - o * o);
            if (part == GRU_OUTPUT) continue;
            float *recurrent = args->diff_recurrent + first;
            recurrent[2 * gate] = *d_o * r;
            recurrent[reset] = *dr = *d_o * r * m * (1 - r);
            recurrent[update] = *du;
        }
    }
}
