/* A convolution whose few output channels would leave most of a vector empty.
 *
 * The taps fill the vectors instead. For a box of outputs, one GEMM multiplies each input that the
 * box sees by the weights of every tap. Each output then adds up one such term for each tap. */
#include <inttypes.h>
#include <string.h>

#include "ops/conv/direct/algorithm.h"
#include "tensor/copy.h"

static int64_t term_count(const conv_view *view) {
    return kernel_taps(view->axes) * view->channels.columns;
}

/* Floats from one input's terms to the next's, and from row to row of the packed weights. */
static int64_t term_pitch(const conv_view *view) {
    return stage_channels(round_up(term_count(view), view->backend->lanes), 1).pitch;
}

static int64_t window_pixels(const conv_axis *axes, const pixel_box *box) {
    int64_t pixels = 1;
    for (int j = 0; j < PIXEL_AXES; j++) pixels *= axis_span(&axes[j], box->size[j]);
    return pixels;
}

/* ---- Planning ---- */

static bool src_needs_staging(const conv_view *view) {
    addressing at;
    return !find_addressing(&view->src, &at) || at.block != UNBLOCKED || at.channel != ELEMENT;
}

/* Neighbouring boxes both multiply the inputs between them, so boxes grow until those are few. */
static int64_t choose_box_pixels(const conv_view *view) {
    const conv_axis *axes = view->axes;
    int64_t each = (term_pitch(view) + src_needs_staging(view) * view->channels.depth) * ELEMENT;
    int64_t all = output_pixels(axes), pixels = min64(all, WHOLE_TILES);
    double inputs = (double)axes[0].in * axes[1].in * axes[2].in * axes[3].in;
    /* Short sums are cheap to repeat, beside the cost of terms that leave L2. */
    double tolerated = 1.1 + 4.0 / (double)view->channels.depth;
    for (; pixels < all; pixels *= 2) {
        pixel_box now = largest_box(axes, pixels), next = largest_box(axes, 2 * pixels);
        bool overlaps = (double)window_pixels(axes, &now) * all > tolerated * inputs * now.pixels;
        double bytes = (double)window_pixels(axes, &next) * each +
                       (double)next.pixels * view->channels.columns * ELEMENT;
        if (bytes > (overlaps ? 2 * view->cpu->l2 : view->cpu->budget.panel)) break;
    }
    return pixels_within_tables(axes, min64(pixels, all), 1);
}

/* Each output's taps, which a transposed stride deals out among neighbours. */
static double taps_per_output(const conv_axis *axes) {
    double taps = (double)kernel_taps(axes);
    for (int j = 0; j < PIXEL_AXES; j++)
        if (axes[j].transposed) taps /= (double)axes[j].stride;
    return taps;
}

static double cycles_by_taps(const conv_view *view, const pixel_box *box) {
    const double per_fma = 0.5, per_term = 1, per_packed_weight = 4;
    double outputs = (double)output_pixels(view->axes), depth = (double)view->channels.depth;
    double inputs = (double)window_pixels(view->axes, box) * outputs / (double)box->pixels;
    double vectors = (double)div_up(term_count(view), view->backend->lanes);
    return inputs * vectors * (depth + 4) * per_fma +
           outputs * (taps_per_output(view->axes) + 1) * view->channels.columns * per_term +
           depth * term_count(view) * per_packed_weight;
}

static double cycles_by_tiles(const conv_view *view) {
    /* Thin tiles wait for their loads, and those of few rows for their sums too. */
    const double per_partial_store = 8, rows_enough = 3;
    pixel_box all = largest_box(view->axes, output_pixels(view->axes));
    double rows = (double)all.pixels / (double)most_pieces(view->axes, &all, CUT_BY_OUTPUT);
    double per_fma = rows < rows_enough ? 1 : 0.65;
    double fmas = taps_per_output(view->axes) * view->channels.depth * view->channels.vectors;
    return (double)output_pixels(view->axes) * (fmas * per_fma + per_partial_store);
}

static bool fits_taps(const conv_view *view) {
    const channel_plan *channels = &view->channels;
    return channels->vectors <= 2 && channels->columns % channels->lanes && !channels->lanewise &&
           channels->matrices == 1 && channels->depth > 0 && kernel_taps(view->axes) > 1;
}

