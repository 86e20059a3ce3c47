#include "ops/conv/views.h"

#include <string.h>

#include "tensor/copy.h"

static void rearrange_in_place(drupe_md *md, int ndims, const int *source) {
    struct {
        int64_t dim, padded, stride;
    } axes[DRUPE_MAX_DIMS];
    for (int i = 0; i < ndims; i++) {
        bool is_new = source[i] == NEW_AXIS;
        axes[i].dim = is_new ? 1 : md->dims[source[i]];
        axes[i].padded = is_new ? 1 : md->padded_dims[source[i]];
        axes[i].stride = axes[i].padded == 1 ? 0 : md->strides[source[i]];
    }
    for (int b = 0; b < md->block_count; b++)
        for (int i = 0, axis = md->blocks[b].axis; i < ndims; i++)
            if (source[i] == axis) md->blocks[b].axis = i;
    md->ndims = ndims;
    for (int i = 0; i < ndims; i++)
        md->dims[i] = axes[i].dim, md->padded_dims[i] = axes[i].padded,
        md->strides[i] = axes[i].stride;
}

drupe_md rearrange(const drupe_md *md, int ndims, const int *source) {
    drupe_md view = *md;
    rearrange_in_place(&view, ndims, source);
    return view;
}

drupe_md activation_view(const drupe_md *md) {
    int source[ACTIVATION_AXES] = {0, 1, NEW_AXIS, NEW_AXIS, NEW_AXIS};
    for (int axis = 2; axis < md->ndims; axis++) source[axis + ACTIVATION_AXES - md->ndims] = axis;
    return rearrange(md, ACTIVATION_AXES, source);
}

static drupe_md weights_view(const conv_problem *problem, bool lanewise, bool transposed) {
    const drupe_md *md = &problem->weights;
    int oc = md->ndims - problem->src.ndims, ic = oc + 1, group = oc ? 0 : NEW_AXIS;
    int out = transposed ? ic : oc, in = transposed ? oc : ic;
    int source[WEIGHTS_AXES] = {
        lanewise ? out : group, lanewise ? group : out, in, NEW_AXIS, NEW_AXIS, NEW_AXIS, NEW_AXIS};
    for (int axis = ic + 1; axis < md->ndims; axis++)
        source[axis + WEIGHTS_AXES - md->ndims] = axis;
    return rearrange(md, WEIGHTS_AXES, source);
}

conv_view view_problem(const conv_problem *problem, bool transposed) {
    bool lanewise = conv_is_lanewise(problem);
    int64_t outs = transposed ? problem->ic : problem->oc;
    const backend *kernels = conv_kernels(problem, outs);
    conv_view view = {
        .cpu = problem->cpu,
        .backend = kernels,
        .allowed = problem->allowed,
        .channels = {.lanewise = lanewise,
                     .lanes = kernels->lanes,
                     .kind = gemm_plain(kernels, problem->src.dtype),
                     .matrices = lanewise ? 1 : problem->groups,
                     .layers = lanewise ? outs : 1,
                     .columns = lanewise ? problem->groups : outs,
                     .depth = transposed ? problem->oc : problem->ic},
        .src = activation_view(transposed ? &problem->dst : &problem->src),
        .weights = weights_view(problem, lanewise, transposed),
        .dst = activation_view(transposed ? &problem->src : &problem->dst),
    };
#ifndef WITHOUT_LANEWISE
    if (lanewise) view.channels.kind = gemm_lanewise(kernels);
#endif
    view.channels.vectors = div_up(view.channels.columns, kernels->lanes);
    for (int j = 0; j < PIXEL_AXES; j++) {
        conv_axis axis = problem->axes[j];
        if ((axis.transposed ? axis.in : axis.out) == 1) axis.stride = 1;
        if (axis.taps == 1) axis.dilation = 1;
        view.axes[j] = axis;
        if (!transposed) continue;
        view.axes[j].in = axis.out;
        view.axes[j].out = axis.in;
        view.axes[j].transposed = !axis.transposed;
    }
    return view;
}

void name_after_kind(drupe_primitive *primitive, const conv_view *view) {
    if (is_paired(view)) strcat(primitive->impl, ":paired");
}

/* Folding */

static bool is_one_run(const drupe_md *md, int outer, int inner) {
    for (int b = 0; b < md->block_count; b++)
        if (md->blocks[b].axis == outer || md->blocks[b].axis == inner) return false;
    return md->strides[outer] == md->strides[inner] * md->dims[inner];
}

static bool try_join(conv_axis *axes, int outer, int inner, drupe_md **tensors, int count) {
    if (!axis_is_pointwise(&axes[outer]) || !axis_is_pointwise(&axes[inner])) return false;
    int from = tensor_axis(outer), to = tensor_axis(inner);
    for (int t = 0; t < count; t++)
        if (!is_one_run(tensors[t], from, to)) return false;
    axes[inner] = pointwise_axis(axes[inner].out * axes[outer].out);
    axes[outer] = pointwise_axis(1);
    for (int t = 0; t < count; t++) {
        tensors[t]->dims[to] = tensors[t]->padded_dims[to] = axes[inner].out;
        tensors[t]->dims[from] = tensors[t]->padded_dims[from] = 1;
    }
    return true;
}

