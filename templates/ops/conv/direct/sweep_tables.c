/* A sweeper's scratch, and the tables of offsets that it makes once for each box. */
#include <string.h>

#include "ops/conv/depthwise/strips.h"
#include "ops/conv/direct/algorithm.h"

staged_pixel dst_stage_pixel(const sweep_plan *plan, int64_t group) {
    const channel_plan *channels = &plan->view.channels;
    if (plan->route == DST_FROM_SUMS)
        return (staged_pixel){1, plan->slab_vectors * channels->lanes, 0};
    int64_t columns = min64(plan->slab_vectors * channels->lanes, channels->columns);
    return stage_channels(columns * channels->layers, group);
}

/* The most runs of neighbouring channels in a chunk of the depth. */
static int64_t most_runs(const sweep_plan *plan) {
    return max64(plan->blocking.channels / plan->run, 1);
}

static void take_tables(sweeper *s, scratch_area *from) {
    const sweep_plan *plan = s->plan;
    const conv_axis *axes = plan->view.axes;
    pixel_box cut = plan->box;
    if (plan->in_phases) cut.size[LAST_AXIS] = 1; /* rows are cut into phases, not at their edges */
    int64_t pieces = most_pieces(axes, &cut, plan->cut), rows = plan->box.pixels;
    if (plan->cut == CUT_BY_TAP) rows *= kernel_taps(axes) + 2, pieces += 2;
    if (plan->in_phases) pieces *= row_phases(&axes[LAST_AXIS]);
    s->segments = area_take(from, most_segments(axes, &plan->box, plan->cut), sizeof(segment));
    s->pieces = area_take(from, pieces, sizeof(piece_tables));
    s->a_rows = area_take(from, rows, sizeof(int64_t));
    s->c_rows = area_take(from, rows, sizeof(int64_t));
    s->batch = area_take(from, pieces * most_runs(plan),
                         (plan->cut == CUT_BY_TAP ? 1 : kernel_taps(axes)) * 2 * sizeof(int64_t));
}

void sweep_open(sweeper *s, const sweep_plan *plan, int64_t kept_vectors, void *const *data,
                scratch_area *scratch) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    int64_t pixels = plan->box.pixels;
    memset(s, 0, sizeof *s); /* an initialiser would be built aside, and copied */
    s->plan = plan, s->data = data;
    s->packed = view->weights;
    s->kept_vectors = kept_vectors;
    input_open(&s->src, &plan->src, scratch);
    if (!plan->in_squares) take_tables(s, scratch);
    if (plan->packs_weights && plan->route != DST_FROM_SUMS) {
        s->packed = packed_weights(channels, view->axes,
                                   kept_vectors ? channels->depth : plan->blocking.channels);
        s->pack = area_take(scratch, kept_vectors ? kept_vectors : plan->blocking.vectors,
                            s->packed.strides[COLUMN_AXIS] * ELEMENT);
    }
    if (plan->route != DST_IN_PLACE)
        s->stage = area_take(scratch, pixels, dst_stage_pixel(plan, 1).pitch * ELEMENT);
    if (is_regrouped(channels))
        s->regrouped = area_take(scratch, pixels * channels->layers,
                                 dst_stage_pixel(plan, channels->layers).pitch * ELEMENT);
    if (epilogue_has_steps(&plan->epilogue))
        s->post_scratch = area_take(scratch, POST_SCRATCH_BYTES, 1);
    if (plan->algorithm->open) plan->algorithm->open(s, scratch);
}

int64_t sweep_scratch(const sweep_plan *plan, int64_t kept_vectors) {
    if (plan->scratch && !kept_vectors) return plan->scratch;
    sweeper unused;
    scratch_area counter = {0};
    sweep_open(&unused, plan, kept_vectors, NULL, &counter);
    return counter.used;
}

static int64_t *list_batch(const sweeper *s, const piece *part, piece_tables *tables,
                           int64_t *pairs) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    lattice a = input_taps(&s->src, part), b = weights_lattice(part, &s->packed);
    tables->a_k = (channels->lanewise ? plan->src.pixel.pitch : 1) * ELEMENT;
    tables->b_k = s->packed.strides[DEPTH_AXIS] * ELEMENT;
    /* With one channel, taps are the steps. Kernels whose steps have several terms ignore a_k. */
    if (plan->steps == 1 && channels->kind.k_pack == 1)
        tables->a_k = a.step[LAST_AXIS], tables->b_k = b.step[LAST_AXIS];

    tables->joined_taps = 1;
    if (part->taps && plan->blocking.channels == plan->steps && plan->run == UNBLOCKED &&
        a.step[LAST_AXIS] == plan->steps * tables->a_k &&
        b.step[LAST_AXIS] == plan->steps * tables->b_k) {
        tables->joined_taps = a.count[LAST_AXIS];
        a.count[LAST_AXIS] = b.count[LAST_AXIS] = 1;
    }
    tables->batch = pairs;
    for (int64_t run = 0; run < most_runs(plan); run++) {
        if (run) a.first += plan->src.at.block_stride, b.first += plan->run * tables->b_k;
        list_points(&a, 0, pairs, 2);
        tables->taps = list_points(&b, 0, pairs + 1, 2);
        pairs += 2 * tables->taps;
    }
    return pairs;
}

