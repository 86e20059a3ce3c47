#include "ops/conv/explain.h"

#include <inttypes.h>

#include "ops/conv/depthwise/strips.h"
#include "ops/conv/direct/algorithm.h"

#define N "%" PRId64

/* One number for each axis that folding has left. */
static void add_sizes(text *out, const conv_axis *axes, const int64_t *sizes) {
    int first = 0;
    while (first < LAST_AXIS && axis_is_pointwise(&axes[first]) && axes[first].out == 1) first++;
    for (int j = first; j < PIXEL_AXES; j++) text_add(out, "%s" N, j == first ? "" : "x", sizes[j]);
}

static void add_problem(text *out, const conv_view *view) {
    const channel_plan *channels = &view->channels;
    int64_t outs[PIXEL_AXES], taps[PIXEL_AXES];
    for (int j = 0; j < PIXEL_AXES; j++) outs[j] = view->axes[j].out, taps[j] = view->axes[j].taps;
    text_add(out, "folded problem: ");
    add_sizes(out, view->axes, outs);
    text_add(out, " pixels, ");
    add_sizes(out, view->axes, taps);
    text_add(out, " taps, " N " group(s) of " N " to " N " channels%s\nloop nest:\n",
             channels->lanewise ? channels->columns : channels->matrices, channels->depth,
             channels->lanewise ? channels->layers : channels->columns,
             channels->lanewise ? ", a group in each lane" : "");
}

/* Ends a tile's line with its bytes, beside the size of the nearest cache that holds it. */
static void add_bytes(text *out, const target *cpu, int64_t elements) {
    int64_t bytes = elements * ELEMENT, caches[] = {cpu->l1, cpu->l2, cpu->l3};
    int level = bytes <= cpu->l1 ? 1 : bytes <= cpu->l2 ? 2 : 3;
    text_add(out, ": " N " bytes, L%d has " N "\n", bytes, level, caches[level - 1]);
}

/* A panel as the nest first cuts it, and the tiles of `rows` rows within it. */
typedef struct {
    int64_t rows, columns;
    int vectors;
} tile_shape;

static tile_shape first_tile(const channel_plan *channels, int64_t rows, int64_t vectors,
                             int widest) {
    tile_shape tile = {.vectors = (int)max64(even_piece(vectors, widest), 1)};
    tile.columns = (int64_t)tile.vectors * channels->lanes;
    if (tile.vectors <= GEMM_MAX_VECTORS && gemm_tallest(&channels->kind, tile.vectors))
        tile.rows = even_piece(max64(rows, 1), gemm_tallest(&channels->kind, tile.vectors));
    return tile;
}

static const char *twin_remark(const backend *kernels) {
    return kernels->isa[0] == 'p' ? "'s portable twin" : "";
}

static void add_gemm(text *out, const conv_view *view, tile_shape tile, int64_t k, int64_t batch,
                     bool a_contiguous, bool b_contiguous) {
    text_add(out,
             "matmul: m = " N ", n = " N ", k = " N ", over a batch of " N
             "; slices of A are %scontiguous, and of B %scontiguous\n",
             tile.rows, tile.columns, k, batch, a_contiguous ? "" : "not ",
             b_contiguous ? "" : "not ");
    text_add(out, "kernel: %s_" N "x" N "_%s%s, and smaller ones at the edges\n",
             view->channels.kind.family, tile.rows, tile.columns, view->backend->like,
             twin_remark(view->backend));
}

static void add_strips(text *out, const conv_view *view, const char *family) {
    const conv_axis *axis = &view->axes[LAST_AXIS];
    for (int64_t p = 0; p < row_phases(axis); p++) {
        segment phase = row_phase(axis, p, axis->out);
        if (row_phases(axis) > 1) text_add(out, "phase " N " of " N ":\n", p + 1, row_phases(axis));
        text_add(out,
                 "matmul in each lane: m = %d, n = %d, k = " N ", over a batch of at most " N
                 "; each vector is contiguous\n",
                 DEPTHWISE_STRIP, view->channels.lanes, phase.taps,
                 kernel_taps(view->axes) / axis->taps);
        text_add(out, "kernel: %s_" N "s" N "_%s%s\n", family, phase.taps,
                 phase.in_per_out / phase.in_per_tap, view->backend->like,
                 twin_remark(view->backend));
    }
}

