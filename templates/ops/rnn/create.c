/* Checks the descriptors of an LSTM or a GRU, and declares its arguments. */
#include <inttypes.h>
#include <stddef.h>
#include <string.h>

#include "gemm/fixed.h"
#include "ops/rnn/plan.h"

static const primitive_class LSTM_FORWARD = {"lstm_forward", rnn_run_forward, rnn_describe,
                                             EXPLAINER(rnn_explain)};
static const primitive_class LSTM_BACKWARD = {"lstm_backward", rnn_run_backward, rnn_describe,
                                              EXPLAINER(rnn_explain)};
static const primitive_class GRU_FORWARD = {"gru_forward", rnn_run_forward, rnn_describe,
                                            EXPLAINER(rnn_explain)};
static const primitive_class GRU_BACKWARD = {"gru_backward", rnn_run_backward, rnn_describe,
                                             EXPLAINER(rnn_explain)};

enum { MAX_ARGS = 24 };

/* ---- The shape ---- */

static drupe_status check_tensor(const drupe_md *md, const char *name, int ndims,
                                 const char *axes) {
    REQUIRE(md, "%s is NULL", name);
    REQUIRE(md->ndims == ndims, "%s has %d dims, but must have %d: %s", name, md->ndims, ndims,
            axes);
    REQUIRE(md->kind != MD_WINOGRAD, "%s has a layout that is for convolution alone", name);
    return DRUPE_OK;
}

static drupe_status check_weights(const rnn_shape *shape, const drupe_md *md, const char *name,
                                  int ndims, const char *axes) {
    TRY(check_tensor(md, name, ndims, axes));
    if (!dtype_is_floating(md->dtype))
        return fail(DRUPE_UNSUPPORTED, "%s is %s, but %s takes weights of f32, f16 or bf16", name,
                    dtype_name(md->dtype), shape->cell->name);
    if (shape->training && md->dtype != DRUPE_F32)
        return fail(DRUPE_UNSUPPORTED, "%s is %s, which is for inference: training takes f32", name,
                    dtype_name(md->dtype));
    if (shape->precision == DRUPE_PRECISION_INT16 && md->dtype != DRUPE_F32)
        return fail(DRUPE_UNSUPPORTED,
                    "%s is %s, but precision DRUPE_PRECISION_INT16 rounds weights of f32", name,
                    dtype_name(md->dtype));
    REQUIRE(md->kind != MD_FIXED || shape->precision == DRUPE_PRECISION_INT16,
            "%s has a format of rounded weights, which needs precision DRUPE_PRECISION_INT16",
            name);
    return check_weights_kept(md->dtype);
}

/* `axes` has a letter for each axis, from 1 on and three apart, as in "(L, D, H, P)". */
static drupe_status check_dims(const drupe_md *md, const char *name, const char *axes,
                               const int64_t *dims) {
    for (int axis = 0; axis < md->ndims; axis++)
        REQUIRE(md->dims[axis] == dims[axis],
                "%s must be %s, but its dims[%d], %c, is %" PRId64 " and not %" PRId64, name, axes,
                axis, axes[1 + 3 * axis], md->dims[axis], dims[axis]);
    return DRUPE_OK;
}