static bool plan_taps(sweep_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    const target *cpu = plan->view.cpu;
    if (plan->in_parts || is_tuned(plan->tuned)) return false;
    conv_view view = plan->view;
    if (view.src.dtype != DRUPE_F32 || view.weights.dtype != DRUPE_F32 ||
        md_element_count(&view.src) == 0 || md_element_count(&view.dst) == 0 ||
        md_element_count(&view.weights) * ELEMENT > cpu->l2)
        return false;
    /* So few channels get the narrower kernels, but their terms may fill the wide ones. */
    if (cpu->backend->narrower == view.backend && term_count(&view) > view.backend->lanes)
        view.backend = cpu->backend;

    int64_t pixels = choose_box_pixels(&view);
    pixel_box box = largest_box(view.axes, pixels);
    double bytes = (double)window_pixels(view.axes, &box) * (term_pitch(&view) + channels->depth);
    if (bytes * ELEMENT > 16 * cpu->l2) return false;
    if (cycles_by_taps(&view, &box) > 0.9 * cycles_by_tiles(&view)) return false;
    plan->view.backend = view.backend;
    plan->blocking.pixels = pixels;
    plan->box = box;
    plan->src.staged = src_needs_staging(&view);
    plan->route = plan->epilogue.count || view.dst.block_count ? DST_STAGED : DST_IN_PLACE;
    return true;
}

/* ---- Running ---- */

typedef struct {
    const sweep_plan *plan;
    sweep_args args;
    void *const *data;
    int64_t granule; /* pixels in a row of the grid */
} taps_job;

typedef struct {
    const taps_job *job;
    float *weights, *terms; /* [depth][tap][channel] and [input][tap][channel] */
    char *src_stage, *dst_stage, *post_scratch;
    int64_t *input_rows, *tap_offsets;
    segment *segments;
} taps_thread;

static int64_t open_thread(taps_thread *t, const sweep_plan *plan, scratch_area *scratch) {
    const conv_view *view = &plan->view;
    int64_t inputs = window_pixels(view->axes, &plan->box), row = term_pitch(view) * ELEMENT;
    t->weights = area_take(scratch, view->channels.depth, row);
    t->terms = area_take(scratch, inputs, row);
    t->input_rows = area_take(scratch, inputs, sizeof(int64_t));
    t->tap_offsets = area_take(scratch, kernel_taps(view->axes), sizeof(int64_t));
    t->segments =
        area_take(scratch, most_segments(view->axes, &plan->box, CUT_BY_OUTPUT), sizeof(segment));
    if (plan->src.staged)
        t->src_stage =
            area_take(scratch, inputs, stage_channels(view->channels.depth, 1).pitch * ELEMENT);
    if (plan->route == DST_STAGED) {
        t->dst_stage = area_take(scratch, plan->box.pixels, view->channels.columns * ELEMENT);
        t->post_scratch = area_take(scratch, POST_SCRATCH_BYTES, 1);
    }
    return scratch->used;
}

/* The layout of the packed weights. Its taps' strides are those of an input's terms too. */
static drupe_md terms_layout(const conv_view *view) {
    drupe_md md = {.ndims = WEIGHTS_AXES, .strides[COLUMN_AXIS] = 1};
    md.strides[DEPTH_AXIS] = term_pitch(view);
    int64_t stride = view->channels.columns;
    for (int j = LAST_AXIS; j >= 0; j--) {
        md.strides[TAP_AXIS + j] = stride;
        stride *= view->axes[j].taps;
    }
    return md;
}

static void pack_weights(const taps_thread *t) {
    const conv_view *view = &t->job->plan->view;
    drupe_md packed = terms_layout(view);
    memset(t->weights, 0, (size_t)(view->channels.depth * term_pitch(view) * ELEMENT));
    copy_box(view->backend, view->weights.dims, &view->weights, t->job->data[t->job->args.weights],
             NULL, &packed, t->weights, NULL);
}

/* Lists the window's pixels, and returns what their offsets count from. */
static const char *find_inputs(const taps_thread *t, const pixel_box *window) {
    const conv_view *view = &t->job->plan->view;
    char *src = t->job->data[t->job->args.src];
    addressing at;
    lattice pixels = {0};
    if (t->job->plan->src.staged) {
        staged_pixel pixel = stage_channels(view->channels.depth, 1);
        at = staged_addressing(pixel, window->size);
        stage_copy(view->backend, INTO_STAGE, &view->src, src, window,
                   (range){0, view->channels.depth}, pixel, at.pixel, t->src_stage);
        src = t->src_stage;
    } else {
        find_addressing(&view->src, &at);
        for (int j = 0; j < PIXEL_AXES; j++) src += window->begin[j] * at.pixel[j];
    }
    for (int j = 0; j < PIXEL_AXES; j++)
        pixels.count[j] = window->size[j], pixels.step[j] = at.pixel[j];
    list_points(&pixels, 0, t->input_rows, 1);
    return src;
}

