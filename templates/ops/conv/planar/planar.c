/* A 1x1 convolution on channels-first tensors. The weights are the GEMM's rows and the pixels fill
 * its vectors, so nothing is transposed. */
#include "ops/conv/direct/algorithm.h"
#include "tensor/copy.h"

enum { IMAGE_AXIS = LAST_AXIS - 1 };

static bool is_planar(const drupe_md *md, addressing *at) {
    return find_addressing(md, at) && md->block_count == 0 && at->pixel[LAST_AXIS] == ELEMENT;
}

static bool fits_planes(const conv_view *view) {
    return !view->channels.lanewise && view->channels.depth > 0 && kernel_taps(view->axes) == 1;
}

static bool plan_planes(sweep_plan *plan) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    const target *cpu = view->cpu;
    addressing src, dst;
    if (plan->in_parts || !is_planar(&view->src, &src) || !is_planar(&view->dst, &dst))
        return false;
    for (int j = 0; j < PIXEL_AXES; j++)
        if (!axis_is_pointwise(&view->axes[j]) || (j < IMAGE_AXIS && view->axes[j].out > 1))
            return false;
    for (int b = 0; b < view->weights.block_count; b++)
        if (view->weights.blocks[b].axis == DEPTH_AXIS) return false;

    /* Each panel of pixels reads all the weights, so both must stay cached, and the pixels must
     * nearly fill their vectors. Larger layers have enough arithmetic to hide a transposition. */
    int64_t pixels = view->axes[LAST_AXIS].out;
    int64_t panel_bytes = channels->depth * GEMM_MAX_VECTORS * CACHE_LINE;
    if (!(plan->weights_stay || view->weights.size <= cpu->nearby / 4) ||
        panel_bytes > max64(cpu->budget.stage, cpu->nearby / 32) ||
        round_up(pixels, channels->lanes) * 8 > pixels * 9)
        return false;
    epilogue_absorb(&plan->epilogue, &view->dst);
    if (epilogue_has_steps(&plan->epilogue)) return false;

    plan->dst = dst;
    plan->fetches_boxes = view->src.size + view->dst.size > cpu->budget.cached;
    int vectors = gemm_widest(&channels->kind);
    plan->blocking = (conv_blocking){vectors, vectors * channels->lanes, channels->depth};
    plan->src = input_in_place(&view->src, view->axes);
    /* A panel that many rows read is worth packing, the sooner if its loads cross cache lines. */
    plan->src.staged = channels->columns > (src.channel % CACHE_LINE ? 32 : 96);
    return true;
}

static int64_t image_vectors(const sweep_plan *plan) {
    return div_up(plan->view.axes[LAST_AXIS].out, plan->view.channels.lanes);
}

/* Vectors are numbered through each image's groups, then through the images. */
static int64_t all_vectors(const sweep_plan *plan) {
    return plan->view.axes[IMAGE_AXIS].out * plan->view.channels.matrices * image_vectors(plan);
}

/* The grid's rows are vectors of pixels, and its columns are output channels. */
static double split_cost(const void *context, const grid *threads) {
    (void)context; /* fetching a panel costs about as much as a tile */
    return (double)div_up(threads->rows, threads->down) *
           (double)(div_up(threads->columns, threads->across) + GEMM_MAX_ROWS);
}

static grid planar_share(const sweep_plan *plan) {
    grid threads = grid_choose(all_vectors(plan), plan->view.channels.columns,
                               threads_for(sweep_cycles(plan)), split_cost, NULL);
    threads.row_grain = 8 * plan->blocking.vectors;
    return threads;
}

typedef struct {
    const sweep_call *job;
    int64_t *a_rows, *c_rows;
    char *pack;
    fetch_list ahead;
} planar_thread;

static void open_thread(planar_thread *t, const sweep_plan *plan, scratch_area *scratch) {
    t->a_rows = area_take(scratch, plan->view.channels.columns, sizeof(int64_t));
    t->c_rows = area_take(scratch, plan->view.channels.columns, sizeof(int64_t));
    if (plan->src.staged)
        t->pack = area_take(scratch, plan->blocking.channels, plan->blocking.pixels * ELEMENT);
}

static int64_t planar_scratch(const sweep_plan *plan) {
    planar_thread unused;
    scratch_area counter = {0};
    open_thread(&unused, plan, &counter);
    return counter.used;
}

static gemm_b pack_panel(const sweep_plan *plan, const gemm_product *product, char *pack) {
    int64_t lanes = plan->view.channels.lanes, extent[] = {product->k, product->columns};
    drupe_md from = {.ndims = 2, .strides = {product->b.step / ELEMENT, 1}};
    drupe_md to = {.ndims = 2, .strides = {lanes, lanes * product->k}, .block_count = 1};
    to.blocks[0].axis = 1;
    to.blocks[0].size = lanes;
    copy_box(plan->view.backend, extent, &from, product->b.data, NULL, &to, pack, NULL);
    return (gemm_b){pack, lanes * ELEMENT, product->k * lanes * ELEMENT, false};
}

