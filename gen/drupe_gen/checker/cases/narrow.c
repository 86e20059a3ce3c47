/* The GEMMs of 8 and 16 bits, the kernels that finish their sums, and the conversions. */
#include "base/dtypes.h"
#include "base/elements.h"
#include "checker.h"

/* Makes a buffer of so many bytes. */
typedef void *(*maker)(int64_t bytes);

static void *floats(int64_t bytes) { return small_integers(bytes / 4); }
static void *integers(int64_t bytes) { return random_words(bytes / 4); }
static void *bf16s(int64_t bytes) { return bf16_integers(bytes / 2); }
static void *f16s(int64_t bytes) { return f16_integers(bytes / 2); }

/* `b_size` is the bytes that a step takes for a lane of B: 4 if it is dense, and 1 if lanewise. */
static void check_narrow_gemm(const trial *t, maker a, maker b, maker sums, int b_size) {
    int64_t vectors = t->index[1], vector = 4 * t->lanes, b_step = b_size * t->lanes;
    gemm_args g = {
        .tiles = random_count(1, 3),
        .batch_count = one_in(8) ? 0 : random_count(1, 3),
        .k = random_count(1, 16),
        .a_k = b_size < 4 ? 4 * random_int(0, 3) : 4,
        .b_k = b_size < 4 ? 4 * random_int(0, 20) : vector,
        .b_vector = 4 * random_int(0, 40),
        .c_vector = vector + 4 * random_int(0, 1),
        .last_lanes = t->lanes,
        .ahead = (void *)random_int(0, 1 << 30),
        .ahead_step = random_int(0, 512),
        .flags = t->flags & 8 ? GEMM_FETCH_MORE : 0,
    };
    int64_t rows = g.tiles * t->index[0], first = random_int(0, rows - 1);
    int64_t c_pitch = (vectors - 1) * g.c_vector + vector, a_last = 0, pair_last[2] = {0};
    int64_t *a_rows = new_offsets(rows), *c_rows = new_offsets(rows);
    int64_t *batch = new_offsets(2 * g.batch_count);
    for (int64_t r = 0; r < rows; r++) {
        a_rows[r] = 4 * random_int(0, 40), c_rows[r] = (first + r) % rows * c_pitch;
        if (a_rows[r] > a_last) a_last = a_rows[r];
    }
    for (int64_t i = 0; i < 2 * g.batch_count; i++) {
        batch[i] = 4 * random_int(0, 20);
        if (batch[i] > pair_last[i % 2]) pair_last[i % 2] = batch[i];
    }
    g.a_rows = a_rows, g.c_rows = c_rows, g.batch = batch;
    g.a = a(a_last + pair_last[0] + (g.k - 1) * g.a_k + (b_size == 1 ? vectors * t->lanes : 4));
    g.b = b(pair_last[1] + (g.k - 1) * g.b_k + (vectors - 1) * g.b_vector + b_step);
    g.c = sums(rows * c_pitch);
    g.bias = t->flags & 1 ? NULL : sums(vectors * vector);
    g.addend = t->flags & 2 ? NULL : t->flags & 4 ? g.c : sums(rows * c_pitch);
    COMPARE(g, sums == floats ? SAME_VALUE : SAME_BITS);
}

static void check_integers(const trial *t, int b_size) {
    check_narrow_gemm(t, random_bytes, random_bytes, integers, b_size);
}

void check_u8_gemm(const trial *t) { check_integers(t, 4); }
void check_u8_lanewise(const trial *t) { check_integers(t, 1); }
void check_i16_gemm(const trial *t) { check_integers(t, 4); }
void check_i16_i8_gemm(const trial *t) { check_integers(t, 2); }
void check_bf16_gemm(const trial *t) { check_narrow_gemm(t, bf16s, bf16s, floats, 4); }
void check_f32_bf16_gemm(const trial *t) { check_narrow_gemm(t, floats, bf16s, floats, 2); }
void check_f32_f16_gemm(const trial *t) { check_narrow_gemm(t, floats, f16s, floats, 2); }

