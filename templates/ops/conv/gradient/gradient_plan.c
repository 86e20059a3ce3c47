/* Chooses backward weights' routes, tiles and shares from the shape and the caches. */
#include "ops/conv/gradient/gradient.h"

#include "gemm/paired.h"
#include "ops/conv/depthwise/strips.h"

/* A share is long enough that adding its sum costs little: longer, if the sums outgrow L2. Together
 * the sums are of bounded size. */
enum { SHARE_PIXELS = 1024, ALL_SUMS_BYTES = 1 << 20, MOST_SHARES = 256 };
enum { LONG_SHARE_PIXELS = 8192, ALL_LONG_SUMS_BYTES = 4 << 20 };

/* A box is long enough to be worth reading and writing the sums for. */
enum { LEAST_BOX = 96, SLAB_ROWS = 512 };

static void plan_sums(gradient_plan *plan) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    int64_t vectors = channels->matrices * channels->layers * channels->vectors;
    plan->bias_bytes = plan->bias ? round_up(vectors * channels->lanes * ELEMENT, CACHE_LINE) : 0;
    plan->sum_bytes =
        vectors * channels->lanes * kernel_taps(view->axes) * channels->depth * ELEMENT;
    plan->sum = packed_weights(channels, view->axes, channels->depth);
    plan->sum.size = plan->sum_bytes;
    plan->in_place = weights_are_packed(&view->weights, channels->lanes);
    for (int axis = 0; axis < WEIGHTS_AXES; axis++) {
        plan->sum.dims[axis] = plan->sum.padded_dims[axis] = view->weights.dims[axis];
        if (view->weights.dims[axis] > (axis == COLUMN_AXIS ? channels->lanes : 1))
            plan->in_place &= view->weights.strides[axis] == plan->sum.strides[axis];
    }
    plan->sum.padded_dims[COLUMN_AXIS] = channels->vectors * channels->lanes;

    int64_t pixels = output_pixels(view->axes), each = max64(plan->sum_bytes + plan->bias_bytes, 1);
    int64_t most = max64(min64(pixels / SHARE_PIXELS, ALL_SUMS_BYTES / each),
                         min64(pixels / LONG_SHARE_PIXELS, ALL_LONG_SUMS_BYTES / each));
    plan->shares = 1;
    while (2 * plan->shares <= min64(most, MOST_SHARES)) plan->shares *= 2;
}

/* A panel of diff_dst that many rows read is worth packing. */
static bool panel_is_reused(const conv_view *view) {
    enum { MANY_ROWS = 96 };
    return !view->channels.lanewise && view->channels.depth * kernel_taps(view->axes) >= MANY_ROWS;
}

/* A panel of diff_dst stays in L1 and, if the sums allow, this box's inputs and the next in L2. */
static int64_t box_pixels(const gradient_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    if (plan->strips) return strip_box(&plan->view, false);
    const target *cpu = plan->view.cpu;
    int64_t vectors = clamp64(channels->vectors, 1, plan->slab_vectors);
    int64_t columns = vectors * channels->lanes, src = plan->slab_depth;
    if (channels->lanewise) src *= columns;
    int64_t in_l2 = cpu->budget.panel / ((src + columns * channels->layers) * ELEMENT);
    int64_t in_l1 =
        cpu->budget.l1_panel / (min64(plan->vectors, vectors) * channels->lanes * ELEMENT);
    /* Sums beyond L2 are slow to revisit. A panel that lies among others crowds L1's sets. */
    if (columns * plan->slab_depth * kernel_taps(plan->view.axes) * ELEMENT > cpu->budget.resident)
        return in_l1;
    if (!channels->lanewise && !panel_is_reused(&plan->view) && vectors > plan->vectors)
        return min64(LEAST_BOX, in_l1);
    return min64(max64(in_l2, LEAST_BOX), in_l1);
}

