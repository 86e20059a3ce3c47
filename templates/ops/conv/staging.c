#include "ops/conv/staging.h"

#include "tensor/copy.h"

staged_pixel stage_channels(int64_t channels, int64_t group) {
    int64_t pitch = div_up(channels, group);
    if (pitch > LINE / 2) pitch = round_up(pitch, LINE);
    /* Pixels a large power of two apart would crowd into a few cache sets. */
    if (pitch % (8 * LINE) == 0) pitch += LINE;
    return (staged_pixel){group, pitch, 0};
}

addressing staged_addressing(staged_pixel pixel, const int64_t *size) {
    addressing at = {.channel = ELEMENT, .block = UNBLOCKED};
    int64_t stride = pixel.group * pixel.pitch * ELEMENT;
    for (int j = LAST_AXIS; j >= 0; j--) {
        at.pixel[j] = stride;
        stride *= size[j];
    }
    return at;
}

/* Makes the channel axis one of groups, and adds a last axis for the channels of a group. */
static bool split_channels(drupe_md *md, int64_t group) {
    md->ndims = ACTIVATION_AXES + 1;
    if (md->block_count == 0) {
        md->strides[ACTIVATION_AXES] = md->strides[CHANNEL_AXIS];
        md->strides[CHANNEL_AXIS] *= group;
        return true;
    }
    if (md->block_count > 1 || md->blocks[0].axis != CHANNEL_AXIS || md->blocks[0].size % group)
        return false;
    md->strides[ACTIVATION_AXES] = 0;
    md->blocks[0].size /= group;
    md->blocks[1].axis = ACTIVATION_AXES;
    md->blocks[1].size = group;
    md->block_count = 2;
    return true;
}

static void copy_toward(const backend *kernels, stage_direction direction, const int64_t *extent,
                        const drupe_md *view, void *tensor, const int64_t *origin,
                        const drupe_md *staged, void *stage) {
    if (direction == INTO_STAGE)
        copy_box(kernels, extent, view, tensor, origin, staged, stage, NULL);
    else copy_box(kernels, extent, staged, stage, NULL, view, tensor, origin);
}

void stage_copy(const backend *kernels, stage_direction direction, const drupe_md *view,
                void *tensor, const pixel_box *box, range channels, staged_pixel pixel,
                const int64_t *stage_strides, void *stage) {
    drupe_md staged; /* copy_box reads no other member */
    staged.ndims = ACTIVATION_AXES, staged.dtype = view->dtype;
    staged.block_count = 0;
    int64_t origin[ACTIVATION_AXES + 1] = {0}, extent[ACTIVATION_AXES + 1];
    for (int j = 0; j < PIXEL_AXES; j++) {
        origin[tensor_axis(j)] = box->begin[j];
        extent[tensor_axis(j)] = box->size[j];
        staged.strides[tensor_axis(j)] = stage_strides[j] / ELEMENT;
    }
    origin[CHANNEL_AXIS] = channels.begin / pixel.group;
    extent[CHANNEL_AXIS] = (channels.end - channels.begin) / pixel.group;
    staged.strides[CHANNEL_AXIS] = 1;
    if (pixel.block_stride) {
        staged.strides[CHANNEL_AXIS] = pixel.block_stride;
        staged.block_count = 1;
        staged.blocks[0].axis = CHANNEL_AXIS;
        staged.blocks[0].size = pixel.pitch;
    }
    if (pixel.group == 1) {
        copy_toward(kernels, direction, extent, view, tensor, origin, &staged, stage);
        return;
    }

    drupe_md split = *view;
    if (split_channels(&split, pixel.group)) {
        staged.ndims = split.ndims;
        staged.strides[ACTIVATION_AXES] = pixel.pitch;
        extent[ACTIVATION_AXES] = pixel.group;
        copy_toward(kernels, direction, extent, &split, tensor, origin, &staged, stage);
        return;
    }
    /* Groups straddle the tensor's blocks, so they go one by one. */
    staged.strides[CHANNEL_AXIS] = pixel.pitch;
    extent[CHANNEL_AXIS] = pixel.group;
    for (int64_t g = 0; channels.begin + g * pixel.group < channels.end; g++) {
        origin[CHANNEL_AXIS] = channels.begin + g * pixel.group;
        copy_toward(kernels, direction, extent, view, tensor, origin, &staged, (float *)stage + g);
    }
}