void check_u8_byte_gemm(const trial *t) {
    int64_t columns = t->index[1] * t->lanes, vector = 4 * t->lanes;
    byte_gemm_args g = {
        .tiles = random_count(1, 3),
        .batch_count = one_in(8) ? 0 : random_count(1, 3),
        .k = random_count(1, 16),
        .b_vector = 4 * random_int(0, 40),
        .last_lanes = t->lanes,
        .ahead = (void *)random_int(0, 1 << 30),
        .ahead_step = random_int(0, 512),
        .flags = t->flags & 8 ? GEMM_FETCH_MORE : 0,
        .scale = random_floats(columns, -2e-3f, one_in(8) ? 1e6f : 2e-3f),
        .shift = random_floats(columns, -50, 50),
        .upper = random_float(0, 250),
        .divisor = random_float(0.5f, 2),
        .zero_point = random_int(0, 255),
        .finish_flags = t->flags & (FINISH_DIVIDE | FINISH_SIGNED),
    };
    g.inverse = 1 / g.divisor;
    int64_t rows = g.tiles * t->index[0], pitch = columns + random_int(0, 2);
    int64_t *a_rows = new_offsets(rows), *c_rows = new_offsets(rows);
    int64_t *batch = new_offsets(2 * g.batch_count), last = g.batch_count ? g.batch_count - 1 : 0;
    for (int64_t r = 0; r < rows; r++) a_rows[r] = 12 * r, c_rows[r] = (rows - 1 - r) * pitch;
    for (int64_t i = 0; i < g.batch_count; i++) batch[2 * i] = 20 * i, batch[2 * i + 1] = 28 * i;
    g.a_rows = a_rows, g.c_rows = c_rows, g.batch = batch;
    g.a = random_bytes(a_rows[rows - 1] + 20 * last + 4 * g.k);
    g.b = random_bytes(28 * last + g.k * vector + (t->index[1] - 1) * g.b_vector);
    g.c = random_bytes(c_rows[0] + columns);
    int32_t *start = t->flags & 1 ? NULL : integers(4 * columns);
    for (int64_t j = 0; start && j < columns; j++) start[j] >>= 15;
    g.bias = start;
    COMPARE(g, SAME_BITS);
}

void check_bf16_rounding_gemm(const trial *t) {
    int64_t columns = t->index[1] * t->lanes, vector = 4 * t->lanes;
    gemm_args g = {
        .tiles = random_count(1, 3),
        .batch_count = one_in(8) ? 0 : random_count(1, 3),
        .k = random_count(1, 16),
        .b_vector = 4 * random_int(0, 40),
        .last_lanes = t->lanes,
        .ahead = (void *)random_int(0, 1 << 30),
        .ahead_step = random_int(0, 512),
        .flags = (t->flags & (GEMM_LOWER | GEMM_UPPER)) | (t->flags & 1 ? GEMM_FETCH_MORE : 0),
        .bias = random_floats(columns, -50, 50),
        .lower = random_float(-50, 0),
        .upper = random_float(0, 50),
    };
    int64_t rows = g.tiles * t->index[0], pitch = 2 * (columns + random_int(0, 2));
    int64_t *a_rows = new_offsets(rows), *c_rows = new_offsets(rows);
    int64_t *batch = new_offsets(2 * g.batch_count), last = g.batch_count ? g.batch_count - 1 : 0;
    for (int64_t r = 0; r < rows; r++) a_rows[r] = 12 * r, c_rows[r] = (rows - 1 - r) * pitch;
    for (int64_t i = 0; i < g.batch_count; i++) batch[2 * i] = 20 * i, batch[2 * i + 1] = 28 * i;
    g.a_rows = a_rows, g.c_rows = c_rows, g.batch = batch;
    g.a = bf16s(a_rows[rows - 1] + 20 * last + 4 * g.k);
    g.b = bf16s(28 * last + g.k * vector + (t->index[1] - 1) * g.b_vector);
    g.c = bf16s(c_rows[0] + 2 * columns);
    if (one_in(4)) ((float *)g.bias)[0] = __builtin_nanf("");
    COMPARE(g, SAME_BITS);
}

