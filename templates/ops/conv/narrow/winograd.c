/* Winograd's F(2x2, 3x3) for bytes that are widened anyway. Its sums fit 16 bits, so it is exact,
 * with 16 products for 36. The weights keep their layout, and are transformed a panel at a time. */

#include "ops/conv/narrow/narrow.h"

enum { POINTS = 16, ROW_AXIS = LAST_AXIS - 1 };

static int64_t count_tiles(const int64_t *size) {
    return size[0] * size[1] * div_up(size[ROW_AXIS], 2) * div_up(size[LAST_AXIS], 2);
}

static bool fits_squares(const conv_view *view) {
    enum { MOST_DEPTH = INT32_MAX / (4 * 9 * 255 * 128) }; /* the sums come out 4 times too large */
    const channel_plan *channels = &view->channels;
    return view->weights.dtype == DRUPE_I8 && kernel_taps(view->axes) == 9 &&
           channels->matrices == 1 && channels->depth >= 16 && channels->depth <= MOST_DEPTH &&
           channels->columns >= 8;
}

static bool squares_pay(const sweep_plan *plan) {
    if (dense_kind(&plan->view).b != CONVERT_I16) return false;
    int64_t size[PIXEL_AXES];
    double products = 1; /* of the direct algorithm, which skips the padding */
    for (int j = 0; j < PIXEL_AXES; j++) {
        const conv_axis *axis = &plan->view.axes[j];
        bool is_dense =
            axis->taps == 3 && axis->stride == 1 && axis->dilation == 1 && !axis->transposed;
        if (j < ROW_AXIS ? !axis_is_pointwise(axis) : !is_dense) return false;
        size[j] = axis->out;
        products *= min64(axis->taps * axis->out, axis->taps * axis->in - (axis->taps - 1));
    }
    return POINTS * (count_tiles(size) + 3.0) < 0.9 * products; /* the weights cost three tiles */
}

static bool plan_squares(sweep_plan *plan) {
    enum { FEWEST_TILES = 18, MOST_TILES = 96 };
    if (!squares_pay(plan)) return false;
    conv_view *view = &plan->view;
    channel_plan *channels = &view->channels;
    const target *cpu = plan->view.cpu;
    int64_t vector = channels->lanes * ELEMENT;
    channels->kind = dense_kind(view);
    plan->products = POINTS / 4, plan->steps = div_up(channels->depth, 2);
    plan->packs_weights = !weights_lie_packed(plan);
    plan->in_squares = plan->narrow.widens = true;
    for (int j = ROW_AXIS; j <= LAST_AXIS; j++) stage_padding(plan, j), view->axes[j].in++;
    plan->narrow.matrix_bytes = round_up(plan->steps * ELEMENT, vector);
    route_src(plan, true, plan->narrow.matrix_bytes);
    plan->blocking.vectors = choose_panel(&channels->kind, FEWEST_TILES);
    plan->weights_stay = POINTS * plan->steps * vector * channels->vectors <= cpu->budget.box;
    plan->blocking.channels =
        plan->weights_stay
            ? plan->steps
            : even_piece(plan->steps, cpu->budget.panel / (POINTS * vector * channels->lanes / 4));

    int64_t room = plan->weights_stay ? cpu->budget.panel : max64(cpu->budget.box, cpu->nearby / 4);
    int64_t tiles = clamp64(room / (POINTS * (plan->src.pixel_bytes + slab_bytes(plan))),
                            FEWEST_TILES, MOST_TILES);
    int64_t height = view->axes[ROW_AXIS].out, width = view->axes[LAST_AXIS].out;
    int64_t across = div_up(width, 2), down = max64(tiles / across, 1),
            images = down / div_up(height, 2);
    plan->blocking.pixels = width * (images ? images * height : 2 * down);
    plan->box = largest_box(view->axes, plan->blocking.pixels);
    plan->box.size[ROW_AXIS] = round_up(plan->box.size[ROW_AXIS], 2);
    plan->box.size[LAST_AXIS] = 2 * even_piece(across, tiles);
    plan->box.pixels = 4 * count_tiles(plan->box.size);
    plan->narrow.keeps_weights = plan->weights_stay;
    complete_narrow(plan, "winograd16");
    return true;
}

