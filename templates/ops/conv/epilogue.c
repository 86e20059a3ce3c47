#include "ops/conv/epilogue.h"

#include <inttypes.h>
#include <math.h>

static drupe_status check_operand(const drupe_md *md, const char *name, const drupe_md *result) {
    REQUIRE(md->dtype != DRUPE_I32, "%s: expected f32, got i32; the narrow dtypes are taken too",
            name);
    REQUIRE(md->ndims == result->ndims,
            "%s: expected %d dims as the result has, got %d; give a broadcast axis size 1", name,
            result->ndims, md->ndims);
    for (int axis = 0; axis < md->ndims; axis++)
        REQUIRE(md->dims[axis] == result->dims[axis] || md->dims[axis] == 1,
                "%s: axis %d has size %" PRId64 "; expected the result's %" PRId64 ", or 1", name,
                axis, md->dims[axis], result->dims[axis]);
    return DRUPE_OK;
}

static drupe_md view_of(const drupe_md *md, const int *axes) {
    return axes ? rearrange(md, ACTIVATION_AXES, axes) : activation_view(md);
}

drupe_status epilogue_init(epilogue *out, drupe_primitive *primitive, int bias,
                           const drupe_post_ops *chain, range ops, const drupe_md *result) {
    return epilogue_init_viewed(out, primitive, bias, chain, ops, result, NULL);
}

drupe_status epilogue_init_viewed(epilogue *out, drupe_primitive *primitive, int bias,
                                  const drupe_post_ops *chain, range ops, const drupe_md *result,
                                  const int *axes) {
    out->bias = bias;
    out->count = 0;
    out->steps = primitive_take(primitive, (ops.end - ops.begin) * sizeof *out->steps);
    if (!out->steps) return fail(DRUPE_OUT_OF_MEMORY, "could not allocate the post-ops");
    for (int64_t i = ops.begin; i < ops.end; i++) {
        const post_op *op = &chain->ops[i];
        post_step *step = &out->steps[out->count++];
        *step =
            (post_step){.type = op->type, .kind = op->kind, .alpha = op->alpha, .beta = op->beta};
        if (op->type == POST_SUM) {
            step->arg = DRUPE_ARG_DST;
            step->operand = view_of(result, axes);
        } else if (op->type == POST_BINARY) {
            step->arg = DRUPE_ARG_POST_SRC + (int)i;
            arg_name name = name_of_arg(step->arg);
            drupe_md md = op->md;
            TRY(check_operand(&md, name.chars, result));
            if (md.kind == MD_ANY)
                TRY(axes ? lay_out_row_major(&md, name.chars)
                         : layout_like(&md, name.chars, op->md.dims, result));
            primitive_add_arg(primitive, step->arg, ARG_INPUT, &md);
            step->operand = view_of(&md, axes);
            post_operand_broadcast(&step->operand);
        }
    }
    return DRUPE_OK;
}

static bool same_places(const drupe_md *a, const drupe_md *b) {
    addressing x, y;
    if (a->dtype != b->dtype || !find_addressing(a, &x) || !find_addressing(b, &y)) return false;
    for (int axis = 0; axis < ACTIVATION_AXES; axis++)
        if (a->dims[axis] != b->dims[axis] || a->strides[axis] != b->strides[axis]) return false;
    return x.block == y.block;
}

void epilogue_absorb_clip(epilogue *out, const post_step *step) {
    out->clip = 0;
    if (step < out->steps + out->count && step->type == POST_ELTWISE) {
        bool relu = step->kind == DRUPE_ELTWISE_RELU && step->alpha == 0;
        if (relu || step->kind == DRUPE_ELTWISE_CLIP) {
            out->clip = relu ? GEMM_LOWER : GEMM_LOWER | GEMM_UPPER;
            out->lower = relu ? 0 : step->alpha;
            out->upper = relu ? INFINITY : step->beta;
            step++;
        }
    }
    out->absorbed = (int)(step - out->steps);
}

void epilogue_absorb(epilogue *out, const drupe_md *dst) {
    const post_step *step = out->steps, *end = step + out->count;
    out->addend = NO_ARG, out->adding = NULL;
    if (step < end && dst) {
        bool adds = step->type == POST_BINARY && step->kind == DRUPE_BINARY_ADD;
        if (step->type == POST_SUM || (adds && same_places(&step->operand, dst))) {
            out->addend = step->arg;
            out->addend_scale = adds ? 1 : step->alpha;
            out->adding = step++;
        }
    }
    epilogue_absorb_clip(out, step);
}

gemm_ends epilogue_ends(const epilogue *out, void *const *data, int64_t channel, int64_t offset) {
    gemm_ends ends = {NULL, NULL, out->addend_scale, out->lower, out->upper, out->clip};
    if (out->bias != NO_ARG) ends.bias = (const float *)data[out->bias] + channel;
    if (out->addend != NO_ARG) ends.addend = (const char *)data[out->addend] + offset;
    return ends;
}

void epilogue_apply(const epilogue *out, const backend *kernels, const pixel_box *box,
                    range channels, void *first, int64_t pixel_stride, void *const *data,
                    void *scratch) {
    if (!epilogue_has_steps(out)) return;
    int64_t origin[ACTIVATION_AXES] = {[CHANNEL_AXIS] = channels.begin};
    int64_t extent[ACTIVATION_AXES] = {[CHANNEL_AXIS] = channels.end - channels.begin};
    for (int j = 0; j < PIXEL_AXES; j++) {
        origin[tensor_axis(j)] = box->begin[j];
        extent[tensor_axis(j)] = box->size[j];
    }
    post_steps_apply(kernels, out->steps + out->absorbed, out->count - out->absorbed,
                     &(post_tile){first, pixel_stride, origin, extent}, data, scratch);
}

bool epilogue_reads_dst(const epilogue *out) {
    for (int i = out->absorbed; i < out->count; i++)
        if (out->steps[i].type == POST_SUM) return true;
    return false;
}

void epilogue_explain(const epilogue *out, text *into) {
    if (out->bias != NO_ARG || out->absorbed) {
        text_add(into, "in registers:%s", out->bias != NO_ARG ? " bias" : "");
        for (int i = 0; i < out->absorbed; i++)
            text_add(into, " %s", post_step_name(&out->steps[i]));
        text_add(into, "\n");
    }
    if (!epilogue_has_steps(out)) return;
    text_add(into, "on each finished panel:");
    for (int i = out->absorbed; i < out->count; i++)
        text_add(into, " %s", post_step_name(&out->steps[i]));
    text_add(into, "\n");
}
