/* The portable twin of Winograd's integer transforms. */
#include "target/kernels.h"

static const int MATRICES[3][4][4] = {
    [WINOGRAD16_INPUT] = {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}},
    [WINOGRAD16_WEIGHTS] = {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}},
    [WINOGRAD16_OUTPUT] = {{1, 1, 1, 0}, {0, 1, -1, -1}},
};

/* Multiplies along the rows and transposes, so twice is along both axes. */
static void turn(const int matrix[4][4], uint32_t from[4][4], uint32_t to[4][4]) {
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++)
            to[j][i] = matrix[j][0] * from[i][0] + matrix[j][1] * from[i][1] +
                       matrix[j][2] * from[i][2] + matrix[j][3] * from[i][3];
}

static void transform_element(const winograd16_args *a, int operand, int64_t item, int64_t e) {
    char *points = (char *)a->points + item * a->item, *plain = a->plain;
    uint32_t values[4][4], turned[4][4];
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) {
            int64_t at = a->offsets[item] + i * a->row + j * a->column;
            if (operand == WINOGRAD16_INPUT) values[i][j] = ((int16_t *)(plain + at))[e];
            else if (operand == WINOGRAD16_OUTPUT)
                values[i][j] = ((int32_t *)(points + (4 * i + j) * a->point))[e];
            else values[i][j] = i < 3 && j < 3 ? ((int8_t *)(plain + at))[e] : 0;
        }
    turn(MATRICES[operand], values, turned);
    turn(MATRICES[operand], turned, values);
    for (int p = 0; operand != WINOGRAD16_OUTPUT && p < 16; p++)
        ((int16_t *)(points + p * a->point))[e] = (int16_t)values[p / 4][p % 4];
    for (int p = 0; operand == WINOGRAD16_OUTPUT && p < 4; p++)
        ((int32_t *)(plain + a->offsets[4 * item + p]))[e] = (int32_t)values[p / 2][p % 2] >> 2;
}

void winograd16_twin(const winograd16_args *a, int lanes, int operand) {
    int64_t elements = a->vectors * lanes * (operand == WINOGRAD16_OUTPUT ? 1 : 2);
    for (int64_t item = 0; item < a->items; item++)
        for (int64_t e = 0; e < elements; e++) transform_element(a, operand, item, e);
}
