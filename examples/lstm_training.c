/* Trains an LSTM to add two binary numbers that it reads a bit at a time, the lowest first. Each
 * output bit depends on the carry, which the cells must learn to keep.
 *
 *     cc -std=c99 lstm_training.c $(drupe config --cflags --libs) -o lstm_training
 */
#include <drupe.h>
#include <stdio.h>
#include <stdlib.h>

enum { T = 12, N = 32, C = 2, H = 16, P = 1 }; /* bits, sums in a batch, addends, cells, outputs */
enum { UPDATES = 2000, PARAMETERS = 4 };
static const float RATE = 1;

static float x[T][N][C], target[T][N], y[T][N], dy[T][N];

static void check(drupe_status status) {
    if (status == DRUPE_OK) return;
    fprintf(stderr, "drupe: %s\n", drupe_last_error());
    exit(1);
}

static void *allocate(const drupe_md *md) {
    void *data = malloc(drupe_md_size(md));
    if (!data) exit(1);
    return data;
}

static uint32_t random_bits(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

/* Bits are -1 and 1. */
static void next_batch(void) {
    for (int n = 0; n < N; n++) {
        uint32_t a = random_bits(), b = random_bits();
        for (int t = 0; t < T; t++) {
            x[t][n][0] = a >> t & 1 ? 1 : -1;
            x[t][n][1] = b >> t & 1 ? 1 : -1;
            target[t][n] = (a + b) >> t & 1 ? 1 : -1;
        }
    }
}

/* Returns half the mean squared error, and leaves its gradient in dy. */
static float loss(void) {
    float sum = 0;
    for (int t = 0; t < T; t++)
        for (int n = 0; n < N; n++) {
            float error = y[t][n] - target[t][n];
            sum += error * error / 2;
            dy[t][n] = error / (T * N);
        }
    return sum / (T * N);
}

typedef struct {
    int arg, diff_arg, ndims;
    int64_t dims[5];
    const char *plain; /* the layout of the initial values */
} parameter;

enum { LAYER, ITER, PROJECTION, BIAS };
static const parameter parameters[PARAMETERS] = {
    {DRUPE_ARG_WEIGHTS_LAYER, DRUPE_ARG_DIFF_WEIGHTS_LAYER, 5, {1, 1, C, 4, H}, "ldigo"},
    {DRUPE_ARG_WEIGHTS_ITER, DRUPE_ARG_DIFF_WEIGHTS_ITER, 5, {1, 1, P, 4, H}, "ldigo"},
    {DRUPE_ARG_WEIGHTS_PROJECTION, DRUPE_ARG_DIFF_WEIGHTS_PROJECTION, 4, {1, 1, H, P}, "ldio"},
    {DRUPE_ARG_BIAS, DRUPE_ARG_DIFF_BIAS, 4, {1, 1, 4, H}, "ldgo"},
};

static drupe_md *describe(const parameter *p, const char *format) {
    drupe_md *md;
    check(drupe_md_create(&md, p->ndims, p->dims, DRUPE_F32, format));
    return md;
}

static drupe_primitive *create_forward(void) {
    drupe_md *src, *any[BIAS];
    check(drupe_md_create(&src, 3, (const int64_t[]){T, N, C}, DRUPE_F32, "tnc"));
    for (int i = 0; i < BIAS; i++) any[i] = describe(&parameters[i], "any");
    drupe_lstm_options options = {.weights_projection = any[PROJECTION], .training = 1};
    drupe_primitive *forward;
    check(drupe_lstm_forward_create(&forward, src, any[LAYER], any[ITER], &options));
    for (int i = 0; i < BIAS; i++) drupe_md_destroy(any[i]);
    drupe_md_destroy(src);
    return forward;
}

/* Random values, reordered once into the layout that the primitive chose. */
static void initialise(const parameter *p, drupe_buffer chosen) {
    drupe_md *plain = describe(p, p->plain);
    float *values = allocate(plain);
    for (size_t i = 0; i < drupe_md_size(plain) / sizeof(float); i++)
        values[i] = random_bits() / 4294967296.f - 0.5f;
    check(drupe_reorder(plain, values, chosen.md, chosen.data));
    free(values);
    drupe_md_destroy(plain);
}

/* An argument in the primitive's layout: `data`, or new memory if that is NULL. */
static drupe_buffer buffer(const drupe_primitive *primitive, int arg, void *data) {
    const drupe_md *md = drupe_query_md(primitive, arg);
    return (drupe_buffer){arg, md, data ? data : allocate(md)};
}

int main(void) {
    drupe_primitive *forward = create_forward(), *backward;
    check(drupe_lstm_backward_create(&backward, forward, 0));

    /* The backward pass takes all of the forward pass's buffers, and then its own. */
    enum { SRC = PARAMETERS, DST, WORKSPACE, FORWARD_COUNT, DIFF_DST = FORWARD_COUNT, GRADIENTS };
    drupe_buffer buffers[GRADIENTS + PARAMETERS];
    buffers[SRC] = buffer(forward, DRUPE_ARG_SRC_LAYER, x);
    buffers[DST] = buffer(forward, DRUPE_ARG_DST_LAYER, y);
    buffers[WORKSPACE] = buffer(forward, DRUPE_ARG_WORKSPACE, NULL);
    buffers[DIFF_DST] = buffer(backward, DRUPE_ARG_DIFF_DST_LAYER, dy);
    for (int i = 0; i < PARAMETERS; i++) {
        buffers[i] = buffer(forward, parameters[i].arg, NULL);
        buffers[GRADIENTS + i] = buffer(backward, parameters[i].diff_arg, NULL);
        initialise(&parameters[i], buffers[i]);
    }

    float latest = 0;
    for (int update = 0; update <= UPDATES; update++) {
        next_batch();
        check(drupe_execute(forward, FORWARD_COUNT, buffers));
        latest = loss();
        check(drupe_execute(backward, GRADIENTS + PARAMETERS, buffers));
        /* A gradient has its parameter's layout, so the update needs to know nothing of it. */
        for (int i = 0; i < PARAMETERS; i++) {
            float *w = buffers[i].data, *dw = buffers[GRADIENTS + i].data;
            for (size_t j = 0; j < drupe_md_size(buffers[i].md) / sizeof *w; j++)
                w[j] -= RATE * dw[j];
        }
        if (update % 400 == 0) printf("update %4d: loss %.4f\n", update, latest);
    }

    for (int i = 0; i < PARAMETERS; i++) {
        free(buffers[i].data);
        free(buffers[GRADIENTS + i].data);
    }
    free(buffers[WORKSPACE].data);
    drupe_primitive_destroy(backward);
    drupe_primitive_destroy(forward);
    return latest < 0.05f ? 0 : 1; /* guessing gives 0.5 */
}
