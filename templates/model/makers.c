/* A function for each kind of step. It takes the fields in the order of the step's class in
 * drupe/program/steps.py, and creates the primitive. */
#include <string.h>

#include "epilogue/post_ops.h"
#include "model/recipe.h"
#include "ops/attention/attention.h"
#include "ops/conv/forward.h"
#include "ops/index/lookup.h"
#include "ops/index/running_sum.h"
#include "ops/matmul/matmul.h"

#define MD(name) r->args[DRUPE_ARG_##name]

double take_real(drupe_recipe *r) {
    double real;
    memcpy(&real, &(int64_t){take_number(r)}, sizeof real);
    return real;
}

const int64_t *take_list(drupe_recipe *r, int *count) {
    int length = take_number(r);
    int64_t *list = r->lists[r->list_count++ % (sizeof r->lists / sizeof *r->lists)];
    for (int i = 0; i < length; i++) list[i % DRUPE_MAX_DIMS] = take_number(r);
    if (count) *count = length;
    return length ? list : NULL;
}

static drupe_status take_post_op(drupe_recipe *r, drupe_post_ops *chain) {
    int type = take_number(r), index = chain->count;
    if (type == DRUPE_POST_SUM) return drupe_post_ops_add_sum(chain, 1);
    if (type == DRUPE_POST_DEPTHWISE) {
        int64_t kernel = take_number(r);
        int64_t stride = take_number(r);
        const int64_t *before = take_list(r, NULL);
        const int64_t *after = take_list(r, NULL);
        return drupe_post_ops_add_depthwise_padded(chain, kernel, stride, before, after,
                                                   MD(POST_BIAS + index) != NULL);
    }
    int kind = take_number(r);
    float alpha = take_float(r);
    float beta = take_float(r);
    if (type == DRUPE_POST_FUNCTION) return drupe_post_ops_add_eltwise(chain, kind, alpha, beta);
    return drupe_post_ops_add_binary_quantized(chain, kind, MD(POST_SRC + index), alpha, beta);
}

static drupe_status take_post_ops(drupe_recipe *r, drupe_post_ops *chain) {
    chain->count = 0;
    for (int count = take_number(r); count > 0; count--) TRY(take_post_op(r, chain));
    return DRUPE_OK;
}

/* The fields that all products have. */
typedef struct {
    drupe_post_ops post_ops;
    unsigned allowed; /* drupe_allow bits */
    drupe_narrow_options narrow_options;
    const drupe_narrow_options *narrow; /* NULL if all is f32 */
} product;

static drupe_status take_product(drupe_recipe *r, product *p) {
    TRY(take_post_ops(r, &p->post_ops));
    p->allowed = 0;
    for (int count = take_number(r); count > 0; count--) p->allowed |= take_number(r);
    drupe_narrow_options *o = &p->narrow_options;
    *o = (drupe_narrow_options){sizeof *o, .dst_dtype = MD(DST)->dtype};
    o->src_zero_point_is_arg = MD(SRC_ZERO_POINT) != NULL;
    o->src_zero_point = take_number(r);
    o->dst_scale = take_float(r);
    REQUIRE(o->dst_scale != 0, "dst_scale is 0, but must be positive"); /* not the default of 1 */
    o->dst_zero_point = take_number(r);
    p->narrow = MD(WEIGHTS)->dtype == DRUPE_F32 ? NULL : o;
    return DRUPE_OK;
}

#define TAKE_WINDOW(options)                         \
    do {                                             \
        options.stride = take_list(r, NULL);         \
        options.dilation = take_list(r, NULL);       \
        options.padding_before = take_list(r, NULL); \
        options.padding_after = take_list(r, NULL);  \
    } while (0)

drupe_status make_conv(drupe_primitive **out, drupe_recipe *r) {
    product p;
    TRY(take_product(r, &p));
    drupe_conv_options o = {.bias = MD(BIAS) != NULL, .post_ops = &p.post_ops};
    TAKE_WINDOW(o);
    return conv_create(out, MD(SRC), MD(WEIGHTS), MD(DST), &o, p.narrow, p.allowed);
}

