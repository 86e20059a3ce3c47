/* Chooses the kernels, the method and the weights' layout of a narrow convolution. */
#include <string.h>

#include "ops/conv/narrow/worker.h"
#include "primitive/narrow.h"

static gemm_kind kind_of(const char *family, gemm_table kernels, int lanes, drupe_dtype dtype) {
    return (gemm_kind){.family = family,
                       .kernels = kernels,
                       .lanes = lanes,
                       .a = dtype,
                       .b = dtype,
                       .sums = dtype == DRUPE_I8 ? DRUPE_I32 : DRUPE_F32,
                       .k_pack = 1,
                       .turn_steps = 4};
}

/* Without the CPU's help, both operands are widened. For `few_rows`, which would not repay a copy,
 * the kernels widen the weights themselves. That changes neither their layout nor any bits. */
static gemm_kind kind_and_forms(const target *cpu, drupe_dtype src, drupe_dtype weights,
                                bool few_rows, operand_forms *forms) {
    const backend *kernels = cpu->backend;
    int lanes = kernels->lanes;
#ifndef WITHOUT_I8
    if (weights == DRUPE_I8 && cpu->features & DRUPE_FEATURE_VNNI) {
        *forms = (operand_forms){src == DRUPE_I8 ? CONVERT_SHIFTED : (int)src, weights, 1, 1};
        gemm_kind kind = kind_of("u8_gemm", kernels->u8_gemm, lanes, weights);
        kind.turn_steps = 2; /* so that two dozen rows have the time to fetch the next panel */
        return kind;
    }
    if (weights == DRUPE_I8) {
        *forms =
            (operand_forms){CONVERT_I16, few_rows ? (int)weights : CONVERT_I16, 2, 2 - few_rows};
        return few_rows ? kind_of("i16_i8_gemm", kernels->i16_i8_gemm, lanes, weights)
                        : kind_of("i16_gemm", kernels->i16_gemm, lanes, weights);
    }
#endif
#ifndef WITHOUT_BF16
    if (src == DRUPE_BF16 && cpu->features & DRUPE_FEATURE_BF16 && kernels->bf16_gemm[1][1]) {
        *forms = (operand_forms){src, weights, 2, 2};
        return kind_of("bf16_gemm", kernels->bf16_gemm, lanes, weights);
    }
#endif
    *forms =
        (operand_forms){DRUPE_F32, few_rows ? weights : DRUPE_F32, ELEMENT, few_rows ? 2 : ELEMENT};
    return gemm_widening(kernels, forms->weights);
}

static gemm_kind choose_kind(const target *cpu, drupe_dtype src, drupe_dtype weights, bool few_rows,
                             operand_forms *forms) {
    gemm_kind kind = kind_and_forms(cpu, src, weights, few_rows, forms);
    kind.k_pack = ELEMENT / forms->src_size;
    return kind;
}

/* The depthwise method sums in f32, which is exact for so many products of bytes. It also stages
 * all that a pixel's taps span, padding included. */
static bool is_depthwise(const conv_problem *problem) {
    enum { EXACT_TAPS = (1 << 24) / (255 * 128), MOST_SPANNED = 1 << 14 };
    double spanned = 1;
    for (int j = 0; j < PIXEL_AXES; j++)
        spanned *= (problem->axes[j].taps - 1.0) * problem->axes[j].dilation + 1;
    return problem->allowed & DRUPE_ALLOW_NARROW_DEPTHWISE && problem->groups > 1 &&
           problem->ic == 1 && problem->oc == 1 && !problem->transposed &&
           spanned <= MOST_SPANNED &&
           (problem->weights.dtype != DRUPE_I8 || kernel_taps(problem->axes) <= EXACT_TAPS);
}

unsigned narrow_algorithms(const conv_problem *problem) {
    return DRUPE_ALLOW_NARROW | (is_depthwise(problem) ? DRUPE_ALLOW_NARROW_DEPTHWISE : 0) |
           (winograd16_fits(problem) ? DRUPE_ALLOW_NARROW_WINOGRAD : 0);
}

void narrow_weights_blocks(const conv_problem *problem, const target *cpu, drupe_md *model) {
    operand_forms forms;
    gemm_kind kind = choose_kind(cpu, problem->src.dtype, model->dtype, false, &forms);
    int oc_axis = model->ndims - problem->src.ndims;
    model->block_count = 1 + (kind.k_pack > 1 && !is_depthwise(problem));
    model->blocks[0].axis = is_depthwise(problem) ? 0 : oc_axis;
    model->blocks[0].size = kind.lanes;
    model->blocks[1].axis = oc_axis + 1;
    model->blocks[1].size = kind.k_pack;
}

static void add_args(drupe_primitive *primitive, const conv_problem *problem) {
    if (problem->weights.dtype != DRUPE_I8) return;
    drupe_md md = conv_bias_md(problem);
    if (problem->dst.dtype != DRUPE_I32)
        primitive_add_arg(primitive, DRUPE_ARG_SCALE, ARG_INPUT | ARG_OPTIONAL, &md);
    if (!problem->types.src_zero_point_is_arg) return;
    if (problem->groups == 1 && kernel_taps(problem->axes) == 1) {
        md.dtype = DRUPE_I32;
        primitive_add_arg(primitive, DRUPE_ARG_COLUMN_SUMS, ARG_INPUT | ARG_OPTIONAL, &md);
    }
    md_init(&md, "src_zero_point", 1, (int64_t[]){1}, DRUPE_I32, "a");
    primitive_add_arg(primitive, DRUPE_ARG_SRC_ZERO_POINT, ARG_INPUT, &md);
    md.dtype = DRUPE_F32;
    if (problem->dst.dtype != DRUPE_I32)
        primitive_add_arg(primitive, DRUPE_ARG_SRC_SCALE, ARG_INPUT | ARG_OPTIONAL, &md);
}