static void make_terms(const taps_thread *t, const pixel_box *window) {
    enum { ROWS = 96 }; /* inputs that stay cached while all panels multiply them */
    const conv_view *view = &t->job->plan->view;
    gemm_kind kind = gemm_plain(view->backend, DRUPE_F32);
    int64_t pitch = term_pitch(view), vectors = div_up(term_count(view), kind.lanes);
    fetch_list nothing = {0}; /* an empty list has each tile prefetch the next one's inputs */
    gemm_product product = {
        .k = view->channels.depth,
        .a = {find_inputs(t, window), .step = ELEMENT},
        .b = {.step = pitch * ELEMENT, .vector = kind.lanes * ELEMENT},
        .c = {.row = pitch * ELEMENT, .vector = kind.lanes * ELEMENT},
    };
    for (int64_t row = 0; row < window->pixels; row += product.rows) {
        product.rows = min64(ROWS, window->pixels - row);
        product.a.rows = t->input_rows + row;
        for (int64_t v = 0, width; v < vectors; v += width) {
            width = even_piece(vectors - v, gemm_widest(&kind));
            product.columns = width * kind.lanes;
            product.b.data = t->weights + v * kind.lanes;
            product.c.data = t->terms + row * pitch + v * kind.lanes;
            product.ahead = v == 0 ? &nothing : NULL;
            gemm_multiply(&kind, &product);
        }
    }
}

/* Evenly spaced sums: along a row of pixels, or along a pixel's channels. Steps count floats. */
typedef struct {
    int64_t count, term_step, bias_step, out_step;
} sum_line;

static void add_up_line(sum_line line, const float *terms, const int64_t *taps, int64_t tap_count,
                        const float *bias, float *out) {
    enum { AT_ONCE = 4 }; /* to hide the latency of an addition */
    for (int64_t done = 0, width; done < line.count; done += width) {
        const float *from = terms + done * line.term_step;
        width = line.count - done >= AT_ONCE ? AT_ONCE : 1;
        if (width == 1) {
            float sum = bias[done * line.bias_step];
            for (int64_t tap = 0; tap < tap_count; tap++) sum += from[taps[tap]];
            out[done * line.out_step] = sum;
            continue;
        }
        const float *start = bias + done * line.bias_step;
        float a = start[0], b = start[line.bias_step];
        float c = start[2 * line.bias_step], d = start[3 * line.bias_step];
        for (int64_t tap = 0; tap < tap_count; tap++) {
            const float *term = from + taps[tap];
            a += term[0], b += term[line.term_step];
            c += term[2 * line.term_step], d += term[3 * line.term_step];
        }
        float *to = out + done * line.out_step;
        to[0] = a, to[line.out_step] = b, to[2 * line.out_step] = c, to[3 * line.out_step] = d;
    }
}

/* `out` and `at` say where the outputs go. `corner` is NULL, or the pixel that `out` points at. */
static void add_up_piece(const taps_thread *t, const piece *part, const pixel_box *window,
                         float *out, const addressing *at, const int64_t *corner) {
    static const float no_bias[2 * LINE];
    const sweep_plan *plan = t->job->plan;
    const float *bias = plan->epilogue.bias == NO_ARG ? no_bias : t->job->data[plan->epilogue.bias];
    lattice inputs = {0}, taps = {0}, outputs = output_lattice(part, at->pixel, corner);
    int64_t per_input = term_pitch(&plan->view), per_tap = plan->view.channels.columns;
    for (int j = LAST_AXIS; j >= 0; j--) {
        const segment *s = part->along[j];
        if (part->taps) inputs.first += (s->in - window->begin[j]) * per_input + s->tap * per_tap;
        inputs.step[j] = part->taps ? s->in_per_out * per_input : 0;
        taps.count[j] = s->taps;
        taps.step[j] = s->in_per_tap * per_input + s->tap_step * per_tap;
        per_input *= window->size[j], per_tap *= plan->view.axes[j].taps;
    }
    list_points(&taps, 0, t->tap_offsets, 1);

    sum_line pixels = {outputs.count[LAST_AXIS], inputs.step[LAST_AXIS], 0,
                       outputs.step[LAST_AXIS] / ELEMENT};
    sum_line channels = {plan->view.channels.columns, 1, 1, at->channel / ELEMENT};
    sum_line inner = pixels.count > channels.count ? pixels : channels;
    sum_line outer = pixels.count > channels.count ? channels : pixels;
    for (int64_t n = 0; n < outputs.count[0]; n++)
        for (int64_t d = 0; d < outputs.count[1]; d++)
            for (int64_t h = 0; h < outputs.count[2]; h++) {
                int64_t from =
                    inputs.first + n * inputs.step[0] + d * inputs.step[1] + h * inputs.step[2];
                int64_t to =
                    outputs.first + n * outputs.step[0] + d * outputs.step[1] + h * outputs.step[2];
                for (int64_t i = 0; i < outer.count; i++)
                    add_up_line(inner, t->terms + from + i * outer.term_step, t->tap_offsets,
                                part->taps, bias + i * outer.bias_step,
                                out + to / ELEMENT + i * outer.out_step);
            }
}