/* Completes a shape that has its cell and its options. */
static drupe_status read_shape(rnn_shape *shape, const drupe_md *src, const drupe_md *layer,
                               const drupe_md *iter, const drupe_md *projection) {
    int64_t G = shape->cell->gates;
    const char *layer_axes = G == 4 ? "(L, D, C, 4, H)" : "(L, D, C, 3, H)";
    const char *iter_axes = G == 4 ? "(L, D, P, 4, H)" : "(L, D, H, 3, H)";
    const char *projection_axes = "(L, D, H, P)";
    TRY(check_precision(shape->precision));
    if (shape->training && shape->precision == DRUPE_PRECISION_INT16)
        return fail(DRUPE_UNSUPPORTED,
                    "precision DRUPE_PRECISION_INT16 is for inference: training takes f32");
    TRY(check_tensor(src, "src_layer", 3, "(T, N, C)"));
    REQUIRE(src->kind != MD_FIXED, "src_layer has a format of rounded weights");
    if (src->dtype != DRUPE_F32)
        return fail(DRUPE_UNSUPPORTED, "src_layer is %s, but %s takes only f32",
                    dtype_name(src->dtype), shape->cell->name);
    TRY(check_weights(shape, layer, "weights_layer", 5, layer_axes));
    TRY(check_weights(shape, iter, "weights_iter", 5, iter_axes));
    if (projection) TRY(check_weights(shape, projection, "weights_projection", 4, projection_axes));
    REQUIRE((unsigned)shape->direction <= DRUPE_DIRECTION_SUM,
            "direction is %d, which is not a drupe_direction", (int)shape->direction);

    int64_t L = layer->dims[0], D = shape->direction >= DRUPE_DIRECTION_CONCAT ? 2 : 1;
    int64_t C = src->dims[2], H = layer->dims[4], P = projection ? projection->dims[3] : H;
    REQUIRE(layer->dims[1] == D,
            "weights_layer has D = %" PRId64 ", but the direction needs D = %" PRId64
            ": forward and reverse take 1, concat and sum take 2",
            layer->dims[1], D);
    TRY(check_dims(layer, "weights_layer", layer_axes, (int64_t[]){L, D, C, G, H}));
    TRY(check_dims(iter, "weights_iter", iter_axes, (int64_t[]){L, D, P, G, H}));
    if (projection)
        TRY(check_dims(projection, "weights_projection", projection_axes, (int64_t[]){L, D, H, P}));
    REQUIRE(L && C && H, "weights_layer is empty: L, C and H must be at least 1");
    REQUIRE(P, "weights_projection is empty: P must be at least 1");
    REQUIRE(L == 1 || C == P,
            "weights_layer has %" PRId64 " layers, so C (%" PRId64 ") must equal %c (%" PRId64
            "): run the first layer as a primitive of its own",
            L, C, iter_axes[7], P);

    shape->steps = src->dims[0], shape->batch = src->dims[1];
    shape->inputs = C, shape->cells = H, shape->outputs = P;
    shape->layers = L, shape->directions = (int)D;
    shape->projected = projection;
    return DRUPE_OK;
}

/* ---- Arguments ---- */

static void add_arg(rnn *self, int id, int role, const drupe_md *md) {
    self->md[id] = primitive_add_arg(&self->base, id, role, md);
}

static drupe_status add_tagged(rnn *self, int id, int role, int ndims, const int64_t *dims,
                               const char *tag) {
    drupe_md md;
    drupe_dtype dtype = id == DRUPE_ARG_LENGTHS ? DRUPE_I32 : DRUPE_F32;
    TRY(md_init(&md, name_of_arg(id).chars, ndims, dims, dtype, tag));
    add_arg(self, id, role, &md);
    return DRUPE_OK;
}

/* An input in the caller's layout, or in `tag` if that is "any". */
static drupe_status add_given(rnn *self, int id, const drupe_md *md, const char *tag) {
    drupe_md chosen = *md;
    if (md->kind == MD_ANY)
        TRY(md_init(&chosen, name_of_arg(id).chars, md->ndims, md->dims, md->dtype, tag));
    add_arg(self, id, ARG_INPUT, &chosen);
    return DRUPE_OK;
}

#ifndef WITHOUT_INT16
/* Whether int16 is faster for these weights. The choice ignores T and N, so that one packing serves
 * any of them, and a sequence has the same bits whole, in pieces or in a batch. */
static bool rounding_pays(const rnn *self, int id, const drupe_md *md) {
    int64_t terms = md->dims[2], columns = md_element_count(md) / md->dims[0] / md->dims[1] / terms;
    if (id == DRUPE_ARG_WEIGHTS_ITER) columns /= self->shape.cell->recurrent_products;
    return fixed_share(self->base.target, self->base.backend, terms, columns) < 0.9;
}

/* Weights that were rounded for another primitive are taken as they are. */
static drupe_status choose_rounded(const rnn *self, int id, drupe_md *md) {
    arg_name name = name_of_arg(id);
    fixed_layout layout = {self->base.backend->lanes, md->ndims - 1, 2};
    if (md->kind == MD_FIXED) {
        REQUIRE(memcmp(&md->fixed, &layout, sizeof layout) == 0,
                "%s was rounded for another instruction set or operator: give it format 'any', "
                "and reorder the f32 weights",
                name.chars);
        return DRUPE_OK;
    }
    if (md->kind == MD_ANY)
        return rounding_pays(self, id, md) ? fixed_lay_out(md, name.chars, layout) : DRUPE_OK;
    if (md_matches(md, packed_tag(md->ndims, false))) return DRUPE_OK; /* they stay in f32 */
    return fail(
        DRUPE_UNSUPPORTED,
        "%s: precision DRUPE_PRECISION_INT16 needs weights of format 'any': it rounds them, "
        "so reorder them to drupe_query_md's layout",
        name.chars);
}
#endif

static drupe_status add_weights(rnn *self, int id, const drupe_md *md) {
    drupe_md chosen = *md;
#ifndef WITHOUT_INT16
    if (self->shape.precision == DRUPE_PRECISION_INT16) TRY(choose_rounded(self, id, &chosen));
#endif
    return add_given(self, id, &chosen, packed_tag(md->ndims, false));
}

