#include "ops/conv/training/tiles.h"

#include <string.h>

#include "ops/conv/winograd/winograd.h"

tile_room tile_room_open(const winograd_plan *plan, int64_t tiles, int64_t channels,
                         scratch_area *scratch) {
    tile_room room = {.plan = plan,
                      .box_tiles = min64(plan->box_tiles, tiles),
                      .pixel = stage_channels(round_up(channels, plan->shape.channels.lanes), 1)};
    int64_t bytes = room.pixel.pitch * ELEMENT;
    room.zeros = area_take(scratch, 1, bytes);
    room.discard = area_take(scratch, 1, bytes);
    if (room.zeros) memset(room.zeros, 0, bytes);
    if (plan->src.staged || plan->dst.staged)
        room.stage = area_take(scratch, room.box_tiles * POINTS, bytes);
    if (epilogue_has_steps(&plan->epilogue))
        room.post_scratch = area_take(scratch, POST_SCRATCH_BYTES, 1);
    return room;
}

static const winograd_tensor *tensor_of(const tile_walk *walk) {
    return walk->access == READ_INPUTS ? &walk->room->plan->src : &walk->room->plan->dst;
}

static void copy_window(const tile_walk *walk, stage_direction direction) {
    const window *view = &walk->view;
    stage_copy(walk->room->plan->shape.backend, direction, &tensor_of(walk)->view, walk->tensor,
               &view->box, walk->channels, walk->room->pixel, view->at.pixel, view->first);
}

static void enter_box(tile_walk *walk) {
    const tile_room *room = walk->room;
    const winograd_plan *plan = room->plan;
    const winograd_tensor *tensor = tensor_of(walk);
    walk->box = first_box(plan->shape.places, walk->tiles, room->box_tiles);
    walk->tiles.begin += walk->box.pixels;
    walk->at = (place){0};
    pixel_box box = pixels_of(plan, &walk->box, walk->access == READ_INPUTS);
    if (!tensor->staged) {
        char *first = (char *)walk->tensor + walk->channels.begin * ELEMENT;
        for (int j = 0; j < PIXEL_AXES; j++) first += box.begin[j] * tensor->at.pixel[j];
        walk->view = (window){box, tensor->at, first};
        return;
    }
    walk->view = (window){box, staged_addressing(room->pixel, box.size), room->stage};
    if (walk->access == WRITE_OUTPUTS || box.pixels == 0) return;
    copy_window(walk, INTO_STAGE);
    int64_t channels = walk->channels.end - walk->channels.begin;
    int64_t missing = round_up(channels, plan->shape.channels.lanes) - channels;
    for (int64_t i = 0; missing && i < box.pixels; i++)
        memset(room->stage + (i * room->pixel.pitch + channels) * ELEMENT, 0, missing * ELEMENT);
}

static void leave_box(const tile_walk *walk) {
    const tile_room *room = walk->room;
    if (walk->access != WRITE_OUTPUTS || !room->plan->dst.staged) return;
    epilogue_apply(&room->plan->epilogue, room->plan->shape.backend, &walk->view.box,
                   walk->channels, room->stage, room->pixel.pitch, room->data, room->post_scratch);
    copy_window(walk, OUT_OF_STAGE);
}

/* Where the tile starts along an axis of its window: before that, in the padding. */
static int64_t start_of(const tile_walk *walk, int axis, int64_t place_in_box) {
    const winograd_plan *plan = walk->room->plan;
    int64_t pad = walk->access == READ_INPUTS ? plan->axes[axis].pad : 0;
    return (walk->box.begin[axis] + place_in_box) * TILE - pad - walk->view.box.begin[axis];
}

bool next_tile(tile_walk *walk) {
    if (walk->box.pixels) walk->at = next_place(walk->at, &walk->box);
    if (walk->at.image == walk->box.size[0]) {
        if (walk->box.pixels) leave_box(walk);
        if (walk->tiles.begin == walk->tiles.end) return false;
        enter_box(walk);
    }
    const tile_room *room = walk->room;
    place first = {walk->at.image, start_of(walk, HEIGHT_AXIS, walk->at.y),
                   start_of(walk, WIDTH_AXIS, walk->at.x)};
    list_square(&walk->view, first, walk->access == READ_INPUTS ? SPAN : TILE,
                walk->access == WRITE_OUTPUTS ? room->discard : room->zeros, walk->pixels);
    return true;
}

double needed_points(const winograd_plan *plan) {
    double points = 1;
    for (int j = HEIGHT_AXIS; j < PIXEL_AXES; j++)
        points *= SPAN - (plan->axes[j].out % TILE != 0) / (double)plan->shape.places[j].out;
    return points;
}

bool suits_training(const conv_problem *problem) {
    enum { FEW_CHANNELS = 8 }; /* for which the direct algorithm has kernels of its own */
    return problem->allowed & DRUPE_ALLOW_TRAINING && !(problem->allowed & DRUPE_ALLOW_INT16) &&
           !problem->transposed && problem->src.dtype == DRUPE_F32 &&
           problem->weights.dtype == DRUPE_F32 && !obstacle_to_squares(problem) &&
           !conv_is_lanewise(problem) && md_element_count(&problem->src) &&
           min64(problem->ic, problem->oc) > FEW_CHANNELS;
}

drupe_status keep_if_faster(const void **kept, const void *plan, size_t bytes, double cycles,
                            const conv_problem *problem, drupe_primitive *owner) {
    /* The direct algorithm's thin tiles wait for their loads. */
    double slowness = 1 + 0.3 / (double)div_up(problem->oc, problem->kernels->lanes);
    if (cycles >= slowness * direct_cycles(problem, problem->kernels)) return DRUPE_OK;
    void *copy = primitive_take(owner, bytes);
    if (!copy) return fail(DRUPE_OUT_OF_MEMORY, "could not allocate a plan");
    *kept = memcpy(copy, plan, bytes);
    strcat(owner->impl, ":winograd4x4");
    return DRUPE_OK;
}