drupe_status make_conv_transpose(drupe_primitive **out, drupe_recipe *r) {
    product p;
    TRY(take_product(r, &p));
    drupe_conv_transpose_options o = {sizeof o, .bias = MD(BIAS) != NULL, .post_ops = &p.post_ops,
                                      .narrow = p.narrow};
    TAKE_WINDOW(o);
    o.output_padding = take_list(r, NULL);
    return conv_transpose_create(out, MD(SRC), MD(WEIGHTS), MD(DST), &o, p.allowed);
}

drupe_status make_matmul(drupe_primitive **out, drupe_recipe *r) {
    product p;
    TRY(take_product(r, &p));
    drupe_matmul_options o = {sizeof o, MD(BIAS) != NULL, NULL, &p.post_ops, .narrow = p.narrow};
    return matmul_create(out, MD(SRC), MD(WEIGHTS), MD(DST), &o, p.allowed);
}

drupe_status make_lstm(drupe_primitive **out, drupe_recipe *r) {
    drupe_lstm_options o = {MD(WEIGHTS_PROJECTION), MD(WEIGHTS_PEEPHOLE) != NULL,
                            .direction = take_number(r)};
    drupe_lstm_extras extras = {sizeof extras, .precision = take_number(r)};
    return drupe_lstm_forward_create_with(out, MD(SRC_LAYER), MD(WEIGHTS_LAYER), MD(WEIGHTS_ITER),
                                          &o, &extras);
}

drupe_status make_gru(drupe_primitive **out, drupe_recipe *r) {
    drupe_gru_options o = {sizeof o, .direction = take_number(r)};
    o.precision = take_number(r);
    o.linear_before_reset = take_number(r);
    return drupe_gru_forward_create(out, MD(SRC_LAYER), MD(WEIGHTS_LAYER), MD(WEIGHTS_ITER), &o);
}

drupe_status make_map(drupe_primitive **out, drupe_recipe *r) {
    const drupe_md *sources[DRUPE_MAX_SOURCES] = {MD(SRC)};
    int source_count = 1, step_count = take_number(r);
    for (; source_count < DRUPE_MAX_SOURCES && MD(SRC1 + source_count - 1); source_count++)
        sources[source_count] = MD(SRC1 + source_count - 1);
    drupe_step steps[DRUPE_MAX_STEPS];
    for (drupe_step *step = steps; step < steps + step_count; step++) {
        *step = (drupe_step){.kind = take_number(r)};
        step->arity = take_number(r);
        for (int i = 0; i < step->arity; i++) step->operands[i] = take_number(r);
        if (step->arity > 1) continue;
        step->alpha = take_float(r);
        step->beta = take_float(r);
    }
    return drupe_elementwise_create(out, source_count, sources, MD(DST), step_count, steps);
}

