#include "ops/conv/planar/planar.h"

#include "tensor/copy.h"

enum { IMAGE_AXIS = LAST_AXIS - 1 };

static bool is_planar(const drupe_md *md, addressing *at) {
    return find_addressing(md, at) && md->block_count == 0 && at->pixel[LAST_AXIS] == ELEMENT;
}

bool planar_plan_init(sweep_plan *plan) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    const target *cpu = this_target();
    addressing src;
    if (channels->lanewise || !is_planar(&view->src, &src) || !is_planar(&view->dst, &plan->dst))
        return false;
    for (int j = 0; j < PIXEL_AXES; j++)
        if (!axis_is_pointwise(&view->axes[j]) || (j < IMAGE_AXIS && view->axes[j].out > 1))
            return false;
    for (int b = 0; b < view->weights.block_count; b++)
        if (view->weights.blocks[b].axis == DEPTH_AXIS) return false;

    /* All the weights pass by each panel, so both must stay nearby, and the lanes must be well
     * used. Otherwise there is enough arithmetic for transpositions not to matter. */
    int64_t pixels = view->axes[LAST_AXIS].out;
    int64_t panel_bytes = channels->depth * GEMM_MAX_VECTORS * CACHE_LINE;
    if (channels->depth == 0 || !(plan->weights_stay || view->weights.size <= cpu->nearby / 4) ||
        panel_bytes > max64(cpu->l2 / 8, cpu->nearby / 32) ||
        round_up(pixels, channels->lanes) * 8 > pixels * 9)
        return false;
    epilogue_absorb(&plan->epilogue, &view->dst);
    if (epilogue_has_steps(&plan->epilogue)) return false;

    int vectors = gemm_panel_vectors(channels->kernels);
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

planar_split planar_share(const sweep_plan *plan) {
    int threads = threads_for(sweep_cycles(plan));
    int64_t rows = plan->view.channels.columns, least = INT64_MAX;
    planar_split best = {1, 1};
    for (int down = 1; down <= min64(threads, div_up(rows, GEMM_MAX_ROWS)); down++) {
        int across = (int)clamp64(all_vectors(plan) / plan->blocking.vectors, 1, threads / down);
        /* Fetching a panel costs about as much as a tile of rows. */
        int64_t cost = div_up(all_vectors(plan), across) * (div_up(rows, down) + GEMM_MAX_ROWS);
        if (cost >= least) continue;
        least = cost;
        best = (planar_split){across, down};
    }
    return best;
}

typedef struct {
    const sweep_plan *plan;
    sweep_args args;
    void *const *data;
    planar_split split;
    char *scratch;
} planar_job;

typedef struct {
    const planar_job *job;
    int64_t *a_rows, *c_rows;
    char *pack;
    fetch_list ahead;
} planar_thread;

static void open_thread(planar_thread *t, const sweep_plan *plan, arena *scratch) {
    t->a_rows = arena_take(scratch, plan->view.channels.columns, sizeof(int64_t));
    t->c_rows = arena_take(scratch, plan->view.channels.columns, sizeof(int64_t));
    if (plan->src.staged)
        t->pack = arena_take(scratch, plan->blocking.channels, plan->blocking.pixels * ELEMENT);
}

int64_t planar_scratch(const sweep_plan *plan) {
    planar_thread unused;
    arena counter = {0};
    open_thread(&unused, plan, &counter);
    return counter.used;
}

static void pack_panel(const sweep_plan *plan, gemm_args *args, int64_t pixels, char *pack) {
    int64_t lanes = plan->view.channels.lanes, extent[] = {args->k, pixels};
    drupe_md from = {.ndims = 2, .strides = {args->b_k / ELEMENT, 1}};
    drupe_md to = {.ndims = 2, .strides = {lanes, lanes * args->k}, .block_count = 1};
    to.blocks[0].axis = 1;
    to.blocks[0].size = lanes;
    copy_box(plan->view.backend, extent, &from, args->b, NULL, &to, pack, NULL);
    args->b = pack;
    args->b_k = lanes * ELEMENT;
    args->b_vector = args->k * args->b_k;
}