/* The dense layout whose axes are in the order of src's. */
static const char *tag_like(const drupe_md *src) {
    static const char *const tags[] = {"tnc", "ntc", "bca", "acb", "cab", "cba"};
    for (size_t i = 0; i < sizeof tags / sizeof *tags; i++)
        if (md_matches(src, tags[i])) return tags[i];
    return src->strides[0] < src->strides[1] ? "ntc" : "tnc";
}

static drupe_status set_up_forward(rnn *self, const drupe_md *src, const drupe_md *layer,
                                   const drupe_md *iter, const drupe_md *projection) {
    const rnn_shape *s = &self->shape;
    TRY(read_shape(&self->shape, src, layer, iter, projection));
    bool has_c = s->cell->states > STATE_C;
    int64_t L = s->layers, D = s->directions, N = s->batch, H = s->cells, P = s->outputs;
    int64_t h[] = {L, D, N, P}, c[] = {L, D, N, H};
    int64_t bias[] = {L, D, s->cell->biases, H}, peephole[] = {L, D, PEEPHOLES, H};
    int64_t dst[] = {s->steps, N, s->direction == DRUPE_DIRECTION_CONCAT ? 2 * P : P};

    TRY(add_given(self, DRUPE_ARG_SRC_LAYER, src, "tnc"));
    /* A layer's states are read before its first barrier, and written after it. */
    int state = ARG_INPUT | ARG_OPTIONAL | ARG_MAY_BE_DST;
    TRY(add_tagged(self, DRUPE_ARG_SRC_ITER, state, 4, h, "ldnc"));
    if (has_c) TRY(add_tagged(self, DRUPE_ARG_SRC_ITER_C, state, 4, c, "ldnc"));
    TRY(add_weights(self, DRUPE_ARG_WEIGHTS_LAYER, layer));
    TRY(add_weights(self, DRUPE_ARG_WEIGHTS_ITER, iter));
    TRY(add_tagged(self, DRUPE_ARG_BIAS, ARG_INPUT | ARG_OPTIONAL, 4, bias, "ldgo"));
    if (s->peephole)
        TRY(add_tagged(self, DRUPE_ARG_WEIGHTS_PEEPHOLE, ARG_INPUT, 4, peephole, "ldgo"));
    if (s->projected) TRY(add_weights(self, DRUPE_ARG_WEIGHTS_PROJECTION, projection));
    TRY(add_tagged(self, DRUPE_ARG_LENGTHS, ARG_INPUT | ARG_OPTIONAL, 1, &N, "a"));
    TRY(add_tagged(self, DRUPE_ARG_DST_LAYER, ARG_OUTPUT, 3, dst,
                   tag_like(self->md[DRUPE_ARG_SRC_LAYER])));
    TRY(add_tagged(self, DRUPE_ARG_DST_ITER, ARG_OUTPUT | ARG_OPTIONAL, 4, h, "ldnc"));
    if (has_c) TRY(add_tagged(self, DRUPE_ARG_DST_ITER_C, ARG_OUTPUT | ARG_OPTIONAL, 4, c, "ldnc"));

    TRY(rnn_plan(self));
    if (!s->training) return DRUPE_OK;
    return add_tagged(self, DRUPE_ARG_WORKSPACE, ARG_OUTPUT, 1, &self->workspace_size, "a");
}

