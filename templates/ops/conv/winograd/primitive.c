#include <inttypes.h>
#include <string.h>

#include "ops/conv/winograd/plan.h"
#include "ops/conv/winograd/winograd.h"

typedef struct {
    drupe_primitive base;
    conv_problem problem;
    winograd_plan plan;
} winograd_forward;

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const winograd_forward *self = (const winograd_forward *)base;
    return winograd_run(&self->plan, &self->problem.weights, data);
}

static void describe(const drupe_primitive *base, text *out) {
    conv_describe(&((const winograd_forward *)base)->problem, out);
}

static const char *route_name(const winograd_tensor *tensor) {
    return tensor->staged ? "staged channels-last" : "in place";
}

static void explain(const drupe_primitive *base, text *out) {
    const winograd_plan *plan = &((const winograd_forward *)base)->plan;
    const winograd_shape *shape = &plan->shape;
    const channel_plan *channels = &shape->channels;
    winograd_split split = winograd_share(shape);
    int64_t slab = min64(split.slab_vectors * channels->lanes, channels->columns);
    int64_t width = even_piece(split.slab_vectors, split.panel_vectors) * channels->lanes;
    int64_t row = max64(slab, channels->depth);
    if (shape->line.lines)
        text_add(out,
                 "algorithm: Winograd F(%d, %d) along spatial axis %d, for %" PRId64
                 " line(s) of taps, ",
                 shape->tile, line_taps(shape->tile), shape->line.axis - 2, shape->line.lines);
    else text_add(out, "algorithm: Winograd F(%dx%d, 3x3), ", shape->tile, shape->tile);
    text_add(out, "%" PRId64 " tiles of %d points\n", tile_count(shape), shape->points);
    text_add(out, "for each slab of %" PRId64 " output channels, and batch of %" PRId64 " tiles:\n",
             slab, split.batch_tiles);
    text_add(out, "  transform src, %s\n", route_name(&plan->src));
    text_add(out, "  for each point%s, and panel of %" PRId64 " output channels:\n",
             channels->kind.fixed ? ", rounded to 16 bits" : "", width);
    text_add(out, "    GEMM, %" PRId64 " input channels at a time; %s\n", plan->chunk,
             split.weights_stay ? "the weights stay in L2" : "the next panel is fetched meanwhile");
    text_add(out, "  tiles with a value far beyond one of their windows are summed directly\n");
    text_add(out, "  transform to dst, %s\n", route_name(&plan->dst));

    int64_t rows = even_piece(split.batch_tiles,
                              gemm_tallest(&channels->kind, (int)(width / channels->lanes)));
    const char *like = shape->backend->like;
    text_add(out,
             "packed points: %dx%" PRId64 "x%" PRId64 ", %" PRId64 " bytes, L2 has %" PRId64 "\n",
             shape->points, split.batch_tiles, row,
             shape->points * split.batch_tiles * row * ELEMENT, shape->cpu->l2);
    text_add(out,
             "matmul: m = %" PRId64 ", n = %" PRId64 ", k = %" PRId64
             "; slices of A are contiguous, and of B contiguous\n",
             rows, width, plan->chunk);
    int tile = shape->tile;
    if (shape->line.lines) text_add(out, "kernels: winograd_line_input_%s", like);
    else text_add(out, "kernels: winograd_input_%dx%d_%s", tile, tile, like);
    text_add(out, ", %s_%" PRId64 "x%" PRId64 "_%s, ", channels->kind.family, rows, width, like);
    if (shape->line.lines) text_add(out, "winograd_line_output_%d_%s", tile, like);
    else text_add(out, "winograd_output_%dx%d_%s", tile, tile, like);
    text_add(out, "%s\n", shape->backend->isa[0] == 'p' ? ", as portable twins" : "");
    epilogue_explain(&plan->epilogue, out);
    grid_explain(&split.threads, "tiles", "output channels", winograd_scratch(plan, &split), out);
}

static const primitive_class winograd_class = {"conv_forward", run, describe, EXPLAINER(explain)};

bool is_winograd(const drupe_primitive *primitive) { return primitive->class == &winograd_class; }

drupe_status winograd_create(drupe_primitive **out, const conv_problem *problem,
                             const drupe_post_ops *chain, winograd_layout layout) {
    drupe_md weights = problem->weights;
    TRY(md_init(&weights, "weights", weights.ndims, weights.dims, DRUPE_F32, "any"));
    TRY(winograd_lay_out(&weights, "weights", layout));

    int post_ops = chain ? chain->count : 0;
    TRY(primitive_new(out, &winograd_class, sizeof(winograd_forward), 4 + post_ops));
    winograd_forward *self = (winograd_forward *)*out;
    self->problem = *problem;
    self->problem.weights = weights;
    add_forward_args(*out, &self->problem, chain, &problem->dst);
    drupe_status status =
        epilogue_init(&self->plan.epilogue, *out, problem->bias ? DRUPE_ARG_BIAS : NO_ARG, chain,
                      (range){0, post_ops}, &problem->dst);
    if (status == DRUPE_OK) winograd_plan_init(&self->plan, problem, layout);
    char *end = put_number(stpcpy(strchr(self->base.impl, 0), ":winograd"), layout.tile);
    if (!layout.line) end = put_number(stpcpy(end, "x"), layout.tile);
    if (layout.rounded) strcpy(end, ":int16");
    return primitive_finish(out, status);
}