void check_u8_depthwise(const trial *t) {
    enum { TAPS = BYTE_DEPTHWISE_TAPS };
    int64_t vector = 4 * t->lanes, sums = t->index[1] * vector;
    byte_depthwise_args d = {
        .rows = random_int(1, 3),
        .outputs = random_int(1, 5),
        .a_pixel = random_int(1, 80),
        .a_row = random_int(0, 200),
        .c_pixel = sums + 4 * random_int(0, 1),
    };
    int64_t pixels = d.rows * d.outputs, *a_rows = new_offsets(pixels);
    for (int64_t p = 0; p < pixels; p++) a_rows[p] = p % d.outputs ? wild_offset() : 5 * p;
    int64_t last_column = (d.outputs - 1) * t->index[0] + TAPS - 1;
    int8_t *b = random_bytes(TAPS * sums);
    for (int64_t i = TAPS; i < TAPS * sums; i += 4) b[i] = 0;
    d.a = random_bytes(a_rows[pixels - d.outputs] + (TAPS - 1) * d.a_row + last_column * d.a_pixel +
                       vector);
    d.a_rows = a_rows, d.b = b;
    d.start = integers(sums);
    d.c = integers((pixels - 1) * d.c_pixel + sums);
    COMPARE(d, SAME_BITS);
}

/* Sums whose quotients lie on a tie or next to one, where a division must be exact. */
static void aim_at_ties(finish_args *f, int64_t count, int64_t columns) {
    float *sums = (float *)f->sums;
    for (int64_t i = 0; i < count; i++) {
        float tie = (random_int(-130, 130) + 0.5f) * f->divisor;
        sums[i] = float_of_bits(bits_of_float(tie) + (int)random_int(-1, 1));
        if (one_in(3))
            sums[i] = float_of_bits((bits_of_float(tie) & ~0xffffu) | 0x8000); /* bf16's */
    }
    for (int64_t j = 0; j < columns; j++) ((float *)f->scale)[j] = 1, ((float *)f->bias)[j] = 0;
}

void check_finish(const trial *t) {
    static const drupe_dtype addends[] = {DRUPE_F32, DRUPE_BF16, DRUPE_I8, DRUPE_U8};
    int store = t->index[0], size = store == STORE_WORDS ? 4 : store == STORE_BYTES ? 1 : 2;
    int64_t whole = t->index[1] * t->lanes;
    finish_args f = {
        .flags = t->flags & 7,
        .rows = random_count(1, 4),
        .last_lanes = t->lanes == 8 ? 8 : t->tail,
        .scale = random_floats(whole, -2, 2),
        .bias = random_floats(whole, -50, 50),
        .addend_dtype = addends[t->flags >> 3],
        .addend_zero = random_int(-128, 255),
        .addend_scale = random_float(-1, 1),
        .lower = random_float(-250, 0),
        .upper = random_float(0, 250),
        .divisor = random_float(0.5f, 2),
        .zero_point = random_int(0, 255),
    };
    f.inverse = 1 / f.divisor;
    if (one_in(3)) f.flags |= FINISH_SNAP;
    f.grid = f.divisor, f.grid_inverse = f.inverse;
    f.grid_lower = f.grid * random_int(-255, 0), f.grid_upper = f.grid * random_int(0, 255);
    int64_t columns = whole - t->lanes + f.last_lanes, pitch = columns + random_int(0, 2);
    int64_t count = (f.rows - 1) * pitch + columns;
    f.sums_row = 4 * whole, f.to_row = size * pitch;
    f.addend_row = dtype_size(f.addend_dtype) * pitch;
    f.to = size == 4 ? floats(4 * count) : random_elements(count, size == 2 ? "bf16" : "u8");
    if (f.flags & FINISH_INTEGERS) {
        int32_t *sums = (int32_t *)random_words(f.rows * whole);
        for (int64_t i = 0; i < f.rows * whole; i++) sums[i] >>= one_in(8) ? 0 : 23;
        f.sums = sums;
    } else {
        float *sums = random_floats(f.rows * whole, -200, 200);
        f.sums = sums;
        if (one_in(2)) aim_at_ties(&f, f.rows * whole, whole);
        sums[0] = one_in(2) ? float_of_bits(0x7fffffff) : __builtin_inff();
    }
    if (!(f.flags & FINISH_SIGNED) == !(f.flags & FINISH_INTEGERS))
        f.addend = f.addend_dtype == DRUPE_F32    ? floats(4 * count)
                   : f.addend_dtype == DRUPE_BF16 ? bf16s(2 * count)
                                                  : random_bytes(count);
    if (size == 2 && f.flags & FINISH_SNAP) /* a -0 would not compare equal in 16 bits */
        f.lower = random_float(1e-3f, 1e-2f), f.upper += 1;
    if (f.flags & FINISH_INTEGERS && !(f.flags & FINISH_SNAP) && !f.addend && !one_in(4))
        f.flags |= FINISH_PLAIN, f.lower = f.flags & FINISH_DIVIDE ? -256 * f.divisor : -256;
    COMPARE(f, SAME_VALUE);
}