/* A single tap with a stride is a pointwise axis of a view that skips inputs. */
static void skip_unseen_inputs(conv_view *view) {
    for (int j = 0; j < PIXEL_AXES && !view->src.block_count; j++) {
        conv_axis *axis = &view->axes[j];
        if (axis->taps > 1 || axis->transposed || axis->pad ||
            (axis->out - 1) * axis->stride >= axis->in)
            continue;
        int along = tensor_axis(j);
        view->src.strides[along] *= axis->stride;
        view->src.dims[along] = view->src.padded_dims[along] = axis->out;
        *axis = pointwise_axis(axis->out);
    }
}

int choose_panel(const gemm_kind *kind, int64_t rows) {
    enum { ENOUGH_SUMS = 9 }; /* with fewer, a tile waits for its loads or its latencies */
    int vectors = SLAB_VECTORS;
    while (vectors > 2 &&
           gemm_tallest(kind, vectors) < min64(max64(rows, 1), div_up(ENOUGH_SUMS, vectors)))
        vectors--;
    return vectors;
}

void stage_padding(narrow_plan *plan, int j) {
    conv_axis *axis = &plan->view.axes[j];
    plan->staged_padding[j] = axis->pad;
    axis->pad = 0;
    axis->in = max64(axis->out - 1, 0) * axis->stride + (axis->taps - 1) * axis->dilation + 1;
}

void choose_box(narrow_plan *plan, int64_t pixels, int64_t bytes) {
    for (;; pixels = pixels * 3 / 4) {
        plan->box_pixels = pixels;
        plan->box = largest_box(plan->view.axes, pixels);
        if (pixels == 1 || !plan->stages_src || staged_pixels(plan) * plan->pixel_bytes <= bytes)
            return;
    }
}

slab first_slab(const channel_plan *channels, range vectors) {
    int64_t channel = vectors.begin * channels->lanes,
            last = channels->matrices * channels->columns;
    /* Matrices share a slab only if they have no ragged end. */
    if (channels->matrices > 1 && channels->columns < channels->vectors * channels->lanes) {
        int64_t matrix = vectors.begin / channels->vectors;
        channel -= matrix * (channels->vectors * channels->lanes - channels->columns);
        vectors.end = min64(vectors.end, (matrix + 1) * channels->vectors);
        last = (matrix + 1) * channels->columns;
    }
    int64_t left = vectors.end - vectors.begin;
    int64_t count =
        left == SLAB_VECTORS + 1 ? SLAB_VECTORS - 1 : min64(left, SLAB_VECTORS); /* not 4 + 1 */
    return (slab){{vectors.begin, vectors.begin + count},
                  {channel, min64(channel + count * channels->lanes, last)}};
}

drupe_status narrow_plan_init(narrow_plan *plan, const conv_problem *problem,
                              drupe_primitive *primitive) {
    enum { FEW_ROWS = 24 };
    const target *cpu = primitive->target;
    if (!(problem->allowed & DRUPE_ALLOW_NARROW))
        return fail(DRUPE_UNSUPPORTED, "algorithm: with weights of %s, it is 'direct' or 'auto'",
                    dtype_name(problem->weights.dtype));
    if (problem->dst.dtype == DRUPE_I32)
        REQUIRE(!problem->bias && !plan->epilogue.count,
                "%s: an i32 dst holds the sums themselves; leave it out, or ask for f32",
                problem->bias ? "bias" : "post_ops");
    TRY(check_sums_fit(&problem->types, problem->src.dtype,
                       problem->ic * kernel_taps(problem->axes)));
    add_args(primitive, problem);
    plan->cpu = cpu;
    plan->types = problem->types;
    conv_view *view = &plan->view;
    *view = view_problem(problem, cpu->backend, false);
    view->backend = cpu->backend;
    skip_unseen_inputs(view);
    drupe_md *operands[DRUPE_MAX_POST_OPS];
    int count = 0;
    for (int i = 0; i < plan->epilogue.count; i++)
        if (plan->epilogue.steps[i].type != POST_ELTWISE)
            operands[count++] = &plan->epilogue.steps[i].operand;
    fold_axes(view, operands, count);

    channel_plan *channels = &view->channels;
    channels->kind = choose_kind(cpu, view->src.dtype, view->weights.dtype,
                                 output_pixels(view->axes) < FEW_ROWS, &plan->forms);
    channels->lanes = channels->kind.lanes;
    plan->integer_sums = channels->kind.sums == DRUPE_I32;
    plan->merged = plan->flat_taps = plan->granule = 1;
    plan->method = &narrow_direct;
    const char *name = NULL; /* if not the kernels' */
#ifndef WITHOUT_NARROW_DEPTHWISE
    if (is_depthwise(problem)) plan->method = &narrow_depthwise;
#endif
#ifndef WITHOUT_NARROW_WINOGRAD
    if (problem->allowed & DRUPE_ALLOW_NARROW_WINOGRAD && winograd16_fits(problem) &&
        winograd16_pays(plan))
        plan->method = &narrow_winograd, name = "winograd16";
#endif
    plan->method->plan(plan);
    results_plan(plan);
    strcat(strcat(primitive->impl, ":"), name ? name : channels->kind.family);
    return DRUPE_OK;
}