/* Some vectors of one image and group, through some of its output channels. */
static void run_plane(planar_thread *t, int64_t plane, range vectors, range rows) {
    const sweep_call *job = t->job;
    const sweep_plan *plan = job->plan;
    const channel_plan *channels = &plan->view.channels;
    const addressing *in = &plan->src.at, *out = &plan->dst;
    int64_t image = plane / channels->matrices, group = plane % channels->matrices;
    int64_t channel = group * channels->columns + rows.begin, height = rows.end - rows.begin;
    int64_t vector_bytes = channels->lanes * ELEMENT;
    const char *src = (const char *)job->data[job->args.src] + image * in->pixel[IMAGE_AXIS] +
                      group * channels->depth * in->channel;
    int64_t dst = image * out->pixel[IMAGE_AXIS] + channel * out->channel;

    for (int64_t v = vectors.begin; v < vectors.end;) {
        int width = (int)even_piece(vectors.end - v, plan->blocking.vectors);
        int64_t pixels =
            min64(width * channels->lanes, plan->view.axes[LAST_AXIS].out - v * channels->lanes);
        int64_t offset = dst + v * vector_bytes;
        gemm_product product = {
            .rows = height,
            .columns = pixels,
            .k = channels->depth,
            .a = {(const float *)job->data[job->args.weights] +
                      md_axis_offset(&plan->view.weights, OUTER_AXIS, group),
                  t->a_rows, .step = plan->view.weights.strides[DEPTH_AXIS] * ELEMENT},
            .b = {src + v * vector_bytes, in->channel, vector_bytes, .ragged = true},
            .c = {(char *)job->data[job->args.dst] + offset, t->c_rows, .vector = vector_bytes},
            .ends = epilogue_ends(&plan->epilogue, job->data, channel, offset),
            .ahead = &t->ahead,
        };
        product.ends.flags |= GEMM_ROW_BIAS;
        v += width;

        t->ahead = (fetch_list){.step = FETCH_WIDTH};
        if (plan->fetches_boxes && v < vectors.end) {
            int64_t bytes = width * vector_bytes;
            fetch_later(&t->ahead, (char *)product.c.data + bytes, bytes, height, out->channel);
            fetch_later(&t->ahead, (const char *)product.b.data + bytes, bytes, channels->depth,
                        in->channel);
        }
        if (plan->src.staged) product.b = pack_panel(plan, &product, t->pack);
        gemm_multiply(&channels->kind, &product);
    }
}

static void run_parts(const void *context, scratch_area *scratch, grid_cursor *cursor) {
    planar_thread t = {.job = context};
    const sweep_plan *plan = t.job->plan;
    open_thread(&t, plan, scratch);
    for (range vectors, rows; grid_next(cursor, &vectors, &rows);) {
        for (int64_t r = 0; r < rows.end - rows.begin; r++) {
            t.a_rows[r] =
                md_axis_offset(&plan->view.weights, COLUMN_AXIS, rows.begin + r) * ELEMENT;
            t.c_rows[r] = r * plan->dst.channel;
        }
        while (vectors.begin < vectors.end) {
            int64_t plane = vectors.begin / image_vectors(plan),
                    first = plane * image_vectors(plan);
            int64_t end = min64(vectors.end, first + image_vectors(plan));
            run_plane(&t, plane, (range){vectors.begin - first, end - first}, rows);
            vectors.begin = end;
        }
    }
}

static drupe_status run_planes(const sweep_call *call) {
    grid threads = planar_share(call->plan);
    return grid_run(&threads, planar_scratch(call->plan), run_parts, call);
}

static void explain_planes(const sweep_plan *plan, int64_t kept_vectors, text *out) {
    (void)kept_vectors;
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    int64_t vectors = div_up(view->axes[LAST_AXIS].out, channels->lanes);
    tile_shape tile = first_tile(channels, channels->columns, vectors, plan->blocking.vectors);
    explain_problem(out, view);
    text_add(out,
             "  for each image and group, whose weights are the L2 tile\n"
             "    for each panel of " I64 " pixels (the L1 tile)\n"
             "      for each tile of " I64 " output channels\ntiles:\n",
             tile.columns, tile.rows);
    text_add(out, "  weights, in place, " I64 "x" I64, channels->columns, channels->depth);
    explain_bytes(out, view->cpu, channels->columns * channels->depth);
    text_add(out, "  input panel, %s, %dx" I64 "x%d", plan->src.staged ? "packed" : "in place",
             tile.vectors, channels->depth, channels->lanes);
    explain_bytes(out, view->cpu, channels->depth * tile.columns);
    explain_gemm(out, view, tile, channels->depth, 1, view->weights.strides[DEPTH_AXIS] <= 1,
                 plan->src.staged);
    epilogue_explain(&plan->epilogue, out);
    grid threads = planar_share(plan);
    grid_explain(&threads, "pixels", "output channels", planar_scratch(plan), out);
}

const sweep_algorithm BY_PLANES = {DRUPE_ALLOW_PLANES, fits_planes, plan_planes,
                                   EXPLAINER(explain_planes), .run = run_planes};
