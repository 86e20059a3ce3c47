/* The direct method: a GEMM for each piece of a box, whose pixels all see the same taps. */
#include <inttypes.h>
#include <string.h>

#include "ops/conv/narrow/worker.h"

/* ---- The plan ---- */

/* Narrow groups share a matrix that is zero off its diagonal, and so fill a vector. Floats cannot:
 * an infinity times such a zero would spoil another group. */
static void merge_groups(narrow_plan *plan) {
    channel_plan *channels = &plan->view.channels;
    if (!plan->integer_sums || channels->columns == 0) return;
    plan->merged = max64(channels->lanes / channels->columns, 1);
    while (channels->matrices % plan->merged) plan->merged--;
    channels->matrices /= plan->merged;
    channels->columns *= plan->merged;
    channels->depth *= plan->merged;
}

/* A first layer's three channels would waste a quarter of each step, so a whole row of taps is one
 * reduction. Its last step may read into the next pixel, which is harmless only for integers. */
static void flatten_rows(narrow_plan *plan) {
    enum { FEW_CHANNELS = 16 };
    const channel_plan *channels = &plan->view.channels;
    const conv_axis *row = &plan->view.axes[LAST_AXIS];
    if (plan->integer_sums && channels->depth % channels->kind.k_pack &&
        channels->depth < FEW_CHANNELS && channels->matrices == 1 && row->taps > 1 &&
        row->dilation == 1 && !row->transposed) {
        plan->flat_taps = row->taps;
        stage_padding(plan, LAST_AXIS);
    }
}

static void plan_weights(narrow_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    int64_t pixels = output_pixels(plan->view.axes);
    plan->taps = kernel_taps(plan->view.axes) / plan->flat_taps;
    plan->steps = div_up(channels->depth * plan->flat_taps, channels->kind.k_pack);
    plan->packs = !weights_lie_packed(plan);
    plan->widens = plan->forms.weights != (int)plan->view.weights.dtype;
    plan->compensates =
        plan->forms.src_size == 1 && plan->steps &&
        (plan->types.src_zero_point_is_arg ||
         plan->types.src_zero_point != (plan->view.src.dtype == DRUPE_I8 ? INT8_MIN : 0));
    plan->panel_vectors = choose_panel(&channels->kind, pixels);

    /* A panel is read for each tile of a box, so it must stay in L2 while the next one comes. The
     * chunk is that of whole vectors in any case, so that the order of a sum is too. */
    int64_t step = plan->taps * channels->lanes * ELEMENT, widest = channels->lanes / 4;
    int64_t most = max64(plan->cpu->budget.box / (widest * step) / LINE, 1) * LINE;
    bool whole = plan->merged > 1 || plan->flat_taps > 1 || plan->steps <= most;
    plan->chunk = whole ? plan->steps : round_up(even_piece(plan->steps, most), 4);
    double bytes = (double)channels->matrices * channels->vectors * plan->taps * plan->steps *
                   step_bytes(plan);
    plan->weights_stay = whole && bytes <= plan->cpu->budget.resident;
}

static void plan_box(narrow_plan *plan) {
    enum { SHORT_SUM = 64, ENOUGH = 480, MANY = 1024 };
    const target *cpu = plan->cpu;
    const conv_view *view = &plan->view;
    /* Short sums are soon finished, so they should not leave L1. Weights that do not stay in L2
     * are fetched and prepared again for every box. */
    int64_t pixels = cpu->budget.l1_block / slab_bytes(plan) / WHOLE_TILES * WHOLE_TILES;
    if (plan->taps * plan->steps > SHORT_SUM) pixels = max64(pixels, plan->taps > 1 ? ENOUGH : 0);
    if (!plan->weights_stay) pixels = MANY;
    int64_t room = plan->weights_stay ? cpu->budget.box : max64(cpu->budget.box, cpu->nearby / 4);
    pixels =
        clamp64(min64(room / max64(plan->pixel_bytes, 1), cpu->budget.panel / slab_bytes(plan)),
                WHOLE_TILES, max64(pixels, WHOLE_TILES));
    pixels = pixels_within_tables(view->axes, pixels, 1);
    /* However small a box is, it stages what one pixel's taps span. */
    plan->box = largest_box(view->axes, 1);
    double least = staged_pixels(plan) * plan->pixel_bytes;
    choose_box(plan, pixels, (int64_t)(WHOLE_TILES * least) + 2 * room);
    plan->fetches_boxes = plan->weights_stay && view->src.size + view->dst.size > cpu->nearby;
    plan->keeps_weights = plan->weights_stay && output_pixels(view->axes) > plan->box.pixels;
}

