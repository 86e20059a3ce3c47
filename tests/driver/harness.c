#include "harness.h"

#include <inttypes.h>
#include <unistd.h>

static _Thread_local uint64_t last_seed, state;
static _Thread_local char last_plan[4096];

/* The sanitizers call these two as they report, if they are exported. */
DRUPE_API void __asan_on_error(void) {
    fprintf(stderr, "seed %" PRIu64 "\n%s\n", last_seed, last_plan);
}
DRUPE_API void __ubsan_on_report(void) { __asan_on_error(); }

void failed(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: %s\nlast error: %s\n", file, line, condition, drupe_last_error());
    __asan_on_error();
    _exit(1);
}

void seed(uint64_t value) {
    last_seed = value;
    state = value * 0x9e3779b97f4a7c15;
    *last_plan = 0;
}

int64_t between(int64_t low, int64_t high) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return low + (int64_t)(state >> 24) % (high - low + 1);
}

drupe_md *new_md(int ndims, const int64_t *dims, drupe_dtype dtype, const char *format) {
    drupe_md *md;
    OK(drupe_md_create(&md, ndims, dims, dtype, format));
    return md;
}

static drupe_md *plain_md(const drupe_md *md) {
    char format[] = "abcdefghijkl";
    format[drupe_md_ndims(md)] = 0;
    return new_md(drupe_md_ndims(md), drupe_md_dims(md), drupe_md_dtype(md), format);
}

int64_t element_count(const drupe_md *md) {
    int64_t count = 1;
    for (int axis = 0; axis < drupe_md_ndims(md); axis++) count *= drupe_md_dims(md)[axis];
    return count;
}

static void *allocate(size_t bytes) {
    void *data = calloc(1, bytes ? bytes : 1);
    CHECK(data);
    return data;
}

/* Whether an input must keep to 0 and 1: a count of draws, as a negative one asks for a new seed at
 * each run; a suppression's threshold of IoU; and RoiAlign's indices of images. */
static bool is_bounded(const drupe_primitive *primitive, int arg) {
    if (arg == DRUPE_ARG_SRC3) return drupe_query_md(primitive, DRUPE_ARG_DST_COUNT);
    if (arg == DRUPE_ARG_INDICES) return drupe_query_md(primitive, DRUPE_ARG_SRC1);
    return arg == DRUPE_ARG_STATE;
}

static void randomise(const drupe_buffer *buffer, bool bounded) {
    drupe_md *plain = plain_md(buffer->md);
    void *data = allocate(drupe_md_size(plain));
    for (int64_t i = 0, count = element_count(plain); i < count; i++) {
        static const uint16_t F16[] = {0xc000, 0xbc00, 0, 0x3c00, 0x4000};
        static const uint16_t BF16[] = {0xc000, 0xbf80, 0, 0x3f80, 0x4000};
        int value = bounded ? between(0, 1) : between(-2, 2);
        switch (drupe_md_dtype(plain)) {
        case DRUPE_F32: ((float *)data)[i] = value; break;
        case DRUPE_I32: ((int32_t *)data)[i] = value; break;
        case DRUPE_I64: ((int64_t *)data)[i] = value; break;
        case DRUPE_F16: ((uint16_t *)data)[i] = F16[value + 2]; break;
        case DRUPE_BF16: ((uint16_t *)data)[i] = BF16[value + 2]; break;
        default: ((int8_t *)data)[i] = value;
        }
    }
    OK(drupe_reorder(plain, data, buffer->md, buffer->data));
    free(data);
    drupe_md_destroy(plain);
}

int supply(const drupe_primitive *primitive, tensors *all, drupe_buffer *buffers) {
    int count = drupe_primitive_arg_count(primitive);
    for (int i = 0; i < count; i++) {
        drupe_arg_info info;
        OK(drupe_primitive_arg(primitive, i, &info));
        drupe_buffer *buffer = &all->at[info.arg];
        if (!buffer->md) {
            drupe_md *md;
            OK(drupe_md_clone(&md, drupe_query_md(primitive, info.arg)));
            *buffer = (drupe_buffer){info.arg, md, allocate(drupe_md_size(md))};
            if (info.role & DRUPE_ROLE_INPUT) randomise(buffer, is_bounded(primitive, info.arg));
        }
        buffers[i] = *buffer;
    }
    return count;
}

static void check_same_bits(const drupe_buffer *one, const drupe_buffer *other) {
    const float *a = one->data, *b = other->data;
    for (size_t i = 0; i < drupe_md_size(one->md) / sizeof *a; i++) {
        bool same_bits = !memcmp(a + i, b + i, sizeof *a);
        if (!same_bits) fprintf(stderr, "argument %d [%zu]: %a or %a\n", one->arg, i, a[i], b[i]);
        CHECK(same_bits);
    }
    CHECK(!memcmp(a, b, drupe_md_size(one->md))); /* a narrow tensor's last bytes too */
}

void run(const drupe_primitive *primitive, tensors *all) {
    drupe_buffer alone[ARG_IDS], together[ARG_IDS];
    int count = supply(primitive, all, alone);
    for (int i = 0; i < count; i++) {
        size_t bytes = drupe_md_size(alone[i].md);
        together[i] = alone[i];
        together[i].data = memcpy(allocate(bytes), alone[i].data, bytes);
    }
    OK(drupe_set_num_threads(1));
    CHECK(drupe_primitive_explain(primitive, last_plan, sizeof last_plan) > 0);
    OK(drupe_execute(primitive, count, alone));
    OK(drupe_set_num_threads(between(2, 7)));
    drupe_primitive_explain(primitive, last_plan, sizeof last_plan);
    OK(drupe_execute(primitive, count, together));
    for (int i = 0; i < count; i++) {
        check_same_bits(&alone[i], &together[i]);
        free(together[i].data);
    }
}

double *values(const drupe_buffer *buffer) {
    drupe_md *plain = plain_md(buffer->md);
    int64_t count = element_count(plain);
    void *data = allocate(drupe_md_size(plain));
    double *result = allocate(count * sizeof *result);
    OK(drupe_reorder(buffer->md, buffer->data, plain, data));
    bool integers = drupe_md_dtype(plain) == DRUPE_I32;
    for (int64_t i = 0; i < count; i++)
        result[i] = integers ? (double)((int32_t *)data)[i] : (double)((float *)data)[i];
    free(data);
    drupe_md_destroy(plain);
    return result;
}

double dot(const tensors *all, int one, int other) {
    if (!all->at[one].md) return 0;
    double *a = values(&all->at[one]), *b = values(&all->at[other]), sum = 0;
    for (int64_t i = 0, count = element_count(all->at[one].md); i < count; i++) sum += a[i] * b[i];
    free(a);
    free(b);
    return sum;
}

void release(tensors *all) {
    for (int id = 0; id < ARG_IDS; id++) {
        drupe_md_destroy((drupe_md *)all->at[id].md);
        free(all->at[id].data);
    }
    *all = (tensors){0};
}

drupe_primitive *sample_conv(void) {
    drupe_md *src = new_md(4, (int64_t[]){2, 12, 14, 14}, DRUPE_F32, "nhwc");
    drupe_md *weights = new_md(4, (int64_t[]){24, 12, 3, 3}, DRUPE_F32, "oihw");
    drupe_conv_options options = {.bias = 1, .padding_before = (int64_t[]){1, 1}};
    drupe_primitive *conv;
    OK(drupe_conv_forward_create(&conv, src, weights, &options));
    drupe_md_destroy(src);
    drupe_md_destroy(weights);
    return conv;
}
