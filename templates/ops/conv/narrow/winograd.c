/* Winograd's F(2x2, 3x3) for bytes that are widened anyway. Its sums fit 16 bits, so it is exact,
 * with 16 products for 36. The weights keep their layout, and are transformed a panel at a time. */
#include <inttypes.h>

#include "ops/conv/narrow/worker.h"

enum { POINTS = 16, ROW_AXIS = LAST_AXIS - 1 };

static int64_t count_tiles(const int64_t *size) {
    return size[0] * size[1] * div_up(size[ROW_AXIS], 2) * div_up(size[LAST_AXIS], 2);
}

bool winograd16_fits(const conv_problem *problem) {
    enum { MOST_DEPTH = INT32_MAX / (4 * 9 * 255 * 128) }; /* the sums come out 4 times too large */
    return problem->weights.dtype == DRUPE_I8 && kernel_taps(problem->axes) == 9 &&
           problem->groups == 1 && problem->ic >= 16 && problem->ic <= MOST_DEPTH &&
           problem->oc >= 8;
}

bool winograd16_pays(const narrow_plan *plan) {
    if (plan->forms.weights != CONVERT_I16) return false;
    int64_t size[PIXEL_AXES];
    double products = 1; /* of the direct method, which skips the padding */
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

static void plan_winograd(narrow_plan *plan) {
    enum { FEWEST_TILES = 18, MOST_TILES = 96 };
    conv_view *view = &plan->view;
    channel_plan *channels = &view->channels;
    const target *cpu = plan->cpu;
    int64_t vector = channels->lanes * ELEMENT;
    channels->vectors = div_up(channels->columns, channels->lanes);
    plan->taps = 9, plan->steps = div_up(channels->depth, 2);
    plan->packs = !weights_lie_packed(plan);
    plan->widens = plan->stages_src = true;
    plan->matrix_bytes = plan->pixel_bytes = round_up(plan->steps * ELEMENT, vector);
    plan->panel_vectors = choose_panel(&channels->kind, FEWEST_TILES);
    plan->weights_stay = POINTS * plan->steps * vector * channels->vectors <= cpu->budget.box;
    plan->chunk =
        plan->weights_stay
            ? plan->steps
            : even_piece(plan->steps, cpu->budget.panel / (POINTS * vector * channels->lanes / 4));

    int64_t room = plan->weights_stay ? cpu->budget.panel : max64(cpu->budget.box, cpu->nearby / 4);
    int64_t tiles =
        clamp64(room / (POINTS * (plan->pixel_bytes + slab_bytes(plan))), FEWEST_TILES, MOST_TILES);
    int64_t height = view->axes[ROW_AXIS].out, width = view->axes[LAST_AXIS].out;
    int64_t across = div_up(width, 2), down = max64(tiles / across, 1),
            images = down / div_up(height, 2);
    plan->box_pixels = width * (images ? images * height : 2 * down);
    plan->box = largest_box(view->axes, plan->box_pixels);
    plan->box.size[ROW_AXIS] = round_up(plan->box.size[ROW_AXIS], 2);
    plan->box.size[LAST_AXIS] = 2 * even_piece(across, tiles);
    plan->box.pixels = 4 * count_tiles(plan->box.size);
    plan->granule = width * (height % 2 ? 1 : 2);
    plan->keeps_weights = plan->weights_stay;
    for (int j = ROW_AXIS; j <= LAST_AXIS; j++) stage_padding(plan, j), view->axes[j].in++;
}

static double cycles(const narrow_plan *plan) { return plan->steps * 4 * 0.6 + 6; }

static void explain(const narrow_plan *plan, text *out) {
    text_add(out,
             "kernels: winograd16 and i16_gemm, on up to %" PRId64
             " tiles of 2x2; the results are exact\n"
             "weights: %stransformed a panel at a time\n",
             plan->box.pixels / 4, plan->packs ? "packed and " : "");
}

/* Points that were a multiple of a page apart would crowd into one set of the cache. */
static int64_t point_stride(int64_t bytes) { return round_up(bytes, 2 * CACHE_LINE) + CACHE_LINE; }

static int64_t weights_point(const narrow_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    return point_stride((plan->keeps_weights ? channels->vectors : plan->panel_vectors) *
                        tap_bytes(plan));
}

static void open_winograd(narrow_worker *w, scratch_area *scratch) {
    const narrow_plan *plan = w->plan;
    int64_t tiles = plan->box.pixels / 4;
    source_open(w, scratch, plan->view.channels.depth);
    if (plan->packs)
        w->packed = area_take(scratch, plan->panel_vectors * plan->taps, tap_bytes(plan) / 2);
    w->prepared = area_take(scratch, POINTS, weights_point(plan));
    w->is_ready = area_take(scratch, plan->view.channels.vectors, sizeof(bool));
    w->input_points = area_take(scratch, POINTS, point_stride(tiles * plan->pixel_bytes));
    w->output_points = area_take(scratch, POINTS, point_stride(tiles * slab_bytes(plan)));
    w->batch = area_take(scratch, 4 * tiles, sizeof(int64_t));
    w->a_rows = area_take(scratch, tiles, sizeof(int64_t));
    w->c_rows = area_take(scratch, tiles, sizeof(int64_t));
    for (int64_t t = 0; w->a_rows && t < tiles; t++)
        w->a_rows[t] = t * plan->pixel_bytes, w->c_rows[t] = t * slab_bytes(plan);
}

static void transform_inputs(narrow_worker *w, const pixel_box *box, int64_t tiles) {
    const narrow_plan *plan = w->plan;
    pixel_box inputs = *box;
    lattice corners = {0};
    for (int j = ROW_AXIS; j <= LAST_AXIS; j++) inputs.size[j] = round_up(box->size[j], 2) + 2;
    inputs.pixels = inputs.size[0] * inputs.size[1] * inputs.size[2] * inputs.size[3];
    input_place at = stage_inputs(w, &inputs, 0, 1, plan->view.channels.depth, false);
    for (int j = 0; j < PIXEL_AXES; j++) {
        int64_t side = j < ROW_AXIS ? 1 : 2;
        corners.count[j] = div_up(box->size[j], side), corners.step[j] = side * at.step[j];
    }
    list_points(&corners, 0, w->batch, 1);
    plan->view.backend->winograd16[WINOGRAD16_INPUT](&(winograd16_args){
        w->input_points, w->stage, w->batch, tiles, plan->pixel_bytes / step_bytes(plan),
        point_stride(tiles * plan->pixel_bytes), plan->pixel_bytes, at.step[ROW_AXIS],
        at.step[LAST_AXIS]});
}

/* Where each tile's four sums go. Those past an odd edge go to the row after the box's last. */
static void list_outputs(narrow_worker *w, const pixel_box *box) {
    int64_t height = box->size[ROW_AXIS], width = box->size[LAST_AXIS], *offset = w->batch;
    for (int64_t image = 0; image < box->pixels; image += height * width)
        for (int64_t y = 0; y < height; y += 2)
            for (int64_t x = 0; x < width; x += 2)
                for (int p = 0; p < 4; p++) {
                    bool exists = y + p / 2 < height && x + p % 2 < width;
                    int64_t pixel = exists ? image + (y + p / 2) * width + x + p % 2 : box->pixels;
                    *offset++ = pixel * slab_bytes(w->plan);
                }
}

static const char *transform_weights(narrow_worker *w, const panel *part, range steps) {
    const narrow_plan *plan = w->plan;
    char *points = w->prepared;
    if (plan->keeps_weights) {
        points += part->first_vector * tap_bytes(plan);
        if (!needs_preparing(w, part->first_vector, part->vectors)) return points;
    }
    int64_t tap, offsets[SLAB_VECTORS];
    const char *taps = packed_panel(w, part, steps, &tap);
    for (int v = 0; v < part->vectors; v++) offsets[v] = v * plan->taps * tap;
    plan->view.backend->winograd16[WINOGRAD16_WEIGHTS](
        &(winograd16_args){points, (void *)taps, offsets, part->vectors, steps.end - steps.begin,
                           weights_point(plan), tap_bytes(plan), 3 * tap, tap});
    return points;
}

static void multiply_points(narrow_worker *w, const pixel_box *box, const panel *part, range steps,
                            int64_t column) {
    const narrow_plan *plan = w->plan;
    const channel_plan *channels = &plan->view.channels;
    int64_t tiles = count_tiles(box->size);
    const char *weights = transform_weights(w, part, steps);
    for (int p = 0; p < POINTS; p++) {
        char *sums =
            w->output_points + p * point_stride(tiles * slab_bytes(plan)) + column * ELEMENT;
        const char *inputs = w->input_points + p * point_stride(tiles * plan->pixel_bytes);
        gemm_multiply(
            &channels->kind,
            &(gemm_product){
                tiles, part->vectors * channels->lanes, steps.end - steps.begin,
                .a = {inputs + steps.begin * ELEMENT, w->a_rows, .step = ELEMENT},
                .b = {weights + p * weights_point(plan), step_bytes(plan), tap_bytes(plan)},
                .c = {sums, w->c_rows, .vector = step_bytes(plan)},
                .ends.addend = steps.begin ? sums : NULL, .ahead = &w->ahead});
    }
}

static void run_box(narrow_worker *w, const pixel_box *box, range vectors) {
    const narrow_plan *plan = w->plan;
    int64_t tiles = count_tiles(box->size);
    transform_inputs(w, box, tiles);
    list_outputs(w, box);
    while (vectors.begin < vectors.end) {
        slab part = first_slab(&plan->view.channels, vectors);
        multiply_slab(w, box, &part, vectors.end,
                      plan->keeps_weights ? 0 : tiles * POINTS / plan->taps, multiply_points);
        plan->view.backend->winograd16[WINOGRAD16_OUTPUT](&(winograd16_args){
            w->output_points, w->sums, w->batch, tiles, part.vectors.end - part.vectors.begin,
            point_stride(tiles * slab_bytes(plan)), .item = slab_bytes(plan)});
        /* Only whole rows of dst follow one another. */
        pixel_box rows = *box;
        if (box->size[LAST_AXIS] < plan->view.axes[LAST_AXIS].out)
            rows.size[ROW_AXIS] = 1, rows.pixels = box->size[LAST_AXIS];
        for (int64_t done = 0; done < box->pixels; done += rows.pixels, rows.begin[ROW_AXIS]++)
            finish_slab(w, &rows, &part, w->sums + done * slab_bytes(plan));
        vectors.begin = part.vectors.end;
    }
}

/* `pixels` are whole rows. */
static void run_winograd(narrow_worker *w, range pixels, range vectors) {
    const narrow_plan *plan = w->plan;
    int64_t height = plan->view.axes[ROW_AXIS].out, width = plan->view.axes[LAST_AXIS].out;
    while (pixels.begin < pixels.end) {
        pixel_box box = first_box(plan->view.axes, pixels, plan->box_pixels);
        if (box.size[ROW_AXIS] % 2 && box.begin[ROW_AXIS] + box.size[ROW_AXIS] < height &&
            pixels.begin + box.pixels < pixels.end)
            box.size[ROW_AXIS]++, box.pixels += width;
        pixels.begin += box.pixels;
        for (int64_t rows = box.pixels / width; box.begin[LAST_AXIS] < width;
             box.begin[LAST_AXIS] += box.size[LAST_AXIS]) {
            box.size[LAST_AXIS] = min64(plan->box.size[LAST_AXIS], width - box.begin[LAST_AXIS]);
            box.pixels = rows * box.size[LAST_AXIS];
            run_box(w, &box, vectors);
        }
    }
}

const narrow_method narrow_winograd = {"winograd",   plan_winograd, open_winograd,
                                       run_winograd, cycles,        EXPLAINER(explain)};
