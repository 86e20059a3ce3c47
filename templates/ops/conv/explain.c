#include "ops/conv/explain.h"

void explain_sizes(text *out, const conv_axis *axes, const int64_t *sizes) {
    int first = 0;
    while (first < LAST_AXIS && axis_is_pointwise(&axes[first]) && axes[first].out == 1) first++;
    for (int j = first; j < PIXEL_AXES; j++)
        text_add(out, "%s" I64, j == first ? "" : "x", sizes[j]);
}

void explain_problem(text *out, const conv_view *view) {
    const channel_plan *channels = &view->channels;
    int64_t outs[PIXEL_AXES], taps[PIXEL_AXES];
    for (int j = 0; j < PIXEL_AXES; j++) outs[j] = view->axes[j].out, taps[j] = view->axes[j].taps;
    text_add(out, "folded problem: ");
    explain_sizes(out, view->axes, outs);
    text_add(out, " pixels, ");
    explain_sizes(out, view->axes, taps);
    text_add(out, " taps, " I64 " group(s) of " I64 " to " I64 " channels%s\nloop nest:\n",
             channels->lanewise ? channels->columns : channels->matrices, channels->depth,
             channels->lanewise ? channels->layers : channels->columns,
             channels->lanewise ? ", a group in each lane" : "");
}

void explain_bytes(text *out, const target *cpu, int64_t elements) {
    int64_t bytes = elements * ELEMENT, caches[] = {cpu->l1, cpu->l2, cpu->l3};
    int level = bytes <= cpu->l1 ? 1 : bytes <= cpu->l2 ? 2 : 3;
    text_add(out, ": " I64 " bytes, L%d has " I64 "\n", bytes, level, caches[level - 1]);
}

tile_shape first_tile(const channel_plan *channels, int64_t rows, int64_t vectors, int widest) {
    tile_shape tile = {.vectors = (int)max64(even_piece(vectors, widest), 1)};
    tile.columns = (int64_t)tile.vectors * channels->lanes;
    if (tile.vectors <= GEMM_MAX_VECTORS && gemm_tallest(&channels->kind, tile.vectors))
        tile.rows = even_piece(max64(rows, 1), gemm_tallest(&channels->kind, tile.vectors));
    return tile;
}

const char *twin_remark(const backend *kernels) {
    return kernels->isa[0] == 'p' ? "'s portable twin" : "";
}

void explain_gemm(text *out, const conv_view *view, tile_shape tile, int64_t k, int64_t batch,
                  bool a_contiguous, bool b_contiguous) {
    const backend *kernels = view->channels.kind.thin ? view->cpu->backend : view->backend;
    text_add(out,
             "matmul: m = " I64 ", n = " I64 ", k = " I64 ", over a batch of " I64
             "; slices of A are %scontiguous, and of B %scontiguous\n",
             tile.rows, tile.columns, k, batch, a_contiguous ? "" : "not ",
             b_contiguous ? "" : "not ");
    text_add(out, "kernel: %s_" I64 "x" I64 "_%s%s, and smaller ones at the edges\n",
             view->channels.kind.family, tile.rows, tile.columns, kernels->like,
             twin_remark(kernels));
}

void explain_input(text *out, const char *name, const conv_view *view, const input_plan *plan,
                   const pixel_box *box, int64_t channels) {
    int64_t sizes[PIXEL_AXES], pixels = 1;
    for (int j = 0; j < PIXEL_AXES; j++)
        pixels *= sizes[j] = inputs_seen(&plan->axes[j], box->size[j]);
    text_add(out, "  %s, %s, ", name, plan->staged ? "packed" : "in place");
    explain_sizes(out, plan->axes, sizes);
    text_add(out, "x" I64, channels);
    explain_bytes(out, view->cpu, plan->staged ? plan->stage_elements : pixels * channels);
}

void explain_weights(text *out, const char *name, const conv_view *view, int64_t vectors,
                     int64_t depth) {
    int64_t streams = vectors * view->channels.layers, taps = kernel_taps(view->axes);
    text_add(out, "  %s, " I64 "x" I64 "x" I64 "x%d", name, streams, taps, depth,
             view->channels.lanes);
    explain_bytes(out, view->cpu, streams * taps * depth * view->channels.lanes);
}
