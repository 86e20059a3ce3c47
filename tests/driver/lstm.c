/* Random LSTMs and GRUs, for the sanitizers and the comparison of thread counts. The Python tests
 * check the values. */
#include <math.h>

#include "harness.h"

static const int64_t sizes[] = {1, 3, 8, 16, 17, 40, 67};
static const char *const layouts[] = {"any", "tnc", "ntc"};

static drupe_md *weights_md(int ndims, const int64_t *dims, drupe_precision precision) {
    static const char *const gates[] = {"any", "any", "ldigo", "ldgoi"};
    static const char *const projections[] = {"any", "any", "abcd", "abdc"};
    if (precision == DRUPE_PRECISION_INT16) return new_md(ndims, dims, DRUPE_F32, "any");
    return new_md(ndims, dims, DRUPE_F32, ndims == 5 ? PICK(gates) : PICK(projections));
}

static drupe_precision random_precision(bool training) {
    return !training && between(0, 2) ? DRUPE_PRECISION_INT16 : DRUPE_PRECISION_F32;
}

static drupe_primitive *random_lstm(int64_t steps, int64_t batch, bool training) {
    drupe_lstm_options options = {.peephole = between(0, 1), .training = training};
    drupe_lstm_extras extras = {sizeof extras, random_precision(training)};
    options.direction = between(DRUPE_DIRECTION_FORWARD, DRUPE_DIRECTION_SUM);
    int64_t layers = between(1, 2), ways = options.direction >= DRUPE_DIRECTION_CONCAT ? 2 : 1;
    int64_t cells = PICK(sizes), projected = between(0, 2) ? 0 : PICK(sizes);
    int64_t outputs = projected ? projected : cells, inputs = layers > 1 ? outputs : PICK(sizes);

    drupe_md *src = new_md(3, (int64_t[]){steps, batch, inputs}, DRUPE_F32, PICK(layouts));
    drupe_md *layer = weights_md(5, (int64_t[]){layers, ways, inputs, 4, cells}, extras.precision);
    drupe_md *iter = weights_md(5, (int64_t[]){layers, ways, outputs, 4, cells}, extras.precision);
    drupe_md *projection =
        weights_md(4, (int64_t[]){layers, ways, cells, outputs}, extras.precision);
    if (projected) options.weights_projection = projection;
    drupe_primitive *forward;
    OK(drupe_lstm_forward_create_with(&forward, src, layer, iter, &options, &extras));
    drupe_md_destroy(src);
    drupe_md_destroy(layer);
    drupe_md_destroy(iter);
    drupe_md_destroy(projection);
    return forward;
}

static drupe_primitive *random_gru(int64_t steps, int64_t batch, bool training) {
    drupe_gru_options options = {sizeof options, .training = training};
    options.direction = between(DRUPE_DIRECTION_FORWARD, DRUPE_DIRECTION_SUM);
    options.linear_before_reset = between(0, 1);
    options.reset_gate_first = between(0, 1);
    options.precision = random_precision(training);
    int64_t layers = between(1, 2), ways = options.direction >= DRUPE_DIRECTION_CONCAT ? 2 : 1;
    int64_t cells = between(0, 9) ? PICK(sizes) : 130, inputs = layers > 1 ? cells : PICK(sizes);

    drupe_md *src = new_md(3, (int64_t[]){steps, batch, inputs}, DRUPE_F32, PICK(layouts));
    drupe_md *layer = weights_md(5, (int64_t[]){layers, ways, inputs, 3, cells}, options.precision);
    drupe_md *iter = weights_md(5, (int64_t[]){layers, ways, cells, 3, cells}, options.precision);
    drupe_primitive *forward;
    OK(drupe_gru_forward_create(&forward, src, layer, iter, &options));
    drupe_md_destroy(src);
    drupe_md_destroy(layer);
    drupe_md_destroy(iter);
    return forward;
}

static void check_zero_past_lengths(const drupe_buffer *sequences, const int32_t *lengths) {
    const int64_t *dims = drupe_md_dims(sequences->md);
    double *all = values(sequences), *next = all;
    for (int64_t t = 0; t < dims[0]; t++)
        for (int64_t n = 0; n < dims[1]; n++)
            for (int64_t c = 0; c < dims[2]; c++, next++)
                CHECK(t < lengths[n] ? isfinite(*next) : *next == 0);
    free(all);
}

static void test_cell(drupe_primitive *(*random_forward)(int64_t, int64_t, bool),
                      drupe_status (*create_backward)(drupe_primitive **, const drupe_primitive *,
                                                      int)) {
    int64_t steps = between(0, 6), batch = between(0, 3) ? between(0, 3) : between(4, 15);
    bool training = between(0, 1), ragged = between(0, 1);
    drupe_primitive *forward = random_forward(steps, batch, training), *backward = NULL;
    tensors all = {0};
    drupe_buffer list[ARG_IDS];
    int count = supply(forward, &all, list);
    int32_t *lengths = all.at[DRUPE_ARG_LENGTHS].data;
    for (int64_t n = 0; n < batch; n++) lengths[n] = steps + 1;
    if (batch) REFUSED(drupe_execute(forward, count, list), "lengths");
    for (int64_t n = 0; n < batch; n++) lengths[n] = ragged ? between(0, steps) : steps;

    run(forward, &all);
    check_zero_past_lengths(&all.at[DRUPE_ARG_DST_LAYER], lengths);
    if (training) {
        OK(create_backward(&backward, forward, between(0, 1)));
        run(backward, &all);
        check_zero_past_lengths(&all.at[DRUPE_ARG_DIFF_SRC_LAYER], lengths);
    } else {
        CHECK(create_backward(&backward, forward, 0) != DRUPE_OK && !backward);
    }
    REFUSED(drupe_conv_backward_data_create(&(drupe_primitive *){0}, forward), "forward");
    drupe_primitive_destroy(forward);
    drupe_primitive_destroy(backward);
    release(&all);
}

void test_lstm(void) { test_cell(random_lstm, drupe_lstm_backward_create); }
void test_gru(void) { test_cell(random_gru, drupe_gru_backward_create); }
