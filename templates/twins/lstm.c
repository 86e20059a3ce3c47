/* Portable twins of the LSTM's kernels. None depends on the vector width. */
#include "target/kernels.h"
#include "twins/maths.h"

enum { STRIP = 16, FLOAT = sizeof(float) };

void f32_gemv_twin(const gemv_args *g, int lanes, int rows, int strips) {
    (void)lanes;
    for (int r = 0; r < rows; r++) {
        for (int s = 0; s < strips; s++) {
            const float *a = g->a + r * g->a_row / FLOAT, *b = g->b + s * g->b_strip / FLOAT;
            float sum[STRIP];
            for (int j = 0; j < STRIP; j++) sum[j] = g->bias ? g->bias[s * STRIP + j] : 0;
            for (int64_t i = 0; i < g->k; i++)
                for (int j = 0; j < STRIP; j++) sum[j] += a[i] * b[i * STRIP + j];
            int64_t at = (r * g->c_row + s * g->c_strip) / FLOAT;
            for (int j = 0; j < STRIP; j++)
                g->c[at + j] = g->addend ? sum[j] + g->addend[at + j] : sum[j];
        }
    }
}

static void add_rows(float *sum, const float *x, const float *strip, int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; i++)
        for (int j = 0; j < STRIP; j++) sum[j] += x[i] * strip[i * STRIP + j];
}

void f32_recurrence_twin(const recurrence_args *r, int lanes, int ahead) {
    (void)lanes;
    for (int gate = 0; gate < 4; gate++) {
        const float *strip = r->b + gate * r->b_strip / FLOAT;
        float *early = r->early + gate * STRIP, *gates = r->gates + gate * r->gate / FLOAT;
        float sum[STRIP] = {0};
        if (!r->early_known) {
            for (int j = 0; j < STRIP; j++) early[j] = 0;
            add_rows(early, r->h, strip, r->early_first, r->early_count);
        }
        add_rows(sum, r->h, strip, r->late_first, r->late_count);
        for (int j = 0; j < STRIP; j++) sum[j] += early[j];
        add_rows(sum, r->h, strip, r->own_first, r->own_count);
        for (int j = 0; j < STRIP; j++) gates[j] += sum[j];
        if (!ahead) continue;
        for (int j = 0; j < STRIP; j++) early[j] = 0;
        add_rows(early, r->h_next, strip, r->late_first, r->late_count);
    }
}

/* What peephole `index` adds at cell `j`, given what it sees. */
#define PEEP(args, index, seen) \
    ((args)->peephole ? (args)->peephole[(index) * gate + j] * (seen) : 0)

void f32_lstm_forward_twin(const lstm_forward_args *args, int lanes) {
    (void)lanes;
    int64_t gate = args->gate / FLOAT;
    for (int64_t r = 0; r < args->rows; r++) {
        for (int64_t j = 0; j < args->cells; j++) {
            int64_t at = r * args->state_row / FLOAT + j;
            float *i = args->gates + r * args->gates_row / FLOAT + j;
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
    int64_t gate = args->gate / FLOAT;
    for (int64_t r = 0; r < args->rows; r++) {
        for (int64_t j = 0; j < args->cells; j++) {
            int64_t at = r * args->state_row / FLOAT + j, first = r * args->gates_row / FLOAT + j;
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