/* The paired product transposes a box of src in one copy, so each of its pixels must be there. */
static bool should_pair(const gradient_plan *plan) {
    const conv_view *view = &plan->view;
    addressing at;
    for (const conv_axis *axis = view->axes; axis < view->axes + PIXEL_AXES; axis++) {
        if (axis->pad || (axis->out - 1) * axis->stride >= axis->in) return false;
        if (axis->stride > 1 && !find_addressing(&view->src, &at)) return false;
    }
    return view->allowed & DRUPE_ALLOW_PAIRS && view->channels.depth > 0 &&
           output_pixels(view->axes) >= plan->shares;
}

static void plan_tiles(gradient_plan *plan) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    const target *cpu = view->cpu;
    int64_t vector_bytes = channels->lanes * ELEMENT, taps = kernel_taps(view->axes);
    plan->strips = suits_strips(view, view->backend->f32_depthwise_gradient);
    bool paired = should_pair(plan);
    if (paired) plan->view.channels.kind = gemm_paired(view->backend);
    int64_t chunk =
        paired_chunk(cpu, view->backend, div_up(output_pixels(view->axes), plan->shares));
    plan->vectors = plan->strips ? strip_vectors(view) : gemm_widest(&channels->kind);

    /* A slab of the gradient stays nearby while the boxes pass by. */
    plan->slab_depth = max64(channels->depth, 1);
    if (!channels->lanewise)
        plan->slab_depth = even_piece(
            plan->slab_depth, paired ? paired_rows(cpu, chunk) : max64(SLAB_ROWS / taps, 16));
    int64_t room = max64(cpu->l2, cpu->nearby) / 2;
    int64_t fitting = room / (plan->slab_depth * taps * channels->layers * vector_bytes);
    plan->slab_vectors = max64(fitting / plan->vectors, 1) * plan->vectors;

    /* With few channels, a tile is made of several taps. */
    plan->cut = channels->lanewise || channels->depth < 16 ? CUT_BY_OUTPUT : CUT_BY_TAP;
    plan->box_pixels = paired ? chunk : box_pixels(plan);
    if (plan->cut == CUT_BY_OUTPUT && !plan->strips)
        plan->box_pixels = pixels_within_tables(view->axes, plan->box_pixels, plan->slab_depth);
    plan->box = largest_box(view->axes, plan->box_pixels);
}

static input_plan plan_src(const gradient_plan *plan) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    addressing at;
    bool direct = find_addressing(&view->src, &at);
    if (is_paired(view))
        return input_in_place(&view->src, view->axes); /* it is packed from there */
    if (channels->lanewise) {
        bool whole_vectors = at.block == UNBLOCKED || (plan->strips && at.block == channels->lanes);
        if (direct && channels->depth == 1 && at.channel == ELEMENT && whole_vectors)
            return input_in_place(&view->src, view->axes);
        int64_t columns = min64(plan->vectors * channels->lanes, channels->columns);
        return input_staged(view->backend, &view->src, view->axes, &plan->box,
                            columns * channels->depth, channels->depth);
    }
    /* Pixels far apart fall out of L1 and the TLB. A copy mends that, if panels share it. */
    bool far_apart = (double)at.pixel[LAST_AXIS] * view->axes[LAST_AXIS].stride >= 8 * CACHE_LINE;
    if (direct && !(far_apart && channels->vectors >= 4 * plan->vectors))
        return input_in_place(&view->src, view->axes);
    input_plan staged =
        input_staged(view->backend, &view->src, view->axes, &plan->box, plan->slab_depth, 1);
    input_block_channels(&staged, LINE);
    return staged;
}

