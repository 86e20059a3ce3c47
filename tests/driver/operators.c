/* The small operators, MatMul and the narrow types, with random and often wrong arguments. Each is
 * either refused or runs: within its buffers, to the same bits on any threads, and in a sequence.
 */
#include <math.h>

#include "harness.h"

enum { MOST_AXES = 5, MOST_ELEMENTS = 200000, MOST_MADE = 64 };

static _Thread_local drupe_md *made[MOST_MADE];
static _Thread_local int made_count;
static _Thread_local bool absurd;

static bool seldom(void) { return between(0, 11) == 0; }

static int64_t number(int64_t low, int64_t high) {
    static const int64_t WILD[] = {0,         -1,        13,        1 << 20,  INT32_MAX,
                                   1LL << 40, 1LL << 62, INT64_MAX, INT64_MIN};
    return absurd && between(0, 5) == 0 ? PICK(WILD) : between(low, high);
}

static int choice(int last) {
    return (int)(absurd && seldom() ? between(-1, 99) : between(0, last));
}

typedef struct {
    int count;
    int64_t at[MOST_AXES + 1];
} list;

static list numbers(int count, int64_t low, int64_t high) {
    list some = {.count = count};
    for (int i = 0; i < count; i++) some.at[i] = number(low, high);
    return some;
}

static const int64_t *or_null(const list *some) { return between(0, 3) ? some->at : NULL; }

/* One or two axes are long enough for vectors and threads. */
static list shape(int least_axes, int most_axes) {
    list dims = numbers(between(least_axes, most_axes), seldom() ? 0 : 1, 5);
    for (int i = 0; i < 2; i++) dims.at[between(0, dims.count - 1)] = number(1, 70);
    return dims;
}

static drupe_dtype any_dtype(void) { return between(0, 2) ? DRUPE_F32 : between(0, DRUPE_I64); }

/* With its axes in any order, and perhaps gaps. NULL if there can be no such tensor. */
static const drupe_md *strided(list dims, drupe_dtype dtype) {
    int order[MOST_AXES + 1];
    bool shuffled = between(0, 1);
    for (int i = 0; i < dims.count; i++) {
        int j = shuffled ? between(0, i) : i;
        order[i] = j == i ? i : order[j];
        order[j] = i;
    }
    int64_t strides[MOST_AXES + 1];
    uint64_t stride = 1 + seldom();
    for (int i = dims.count - 1; i >= 0; i--) {
        strides[order[i]] = (int64_t)stride;
        stride *= (uint64_t)dims.at[order[i]] + (dims.at[order[i]] == 0 || seldom());
    }
    drupe_md **md = &made[made_count];
    if (drupe_md_create_strided(md, dims.count, dims.at, dtype, strides)) return NULL;
    return made[made_count++];
}

static const drupe_md *weights_of(list dims, drupe_dtype dtype) {
    if (between(0, 2) == 0) return strided(dims, dtype);
    return drupe_md_create(&made[made_count], dims.count, dims.at, dtype, "any")
               ? NULL
               : made[made_count++];
}

static list broadcast_from(list dims) {
    for (int i = 0; i < dims.count; i++)
        if (between(0, 2) == 0) dims.at[i] = 1;
    return dims;
}

static float parameter(void) { return absurd && seldom() ? NAN : between(1, 6) / 2.0f; }

static void add_post_ops(drupe_post_ops *chain, list dst) {
    for (int count = between(0, 3); count > 0; count--) {
        if (seldom()) drupe_post_ops_add_sum(chain, parameter());
        else if (between(0, 1))
            drupe_post_ops_add_eltwise(chain, choice(DRUPE_ELTWISE_DEQUANTIZE), parameter(), 3);
        else
            drupe_post_ops_add_binary(chain, choice(DRUPE_BINARY_XOR),
                                      strided(broadcast_from(dst), any_dtype()));
    }
}

typedef drupe_status creator(drupe_primitive **out, drupe_post_ops *chain);

