/* A 3x3 convolution with a bias and a ReLU, checked against a plain loop.
 *
 *     cc -std=c99 conv.c $(drupe config --cflags --libs) -o conv && ./conv
 */
#include <drupe.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIZE = 14, IN = 16, OUT = 24, TAPS = 3 };

static float src[SIZE][SIZE][IN], dst[SIZE][SIZE][OUT]; /* channels last: "nhwc" */
static float weights[OUT][IN][TAPS][TAPS], bias[OUT];   /* "oihw" */

static void check(drupe_status status) {
    if (status == DRUPE_OK) return;
    fprintf(stderr, "drupe: %s\n", drupe_last_error());
    exit(1);
}

/* Small integers, so that the sums are exact in any order. */
static void fill(void *array, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(float); i++) ((float *)array)[i] = rand() % 7 - 3;
}

static float expected(int y, int x, int out) {
    float sum = bias[out];
    for (int dy = 0; dy < TAPS; dy++)
        for (int dx = 0; dx < TAPS; dx++) {
            int row = y + dy - 1, column = x + dx - 1;
            if (row < 0 || row >= SIZE || column < 0 || column >= SIZE) continue;
            for (int in = 0; in < IN; in++) sum += src[row][column][in] * weights[out][in][dy][dx];
        }
    return sum > 0 ? sum : 0;
}

int main(void) {
    fill(src, sizeof src);
    fill(weights, sizeof weights);
    fill(bias, sizeof bias);

    /* Dims are in logical order, whatever the layout. "any" lets the primitive choose. */
    const int64_t src_dims[] = {1, IN, SIZE, SIZE}, weights_dims[] = {OUT, IN, TAPS, TAPS};
    drupe_md *src_md, *plain_md, *any_md;
    check(drupe_md_create(&src_md, 4, src_dims, DRUPE_F32, "nhwc"));
    check(drupe_md_create(&plain_md, 4, weights_dims, DRUPE_F32, "oihw"));
    check(drupe_md_create(&any_md, 4, weights_dims, DRUPE_F32, "any"));

    drupe_post_ops *relu;
    check(drupe_post_ops_create(&relu));
    check(drupe_post_ops_add_eltwise(relu, DRUPE_ELTWISE_RELU, 0, 0));

    const int64_t padding[] = {1, 1};
    drupe_conv_options options = {.padding_before = padding, .bias = 1, .post_ops = relu};
    drupe_primitive *conv;
    check(drupe_conv_forward_create(&conv, src_md, any_md, &options));

    /* Once: copy the weights into the layout that it chose. */
    const drupe_md *packed_md = drupe_query_md(conv, DRUPE_ARG_WEIGHTS);
    void *packed = malloc(drupe_md_size(packed_md));
    check(drupe_reorder(plain_md, weights, packed_md, packed));

    /* For each input: every buffer goes with its descriptor, and a mismatch is refused. */
    const drupe_buffer buffers[] = {
        {DRUPE_ARG_SRC, src_md, src},
        {DRUPE_ARG_WEIGHTS, packed_md, packed},
        {DRUPE_ARG_BIAS, drupe_query_md(conv, DRUPE_ARG_BIAS), bias},
        {DRUPE_ARG_DST, drupe_query_md(conv, DRUPE_ARG_DST), dst},
    };
    check(drupe_execute(conv, 4, buffers));

    int wrong = 0;
    for (int y = 0; y < SIZE; y++)
        for (int x = 0; x < SIZE; x++)
            for (int out = 0; out < OUT; out++) wrong += dst[y][x][out] != expected(y, x, out);
    printf("%s: %d of %d results are wrong\n", drupe_primitive_impl(conv), wrong,
           SIZE * SIZE * OUT);

    free(packed);
    drupe_primitive_destroy(conv);
    drupe_post_ops_destroy(relu);
    drupe_md_destroy(src_md);
    drupe_md_destroy(plain_md);
    drupe_md_destroy(any_md);
    return wrong != 0;
}