static void explain(const sweep_plan *plan, int64_t kept_vectors, text *out) {
    (void)kept_vectors;
    explain_narrow(plan, "winograd", out);
    text_add(out,
             "kernels: winograd16 and i16_gemm, on up to %" PRId64
             " tiles of 2x2; the results are exact\n"
             "weights: %stransformed a panel at a time\n",
             plan->box.pixels / 4, plan->packs_weights ? "packed and " : "");
    results_explain(plan, out);
}

/* Points that were a multiple of a page apart would crowd into one set of the cache. */
static int64_t point_stride(int64_t bytes) { return round_up(bytes, 2 * CACHE_LINE) + CACHE_LINE; }

static int64_t weights_point(const sweep_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    return point_stride((plan->narrow.keeps_weights ? channels->vectors : plan->blocking.vectors) *
                        tap_bytes(plan));
}

static void open_squares(sweeper *s, scratch_area *scratch) {
    const sweep_plan *plan = s->plan;
    int64_t tiles = plan->box.pixels / 4;
    open_narrow(s, scratch, plan->view.channels.depth);
    if (plan->packs_weights)
        s->narrow.unwidened =
            area_take(scratch, plan->blocking.vectors * plan->narrow.taps, tap_bytes(plan) / 2);
    s->pack = area_take(scratch, POINTS, weights_point(plan));
    s->narrow.input_points =
        area_take(scratch, POINTS, point_stride(tiles * plan->src.pixel_bytes));
    s->narrow.outputs = s->stage; /* the nest sees the points as the sums */
    s->stage = area_take(scratch, POINTS, point_stride(tiles * slab_bytes(plan)));
    s->narrow.corners = area_take(scratch, 4 * tiles, sizeof(int64_t));
    s->narrow.a_rows = area_take(scratch, tiles, sizeof(int64_t));
    s->narrow.c_rows = area_take(scratch, tiles, sizeof(int64_t));
    for (int64_t t = 0; s->narrow.a_rows && t < tiles; t++)
        s->narrow.a_rows[t] = t * plan->src.pixel_bytes, s->narrow.c_rows[t] = t * slab_bytes(plan);
}

static void transform_inputs(sweeper *s, const pixel_box *box) {
    const sweep_plan *plan = s->plan;
    int64_t tiles = count_tiles(box->size);
    pixel_box whole_tiles = *box;
    for (int j = ROW_AXIS; j <= LAST_AXIS; j++) whole_tiles.size[j] = round_up(box->size[j], 2);
    input_enter(&s->src, &whole_tiles);
    stage_inputs(s, 0, 1, plan->view.channels.depth, false);
    lattice corners = {0};
    for (int j = 0; j < PIXEL_AXES; j++) {
        int64_t side = j < ROW_AXIS ? 1 : 2;
        corners.count[j] = div_up(box->size[j], side), corners.step[j] = side * s->src.per_in[j];
    }
    list_points(&corners, 0, s->narrow.corners, 1);
    plan->view.backend->winograd16[WINOGRAD16_INPUT](&(winograd16_args){
        s->narrow.input_points, s->src.stage, s->narrow.corners, tiles,
        plan->src.pixel_bytes / step_bytes(plan), point_stride(tiles * plan->src.pixel_bytes),
        plan->src.pixel_bytes, s->src.per_in[ROW_AXIS], s->src.per_in[LAST_AXIS]});
}

/* Where each tile's four sums go. Those past an odd edge go to the row after the box's last. */
static void list_outputs(sweeper *s, const pixel_box *box) {
    int64_t height = box->size[ROW_AXIS], width = box->size[LAST_AXIS], *offset = s->narrow.corners;
    for (int64_t image = 0; image < box->pixels; image += height * width)
        for (int64_t y = 0; y < height; y += 2)
            for (int64_t x = 0; x < width; x += 2)
                for (int p = 0; p < 4; p++) {
                    bool exists = y + p / 2 < height && x + p % 2 < width;
                    int64_t pixel = exists ? image + (y + p / 2) * width + x + p % 2 : box->pixels;
                    *offset++ = pixel * slab_bytes(s->plan);
                }
}

