/* The eltwise, binary and ternary kernels, on matrices with gaps, NaNs and infinities. */
#include "checker.h"
#include "drupe.h"

#define PICK(array) (array)[random_int(0, sizeof(array) / sizeof *(array) - 1)]

typedef struct {
    int64_t rows, columns, stride; /* in elements */
} matrix;

static matrix random_matrix(const trial *t) {
    int64_t columns = t->tail + t->lanes * (one_in(2) ? random_int(0, 2) : random_int(3, 9));
    return (matrix){random_int(1, columns > 3 * t->lanes ? 2 : 9), columns, columns + random_int(0, 3)};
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

/* An input of the same rows and columns as `m`, with a stride of its own. */
static const float *new_input(matrix m, bool scalar, int64_t *stride) {
    if (scalar) m.columns = 1;
    m.stride = one_in(4) ? 0 : m.columns + random_int(0, 3);
    *stride = m.stride * sizeof(float);
    return with_extremes(small_integers(span(m)), span(m));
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
    if (kind == DRUPE_ELTWISE_CELU) args.alpha *= args.alpha;
    if (t->flags & 16) args.source = new_input(m, false, &args.source_stride);
    /* Either side may flush a result at the very edge of the normal range. */
    bool coarse = DRUPE_ELTWISE_SILU_COARSE <= kind && kind <= DRUPE_ELTWISE_GELU_TANH_COARSE;
    COMPARE(args, (tolerance){.ulps = 6, .absolute = coarse ? 1e-6f : 1.2e-38f});
}

void check_f32_binary(const trial *t) {
    matrix m = random_matrix(t);
    binary_args args = {
        .data = with_extremes(small_integers(span(m)), span(m)),
        .rows = m.rows,
        .columns = m.columns,
        .row_stride = m.stride * sizeof(float),
        .scalar = t->flags & 1,
        .scale = t->flags & 8 ? 1 : -0.5f,
    };
    args.operand = new_input(m, args.scalar, &args.operand_stride);
    if (t->flags % 8 == 4) args.operand = args.data, args.operand_stride = args.row_stride;
    if (t->flags & 16) args.source = new_input(m, false, &args.source_stride);
    COMPARE(args, (tolerance){.ulps = t->index[0] == DRUPE_BINARY_POW});
}

void check_f32_ternary(const trial *t) {
    matrix m = random_matrix(t);
    ternary_args args = {
        .data = small_integers(span(m)),
        .rows = m.rows,
        .columns = m.columns,
        .row_stride = m.stride * sizeof(float),
        .scalar = t->flags & 1,
        .third_scalar = t->flags >> 1 & 1,
    };
    args.operand = new_input(m, args.scalar, &args.operand_stride);
    args.third = new_input(m, args.third_scalar, &args.third_stride);
    if (t->flags & 4) args.source = new_input(m, false, &args.source_stride);
    COMPARE(args, (tolerance){.ulps = t->index[0] == DRUPE_TERNARY_FMA});
}