static void plan_direct(narrow_plan *plan) {
    conv_view *view = &plan->view;
    channel_plan *channels = &view->channels;
    merge_groups(plan);
    flatten_rows(plan);
    channels->vectors = div_up(channels->columns, channels->lanes);
    plan_weights(plan);
    int64_t bytes = channels->depth * plan->forms.src_size;
    plan->matrix_bytes = plan->flat_taps > 1 ? bytes : round_up(bytes, ELEMENT);
    plan->pixel_bytes = channels->matrices * plan->matrix_bytes;
    plan->stages_src =
        plan->forms.src != (int)view->src.dtype || bytes % ELEMENT || !has_channel_rows(&view->src);
    plan_box(plan);
}

static double cycles(const narrow_plan *plan) {
    return (double)plan->taps * plan->steps * (plan->forms.src == CONVERT_I16 ? 0.6 : 0.5);
}

static void explain(const narrow_plan *plan, text *out) {
    const gemm_kind *kind = &plan->view.channels.kind;
    int vectors =
        (int)even_piece(clamp64(plan->view.channels.vectors, 1, SLAB_VECTORS), plan->panel_vectors);
    text_add(out, "kernels: %s, in tiles of up to %dx%d\n", kind->family,
             gemm_tallest(kind, vectors), vectors * kind->lanes);
    text_add(
        out,
        "reduction: %" PRId64 " tap(s) of %" PRId64 " step(s) of %d, in %" PRId64 " chunk(s)\n",
        plan->taps, plan->steps, kind->k_pack, plan->steps ? div_up(plan->steps, plan->chunk) : 1);
    if (plan->merged > 1) text_add(out, "groups: %" PRId64 " share a vector\n", plan->merged);
    if (plan->flat_taps > 1)
        text_add(out, "a row of %" PRId64 " taps is one reduction\n", plan->flat_taps);
    text_add(out, "weights: %s%s%s\n", plan->packs ? "packed a panel at a time" : "read in place",
             plan->widens ? ", and widened" : "",
             plan->compensates ? "; their sums correct for the zero point" : "");
}

/* ---- A box ---- */

static void open_direct(narrow_worker *w, scratch_area *scratch) {
    const narrow_plan *plan = w->plan;
    const conv_axis *axes = plan->view.axes;
    int64_t pieces = most_pieces(axes, &plan->box, CUT_BY_OUTPUT);
    source_open(w, scratch, plan->view.src.dims[CHANNEL_AXIS]);
    weights_open(w, scratch);
    w->segments =
        area_take(scratch, most_segments(axes, &plan->box, CUT_BY_OUTPUT), sizeof(segment));
    w->pieces = area_take(scratch, pieces, sizeof(piece_rows));
    w->a_rows = area_take(scratch, plan->box.pixels, sizeof(int64_t));
    w->c_rows = area_take(scratch, plan->box.pixels, sizeof(int64_t));
    w->batch = area_take(scratch, pieces * plan->taps, 2 * sizeof(int64_t));
    w->tap_list = area_take(scratch, pieces * plan->taps, sizeof(int64_t));
}

/* The inputs of a box, as if they began with matrix 0. */
static input_place find_inputs(narrow_worker *w, const pixel_box *box, range vectors) {
    const narrow_plan *plan = w->plan;
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    input_place at = {.data = w->data[DRUPE_ARG_SRC]};
    if (!plan->stages_src) {
        for (int j = 0; j < PIXEL_AXES; j++)
            at.step[j] = view->src.strides[tensor_axis(j)] * plan->forms.src_size;
        return at;
    }
    int64_t first = vectors.begin / channels->vectors, end = div_up(vectors.end, channels->vectors);
    pixel_box inputs = inputs_of(view->axes, box);
    at = stage_inputs(w, &inputs, first * channels->depth, end - first, channels->depth, false);
    at.first -= first * plan->matrix_bytes;
    return at;
}