static input_plan plan_diff_dst(const gradient_plan *plan) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    int64_t columns = min64(plan->vectors * channels->lanes, channels->columns);
    conv_axis axes[PIXEL_AXES];
    for (int j = 0; j < PIXEL_AXES; j++) axes[j] = pointwise_axis(view->axes[j].out);
    addressing at;
    bool direct = find_addressing(&view->dst, &at) && channels->layers == 1 &&
                  holds_vectors(&at, channels) &&
                  (at.block == UNBLOCKED || at.block == channels->lanes);
    bool packed =
        at.pixel[LAST_AXIS] == channels->lanes * ELEMENT && columns % channels->lanes == 0;
    if (direct && !is_paired(view) && (packed || !panel_is_reused(view)))
        return input_in_place(&view->dst, axes);
    input_plan staged = input_staged(view->backend, &view->dst, axes, &plan->box,
                                     columns * channels->layers, channels->layers);
    if (channels->layers == 1) input_block_channels(&staged, channels->lanes);
    return staged;
}

static void complete(gradient_plan *plan) {
    fold_axes(&plan->view, NULL, 0);
    plan_sums(plan);
    plan_tiles(plan);
    plan->src = plan_src(plan);
    plan->diff_dst = plan_diff_dst(plan);
    plan->fetches = plan->strips
                        ? strips_fetch(&plan->view)
                        : plan->view.src.size + plan->view.dst.size > plan->view.cpu->budget.cached;
}

/* The share of the FMA peak that a view's tiles can reach: narrow ones wait for their loads. */
static double tile_efficiency(const conv_view *view) {
    const channel_plan *channels = &view->channels;
    int64_t width = even_piece(channels->vectors, gemm_widest(&channels->kind));
    int64_t height = even_piece(channels->depth, gemm_tallest(&channels->kind, (int)width));
    double fmas_per_load = (double)(width * height) / (double)(width + height);
    return (fmas_per_load < 2 ? fmas_per_load / 2 : 1) * (double)channels->columns /
           (double)channels->vectors;
}

/* A pointwise gradient is as well made with the input channels in the vectors. */
static bool swap_pays(const conv_view *plain, const conv_view *swapped) {
    enum { MANY_PIXELS = 1024 }; /* to pay for transposing the result */
    for (int j = 0; j < PIXEL_AXES; j++)
        if (!axis_is_pointwise(&plain->axes[j])) return false;
    return !plain->channels.lanewise && md_element_count(&plain->weights) > 0 &&
           output_pixels(plain->axes) >= MANY_PIXELS &&
           tile_efficiency(swapped) > 1.2 * tile_efficiency(plain);
}

/* A pointwise convolution from no channels to dst's. */
static conv_view bias_alone(const conv_problem *problem) {
    const drupe_md *dst = &problem->dst;
    conv_problem alone = {.cpu = problem->cpu,
                          .kernels = problem->kernels,
                          .groups = 1,
                          .oc = dst->dims[1],
                          .src = *dst,
                          .dst = *dst};
    alone.weights = (drupe_md){.ndims = dst->ndims, .dims = {alone.oc, 0, 1, 1, 1}};
    for (int j = 0; j < PIXEL_AXES; j++) alone.axes[j] = pointwise_axis(problem->axes[j].out);
    return view_problem(&alone, false);
}

void gradient_plan_bias(gradient_plan *plan, const conv_problem *problem, bool accumulate) {
    *plan = (gradient_plan){bias_alone(problem), .bias = true, .accumulate = accumulate};
    complete(plan);
}

int gradient_plans_init(gradient_plan *plans, const conv_problem *problem, bool accumulate) {
    conv_view plain = view_problem(problem, false), swapped = view_problem(problem, true);
    /* Swapping a transposed convolution's sides makes it an ordinary one. */
    bool swaps = problem->transposed || swap_pays(&plain, &swapped);
    plans[0] = (gradient_plan){swaps ? swapped : plain, swaps, problem->bias && !swaps,
                               .accumulate = accumulate};
    complete(&plans[0]);
    if (!swaps || !problem->bias) return 1;
    gradient_plan_bias(&plans[1], problem, accumulate);
    return 2;
}
