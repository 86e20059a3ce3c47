/* The eltwise, binary and ternary kernels, on matrices with gaps, NaNs and infinities. */
#include "base/elements.h"
#include "bounds.h"
#include "checker.h"
#include "twins/eltwise.h"

#define PICK(array) (array)[random_int(0, sizeof(array) / sizeof *(array) - 1)]

typedef struct {
    int64_t rows, columns, stride; /* in elements */
} matrix;

static matrix random_matrix(const trial *t) {
    int64_t columns = t->tail + t->lanes * (one_in(2) ? random_count(0, 3) : random_count(3, 13));
    int64_t rows = random_count(1, columns > 4 * t->lanes ? 3 : 12);
    return (matrix){rows, columns, columns + random_int(0, 3)};
}

static int64_t span(matrix m) { return (m.rows - 1) * m.stride + m.columns; }

static float *with_extremes(float *values, int64_t count) {
    static const float extremes[] = {
        0,
        -0.f,
        1,
        -1,
        0.5f,
        2.5f,
        90,
        -90,
        1e30f,
        -1e30f,
        1e-30f,
        -1e-30f,
        __builtin_inff(),
        -__builtin_inff(),
        __builtin_nanf(""),
    };
    for (int64_t i = 0; i < count; i += 4) values[random_int(0, count - 1)] = PICK(extremes);
    return values;
}

/* Random inputs, from a range in which the functions curve, or now and then of every magnitude. */
static float *any_numbers(int64_t count) {
    static const float ranges[] = {0.01f, 1, 3, 15, 100};
    float range = PICK(ranges), *values = random_floats(count, -range, range);
    if (one_in(6))
        for (int64_t i = 0; i < count; i++) values[i] *= float_of_bits(random_int(1, 247) << 23);
    return values;
}

/* An input of the same rows and columns as `m`, with a stride of its own. */
static const float *new_input(matrix m, bool scalar, int64_t *stride, float *make(int64_t)) {
    if (scalar) m.columns = 1;
    m.stride = one_in(4) ? 0 : m.columns + random_int(0, 3);
    *stride = m.stride * sizeof(float);
    return with_extremes(make(span(m)), span(m));
}

enum { MOST_ELEMENTS = 1 << 15 };

/* What the trial's results are a function of. A call may overwrite its inputs, so x and beta are
 * copies, laid out as the results are. */
static struct {
    matrix m;
    int kind;
    float alpha, x[MOST_ELEMENTS], beta[MOST_ELEMENTS];
} function;

static double exact_result(int64_t element) {
    if (element % function.m.stride >= function.m.columns) return __builtin_nan("");
    return twin_eltwise(function.kind, function.x[element], function.alpha, function.beta[element]);
}

static void keep_input(float *copy, const float *input, int64_t stride, bool scalar) {
    for (int64_t r = 0; r < function.m.rows; r++)
        for (int64_t j = 0; j < function.m.columns; j++)
            copy[r * function.m.stride + j] = input[r * stride / 4 + (scalar ? 0 : j)];
}

/* Holds `data` to the bound of that drupe_eltwise. The caller keeps the input for beta. */
static void bound_results(matrix m, int kind, float alpha, const float *data, const float *source,
                          int64_t source_stride) {
    if (span(m) > MOST_ELEMENTS) out_of_memory();
    function.m = m, function.kind = kind, function.alpha = alpha;
    keep_input(function.x, source ? source : data, source ? source_stride : 4 * m.stride, false);
    require_bound(
        (error_bound){data, function.x, exact_result, BOUNDS[kind].ulps, BOUNDS[kind].least});
}

void check_f32_eltwise(const trial *t) {
    static const float alphas[] = {1, 1, 0.3f, -1.7f};
    static const float exponents[] = {0, 1, 2, 3, -1, 0.5f, -2.7f, 40};
    int kind = t->index[0];
    matrix m = random_matrix(t);
    eltwise_args args = {
        .data = with_extremes(any_numbers(span(m)), span(m)),
        .rows = m.rows,
        .columns = m.columns,
        .row_stride = m.stride * sizeof(float),
        .alpha = kind == DRUPE_ELTWISE_RELU && t->flags & 1 ? 0 : PICK(alphas),
        .beta = kind == DRUPE_ELTWISE_POW ? PICK(exponents) : random_float(1, 2),
    };
    if (kind == DRUPE_ELTWISE_CELU) args.alpha *= args.alpha;
    if (t->flags & 16) args.source = new_input(m, false, &args.source_stride, any_numbers);
    bound_results(m, kind, args.alpha, args.data, args.source, args.source_stride);
    keep_input(function.beta, &args.beta, 0, true);
    COMPARE(args, SAME_VALUE);
}

void check_f32_binary(const trial *t) {
    bool is_rounded_once = t->index[0] != DRUPE_BINARY_ADD; /* by its twin, whatever the numbers */
    float *(*make)(int64_t) = is_rounded_once && t->flags & 2 ? any_numbers : small_integers;
    matrix m = random_matrix(t);
    binary_args args = {
        .data = with_extremes(make(span(m)), span(m)),
        .rows = m.rows,
        .columns = m.columns,
        .row_stride = m.stride * sizeof(float),
        .scalar = t->flags & 1,
        .scale = t->flags & 8 ? 1 : -0.5f,
    };
    args.operand = new_input(m, args.scalar, &args.operand_stride, make);
    if (t->flags % 8 == 4) args.operand = args.data, args.operand_stride = args.row_stride;
    if (t->flags & 16) args.source = new_input(m, false, &args.source_stride, make);
    if (t->index[0] == DRUPE_BINARY_POW) {
        bound_results(m, DRUPE_ELTWISE_POW, 1, args.data, args.source, args.source_stride);
        keep_input(function.beta, args.operand, args.operand_stride, args.scalar);
    }
    COMPARE(args, SAME_VALUE);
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
    args.operand = new_input(m, args.scalar, &args.operand_stride, small_integers);
    args.third = new_input(m, args.third_scalar, &args.third_stride, small_integers);
    if (t->flags & 4) args.source = new_input(m, false, &args.source_stride, small_integers);
    COMPARE(args, (tolerance){.ulps = t->index[0] == DRUPE_TERNARY_FMA});
}