static drupe_status attention(drupe_primitive **out, drupe_post_ops *chain) {
    (void)chain;
    list query = shape(2, 4), key = broadcast_from(query);
    int last = query.count - 1;
    key.at[last] = query.at[last], key.at[last - 1] = number(0, seldom() ? 600 : 40);
    bool is_long = !between(0, 19); /* enough for fixed point to pay */
    if (is_long) {
        for (int axis = 0; axis < last - 1; axis++) query.at[axis] = key.at[axis] = 1;
        query.at[last] = key.at[last] = number(120, 150), query.at[last - 1] = number(120, 350);
        key.at[last - 1] = number(65, between(0, 3) ? 90 : 300);
    }
    list value = key, scores = query;
    value.at[last] = is_long ? number(30, 100) : number(1, 20), scores.at[last] = key.at[last - 1];
    float scale = parameter();
    drupe_attention_options o = {sizeof o, seldom() ? NULL : &scale, .causal = between(0, 1)};
    if (between(0, 1)) o.mask = strided(broadcast_from(scores), any_dtype());
    o.precision = is_long ? DRUPE_PRECISION_INT16 : number(0, 1);
    if (o.causal) o.causal_offset = number(-3, 40);
    return drupe_attention_create(out, strided(query, any_dtype()), strided(key, any_dtype()),
                                  strided(value, any_dtype()), NULL, &o);
}

static drupe_status elementwise(drupe_primitive **out, drupe_post_ops *chain) {
    static const int LAST_KIND[] = {0, DRUPE_ELTWISE_DEQUANTIZE, DRUPE_BINARY_XOR,
                                    DRUPE_TERNARY_FMA};
    list dims = shape(1, MOST_AXES);
    const drupe_md *sources[DRUPE_MAX_SOURCES];
    drupe_step steps[8];
    int source_count = between(1, 4), step_count = between(0, COUNT(steps));
    for (int i = 0; i < source_count; i++)
        sources[i] = strided(i ? broadcast_from(dims) : dims, any_dtype());
    for (int i = 0; i < step_count; i++) {
        int arity = between(0, 3), last = source_count + i - 1;
        steps[i] = (drupe_step){arity,
                                choice(LAST_KIND[arity]),
                                {choice(last), choice(last), choice(last)},
                                parameter(),
                                3};
    }
    (void)chain;
    return drupe_elementwise_create(out, source_count, sources, strided(dims, any_dtype()),
                                    step_count, steps);
}

static drupe_status along_axes(drupe_primitive **out, drupe_post_ops *chain) {
    list dims = shape(1, MOST_AXES), axes = numbers(between(1, 2), -dims.count, dims.count - 1);
    const drupe_md *src = strided(dims, any_dtype());
    const drupe_md *dst = between(0, 1) ? strided(dims, any_dtype()) : NULL;
    if (between(0, 2) == 0) {
        drupe_softmax_options options = {sizeof options, axes.at[0], between(0, 1)};
        return drupe_softmax_create(out, src, dst, &options);
    }
    if (between(0, 1)) {
        drupe_reduction_options options = {sizeof options, choice(DRUPE_REDUCTION_PROD), axes.count,
                                           or_null(&axes)};
        return drupe_reduction_create(out, src, NULL, &options);
    }
    add_post_ops(chain, dims);
    drupe_normalization_options options = {
        .size = sizeof options,
        .epsilon = parameter(),
        .rms = between(0, 1),
        .scale = between(0, 1) ? strided(broadcast_from(dims), DRUPE_F32) : NULL,
        .bias = between(0, 1) ? strided(broadcast_from(dims), DRUPE_F32) : NULL,
        .post_ops = chain,
    };
    if (between(0, 2)) options.axis_count = axes.count, options.axes = axes.at;
    else options.groups = number(1, 3);
    return drupe_normalization_create(out, src, dst, &options);
}