static const char *transform_weights(sweeper *s, const panel *part, range steps) {
    const sweep_plan *plan = s->plan;
    char *points = s->pack;
    if (plan->narrow.keeps_weights) points += part->first_vector * tap_bytes(plan);
    if (is_prepared(s, part->first_vector)) return points;
    int64_t tap, offsets[SLAB_VECTORS];
    const char *taps = packed_panel(s, part, steps, &tap);
    for (int v = 0; v < part->vectors; v++) offsets[v] = v * plan->narrow.taps * tap;
    plan->view.backend->winograd16[WINOGRAD16_WEIGHTS](
        &(winograd16_args){points, (void *)taps, offsets, part->vectors, steps.end - steps.begin,
                           weights_point(plan), tap_bytes(plan), 3 * tap, tap});
    return points;
}

static void multiply_points(sweeper *s, const panel *part, const chunk *reduced, char *c) {
    const sweep_plan *plan = s->plan;
    const channel_plan *channels = &plan->view.channels;
    int64_t tiles = count_tiles(s->box.size);
    range steps = reduced->depth;
    const char *weights = transform_weights(s, part, steps);
    for (int p = 0; p < POINTS; p++) {
        char *sums = c + p * point_stride(tiles * slab_bytes(plan));
        const char *inputs =
            s->narrow.input_points + p * point_stride(tiles * plan->src.pixel_bytes);
        gemm_multiply(
            &channels->kind,
            &(gemm_product){
                tiles, part->vectors * channels->lanes, steps.end - steps.begin,
                .a = {inputs + steps.begin * ELEMENT, s->narrow.a_rows, .step = ELEMENT},
                .b = {weights + p * weights_point(plan), step_bytes(plan), tap_bytes(plan)},
                .c = {sums, s->narrow.c_rows, .vector = step_bytes(plan)},
                .ends.addend = steps.begin ? sums : NULL, .ahead = &s->ahead});
    }
}

static void transform_outputs(sweeper *s, const panel *slab) {
    const sweep_plan *plan = s->plan;
    int64_t tiles = count_tiles(s->box.size);
    plan->view.backend->winograd16[WINOGRAD16_OUTPUT](
        &(winograd16_args){s->stage, s->narrow.outputs, s->narrow.corners, tiles, slab->vectors,
                           point_stride(tiles * slab_bytes(plan)), .item = slab_bytes(plan)});
    /* Only whole rows of dst follow one another. */
    pixel_box rows = s->box;
    if (rows.size[LAST_AXIS] < plan->view.axes[LAST_AXIS].out)
        rows.size[ROW_AXIS] = 1, rows.pixels = rows.size[LAST_AXIS];
    for (int64_t done = 0; done < s->box.pixels; done += rows.pixels, rows.begin[ROW_AXIS]++)
        finish_slab(s, &rows, slab, s->narrow.outputs + done * slab_bytes(plan));
}

/* A box has whole rows. Long ones are taken a part at a time. */
static void sweep_squares(sweeper *s, range vectors) {
    pixel_box *box = &s->box;
    int64_t width = box->size[LAST_AXIS], rows = box->pixels / width;
    for (; box->begin[LAST_AXIS] < width; box->begin[LAST_AXIS] += box->size[LAST_AXIS]) {
        box->size[LAST_AXIS] = min64(s->plan->box.size[LAST_AXIS], width - box->begin[LAST_AXIS]);
        box->pixels = rows * box->size[LAST_AXIS];
        transform_inputs(s, box);
        list_outputs(s, box);
        sweep_slabs(s, vectors);
        s->kept.end = vectors.end;
    }
}

const sweep_algorithm NARROW_BY_SQUARES = {
    DRUPE_ALLOW_NARROW_WINOGRAD, fits_squares,  plan_squares,    EXPLAINER(explain),
    .open = open_squares,        sweep_squares, multiply_points, transform_outputs};
