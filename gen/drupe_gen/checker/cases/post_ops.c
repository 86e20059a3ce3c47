/* The eltwise and binary kernels, on matrices with gaps, NaNs and infinities. */
#include "checker.h"
#include "drupe.h"

#define PICK(array) (array)[random_int(0, sizeof(array) / sizeof *(array) - 1)]

typedef struct {
    int64_t rows, columns, stride; /* in elements */
} matrix;

static matrix random_matrix(const trial *t) {
    int64_t columns = t->tail + t->lanes * random_int(0, 2);
    return (matrix){random_int(1, 9), columns, columns + random_int(0, 3)};
}

static int64_t span(matrix m) { return (m.rows - 1) * m.stride + m.columns; }

static float *with_extremes(float *values, int64_t count) {
    static const float extremes[] = {
        0, -0.f, 1, -1, 0.5f, 2.5f, 90, -90, 1e30f, -1e30f, 1e-30f, -1e-30f,
        __builtin_inff(), -__builtin_inff(), __builtin_nanf(""),
    };
    for (int64_t i = 0; i < count; i += 4) values[random_int(0, count - 1)] = PICK(extremes);
    return values;
}

void check_f32_eltwise(const trial *t) {
    static const float ranges[] = {0.01f, 3, 15, 100}, alphas[] = {1, 1, 0.3f, -1.7f};
    static const float exponents[] = {0, 1, 2, 3, -1, 0.5f, -2.7f, 40};
    int kind = t->index[0];
    matrix m = random_matrix(t);
    float range = PICK(ranges);
    eltwise_args args = {
        .data = with_extremes(random_floats(span(m), -range, range), span(m)),
        .rows = m.rows,
        .columns = m.columns,
        .row_stride = m.stride * sizeof(float),
        .alpha = kind == DRUPE_ELTWISE_RELU && t->flags & 1 ? 0 : PICK(alphas),
        .beta = kind == DRUPE_ELTWISE_POW ? PICK(exponents) : random_float(1, 2),
    };
    /* Either side may flush a result at the very edge of the normal range. */
    COMPARE(args, (tolerance){.ulps = 6, .absolute = 1.2e-38f});
}

void check_f32_binary(const trial *t) {
    matrix m = random_matrix(t), other = m;
    bool scalar = t->flags & 1, same_rows = t->flags & 2, itself = t->flags == 4;
    if (scalar) other.columns = 1;
    if (!itself) other.stride = same_rows ? 0 : other.columns + random_int(0, 3);
    binary_args args = {
        .data = with_extremes(small_integers(span(m)), span(m)),
        .rows = m.rows,
        .columns = m.columns,
        .row_stride = m.stride * sizeof(float),
        .operand_stride = other.stride * sizeof(float),
        .scalar = scalar,
        .scale = t->flags & 8 ? 1 : -0.5f,
    };
    args.operand = itself ? args.data : with_extremes(small_integers(span(other)), span(other));
    COMPARE(args, SAME_VALUE);
}