static drupe_status on_images(drupe_primitive **out, drupe_post_ops *chain) {
    list dims = shape(3, MOST_AXES), size = numbers(3, 1, 9);
    const drupe_md *src = strided(dims, any_dtype());
    if (between(0, 2) == 0) {
        double scales[] = {parameter(), parameter(), absurd ? (double)number(0, 2) : 1};
        drupe_resize_options options = {sizeof options,
                                        choice(DRUPE_RESIZE_CUBIC),
                                        choice(DRUPE_COORDINATES_HALF_PIXEL_SYMMETRIC),
                                        choice(DRUPE_ROUNDING_CEIL),
                                        size.at,
                                        between(0, 1) ? scales : NULL,
                                        .antialias = !between(0, 3),
                                        .exclude_outside = !between(0, 3)};
        return drupe_resize_create(out, src, NULL, &options);
    }
    list kernel = numbers(3, 1, 3), stride = numbers(3, 1, 3), dilation = numbers(3, 1, 2);
    list before = numbers(3, 0, 2), after = numbers(3, 0, 2);
    drupe_pooling_options options = {.size = sizeof options, .kind = choice(DRUPE_POOLING_AVERAGE)};
    if (between(0, 3) == 0) options.output_size = or_null(&size);
    else
        options = (drupe_pooling_options){
            sizeof options,   options.kind,    kernel.at, or_null(&stride), or_null(&dilation),
            or_null(&before), or_null(&after), NULL,      between(0, 1),    between(0, 1)};
    (void)chain;
    return drupe_pooling_create(out, src, NULL, &options);
}

static drupe_dtype index_dtype(void) { return between(0, 1) ? DRUPE_I32 : DRUPE_I64; }

static drupe_status on_indices(drupe_primitive **out, drupe_post_ops *chain) {
    list dims = shape(1, 3), indices = dims;
    drupe_dtype dtype = between(0, 1) ? DRUPE_I64 : any_dtype();
    const drupe_md *src = strided(dims, dtype), *dst = strided(dims, dtype);
    (void)chain;
    switch (between(0, 5)) {
    case 0: return drupe_cast_create(out, strided(dims, any_dtype()), dst);
    case 1: return drupe_running_sum_create(out, src, dst, choice(dims.count - 1));
    case 2:
        return drupe_select_create(out, strided(dims, DRUPE_U8), src, strided(dims, dtype), dst);
    case 3: return drupe_range_create(out, dst);
    case 4: return drupe_integers_create(out, choice(DRUPE_INTEGER_COMPARE), src, src, dst);
    }
    int64_t follows[] = {0, 1, 2}, axis = between(0, dims.count - 1);
    follows[axis] = -1, indices.at[indices.count++] = 1;
    dims.at[axis] = between(3, 9); /* the indices are from -2 to 2 */
    return drupe_lookup_create(out, strided(dims, dtype), strided(indices, index_dtype()), dst,
                               follows, 0);
}

static drupe_status moving(drupe_primitive **out, drupe_post_ops *chain) {
    list dims = shape(1, 4), before = numbers(dims.count, -1, 3),
         after = numbers(dims.count, -1, 3);
    drupe_dtype dtype = any_dtype();
    (void)chain;
    if (seldom()) return drupe_reorder_create(out, strided(dims, dtype), strided(dims, dtype));
    if (between(0, 1)) {
        drupe_pad_options options = {sizeof options, choice(DRUPE_PAD_WRAP), or_null(&before),
                                     or_null(&after), parameter()};
        return drupe_pad_create(out, strided(dims, dtype), NULL, &options);
    }
    int axis = between(0, dims.count - 1);
    dims.at[axis] = between(3, 9); /* the indices are from -2 to 2 */
    drupe_gather_options options = {sizeof options, axis,
                                    strided(numbers(between(1, 2), 1, 4), index_dtype())};
    return drupe_gather_create(out, strided(dims, dtype), NULL, &options);
}