/* Some vectors of one image and group, through some of its output channels. */
static void run_plane(planar_thread *t, int64_t plane, range vectors, range rows) {
    const planar_job *job = t->job;
    const sweep_plan *plan = job->plan;
    const channel_plan *channels = &plan->view.channels;
    const epilogue *after = &plan->epilogue;
    const addressing *in = &plan->src.at, *out = &plan->dst;
    int64_t image = plane / channels->matrices, group = plane % channels->matrices;
    int64_t channel = group * channels->columns + rows.begin, height = rows.end - rows.begin;
    int64_t vector_bytes = channels->lanes * ELEMENT, pair[2] = {0};
    const char *src = (const char *)job->data[job->args.src] + image * in->pixel[IMAGE_AXIS] +
                      group * channels->depth * in->channel;
    int64_t dst = image * out->pixel[IMAGE_AXIS] + channel * out->channel;

    for (int64_t v = vectors.begin; v < vectors.end;) {
        int width = (int)even_piece(vectors.end - v, plan->blocking.vectors);
        int64_t pixels =
            min64(width * channels->lanes, plan->view.axes[LAST_AXIS].out - v * channels->lanes);
        gemm_args args = {
            .a = (const float *)job->data[job->args.weights] +
                 md_axis_offset(&plan->view.weights, OUTER_AXIS, group),
            .b = src + v * vector_bytes,
            .c = (char *)job->data[job->args.dst] + dst + v * vector_bytes,
            .a_rows = t->a_rows,
            .c_rows = t->c_rows,
            .batch = pair,
            .batch_count = 1,
            .k = channels->depth,
            .a_k = plan->view.weights.strides[DEPTH_AXIS] * ELEMENT,
            .b_k = in->channel,
            .b_vector = vector_bytes,
            .c_vector = vector_bytes,
            .last_lanes = pixels - (width - 1) * channels->lanes,
            .addend_scale = after->addend_scale,
            .lower = after->lower,
            .upper = after->upper,
            .flags = GEMM_ROW_BIAS | after->clip,
        };
        if (after->bias != NO_ARG) args.bias = (const float *)job->data[after->bias] + channel;
        if (after->addend != NO_ARG)
            args.addend = (const char *)job->data[after->addend] + dst + v * vector_bytes;
        v += width;

        t->ahead = (fetch_list){.step = FETCH_WIDTH};
        if (plan->fetches_boxes && v < vectors.end) {
            int64_t bytes = width * vector_bytes;
            fetch_later(&t->ahead, (char *)args.c + bytes, bytes, height, out->channel);
            fetch_later(&t->ahead, (const char *)args.b + bytes, bytes, channels->depth,
                        in->channel);
        }
        if (plan->src.staged) pack_panel(plan, &args, pixels, t->pack);
        else if (args.last_lanes < channels->lanes) args.flags |= GEMM_MASK_B;
        gemm_run_fetching(channels->kernels, &args, height, width, &t->ahead);
    }
}

static void run_parts(void *context, const worker *me) {
    const planar_job *job = context;
    const sweep_plan *plan = job->plan;
    arena scratch = {job->scratch + me->index * planar_scratch(plan), 0};
    planar_thread t = {.job = job};
    open_thread(&t, plan, &scratch);
    for (int p = me->index; p < job->split.vector_parts * job->split.row_parts; p += me->count) {
        range vectors, rows;
        balance2D(all_vectors(plan), plan->view.channels.columns, job->split.vector_parts,
                  job->split.row_parts, p, &vectors, &rows);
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

drupe_status planar_run(const sweep_plan *plan, sweep_args args, void *const *data) {
    planar_job job = {plan, args, data, planar_share(plan), NULL};
    int parts = job.split.vector_parts * job.split.row_parts;
    TRY(scratch_take((size_t)(parts * planar_scratch(plan)), (void **)&job.scratch));
    parallel(parts, run_parts, &job);
    return DRUPE_OK;
}