/* The pairs of offsets that a piece reduces over. Taps that lie end to end in both are one pair. */
static void list_taps(narrow_worker *w, const piece *part, const input_place *at, int64_t index) {
    const narrow_plan *plan = w->plan;
    piece_rows *rows = &w->pieces[index];
    int64_t *batch = w->batch + 2 * index * plan->taps,
            *tap_list = w->tap_list + index * plan->taps;
    lattice a = {0}, b = {0};
    for (int64_t j = LAST_AXIS, stride = 1; j >= 0; j--) {
        const segment *along = part->along[j];
        bool flat = j == LAST_AXIS && plan->flat_taps > 1;
        a.count[j] = b.count[j] = flat ? 1 : along->taps;
        a.step[j] = along->in_per_tap * at->step[j];
        b.step[j] = along->tap_step * stride;
        b.first += along->tap * stride;
        if (!flat) stride *= plan->view.axes[j].taps;
    }
    rows->taps = list_points(&b, 0, tap_list, 1);
    rows->joined = 1;
    if (plan->chunk == plan->steps && b.step[LAST_AXIS] == 1 &&
        a.step[LAST_AXIS] == plan->steps * ELEMENT) {
        rows->joined = a.count[LAST_AXIS];
        a.count[LAST_AXIS] = b.count[LAST_AXIS] = 1;
    }
    rows->pairs = list_points(&a, 0, batch, 2);
    list_points(&b, 0, batch + 1, 2);
    for (int64_t i = 0; i < rows->pairs; i++) batch[2 * i + 1] *= tap_bytes(plan);
    rows->batch = batch, rows->tap_list = tap_list;
}

static void list_pieces(narrow_worker *w, const pixel_box *box, const input_place *at) {
    box_cut cut = cut_box(w->plan->view.axes, box, CUT_BY_OUTPUT, w->segments);
    for (int64_t p = 0, listed = 0; p < cut.pieces; p++) {
        piece part = piece_at(&cut, p);
        piece_rows *rows = &w->pieces[p];
        lattice a = {.first = at->first}, c = {0};
        for (int64_t j = LAST_AXIS, row = slab_bytes(w->plan); j >= 0; row *= box->size[j--]) {
            const segment *along = part.along[j];
            a.count[j] = c.count[j] = along->outs;
            a.step[j] = along->in_per_out * at->step[j], a.first += along->in * at->step[j];
            c.step[j] = along->out_step * row, c.first += (along->out - box->begin[j]) * row;
        }
        /* Most boxes are cut as the one before. */
        bool is_listed = p < w->piece_count && rows->a_rows == w->a_rows + listed &&
                         same_shape(&a, &rows->a) && same_shape(&c, &rows->c);
        if (!is_listed) {
            w->piece_count = p;
            list_points(&a, -a.first, w->a_rows + listed, 1);
            list_points(&c, -c.first, w->c_rows + listed, 1);
        }
        rows->a = a, rows->c = c, rows->pixels = part.pixels;
        rows->a_rows = w->a_rows + listed, rows->c_rows = w->c_rows + listed;
        list_taps(w, &part, at, p);
        listed += part.pixels;
    }
    w->piece_count = cut.pieces;
}

/* What a piece's sums start from: less the zero point's share of each tap that it sees. */
static void compensate(const narrow_plan *plan, const piece_rows *rows, const uint32_t *tap_sums,
                       int vectors, uint32_t *start) {
    typedef uint32_t eight __attribute__((vector_size(32), may_alias));
    int lanes = plan->view.channels.lanes;
    for (int v = 0; v < vectors; v++, tap_sums += plan->taps * lanes, start += lanes)
        for (int l = 0; l < lanes; l += 8) {
            eight total = {0};
            for (int64_t t = 0; t < rows->taps; t++)
                total -= *(const eight *)(tap_sums + rows->tap_list[t] * lanes + l);
            *(eight *)(start + l) = total;
        }
}