static drupe_status set_up_backward(rnn *self, const drupe_primitive *primitive,
                                    const primitive_class *expected, bool accumulate) {
    REQUIRE(primitive, "forward is NULL");
    REQUIRE(primitive->class == expected, "forward is a primitive of kind %s, not %s",
            primitive->class->name, expected->name);
    const rnn *forward = (const rnn *)primitive;
    REQUIRE(forward->shape.training,
            "forward was created for inference, so it keeps no workspace: set training");
    self->shape = forward->shape;
    self->backward = true;
    self->accumulate = accumulate;

    /* The forward pass's arguments are all taken, and those that are not read may be left out. */
    for (int i = 0; i < primitive->arg_count; i++) {
        const primitive_arg *arg = &primitive->args[i];
        bool optional = arg->role & ARG_OPTIONAL || arg->id == DRUPE_ARG_DST_LAYER;
        add_arg(self, arg->id, ARG_INPUT | (optional ? ARG_OPTIONAL : 0), &arg->md);
    }
    int parameter = ARG_OUTPUT | (accumulate ? ARG_INPUT : 0);
    const struct {
        int id, of, role;
    } gradients[] = {
        {DRUPE_ARG_DIFF_DST_LAYER, DRUPE_ARG_DST_LAYER, ARG_INPUT},
        {DRUPE_ARG_DIFF_DST_ITER, DRUPE_ARG_DST_ITER, ARG_INPUT | ARG_OPTIONAL},
        {DRUPE_ARG_DIFF_DST_ITER_C, DRUPE_ARG_DST_ITER_C, ARG_INPUT | ARG_OPTIONAL},
        {DRUPE_ARG_DIFF_SRC_LAYER, DRUPE_ARG_SRC_LAYER, ARG_OUTPUT | ARG_OPTIONAL},
        {DRUPE_ARG_DIFF_SRC_ITER, DRUPE_ARG_SRC_ITER, ARG_OUTPUT | ARG_OPTIONAL},
        {DRUPE_ARG_DIFF_SRC_ITER_C, DRUPE_ARG_SRC_ITER_C, ARG_OUTPUT | ARG_OPTIONAL},
        {DRUPE_ARG_DIFF_WEIGHTS_LAYER, DRUPE_ARG_WEIGHTS_LAYER, parameter},
        {DRUPE_ARG_DIFF_WEIGHTS_ITER, DRUPE_ARG_WEIGHTS_ITER, parameter},
        {DRUPE_ARG_DIFF_BIAS, DRUPE_ARG_BIAS, parameter | (accumulate ? 0 : ARG_OPTIONAL)},
        {DRUPE_ARG_DIFF_WEIGHTS_PEEPHOLE, DRUPE_ARG_WEIGHTS_PEEPHOLE, parameter},
        {DRUPE_ARG_DIFF_WEIGHTS_PROJECTION, DRUPE_ARG_WEIGHTS_PROJECTION, parameter},
    };
    for (size_t i = 0; i < sizeof gradients / sizeof *gradients; i++)
        if (self->md[gradients[i].of])
            add_arg(self, gradients[i].id, gradients[i].role, self->md[gradients[i].of]);
    return rnn_plan(self);
}

drupe_status drupe_lstm_forward_create(drupe_primitive **primitive, const drupe_md *src_layer,
                                       const drupe_md *weights_layer, const drupe_md *weights_iter,
                                       const drupe_lstm_options *options) {
    return drupe_lstm_forward_create_with(primitive, src_layer, weights_layer, weights_iter,
                                          options, NULL);
}

drupe_status drupe_lstm_forward_create_with(drupe_primitive **primitive, const drupe_md *src_layer,
                                            const drupe_md *weights_layer,
                                            const drupe_md *weights_iter,
                                            const drupe_lstm_options *options,
                                            const drupe_lstm_extras *extras) {
    static const drupe_lstm_options defaults;
    if (!options) options = &defaults;
    CHECK_OPTIONS(primitive, extras);
    TRY(primitive_new(primitive, &LSTM_FORWARD, sizeof(rnn), MAX_ARGS));
    rnn *self = (rnn *)*primitive;
    self->shape =
        (rnn_shape){&LSTM_CELL, .direction = options->direction, .precision = extras->precision,
                    .peephole = options->peephole, .training = options->training};
    return primitive_finish(primitive, set_up_forward(self, src_layer, weights_layer, weights_iter,
                                                      options->weights_projection));
}

drupe_status drupe_gru_forward_create(drupe_primitive **primitive, const drupe_md *src_layer,
                                      const drupe_md *weights_layer, const drupe_md *weights_iter,
                                      const drupe_gru_options *options) {
    CHECK_GROWN_OPTIONS(primitive, drupe_gru_options, options, precision);
    TRY(primitive_new(primitive, &GRU_FORWARD, sizeof(rnn), MAX_ARGS));
    rnn *self = (rnn *)*primitive;
    self->shape =
        (rnn_shape){options->linear_before_reset ? &LINEAR_GRU_CELL : &GRU_CELL,
                    .direction = options->direction, .training = options->training,
                    .reset_gate_first = options->reset_gate_first, .precision = options->precision};
    return primitive_finish(primitive,
                            set_up_forward(self, src_layer, weights_layer, weights_iter, NULL));
}

drupe_status drupe_lstm_backward_create(drupe_primitive **primitive, const drupe_primitive *forward,
                                        int accumulate) {
    TRY(primitive_new(primitive, &LSTM_BACKWARD, sizeof(rnn), MAX_ARGS));
    return primitive_finish(primitive,
                            set_up_backward((rnn *)*primitive, forward, &LSTM_FORWARD, accumulate));
}

drupe_status drupe_gru_backward_create(drupe_primitive **primitive, const drupe_primitive *forward,
                                       int accumulate) {
    TRY(primitive_new(primitive, &GRU_BACKWARD, sizeof(rnn), MAX_ARGS));
    return primitive_finish(primitive,
                            set_up_backward((rnn *)*primitive, forward, &GRU_FORWARD, accumulate));
}