drupe_status make_normalize(drupe_primitive **out, drupe_recipe *r) {
    drupe_post_ops chain;
    TRY(take_post_ops(r, &chain));
    drupe_normalization_options o = {sizeof o, .scale = MD(SCALE), .bias = MD(BIAS),
                                     .post_ops = &chain};
    o.epsilon = take_float(r);
    o.axes = take_list(r, &o.axis_count);
    o.groups = take_number(r);
    o.rms = take_number(r);
    return drupe_normalization_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_softmax(drupe_primitive **out, drupe_recipe *r) {
    drupe_softmax_options o = {sizeof o, .axis = take_number(r)};
    o.log = take_number(r);
    return drupe_softmax_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_attention(drupe_primitive **out, drupe_recipe *r) {
    attention_formula f = {.step_count = take_number(r)};
    for (int i = 0; i < f.step_count; i++) {
        int type = take_number(r), kind = take_number(r);
        score_step *step = &f.steps[i];
        *step = (score_step){type == DRUPE_POST_FUNCTION ? SCORE_FUNCTION : SCORE_OPERAND,
                             kind,
                             take_float(r),
                             0,
                             DRUPE_ARG_POST_SRC + i,
                             MD(POST_SRC + i)};
        if (type == DRUPE_POST_CHOICE) step->action = kind ? SCORE_HIDE : SCORE_KEEP;
        else step->beta = take_float(r);
    }
    f.scale = take_float(r);
    f.causal = take_number(r);
    f.causal_offset = take_number(r);
    f.zeroes_masked = take_number(r);
    f.zeroes_nans = take_number(r);
    f.precision = take_number(r);
    return attention_create(out, MD(QUERY), MD(KEY), MD(VALUE), MD(DST), &f);
}

drupe_status make_reduce(drupe_primitive **out, drupe_recipe *r) {
    drupe_reduction_options o = {sizeof o, .kind = take_number(r)};
    o.axes = take_list(r, &o.axis_count);
    return drupe_reduction_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_pool(drupe_primitive **out, drupe_recipe *r) {
    drupe_pooling_options o = {sizeof o, .kind = take_number(r)};
    o.kernel = take_list(r, NULL);
    TAKE_WINDOW(o);
    o.ceil_mode = take_number(r);
    o.count_padding = take_number(r);
    o.output_size = o.kernel ? NULL : MD(DST)->dims + 2;
    return drupe_pooling_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_resize(drupe_primitive **out, drupe_recipe *r) {
    double scales[DRUPE_MAX_DIMS];
    drupe_resize_options o = {sizeof o, .kind = take_number(r), .scales = scales};
    o.coordinates = take_number(r);
    o.rounding = take_number(r);
    for (int count = take_number(r), i = 0; i < count; i++) scales[i] = take_real(r);
    o.cubic_coefficient = &(double){take_float(r)};
    o.antialias = take_number(r);
    o.exclude_outside = take_number(r);
    return drupe_resize_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_grid_sample(drupe_primitive **out, drupe_recipe *r) {
    drupe_grid_sample_options o = {sizeof o, MD(SRC1), .kind = take_number(r)};
    o.outside = take_number(r);
    o.align_corners = take_number(r);
    return drupe_grid_sample_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_roi_align(drupe_primitive **out, drupe_recipe *r) {
    drupe_roi_align_options o = {sizeof o, MD(SRC1), MD(INDICES), .kind = take_number(r),
                                 .output_size = {MD(DST)->dims[2], MD(DST)->dims[3]}};
    o.sampling_ratio = take_number(r);
    o.spatial_scale = take_float(r);
    o.aligned = take_number(r);
    return drupe_roi_align_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_pad(drupe_primitive **out, drupe_recipe *r) {
    drupe_pad_options o = {sizeof o, .mode = take_number(r)};
    o.before = take_list(r, NULL);
    o.after = take_list(r, NULL);
    o.value = take_real(r);
    return drupe_pad_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_gather(drupe_primitive **out, drupe_recipe *r) {
    drupe_gather_options o = {sizeof o, take_number(r), MD(INDICES)};
    return drupe_gather_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_lookup(drupe_primitive **out, drupe_recipe *r) {
    const int64_t *follows = take_list(r, NULL);
    if (!take_number(r)) return drupe_lookup_create(out, MD(SRC), MD(SRC1), MD(DST), follows, 0);
    return scatter_create(out, MD(SRC), MD(SRC1), MD(DST), follows, take_number(r));
}

drupe_status make_top_k(drupe_primitive **out, drupe_recipe *r) {
    drupe_top_k_options o = {sizeof o, .axis = take_number(r), .indices = MD(DST_INDICES)};
    o.k = MD(DST)->dims[o.axis];
    o.smallest = take_number(r);
    return drupe_top_k_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_suppression(drupe_primitive **out, drupe_recipe *r) {
    drupe_suppression_options o = {sizeof o, MD(SRC1), .max_per_class = take_number(r)};
    o.centered = take_number(r);
    return drupe_suppression_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_nonzero(drupe_primitive **out, drupe_recipe *r) {
    drupe_nonzero_options o = {sizeof o};
    return drupe_nonzero_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_copy(drupe_primitive **out, drupe_recipe *r) {
    return drupe_reorder_create(out, MD(SRC), MD(DST));
}

drupe_status make_dynamic_quantize(drupe_primitive **out, drupe_recipe *r) {
    return drupe_dynamic_quantize_create(out, MD(SRC), MD(DST));
}

drupe_status make_cast(drupe_primitive **out, drupe_recipe *r) {
    return drupe_cast_create(out, MD(SRC), MD(DST));
}

drupe_status make_integers(drupe_primitive **out, drupe_recipe *r) {
    return drupe_integers_create(out, take_number(r), MD(SRC), MD(SRC1), MD(DST));
}

drupe_status make_select(drupe_primitive **out, drupe_recipe *r) {
    return drupe_select_create(out, MD(SRC), MD(SRC1), MD(SRC2), MD(DST));
}

drupe_status make_range(drupe_primitive **out, drupe_recipe *r) {
    return drupe_range_create(out, MD(DST));
}

drupe_status make_running_sum(drupe_primitive **out, drupe_recipe *r) {
    drupe_cumsum_options o = {sizeof o, .axis = take_number(r)};
    drupe_reduction kind = take_number(r);
    o.exclusive = take_number(r);
    o.reverse = take_number(r);
    return running_fold_create(out, MD(SRC), MD(DST), &o, kind);
}

drupe_status make_dft(drupe_primitive **out, drupe_recipe *r) {
    drupe_dft_options o = {sizeof o, .axis = take_number(r)};
    o.length = take_number(r);
    o.inverse = take_number(r);
    o.onesided = take_number(r);
    return drupe_dft_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_stft(drupe_primitive **out, drupe_recipe *r) {
    drupe_stft_options o = {sizeof o, .length = take_number(r), .window = MD(WEIGHTS) != NULL};
    o.hop = take_number(r);
    o.onesided = take_number(r);
    return drupe_stft_create(out, MD(SRC), MD(DST), &o);
}

drupe_status make_random(drupe_primitive **out, drupe_recipe *r) {
    drupe_random_options o = {sizeof o, .kind = take_number(r)};
    o.alpha = take_float(r);
    o.beta = take_float(r);
    return drupe_random_create(out, MD(DST), &o);
}

drupe_status make_translate(drupe_primitive **out, drupe_recipe *r) {
    return drupe_translate_create(out, MD(SRC), MD(SRC1), MD(DST));
}

const drupe_maker *drupe_makers(void) {
    static const drupe_maker makers[DRUPE_STEP_KINDS] = {
        [DRUPE_STEP_ATTENTION] = make_attention,
        [DRUPE_STEP_CAST] = make_cast,
        [DRUPE_STEP_CONV] = make_conv,
        [DRUPE_STEP_CONV_TRANSPOSE] = make_conv_transpose,
        [DRUPE_STEP_COPY] = make_copy,
        [DRUPE_STEP_DFT] = make_dft,
        [DRUPE_STEP_DYNAMIC_QUANTIZE] = make_dynamic_quantize,
        [DRUPE_STEP_GATHER] = make_gather,
        [DRUPE_STEP_GRID_SAMPLE] = make_grid_sample,
        [DRUPE_STEP_GRU] = make_gru,
        [DRUPE_STEP_INTEGERS] = make_integers,
        [DRUPE_STEP_LOOKUP] = make_lookup,
        [DRUPE_STEP_LSTM] = make_lstm,
        [DRUPE_STEP_MAP] = make_map,
        [DRUPE_STEP_MATMUL] = make_matmul,
        [DRUPE_STEP_NONZERO] = make_nonzero,
        [DRUPE_STEP_NORMALIZE] = make_normalize,
        [DRUPE_STEP_PAD] = make_pad,
        [DRUPE_STEP_POOL] = make_pool,
        [DRUPE_STEP_RANDOM] = make_random,
        [DRUPE_STEP_RANGE] = make_range,
        [DRUPE_STEP_REDUCE] = make_reduce,
        [DRUPE_STEP_RESIZE] = make_resize,
        [DRUPE_STEP_ROI_ALIGN] = make_roi_align,
        [DRUPE_STEP_RUNNING_SUM] = make_running_sum,
        [DRUPE_STEP_SELECT] = make_select,
        [DRUPE_STEP_SOFTMAX] = make_softmax,
        [DRUPE_STEP_STFT] = make_stft,
        [DRUPE_STEP_SUPPRESSION] = make_suppression,
        [DRUPE_STEP_TOP_K] = make_top_k,
        [DRUPE_STEP_TRANSLATE] = make_translate,
    };
    return makers;
}
