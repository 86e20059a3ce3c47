/* Trains a small convolutional network to tell four shapes apart in noisy images, and fails unless
 * it then gets 95% of new ones right. It assumes no layout: each comes from a descriptor query.
 *
 *     cc -std=c99 cnn_training.c $(drupe config --cflags --libs) -o cnn_training
 */
#include <drupe.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 32, SIDE = 12, CLASSES = 4 }; /* images in a batch, and pixels along one */
enum { UPDATES = 600, TEST_BATCHES = 20, MOST_LAYERS = 12, ARGS = DRUPE_ARG_POST_SRC };
static const float RATE = 0.4f, WANTED = 0.95f;

typedef struct {
    drupe_primitive *forward, *inference; /* the second only where it differs */
    drupe_primitive *backward_data, *backward_weights;
    float *data[ARGS]; /* by argument id */
} layer;

static layer layers[MOST_LAYERS];
static int layer_count;

static float images[N][SIDE][SIDE], scores[N][CLASSES];
static int labels[N];

static void check(drupe_status status) {
    if (status == DRUPE_OK) return;
    fprintf(stderr, "drupe: %s\n", drupe_last_error());
    exit(1);
}

static float *zeros(size_t bytes) {
    float *data = calloc(1, bytes);
    if (!data) exit(1);
    return data;
}

/* From 0 to 1. */
static float random_share(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 40) / 16777216.0f;
}

/* Each image is noise, with a plus, a cross, a frame or a square somewhere in it. */
static void next_batch(void) {
    for (int n = 0; n < N; n++) {
        int label = labels[n] = CLASSES * random_share();
        int row = 2 + (SIDE - 4) * random_share(), column = 2 + (SIDE - 4) * random_share();
        for (int i = 0; i < SIDE; i++)
            for (int j = 0; j < SIDE; j++) {
                int y = abs(i - row), x = abs(j - column);
                int shapes[CLASSES] = {!x || !y, x == y, x == 2 || y == 2, x < 2 && y < 2};
                images[n][i][j] = (x <= 2 && y <= 2 && shapes[label]) + random_share() - 0.5f;
            }
    }
}

/* ---- Buffers ---- */

static float *buffer_of(layer *l, const drupe_primitive *primitive, int arg) {
    if (!l->data[arg]) l->data[arg] = zeros(drupe_md_size(drupe_query_md(primitive, arg)));
    return l->data[arg];
}

/* Executes a primitive, if there is one, on all the arguments that it says it has. */
static void run(layer *l, const drupe_primitive *primitive) {
    drupe_buffer buffers[ARGS];
    int count = drupe_primitive_arg_count(primitive);
    for (int i = 0; i < count; i++) {
        drupe_arg_info info;
        check(drupe_primitive_arg(primitive, i, &info));
        buffers[i] = (drupe_buffer){info.arg, drupe_query_md(primitive, info.arg),
                                    buffer_of(l, primitive, info.arg)};
    }
    if (primitive) check(drupe_execute(primitive, count, buffers));
}

/* Copies a row-major array to or from an argument, whatever layout that has. */
static void exchange(layer *l, const drupe_primitive *primitive, int arg, float *array, int into) {
    const drupe_md *md = drupe_query_md(primitive, arg);
    char format[] = "abcd";
    format[drupe_md_ndims(md)] = 0;
    drupe_md *plain;
    check(drupe_md_create(&plain, drupe_md_ndims(md), drupe_md_dims(md), DRUPE_F32, format));
    float *data = buffer_of(l, primitive, arg);
    check(into ? drupe_reorder(plain, array, md, data) : drupe_reorder(md, data, plain, array));
    drupe_md_destroy(plain);
}

static void initialise(layer *l, int arg, float low, float high) {
    size_t bytes = drupe_md_size(drupe_query_md(l->forward, arg)); /* with any padding */
    float *values = zeros(bytes);
    for (size_t i = 0; i < bytes / sizeof *values; i++)
        values[i] = low + (high - low) * random_share();
    exchange(l, l->forward, arg, values, 1);
    free(values);
}