static piece without_taps(const pixel_box *box, segment room[PIXEL_AXES]) {
    piece all = {.pixels = box->pixels};
    for (int j = 0; j < PIXEL_AXES; j++) {
        room[j] = (segment){.outs = box->size[j], .out = box->begin[j], .out_step = 1};
        all.along[j] = &room[j];
    }
    return all;
}

static void list_pieces(sweeper *s, const pixel_box *box) {
    const sweep_plan *plan = s->plan;
    bool staged = plan->route != DST_IN_PLACE;
    box_cut cut = cut_box(plan->view.axes, box, plan->cut, s->segments);
    segment phases[MOST_PHASES];
    if (plan->in_phases) cut_into_rows(&cut, &plan->view.axes[LAST_AXIS], box, phases);

    int64_t row = 0, *pairs = s->batch;
    bool by_tap = plan->cut == CUT_BY_TAP;
    int64_t count = cut.pieces + 2 * by_tap;
    segment whole[PIXEL_AXES];
    for (int64_t p = 0; p < count; p++) {
        piece_tables *tables = &s->pieces[p];
        tables->role = !by_tap          ? WHOLE_SUMS
                       : p == 0         ? OPENS_SUMS
                       : p == count - 1 ? CLOSES_SUMS
                                        : ADDS_TO_SUMS;
        piece part = by_tap && tables->role != ADDS_TO_SUMS ? without_taps(box, whole)
                                                            : piece_at(&cut, p - by_tap);
        lattice a = input_pixels(&s->src, &part);
        lattice c = output_lattice(&part, s->c.pixel, staged ? box->begin : NULL);
        /* Most boxes are like the one before, whose rows then serve again. */
        if (p >= s->piece_count || tables->a_rows != s->a_rows + row ||
            !same_shape(&a, &tables->a) || !same_shape(&c, &tables->c)) {
            list_points(&a, -a.first, s->a_rows + row, 1);
            list_points(&c, -c.first, s->c_rows + row, 1);
        }
        if (plan->in_phases) tables->phase = strip_phase(plan->view.axes, box, &part);
        tables->a = a;
        tables->c = c;
        tables->a_rows = s->a_rows + row;
        tables->c_rows = s->c_rows + row;
        row += tables->pixels = part.pixels;
        pairs = list_batch(s, &part, tables, pairs);
    }
    s->piece_count = count;
}

void enter_box(sweeper *s, const pixel_box *box) {
    const sweep_plan *plan = s->plan;
    s->box = *box;
    if (plan->in_squares) return;
    input_enter(&s->src, box);
    s->paired_depth = (range){0, 0};
    s->c = plan->route != DST_IN_PLACE
               ? staged_addressing(dst_stage_pixel(plan, plan->view.channels.layers), box->size)
               : plan->dst;
    bool listed = plan->pieces && box->pixels == plan->box.pixels;
    if (!listed) list_pieces(s, box);
    s->work = listed ? plan->pieces : s->pieces;
    s->work_end = s->work + (listed ? plan->piece_count : s->piece_count);
}

void keep_tables(sweep_plan *plan) {
    enum { FEW_BYTES = 8 << 10, MOST_BYTES = 64 << 10 };
    enum { MOST_STAGED = 1 << 30 }; /* a vast stage would overflow the offsets */
    if (plan->box.pixels != output_pixels(plan->view.axes) || plan->in_squares ||
        plan->src.stage_elements > MOST_STAGED)
        return;
    sweeper s;
    scratch_area unused = {0}, counter = {0};
    sweep_open(&s, plan, 0, NULL, &unused);
    take_tables(&s, &counter);
    /* A large kernel has large tables, but its weights take more memory still. */
    int64_t most = clamp64(plan->view.weights.size / 2, FEW_BYTES, MOST_BYTES);
    char *room = counter.used <= most ? primitive_take(plan->owner, counter.used) : NULL;
    if (!room) return;
    take_tables(&s, &(scratch_area){room, 0});
    enter_box(&s, &plan->box);
    plan->pieces = s.pieces;
    plan->piece_count = s.piece_count;
}