static void add_input(text *out, const char *name, const conv_view *view, const input_plan *plan,
                      const pixel_box *box, int64_t channels) {
    int64_t sizes[PIXEL_AXES], pixels = 1;
    for (int j = 0; j < PIXEL_AXES; j++)
        pixels *= sizes[j] = inputs_seen(&plan->axes[j], box->size[j]);
    text_add(out, "  %s, %s, ", name, plan->staged ? "packed" : "in place");
    add_sizes(out, plan->axes, sizes);
    text_add(out, "x" N, channels);
    add_bytes(out, view->cpu, plan->staged ? plan->stage_elements : pixels * channels);
}

static void add_weights(text *out, const char *name, const conv_view *view, int64_t vectors,
                        int64_t depth) {
    int64_t streams = vectors * view->channels.layers, taps = kernel_taps(view->axes);
    text_add(out, "  %s, " N "x" N "x" N "x%d", name, streams, taps, depth, view->channels.lanes);
    add_bytes(out, view->cpu, streams * taps * depth * view->channels.lanes);
}

/* The largest of `parts` parts of `count`, as a share of it. */
static double largest_share(int64_t count, int parts) {
    return count ? (double)div_up(count, parts) / (double)count : 1.0 / parts;
}

static void add_balance(text *out, double share, int threads) {
    text_add(out, "; the busiest has %.2f times an even share\n", share * threads);
}

/* Sweeps */

void sweep_explain_nest(const sweep_plan *plan, int64_t kept_vectors, text *out) {
    if (plan->algorithm->explain_box) {
        plan->algorithm->explain_box(plan, out);
        return;
    }
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    const conv_blocking *blocking = &plan->blocking;
    pixel_box box = plan->box;
    if (output_pixels(view->axes))
        box = first_box(view->axes, (range){0, output_pixels(view->axes)}, blocking->pixels);
    int64_t widest = blocking->vectors;
    if (plan->route == DST_IN_PLACE)
        widest = min64(widest, vectors_in_step(&plan->dst, channels->lanes, 0));
    if (plan->in_phases) widest = min64(widest, vectors_in_step(&plan->src.at, channels->lanes, 0));
    else if (channels->lanewise) widest = min64(widest, plan->src.at.block / channels->lanes);
    tile_shape tile = first_tile(channels, box.pixels, channels->vectors, (int)widest);
    int64_t columns = min64(tile.columns, channels->columns);
    int64_t slab =
        min64(plan->slab_vectors * channels->lanes, channels->columns) * channels->layers;

    add_problem(out, view);
    text_add(out, "  for each box of ");
    add_sizes(out, view->axes, box.size);
    text_add(out, " pixels (the L2 tile)\n");
    if (plan->block_rows)
        text_add(out,
                 "    for each block of " N " pixels, which get all their output channels\n"
                 "      for each group\n",
                 plan->block_rows);
    else
        text_add(out,
                 "    for each slab of " N " output channels\n"
                 "      for each chunk of " N " input channels\n",
                 slab, blocking->channels);
    text_add(out,
             "        for each panel of " N " columns\n"
             "          for each %s of " N " pixels that %s (the L1 tile)\ntiles:\n",
             tile.columns, plan->in_phases ? "strip" : "tile",
             plan->in_phases ? DEPTHWISE_STRIP : tile.rows,
             plan->cut == CUT_BY_TAP ? "see one tap, tap by tap" : "see the same taps");
    add_input(out, "input box", view, &plan->src, &box,
              blocking->channels * (channels->lanewise ? columns : 1));
    add_weights(out,
                !plan->packs_weights ? "weights panel, in place"
                : kept_vectors       ? "weights panel, packed once"
                                     : "weights panel, packed for each box",
                view, tile.vectors, blocking->channels);
    text_add(out, "  output slab, %s, " N "x" N,
             plan->route == DST_STAGED ? "packed"
             : plan->streams           ? "streamed"
                                       : "in place",
             box.pixels, slab);
    add_bytes(out, view->cpu, box.pixels * slab);

    int64_t run = min64(blocking->channels, plan->run);
    if (plan->in_phases) add_strips(out, view, "f32_depthwise");
    else
        add_gemm(
            out, view, tile, run,
            (plan->cut == CUT_BY_TAP ? 1 : kernel_taps(view->axes)) * (blocking->channels / run),
            !channels->lanewise || run == 1,
            plan->packs_weights || run == 1 ||
                view->weights.strides[DEPTH_AXIS] == channels->lanes);
    epilogue_explain(&plan->epilogue, out);
}