static void finish_staged(const taps_thread *t, const pixel_box *box, const addressing *at) {
    const sweep_plan *plan = t->job->plan;
    int64_t columns = plan->view.channels.columns;
    int64_t origin[ACTIVATION_AXES] = {0}, extent[ACTIVATION_AXES] = {[CHANNEL_AXIS] = columns};
    for (int j = 0; j < PIXEL_AXES; j++)
        origin[tensor_axis(j)] = box->begin[j], extent[tensor_axis(j)] = box->size[j];
    post_tile result = {(float *)t->dst_stage, columns, origin, extent};
    post_steps_apply(plan->view.backend, plan->epilogue.steps, plan->epilogue.count, &result,
                     t->job->data, t->post_scratch);
    stage_copy(plan->view.backend, OUT_OF_STAGE, &plan->view.dst, t->job->data[t->job->args.dst],
               box, (range){0, columns}, (staged_pixel){1, columns, 0}, at->pixel, t->dst_stage);
}

static void run_box(const taps_thread *t, const pixel_box *box) {
    const conv_view *view = &t->job->plan->view;
    bool staged = t->job->plan->route == DST_STAGED;
    pixel_box window = inputs_of(view->axes, box);
    if (window.pixels) make_terms(t, &window);

    addressing at = staged_addressing((staged_pixel){1, view->channels.columns, 0}, box->size);
    if (!staged) find_addressing(&view->dst, &at);
    void *out = staged ? t->dst_stage : t->job->data[t->job->args.dst];
    box_cut cut = cut_box(view->axes, box, CUT_BY_OUTPUT, t->segments);
    for (int64_t p = 0; p < cut.pieces; p++) {
        piece part = piece_at(&cut, p);
        add_up_piece(t, &part, &window, out, &at, staged ? box->begin : NULL);
    }
    if (staged) finish_staged(t, box, &at);
}

static void run_parts(const void *context, scratch_area *scratch, grid_cursor *cursor) {
    taps_thread t = {.job = context};
    const sweep_plan *plan = t.job->plan;
    open_thread(&t, plan, scratch);
    pack_weights(&t);
    for (range rows, unused; grid_next(cursor, &rows, &unused);) {
        range pixels = {rows.begin * t.job->granule, rows.end * t.job->granule};
        while (pixels.begin < pixels.end) {
            pixel_box box = first_box(plan->view.axes, pixels, plan->blocking.pixels);
            run_box(&t, &box);
            pixels.begin += box.pixels;
        }
    }
}

/* Threads take whole rows of pixels, if there are enough. */
static grid share_pixels(const sweep_plan *plan, int64_t *granule) {
    int64_t pixels = output_pixels(plan->view.axes), row = plan->view.axes[LAST_AXIS].out;
    int threads = (int)min64(threads_for(cycles_by_taps(&plan->view, &plan->box)), pixels);
    *granule = pixels / row >= 4 * threads ? row : 1;
    return (grid){pixels / *granule, 1, threads, 1,
                  .row_grain = div_up(plan->box.pixels, *granule)};
}

static int64_t scratch_each(const sweep_plan *plan) {
    return open_thread(&(taps_thread){0}, plan, &(scratch_area){0});
}

static drupe_status run_taps(const sweep_call *call) {
    const sweep_plan *plan = call->plan;
    taps_job job = {plan, call->args, .data = call->data};
    grid threads = share_pixels(plan, &job.granule);
    return grid_run(&threads, scratch_each(plan), run_parts, &job);
}

static void explain_taps(const sweep_plan *plan, int64_t kept_vectors, text *out) {
    (void)kept_vectors;
    const conv_view *view = &plan->view;
    int64_t granule, inputs = window_pixels(view->axes, &plan->box);
    text_add(out,
             "loop nest, with the taps in the vectors:\n"
             "  for each box of %" PRId64 " pixels, which sees %" PRId64 " inputs (%s)\n"
             "    multiply each input by every tap: %" PRId64 " bytes of terms\n"
             "    add up each output's terms, and apply %d post-op(s)\n"
             "matmul: m = %" PRId64 ", n = %" PRId64 ", k = %" PRId64
             "\nkernel: f32_gemm, for %s\n",
             plan->box.pixels, inputs, plan->src.staged ? "packed" : "in place",
             inputs * term_pitch(view) * ELEMENT, plan->epilogue.count, inputs, term_count(view),
             view->channels.depth, view->backend->isa);
    grid threads = share_pixels(plan, &granule);
    grid_explain(&threads, "pixels", "output channels", scratch_each(plan), out);
}

const sweep_algorithm BY_TAPS = {DRUPE_ALLOW_TAPS, fits_taps, plan_taps, EXPLAINER(explain_taps),
                                 .run = run_taps};