static drupe_status on_signals(drupe_primitive **out, drupe_post_ops *chain) {
    list dims = {3, {number(0, 5), number(1, 90), number(1, 2)}};
    const drupe_md *src = strided(dims, DRUPE_F32);
    int64_t length = number(0, 80);
    int flag = between(0, 1), onesided = between(0, 1);
    (void)chain;
    drupe_dft_options dft = {sizeof dft, number(0, 1), length, flag, onesided};
    drupe_stft_options stft = {sizeof stft, length, number(1, 9), flag, onesided};
    drupe_cumsum_options sums = {sizeof sums, number(0, 2), flag, onesided};
    drupe_random_options noise = {sizeof noise, choice(1), parameter(), parameter()};
    switch (between(0, 3)) {
    case 0: return drupe_dft_create(out, src, NULL, &dft);
    case 1: return drupe_stft_create(out, src, NULL, &stft);
    case 2: return drupe_cumsum_create(out, src, NULL, &sums);
    }
    return drupe_random_create(out, strided(shape(1, 3), DRUPE_F32), &noise);
}

static drupe_status searching(drupe_primitive **out, drupe_post_ops *chain) {
    list dims = shape(1, 4);
    const drupe_md *src = strided(dims, any_dtype());
    drupe_top_k_options best = {sizeof best, number(0, seldom() ? 70 : 3),
                                number(-dims.count, dims.count - 1), between(0, 1), NULL};
    (void)chain;
    if (between(0, 2) == 0) return drupe_top_k_create(out, src, NULL, &best);
    if (between(0, 1)) return drupe_nonzero_create(out, src, NULL, NULL);
    list boxes = {3, {number(0, 2), number(0, 300), number(4, 4)}};
    list scores = {3, {boxes.at[0], number(0, 9), boxes.at[1]}};
    drupe_suppression_options options = {sizeof options, strided(scores, DRUPE_F32),
                                         number(0, 9),   parameter() / 3,
                                         between(0, 1),  parameter() - 2,
                                         between(0, 1)};
    return drupe_suppression_create(out, strided(boxes, DRUPE_F32), NULL, &options);
}

static drupe_status scattering(drupe_primitive **out, drupe_post_ops *chain) {
    list dims = shape(1, 4), updates = dims, indices;
    drupe_dtype dtype = any_dtype();
    drupe_scatter_options options = {sizeof options, .kind = choice(DRUPE_SCATTER_MAX),
                                     .by_coordinates = between(0, 1)};
    int axis = options.by_coordinates ? 0 : between(0, dims.count - 1);
    dims.at[axis] = number(3, 9); /* the indices are from -2 to 2 */
    indices = options.by_coordinates ? (list){2, {updates.at[0], number(1, 1)}} : updates;
    options.axis = number(axis, axis), options.indices = strided(indices, index_dtype());
    (void)chain;
    return drupe_scatter_create(out, strided(updates, dtype), strided(dims, dtype), &options);
}

static drupe_status sampling(drupe_primitive **out, drupe_post_ops *chain) {
    list dims = shape(4, 5), grid = numbers(dims.count, 1, 9);
    (void)chain;
    if (between(0, 1)) {
        grid.at[0] = dims.at[0], grid.at[grid.count - 1] = dims.count - 2;
        drupe_grid_sample_options options = {sizeof options, strided(grid, DRUPE_F32),
                                             choice(DRUPE_RESIZE_CUBIC),
                                             choice(DRUPE_OUTSIDE_REFLECTION), between(0, 1)};
        return drupe_grid_sample_create(out, strided(dims, DRUPE_F32), NULL, &options);
    }
    int64_t count = number(0, 30);
    dims.count = 4, dims.at[0] = number(2, 3); /* the indices are 0 and 1 */
    drupe_roi_align_options options = {
        .size = sizeof options,
        .regions = strided((list){2, {count, number(4, 4)}}, DRUPE_F32),
        .indices = strided((list){1, {count}}, index_dtype()),
        .kind = choice(DRUPE_POOLING_AVERAGE),
        .output_size = {number(1, 7), number(1, 7)},
        .sampling_ratio = number(0, 3),
        .spatial_scale = parameter(),
        .aligned = between(0, 1),
    };
    return drupe_roi_align_create(out, strided(dims, DRUPE_F32), NULL, &options);
}