/* ---- Layers. Each returns the descriptor of its result ---- */

/* Keeps the layer, which reads the last one's result, and gives it that result's gradient. */
static const drupe_md *add(layer made) {
    layer *l = &layers[layer_count++];
    *l = made;
    if (l > layers) {
        l->data[DRUPE_ARG_SRC] = buffer_of(l - 1, l[-1].forward, DRUPE_ARG_DST);
        l[-1].data[DRUPE_ARG_DIFF_DST] = buffer_of(l, l->backward_data, DRUPE_ARG_DIFF_SRC);
    }
    return drupe_query_md(l->forward, DRUPE_ARG_DST);
}

static const drupe_md *convolution(const drupe_md *src, int64_t channels) {
    layer l = {0};
    drupe_md *weights;
    int64_t dims[] = {channels, drupe_md_dims(src)[1], 3, 3}, padding[] = {1, 1};
    check(drupe_md_create(&weights, 4, dims, DRUPE_F32, "any"));
    drupe_conv_options options = {.padding_before = padding};
    check(drupe_conv_forward_create(&l.forward, src, weights, &options));
    if (layer_count) check(drupe_conv_backward_data_create(&l.backward_data, l.forward));
    check(drupe_conv_backward_weights_create(&l.backward_weights, l.forward, 0));
    initialise(&l, DRUPE_ARG_WEIGHTS, -0.2f, 0.2f);
    drupe_md_destroy(weights);
    return add(l);
}

static const drupe_md *batch_norm(const drupe_md *src, const drupe_post_ops *post_ops) {
    layer l = {0};
    drupe_batch_norm_options options = {.size = sizeof options, .post_ops = post_ops};
    check(drupe_batch_norm_forward_create(&l.forward, src, NULL, &options));
    check(drupe_batch_norm_backward_create(&l.backward_data, l.forward, 0));
    options.use_running = 1;
    check(drupe_batch_norm_forward_create(&l.inference, src, NULL, &options));
    initialise(&l, DRUPE_ARG_SCALE, 1, 1);
    initialise(&l, DRUPE_ARG_RUNNING_VARIANCE, 1, 1);
    return add(l);
}

static const drupe_md *activation(const drupe_md *src, drupe_eltwise kind) {
    layer l = {0};
    drupe_step step = {.arity = 1, .kind = kind};
    check(drupe_elementwise_create(&l.forward, 1, &src, NULL, 1, &step));
    check(drupe_elementwise_backward_create(&l.backward_data, l.forward));
    return add(l);
}

/* With no kernel it is global. */
static const drupe_md *pooling(const drupe_md *src, drupe_pooling kind, const int64_t *kernel) {
    layer l = {0};
    drupe_pooling_options options = {.size = sizeof options, .kind = kind, .kernel = kernel};
    check(drupe_pooling_create(&l.forward, src, NULL, &options));
    check(drupe_pooling_backward_create(&l.backward_data, l.forward));
    return add(l);
}

/* Takes images of one pixel as the rows of a matrix. */
static const drupe_md *linear(const drupe_md *src, int64_t outputs) {
    layer l = {0};
    drupe_md *rows, *weights;
    int64_t dims[] = {drupe_md_dims(src)[1], outputs};
    check(drupe_md_create_strided(&rows, 2, drupe_md_dims(src), DRUPE_F32, drupe_md_strides(src)));
    check(drupe_md_create(&weights, 2, dims, DRUPE_F32, "any"));
    drupe_matmul_options options = {.size = sizeof options, .bias = 1};
    check(drupe_matmul_create(&l.forward, rows, weights, NULL, &options));
    check(drupe_matmul_backward_data_create(&l.backward_data, l.forward));
    check(drupe_matmul_backward_weights_create(&l.backward_weights, l.forward, 0));
    initialise(&l, DRUPE_ARG_WEIGHTS, -0.2f, 0.2f);
    drupe_md_destroy(rows), drupe_md_destroy(weights);
    return add(l);
}