void planar_explain_nest(const sweep_plan *plan, text *out) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    int64_t vectors = div_up(view->axes[LAST_AXIS].out, channels->lanes);
    tile_shape tile = first_tile(channels, channels->columns, vectors, plan->blocking.vectors);
    add_problem(out, view);
    text_add(out,
             "  for each image and group, whose weights are the L2 tile\n"
             "    for each panel of " N " pixels (the L1 tile)\n"
             "      for each tile of " N " output channels\ntiles:\n",
             tile.columns, tile.rows);
    text_add(out, "  weights, in place, " N "x" N, channels->columns, channels->depth);
    add_bytes(out, view->cpu, channels->columns * channels->depth);
    text_add(out, "  input panel, %s, %dx" N "x%d", plan->src.staged ? "packed" : "in place",
             tile.vectors, channels->depth, channels->lanes);
    add_bytes(out, view->cpu, channels->depth * tile.columns);
    add_gemm(out, view, tile, channels->depth, 1, view->weights.strides[DEPTH_AXIS] <= 1,
             plan->src.staged);
    epilogue_explain(&plan->epilogue, out);
}

void sweep_explain_batch(const sweep_plan *plan, int64_t count, text *out) {
    sweep_split split = sweep_share(plan, count);
    sweep_explain_nest(plan, split.kept_vectors, out);
    grid_explain(&split.threads, "pixels", "output channels",
                 sweep_scratch(plan, split.kept_vectors), out);
}

void explain_nest(const sweep_plan *plan, text *out) { sweep_explain_batch(plan, 1, out); }

/* Backward weights */

void gradient_explain(const gradient_plan *plan, text *out) {
    const conv_view *view = &plan->view;
    const channel_plan *channels = &view->channels;
    int64_t taps = kernel_taps(view->axes), pixels = output_pixels(view->axes) / plan->shares;
    pixel_box box =
        pixels ? first_box(view->axes, (range){0, pixels}, plan->box_pixels) : plan->box;
    int64_t slab = even_piece(channels->vectors, plan->slab_vectors);
    tile_shape tile = first_tile(channels, plan->slab_depth * (plan->cut == CUT_BY_TAP ? 1 : taps),
                                 slab, plan->vectors);
    int64_t columns = min64(tile.columns, channels->columns);

    if (plan->swapped) text_add(out, "swapped: input and output channels change places below\n");
    add_problem(out, view);
    text_add(out,
             "  for each of %d share(s) of the pixels, whose sums are then added in order\n"
             "    for each slab of " N " input channels by " N " columns (the L2 tile)\n"
             "      for each box of ",
             plan->shares, plan->slab_depth, slab * channels->lanes);
    add_sizes(out, view->axes, box.size);
    text_add(out,
             " pixels\n        for each panel of " N
             " columns (the L1 tile)\n          for each %s\ntiles:\n",
             tile.columns, plan->strips ? "strip of pixels" : "tile of taps and input channels");
    add_weights(out, plan->in_place ? "gradient slab, in place" : "gradient slab, packed", view,
                slab, plan->slab_depth);
    add_input(out, plan->swapped ? "diff_dst box" : "src box", view, &plan->src, &box,
              plan->slab_depth * (channels->lanewise ? columns : 1));
    add_input(out, plan->swapped ? "src panel" : "diff_dst panel", view, &plan->diff_dst, &box,
              columns * channels->layers);
    if (plan->strips) add_strips(out, view, "f32_depthwise_gradient");
    else
        add_gemm(out, view, tile, box.size[LAST_AXIS], box.pixels / box.size[LAST_AXIS],
                 !plan->src.staged && plan->src.at.pixel[LAST_AXIS] == ELEMENT &&
                     view->axes[LAST_AXIS].stride == 1,
                 plan->diff_dst.staged && channels->layers == 1);

    gradient_split split = gradient_share(plan);
    text_add(out, "threads: %d = %d over shares x %d over output channels x %d over input channels",
             gradient_parts(split), split.share_parts, split.vector_parts, split.depth_parts);
    add_balance(out,
                largest_share(plan->shares, split.share_parts) *
                    largest_share(channels->matrices * channels->vectors, split.vector_parts) *
                    largest_share(channels->depth, split.depth_parts),
                gradient_parts(split));
    text_add(out, "scratch: " N " bytes per thread, and " N " for the shares' sums\n",
             gradient_thread_scratch(plan), gradient_sums_scratch(plan));
}