static bool is_trivial(const conv_axis *axis) { return axis_is_pointwise(axis) && axis->out == 1; }

void fold_axes(conv_view *view, drupe_md *const *others, int other_count) {
    drupe_md *tensors[2 + DRUPE_MAX_POST_OPS] = {&view->src, &view->dst};
    int count = 2;
    for (int i = 0; i < other_count; i++) tensors[count++] = others[i];

    int order[PIXEL_AXES], kept = PIXEL_AXES, dropped = 0;
    for (int j = LAST_AXIS; j >= 0; j--) {
        bool gone = is_trivial(&view->axes[j]) ||
                    (kept < PIXEL_AXES && try_join(view->axes, j, order[kept], tensors, count));
        order[gone ? dropped++ : --kept] = j;
    }

    reorder_axes(view, order, others, other_count);
}

void reorder_axes(conv_view *view, const int *order, drupe_md *const *others, int other_count) {
    conv_axis axes[PIXEL_AXES];
    int source[ACTIVATION_AXES] = {[CHANNEL_AXIS] = CHANNEL_AXIS};
    int taps[WEIGHTS_AXES] = {OUTER_AXIS, COLUMN_AXIS, DEPTH_AXIS};
    for (int j = 0; j < PIXEL_AXES; j++) {
        axes[j] = view->axes[order[j]];
        source[tensor_axis(j)] = tensor_axis(order[j]);
        taps[TAP_AXIS + j] = TAP_AXIS + order[j];
    }
    for (int j = 0; j < PIXEL_AXES; j++) view->axes[j] = axes[j];
    rearrange_in_place(&view->src, ACTIVATION_AXES, source);
    rearrange_in_place(&view->dst, ACTIVATION_AXES, source);
    for (int t = 0; t < other_count; t++) rearrange_in_place(others[t], ACTIVATION_AXES, source);
    rearrange_in_place(&view->weights, WEIGHTS_AXES, taps);
}

/* Channels */

range input_channels(const channel_plan *channels, const panel *part, range depth) {
    if (channels->lanewise)
        return (range){part->column * channels->depth,
                       (part->column + part->columns) * channels->depth};
    int64_t first = part->matrix * channels->depth;
    return (range){first + depth.begin, first + depth.end};
}

bool weights_are_packed(const drupe_md *weights, int lanes) {
    return weights->block_count == 1 && weights->blocks[0].axis == COLUMN_AXIS &&
           weights->blocks[0].size == lanes;
}

drupe_md packed_weights(const channel_plan *channels, const conv_axis *axes, int64_t depth) {
    drupe_md md = {.kind = MD_STRIDED, .ndims = WEIGHTS_AXES, .block_count = 1};
    md.blocks[0].axis = COLUMN_AXIS;
    md.blocks[0].size = md.strides[DEPTH_AXIS] = channels->lanes;
    int64_t stride = channels->lanes * depth;
    for (int j = LAST_AXIS; j >= 0; j--) {
        md.strides[TAP_AXIS + j] = stride;
        stride *= axes[j].taps;
    }
    md.strides[COLUMN_AXIS] = stride * channels->layers;
    md.strides[OUTER_AXIS] = channels->lanewise ? stride : stride * channels->vectors;
    return md;
}

void copy_panel(const conv_view *view, const void *weights, const panel *part, range depth,
                const drupe_md *packed, void *to) {
    int64_t origin[WEIGHTS_AXES] = {part->matrix, part->column, depth.begin};
    int64_t extent[WEIGHTS_AXES] = {view->channels.layers, part->columns, depth.end - depth.begin};
    for (int j = 0; j < PIXEL_AXES; j++) extent[TAP_AXIS + j] = view->axes[j].taps;
    copy_box(view->backend, extent, &view->weights, weights, origin, packed, to, NULL);
}

/* Addressing */

bool find_addressing(const drupe_md *md, addressing *found) {
    int64_t size = dtype_size(md->dtype);
    *found = (addressing){.channel = size, .block = UNBLOCKED};
    for (int j = 0; j < PIXEL_AXES; j++) found->pixel[j] = md->strides[tensor_axis(j)] * size;
    if (md->block_count == 0) {
        if (md->dims[CHANNEL_AXIS] > 1) found->channel = md->strides[CHANNEL_AXIS] * size;
        return true;
    }
    if (md->blocks[0].size < md->dims[CHANNEL_AXIS]) found->block = md->blocks[0].size;
    found->block_stride = md->strides[CHANNEL_AXIS] * size;
    return md->block_count == 1 && md->blocks[0].axis == CHANNEL_AXIS;
}

bool holds_vectors(const addressing *at, const channel_plan *channels) {
    if (at->block == UNBLOCKED) return at->channel == ELEMENT;
    return at->block % channels->lanes == 0 &&
           (channels->matrices == 1 || channels->columns % channels->lanes == 0);
}

int64_t vector_stride(const addressing *at, int lanes) {
    return at->block == lanes ? at->block_stride : lanes * at->channel;
}

int64_t vectors_in_step(const addressing *at, int lanes, int64_t channel) {
    if (at->block == UNBLOCKED || at->block == lanes) return UNBLOCKED;
    return (at->block - channel % at->block) / lanes;
}