int64_t fetch_box(fetch_list *list, const drupe_md *view, const char *tensor, const pixel_box *box,
                  range channels) {
    addressing at;
    if (box->pixels == 0 || channels.end == channels.begin || !find_addressing(view, &at)) return 0;
    int64_t first = channel_offset(&at, channels.begin), span = 0, pitch = 0;
    for (int j = 0; j < PIXEL_AXES; j++) {
        first += box->begin[j] * at.pixel[j];
        span += (box->size[j] - 1) * at.pixel[j];
        if (box->size[j] > 1) pitch = at.pixel[j];
    }
    if (span != (box->pixels - 1) * pitch) return 0;
    int64_t count = channels.end - channels.begin, size = dtype_size(view->dtype);
    if (at.block != UNBLOCKED)
        return fetch_later(list, tensor + first, span + pitch, div_up(count, at.block),
                           at.block_stride);
    if (at.channel == size)
        return fetch_later(list, tensor + first, count * size, box->pixels, pitch);
    return pitch == size ? fetch_later(list, tensor + first, span + pitch, count, at.channel) : 0;
}

int64_t fetch_inputs(fetch_list *list, const input *in, const pixel_box *outputs, range channels) {
    const conv_axis *axes = in->plan->axes;
    for (int j = 0; j < PIXEL_AXES; j++) /* most of what the box spans is skipped */
        if (!axes[j].transposed && axes[j].stride > axes[j].taps) return 0;
    pixel_box seen = inputs_of(axes, outputs);
    return fetch_box(list, &in->plan->view, in->tensor, &seen, channels);
}

/* Inputs */

input_plan input_in_place(const drupe_md *view, const conv_axis *axes) {
    input_plan plan = {.view = *view};
    for (int j = 0; j < PIXEL_AXES; j++) plan.axes[j] = axes[j];
    find_addressing(view, &plan.at);
    return plan;
}

input_plan input_staged(const backend *kernels, const drupe_md *view, const conv_axis *axes,
                        const pixel_box *box, int64_t channels, int64_t group) {
    input_plan plan = input_in_place(view, axes);
    bool can_skip = find_addressing(view, &plan.at); /* a block of pixels has no one stride */
    plan.backend = kernels;
    plan.at = (addressing){.channel = ELEMENT, .block = UNBLOCKED};
    plan.staged = true;
    plan.pixel = stage_channels(max64(channels, 1), group);
    plan.stage_elements = plan.pixel.group * plan.pixel.pitch;
    plan.pixel_bytes = plan.stage_elements * ELEMENT;
    for (int j = 0; j < PIXEL_AXES; j++) {
        int64_t span = axis_span(&axes[j], box->size[j]), each = axes[j].taps * box->size[j];
        plan.unfolded[j] = can_skip && each < span;
        plan.stage_elements *= plan.unfolded[j] ? each : span;
    }
    return plan;
}

void input_block_channels(input_plan *plan, int64_t block) {
    int64_t pixels = plan->stage_elements / plan->pixel.pitch;
    int64_t stride = round_up(pixels * block, LINE) + LINE;
    plan->stage_elements = div_up(plan->pixel.pitch, block) * stride;
    plan->pixel = (staged_pixel){1, block, stride};
    plan->pixel_bytes = block * ELEMENT;
    plan->at.block = block;
    plan->at.block_stride = stride * ELEMENT;
}

void input_open(input *in, const input_plan *plan, scratch_area *scratch) {
    in->plan = plan;
    if (!plan->staged) {
        for (int j = 0; j < PIXEL_AXES; j++) in->per_in[j] = plan->at.pixel[j];
        return;
    }
    pixel_box any = {0};
    in->room = area_take(scratch, most_segments(plan->axes, &any, CUT_BY_TAP), sizeof(segment));
    in->stage = area_take(scratch, plan->stage_elements, ELEMENT);
}