static drupe_status product(drupe_primitive **out, drupe_post_ops *chain) {
    static const drupe_dtype TYPES[][3] = {
        {DRUPE_F32, DRUPE_F32, DRUPE_F32}, {DRUPE_F32, DRUPE_F32, DRUPE_F32},
        {DRUPE_F32, DRUPE_F16, DRUPE_F32}, {DRUPE_BF16, DRUPE_BF16, DRUPE_BF16},
        {DRUPE_U8, DRUPE_I8, DRUPE_U8},    {DRUPE_I8, DRUPE_I8, DRUPE_F32},
    };
    const drupe_dtype *types = PICK(TYPES);
    drupe_narrow_options narrow = drupe_narrow_defaults();
    narrow.dst_dtype = types[2];
    narrow.src_zero_point = types[1] == DRUPE_I8 ? choice(3) : 0;
    drupe_algorithm algorithm = choice(DRUPE_ALGORITHM_INFERENCE);
    if (between(0, 1)) {
        list a = numbers(between(2, 4), 1, 3), b = broadcast_from(a), c = a;
        int last = a.count - 1;
        c.at[last - 1] = a.at[last - 1] = number(0, 40);
        a.at[last] = b.at[last - 1] = number(0, 90);
        c.at[last] = b.at[last] = number(0, 70);
        add_post_ops(chain, c);
        drupe_matmul_options options = {sizeof options, between(0, 1), NULL,
                                        chain,          algorithm,     &narrow};
        return drupe_matmul_create(out, strided(a, types[0]), weights_of(b, types[1]),
                                   between(0, 1) ? strided(c, types[2]) : NULL, &options);
    }
    list src = numbers(between(3, 4), 1, 12), stride = numbers(2, 1, 2), padding = numbers(2, 0, 2);
    bool grouped = between(0, 2) == 0;
    list weights = numbers(src.count + grouped, 1, 3);
    src.at[0] = number(1, 2);
    if (grouped) weights.at[0] = between(2, 20), weights.at[1] = weights.at[2] = between(1, 2);
    else weights.at[0] = number(1, 40), weights.at[1] = number(1, 40);
    src.at[1] = grouped ? weights.at[0] * weights.at[2] : weights.at[1];
    add_post_ops(chain, numbers(src.count, 1, 1));
    drupe_conv_options options = {
        or_null(&stride), NULL, or_null(&padding), NULL, between(0, 1), NULL, chain, algorithm};
    return drupe_conv_forward_create_into(out, strided(src, types[0]),
                                          weights_of(weights, types[1]), NULL, &options, &narrow);
}

static drupe_status batch_norm(drupe_primitive **out, drupe_post_ops *chain) {
    list dims = shape(seldom() ? 1 : 2, MOST_AXES);
    float epsilon = parameter(), momentum = parameter() / 3;
    if (seldom()) add_post_ops(chain, dims);
    else if (between(0, 1)) drupe_post_ops_add_eltwise(chain, DRUPE_ELTWISE_CLIP, 0, parameter());
    drupe_batch_norm_options options = {sizeof options, seldom() ? NULL : &epsilon,
                                        seldom() ? NULL : &momentum, between(0, 1), chain};
    return drupe_batch_norm_forward_create(out, strided(dims, any_dtype()),
                                           between(0, 1) ? strided(dims, any_dtype()) : NULL,
                                           seldom() ? NULL : &options);
}