/* A float at an end of some type's range, or the next one to either side. */
static float near_an_edge(void) {
    static const float edges[] = {0x1p31f, 65504, 65520, 0x1p-14f, 0x1p-25f, 0x1.ffp127f};
    float edge = edges[random_int(0, sizeof edges / sizeof *edges - 1)];
    return float_of_bits(bits_of_float(one_in(2) ? edge : -edge) + (int)random_int(-1, 1));
}

void check_convert(const trial *t) {
    int from = t->index[0], to = t->index[1], from_size = dtype_size(from);
    int to_size = to == CONVERT_I16 ? 2 : to == CONVERT_SHIFTED ? 1 : dtype_size(to);
    int wider = to < DTYPE_COUNT ? 4 : to_size, width = 4 * t->lanes / wider;
    convert_args a = {
        .length = (t->flags % 4 + 4 * random_count(0, 3) + (t->lanes == 8)) * width +
                  random_int(1, width),
        .rows = random_count(1, 3),
        .zero_point = random_int(0, 255) - (from == DRUPE_I8 ? 128 : 0),
    };
    if (t->flags >= 28) a.length = (t->flags == 31 ? 1 : 4) * width;
    a.from_row = (a.length + random_int(0, 2)) * from_size;
    a.to_row = (a.length + random_int(0, 2)) * to_size;
    int64_t bytes = (a.rows - 1) * a.from_row + a.length * from_size;
    void *source = random_elements(bytes / from_size, type_name(from));
    for (int64_t i = 0; from == DRUPE_F32 && i < bytes / 4; i++)
        if (one_in(2))
            ((float *)source)[i] = one_in(8) ? near_an_edge() : random_int(-600, 600) / 2.0f;
    a.from = source;
    const char *type = to == CONVERT_I16 ? "i16" : to == CONVERT_SHIFTED ? "u8" : type_name(to);
    a.to = random_elements((a.rows - 1) * a.to_row / to_size + a.length, type);
    COMPARE(a, SAME_BITS);
}

void check_winograd16(const trial *t) {
    int operand = t->index[0];
    winograd16_args a = {.items = random_count(1, 3), .vectors = random_count(1, 3)};
    int64_t run = a.vectors * t->lanes * 4, side = operand == WINOGRAD16_WEIGHTS ? 3 : 4;
    a.item = run + 4 * random_int(0, 1), a.point = a.items * a.item;
    int size = operand == WINOGRAD16_OUTPUT ? 4 : 2;
    const char *type = size == 4 ? "i32" : "i16";
    a.points = random_elements((15 * a.point + (a.items - 1) * a.item + run) / size, type);
    int64_t count = a.items * (operand == WINOGRAD16_OUTPUT ? 4 : 1), *offsets = new_offsets(count);
    for (int64_t i = 0; i < count; i++) offsets[i] = (count - 1 - i) * a.item;
    if (operand != WINOGRAD16_OUTPUT)
        a.row = 4 * random_int(0, 60), a.column = 4 * random_int(0, 20);
    a.offsets = offsets;
    int64_t last = offsets[0] + (side - 1) * (a.row + a.column);
    a.plain = operand == WINOGRAD16_WEIGHTS ? random_elements(last + run / 2, "i8")
                                            : random_elements((last + run) / size, type);
    COMPARE(a, SAME_BITS);
}
