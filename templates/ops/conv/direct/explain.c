/* Describes the loops of the sweep's nest, from the same plan that running them uses. */
#include "ops/conv/direct/algorithm.h"

static pixel_box opening_box(const sweep_plan *plan) {
    int64_t pixels = output_pixels(plan->view.axes);
    return pixels ? first_box(plan->view.axes, (range){0, pixels}, plan->blocking.pixels)
                  : plan->box;
}

static int64_t slab_channels(const sweep_plan *plan) {
    const channel_plan *channels = &plan->view.channels;
    return min64(plan->slab_vectors * channels->lanes, channels->columns) * channels->layers;
}

tile_shape explain_boxes(const sweep_plan *plan, text *out) {
    const channel_plan *channels = &plan->view.channels;
    pixel_box box = opening_box(plan);
    explain_problem(out, &plan->view);
    text_add(out, "  for each box of ");
    explain_sizes(out, plan->view.axes, box.size);
    text_add(out, " pixels (the L2 tile)\n");

    int64_t widest = plan->blocking.vectors;
    if (plan->route == DST_IN_PLACE)
        widest = min64(widest, vectors_in_step(&plan->dst, channels->lanes, 0));
    if (plan->in_phases) widest = min64(widest, vectors_in_step(&plan->src.at, channels->lanes, 0));
    else if (channels->lanewise) widest = min64(widest, plan->src.at.block / channels->lanes);
    return first_tile(channels, box.pixels, channels->vectors, (int)widest);
}

void explain_slabs(const sweep_plan *plan, text *out) {
    text_add(out,
             "    for each slab of " I64 " output channels\n"
             "      for each chunk of " I64 " input channels\n",
             slab_channels(plan), plan->blocking.channels);
}

void explain_panels(const sweep_plan *plan, int64_t kept_vectors, tile_shape tile, const char *unit,
                    text *out) {
    const conv_view *view = &plan->view;
    pixel_box box = opening_box(plan);
    int64_t columns = min64(tile.columns, view->channels.columns), depth = plan->blocking.channels;
    text_add(out,
             "        for each panel of " I64 " columns\n"
             "          for each %s of " I64 " pixels that %s (the L1 tile)\ntiles:\n",
             tile.columns, unit, tile.rows,
             plan->cut == CUT_BY_TAP ? "see one tap, tap by tap" : "see the same taps");
    explain_input(out, "input box", view, &plan->src, &box,
                  depth * (view->channels.lanewise ? columns : 1));
    explain_weights(out,
                    !plan->packs_weights ? "weights panel, in place"
                    : kept_vectors       ? "weights panel, packed once"
                                         : "weights panel, packed for each box",
                    view, tile.vectors, depth);
    text_add(out, "  output slab, %s, " I64 "x" I64,
             plan->route == DST_STAGED ? "packed"
             : plan->streams           ? "streamed"
                                       : "in place",
             box.pixels, slab_channels(plan));
    explain_bytes(out, view->cpu, box.pixels * slab_channels(plan));
}

void explain_product(const sweep_plan *plan, tile_shape tile, text *out) {
    const conv_view *view = &plan->view;
    int64_t run = min64(plan->blocking.channels, plan->run);
    int64_t taps = plan->cut == CUT_BY_TAP ? 1 : kernel_taps(view->axes);
    explain_gemm(out, view, tile, run, taps * (plan->blocking.channels / run),
                 !view->channels.lanewise || run == 1,
                 plan->packs_weights || run == 1 ||
                     view->weights.strides[DEPTH_AXIS] == view->channels.lanes);
    epilogue_explain(&plan->epilogue, out);
}

void explain_tiles(const sweep_plan *plan, int64_t kept_vectors, text *out) {
    tile_shape tile = explain_boxes(plan, out);
    explain_slabs(plan, out);
    explain_panels(plan, kept_vectors, tile, "tile", out);
    explain_product(plan, tile, out);
}