static drupe_status activation(drupe_primitive **out, drupe_post_ops *chain) {
    list dims = shape(1, MOST_AXES);
    const drupe_md *src = strided(seldom() ? broadcast_from(dims) : dims, any_dtype());
    drupe_step step = {1, choice(DRUPE_ELTWISE_ATAN), {0}, parameter(), 3};
    (void)chain;
    return drupe_elementwise_create(out, 1, &src, strided(dims, any_dtype()), 1, &step);
}

/* Each backward pass is offered every kind of forward, until one takes it. */
static drupe_status backward(drupe_primitive **out, drupe_post_ops *chain) {
    static creator *const FORWARDS[] = {batch_norm, activation, along_axes, on_images, product};
    drupe_primitive *forward = NULL;
    PICK(FORWARDS)(&forward, chain);
    drupe_status status = drupe_batch_norm_backward_create(out, forward, between(0, 1));
    if (status) status = drupe_elementwise_backward_create(out, forward);
    if (status) status = drupe_softmax_backward_create(out, forward);
    if (status) status = drupe_pooling_backward_create(out, forward);
    if (status)
        status = between(0, 1) ? drupe_matmul_backward_data_create(out, forward)
                               : drupe_matmul_backward_weights_create(out, forward, between(0, 1));
    drupe_primitive_destroy(forward);
    return status;
}

static bool is_small(const drupe_primitive *primitive) {
    for (int i = 0; i < drupe_primitive_arg_count(primitive); i++) {
        drupe_arg_info info;
        OK(drupe_primitive_arg(primitive, i, &info));
        if (drupe_md_size(drupe_query_md(primitive, info.arg)) > MOST_ELEMENTS * 4) return false;
    }
    return true;
}

/* Each buffer is a region, so that the sanitizers see its ends. */
static void run_in_sequence(drupe_primitive *primitive, tensors *all) {
    drupe_buffer buffers[ARG_IDS];
    drupe_place places[ARG_IDS];
    void *regions[ARG_IDS];
    int count = supply(primitive, all, buffers);
    for (int i = 0; i < count; i++) {
        size_t bytes = drupe_md_size(buffers[i].md);
        regions[i] = memcpy(malloc(bytes + !bytes), buffers[i].data, bytes);
        places[i] = (drupe_place){0, buffers[i].arg, i, 0};
    }
    drupe_sequence *sequence;
    OK(drupe_sequence_create(&sequence, 1, &primitive, count, places));
    OK(drupe_sequence_run(sequence, regions, NULL));
    drupe_sequence_destroy(sequence);
    run(primitive, all);
    for (int i = 0; i < count; i++) {
        CHECK(!memcmp(regions[i], buffers[i].data, drupe_md_size(buffers[i].md)));
        free(regions[i]);
    }
}

/* Returns whether it was created. */
static bool try_one(void) {
    static creator *const CREATORS[] = {attention,  elementwise, on_signals, along_axes, on_images,
                                        moving,     on_indices,  product,    product,    batch_norm,
                                        backward,   backward,    backward,   backward,   searching,
                                        scattering, sampling};
    drupe_primitive *primitive = NULL;
    drupe_post_ops *chain;
    OK(drupe_post_ops_create(&chain));
    drupe_status status = PICK(CREATORS)(&primitive, chain);
    CHECK(status == DRUPE_OK ? primitive != NULL : !primitive && *drupe_last_error());
    if (primitive) CHECK(drupe_primitive_explain(primitive, NULL, 0) > 0);
    if (primitive && !absurd && is_small(primitive)) {
        tensors all = {0};
        run_in_sequence(primitive, &all);
        release(&all);
    }
    drupe_primitive_destroy(primitive);
    drupe_post_ops_destroy(chain);
    while (made_count) drupe_md_destroy(made[--made_count]);
    return status == DRUPE_OK;
}

void test_operators(void) {
    absurd = false;
    for (int refused = 0; !try_one(); refused++) CHECK(refused < 50);
}

void test_absurd_operators(void) {
    absurd = true;
    try_one();
}