static void multiply_chunk(narrow_worker *w, const pixel_box *box, const panel *part, range steps,
                           int64_t column) {
    (void)box;
    const narrow_plan *plan = w->plan;
    const channel_plan *channels = &plan->view.channels;
    weights_panel b = prepare_panel(w, part, steps);
    _Alignas(CACHE_LINE) uint32_t start[SLAB_COLUMNS];
    int64_t offset = part->matrix * plan->matrix_bytes + steps.begin * ELEMENT;
    gemm_product product = {.columns = part->vectors * channels->lanes,
                            .a.step = ELEMENT,
                            .b = {b.data, step_bytes(plan), b.vector},
                            .c.vector = channels->lanes * ELEMENT,
                            .ends = {.bias = b.tap_sums ? start : NULL, .addend_scale = 1},
                            .ahead = &w->ahead};
    for (const piece_rows *rows = w->pieces; rows < w->pieces + w->piece_count; rows++) {
        if (b.tap_sums) compensate(plan, rows, b.tap_sums, part->vectors, start);
        product.rows = rows->pixels, product.k = (steps.end - steps.begin) * rows->joined;
        product.a.data = w->inputs.data + (rows->taps ? rows->a.first + offset : 0);
        product.c.data = w->sums + rows->c.first + column * ELEMENT;
        product.a.rows = rows->a_rows, product.c.rows = rows->c_rows;
        product.batch = rows->batch, product.batch_count = rows->pairs;
        product.ends.addend = steps.begin ? product.c.data : NULL;
        gemm_multiply(&channels->kind, &product);
    }
}

static void run_box(narrow_worker *w, const pixel_box *box, range vectors, bool fetches) {
    w->inputs = find_inputs(w, box, vectors);
    list_pieces(w, box, &w->inputs);
    while (vectors.begin < vectors.end) {
        slab part = first_slab(&w->plan->view.channels, vectors);
        multiply_slab(w, box, &part, vectors.end, fetches ? box->pixels : 0, multiply_chunk);
        finish_slab(w, box, &part, w->sums);
        vectors.begin = part.vectors.end;
    }
}

/* Lists a box of a tensor to be fetched, if it is about one run of memory, and returns its bytes.
 */
static int64_t foresee(narrow_worker *w, const drupe_md *md, int arg, const pixel_box *box) {
    int64_t first = 0, span = md->dims[CHANNEL_AXIS], size = dtype_size(md->dtype);
    for (int j = 0; j < PIXEL_AXES; j++) {
        first += box->begin[j] * md->strides[tensor_axis(j)];
        span += (box->size[j] - 1) * md->strides[tensor_axis(j)];
    }
    if (!has_channel_rows(md) || !box->pixels || span > 2 * box->pixels * md->dims[CHANNEL_AXIS] ||
        span * size > w->plan->cpu->budget.panel)
        return 0;
    return fetch_later(&w->ahead, (char *)w->data[arg] + first * size, span * size, 1, 0);
}

/* Sums are finished in bursts, which have no arithmetic to hide a miss behind. */
static void foresee_box(narrow_worker *w, const pixel_box *box, const pixel_box *next,
                        range vectors) {
    const narrow_plan *plan = w->plan;
    const conv_view *view = &plan->view;
    int64_t count = vectors.end - vectors.begin, width = min64(count, plan->panel_vectors);
    int64_t bytes = foresee(w, &view->dst, DRUPE_ARG_DST, next);
    if (plan->addend && plan->addend->arg != DRUPE_ARG_DST)
        bytes += foresee(w, &plan->addend->operand, plan->addend->arg, next);
    pixel_box inputs = inputs_of(view->axes, next);
    if (plan->flat_taps == 1) bytes += foresee(w, &view->src, DRUPE_ARG_SRC, &inputs);
    w->ahead.step =
        div_up(bytes, div_up(count, width) * gemm_turns(&view->channels.kind, box->pixels,
                                                        (int)width, plan->taps * plan->steps));
}

static void run_direct(narrow_worker *w, range pixels, range vectors) {
    const narrow_plan *plan = w->plan;
    pixel_box box = first_box(plan->view.axes, pixels, plan->box_pixels), next = box;
    for (bool is_first = true; pixels.begin < pixels.end; is_first = false, box = next) {
        pixels.begin += box.pixels;
        w->ahead.count = 0;
        if (pixels.begin < pixels.end) {
            next = first_box(plan->view.axes, pixels, plan->box_pixels);
            if (plan->fetches_boxes && !is_first) foresee_box(w, &box, &next, vectors);
        }
        run_box(w, &box, vectors, !plan->weights_stay || is_first);
    }
}

const narrow_method narrow_direct = {"direct",   plan_direct, open_direct,
                                     run_direct, cycles,      EXPLAINER(explain)};