void input_enter(input *in, const pixel_box *box) {
    const input_plan *plan = in->plan;
    if (!plan->staged) return;
    in->box = *box;
    in->held = (range){0, 0};
    in->window = inputs_of(plan->axes, box);
    in->origin = 0;
    for (int64_t j = LAST_AXIS, stride = plan->pixel_bytes; j >= 0; j--) {
        in->per_in[j] = plan->unfolded[j] ? 0 : stride;
        in->per_out[j] = plan->unfolded[j] ? stride : 0;
        in->per_tap[j] = in->per_out[j] * box->size[j];
        in->origin -= in->per_in[j] * in->window.begin[j] + in->per_out[j] * box->begin[j];
        stride *= plan->unfolded[j] ? plan->axes[j].taps * box->size[j] : in->window.size[j];
    }
}

/* One copy for each tap of the unfolded axes; the other axes go as one segment, the window. */
static void stage_window(input *in, range channels) {
    const input_plan *plan = in->plan;
    box_cut cut = cut_box(plan->axes, &in->box, CUT_BY_TAP, in->room);
    segment windows[PIXEL_AXES];
    cut.pieces = 1;
    for (int j = 0; j < PIXEL_AXES; j++) {
        windows[j] =
            (segment){.outs = in->window.size[j], .in = in->window.begin[j], .in_per_out = 1};
        if (!plan->unfolded[j]) cut.segments[j] = &windows[j], cut.counts[j] = 1;
        cut.pieces *= cut.counts[j];
    }
    drupe_md view = plan->view;
    for (int64_t p = 0; p < cut.pieces; p++) {
        piece part = piece_at(&cut, p);
        lattice staged = input_pixels(in, &part);
        pixel_box box = in->window;
        const char *tensor = in->tensor;
        for (int j = 0; j < PIXEL_AXES; j++) {
            if (!plan->unfolded[j]) continue;
            int64_t stride = plan->view.strides[tensor_axis(j)];
            tensor += part.along[j]->in * stride * ELEMENT;
            view.strides[tensor_axis(j)] = stride * part.along[j]->in_per_out;
            box.begin[j] = 0;
            box.size[j] = part.along[j]->outs;
        }
        stage_copy(plan->backend, INTO_STAGE, &view, (void *)tensor, &box, channels, plan->pixel,
                   staged.step, in->stage + staged.first);
    }
}

const char *input_fetch(input *in, range channels) {
    if (!in->plan->staged) return in->tensor + channel_offset(&in->plan->at, channels.begin);
    if (channels.begin != in->held.begin || channels.end != in->held.end) {
        if (in->window.pixels) stage_window(in, channels);
        in->held = channels;
    }
    return in->stage;
}

/* Lattices */

lattice input_pixels(const input *in, const piece *part) {
    lattice points = {.first = in->origin};
    for (int j = 0; j < PIXEL_AXES; j++) {
        const segment *s = part->along[j];
        points.first += s->out * in->per_out[j] + s->tap * in->per_tap[j] + s->in * in->per_in[j];
        points.count[j] = s->outs;
        points.step[j] = s->out_step * in->per_out[j] + s->in_per_out * in->per_in[j];
    }
    return points;
}

lattice input_taps(const input *in, const piece *part) {
    lattice points = {0};
    for (int j = 0; j < PIXEL_AXES; j++) {
        const segment *s = part->along[j];
        points.count[j] = s->taps;
        points.step[j] = s->tap_step * in->per_tap[j] + s->in_per_tap * in->per_in[j];
    }
    return points;
}

lattice output_lattice(const piece *part, const int64_t *strides, const int64_t *corner) {
    lattice points = {0};
    for (int j = 0; j < PIXEL_AXES; j++) {
        points.first += (part->along[j]->out - (corner ? corner[j] : 0)) * strides[j];
        points.count[j] = part->along[j]->outs;
        points.step[j] = part->along[j]->out_step * strides[j];
    }
    return points;
}

lattice weights_lattice(const piece *part, const drupe_md *weights) {
    lattice points = {0};
    for (int j = 0; j < PIXEL_AXES; j++) {
        int64_t stride = weights->strides[TAP_AXIS + j] * ELEMENT;
        points.first += part->along[j]->tap * stride;
        points.count[j] = part->along[j]->taps;
        points.step[j] = part->along[j]->tap_step * stride;
    }
    return points;
}