static const drupe_md *log_softmax(const drupe_md *src) {
    layer l = {0};
    drupe_softmax_options options = {.size = sizeof options, .axis = 1, .log = 1};
    check(drupe_softmax_create(&l.forward, src, NULL, &options));
    check(drupe_softmax_backward_create(&l.backward_data, l.forward));
    return add(l);
}

static void build(void) {
    drupe_md *input;
    drupe_post_ops *relu;
    check(drupe_md_create(&input, 4, (int64_t[]){N, 1, SIDE, SIDE}, DRUPE_F32, "any"));
    check(drupe_post_ops_create(&relu));
    check(drupe_post_ops_add_eltwise(relu, DRUPE_ELTWISE_RELU, 0, 0));

    const drupe_md *x = batch_norm(convolution(input, 16), relu);
    x = pooling(x, DRUPE_POOLING_MAX, (int64_t[]){2, 2});
    x = activation(batch_norm(convolution(x, 32), NULL), DRUPE_ELTWISE_SILU);
    log_softmax(linear(pooling(x, DRUPE_POOLING_AVERAGE, NULL), CLASSES));

    drupe_md_destroy(input), drupe_post_ops_destroy(relu);
}

/* ---- Training ---- */

/* Leaves the logarithms of the classes' probabilities in `scores`. */
static void forward(int is_training) {
    layer *last = &layers[layer_count - 1];
    exchange(layers, layers->forward, DRUPE_ARG_SRC, &images[0][0][0], 1);
    for (layer *l = layers; l <= last; l++)
        run(l, !is_training && l->inference ? l->inference : l->forward);
    exchange(last, last->forward, DRUPE_ARG_DST, &scores[0][0], 0);
}

/* A parameter and its gradient have one layout, so this need not know it. */
static void descend(layer *l, int arg, int diff_arg) {
    const drupe_md *md = drupe_query_md(l->forward, arg);
    for (size_t i = 0; md && i < drupe_md_size(md) / sizeof(float); i++)
        l->data[arg][i] -= RATE * l->data[diff_arg][i];
}

/* Returns the cross entropy. */
static float backward(void) {
    float loss = 0, gradient[N][CLASSES] = {{0}};
    for (int n = 0; n < N; n++) {
        loss -= scores[n][labels[n]] / N;
        gradient[n][labels[n]] = -1.0f / N;
    }
    layer *last = &layers[layer_count - 1];
    exchange(last, last->backward_data, DRUPE_ARG_DIFF_DST, &gradient[0][0], 1);
    for (int i = layer_count - 1; i >= 0; i--) {
        layer *l = &layers[i];
        run(l, l->backward_data);
        run(l, l->backward_weights);
        descend(l, DRUPE_ARG_WEIGHTS, DRUPE_ARG_DIFF_WEIGHTS);
        descend(l, DRUPE_ARG_SCALE, DRUPE_ARG_DIFF_SCALE);
        descend(l, DRUPE_ARG_BIAS, DRUPE_ARG_DIFF_BIAS);
    }
    return loss;
}

static float accuracy(void) {
    int right = 0;
    for (int batch = 0; batch < TEST_BATCHES; batch++) {
        next_batch();
        forward(0);
        for (int n = 0; n < N; n++) {
            int best = 0;
            for (int c = 1; c < CLASSES; c++) best = scores[n][c] > scores[n][best] ? c : best;
            right += best == labels[n];
        }
    }
    return (float)right / (TEST_BATCHES * N);
}

int main(void) {
    build();
    for (int update = 0; update <= UPDATES; update++) {
        next_batch();
        forward(1);
        float loss = backward();
        if (update % 100 == 0) printf("update %3d: loss %.3f\n", update, loss);
    }
    float reached = accuracy();
    printf("%.1f%% of %d new images are right\n", 100 * reached, TEST_BATCHES * N);
    return reached >= WANTED ? 0 : 1;
}
