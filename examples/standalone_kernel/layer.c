/* A dense layer, y = relu(x w + bias), on one generated kernel; checked against plain C. */
#include <stdio.h>

#include "dense.h"

enum { BATCH = 4 * DENSE_ROWS, INPUTS = 50, OUTPUTS = 3 * DENSE_COLUMNS };

static float x[BATCH][INPUTS], w[INPUTS][OUTPUTS], bias[OUTPUTS], y[BATCH][OUTPUTS];

/* The weights again, in panels one vector wide, which the kernel reads from end to end. */
static float panels[OUTPUTS / DENSE_LANES][INPUTS][DENSE_LANES];

static void pack_weights(void) {
    for (int i = 0; i < INPUTS; i++)
        for (int column = 0; column < OUTPUTS; column++)
            panels[column / DENSE_LANES][i][column % DENSE_LANES] = w[i][column];
}

static void layer(void) {
    drupe_gemm_args options = {.b_vector = sizeof panels[0], .lower = 0, .flags = DRUPE_GEMM_LOWER};
    for (int column = 0; column < OUTPUTS; column += DENSE_COLUMNS) {
        options.bias = &bias[column];
        for (int row = 0; row < BATCH; row += DENSE_ROWS)
            dense_tile(INPUTS, x[row], INPUTS, panels[column / DENSE_LANES][0], DENSE_LANES,
                       &y[row][column], OUTPUTS, &options);
    }
}

static float expected(int row, int column) {
    float sum = bias[column];
    for (int i = 0; i < INPUTS; i++)
        sum += x[row][i] * w[i][column];
    return sum > 0 ? sum : 0;
}

/* Small integers, whose sums are exact in any order. */
static void fill(float *values, int count) {
    static unsigned state = 1;
    for (int i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        values[i] = (float)(state >> 28) - 8;
    }
}

int main(void) {
    for (int row = 0; row < BATCH; row++)
        fill(x[row], INPUTS);
    for (int i = 0; i < INPUTS; i++)
        fill(w[i], OUTPUTS);
    fill(bias, OUTPUTS);

    pack_weights();
    layer();

    int wrong = 0;
    for (int row = 0; row < BATCH; row++)
        for (int column = 0; column < OUTPUTS; column++)
            wrong += y[row][column] != expected(row, column);
    printf("%dx%d tiles: %d of %d results are wrong\n", DENSE_ROWS, DENSE_COLUMNS, wrong,
           BATCH * OUTPUTS);
    return wrong != 0;
}
