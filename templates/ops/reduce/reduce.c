/* The reduction primitive: passes, until nothing is left to fold. */
#include "ops/reduce/reduce.h"

#include <inttypes.h>
#include <math.h>

#include "ops/reduce/pass.h"
#include "tensor/copy.h"

static const drupe_step DIVIDE = {.arity = 2, .kind = DRUPE_BINARY_DIV};
static const drupe_step ROOT = {.arity = 1, .kind = DRUPE_ELTWISE_SQRT};

typedef struct {
    const char *name;
    int first_fold, later_fold;
    float of_nothing;
    const drupe_step *last_step;
} reduction_kind;

static const reduction_kind KINDS[DRUPE_REDUCTION_PROD + 1] = {
    [DRUPE_REDUCTION_SUM] = {"sum", FOLD_SUM, FOLD_SUM, 0, NULL},
    [DRUPE_REDUCTION_MEAN] = {"mean", FOLD_SUM, FOLD_SUM, NAN, &DIVIDE},
    [DRUPE_REDUCTION_MAX] = {"max", FOLD_MAX, FOLD_MAX, -INFINITY, NULL},
#ifndef WITHOUT_REDUCTION_MIN
    [DRUPE_REDUCTION_MIN] = {"min", FOLD_MIN, FOLD_MIN, INFINITY, NULL},
#endif
#ifndef WITHOUT_REDUCTION_L2
    [DRUPE_REDUCTION_L2] = {"l2", FOLD_SQUARES, FOLD_SUM, 0, &ROOT},
#endif
#ifndef WITHOUT_REDUCTION_L1
    [DRUPE_REDUCTION_L1] = {"l1", FOLD_MAGNITUDES, FOLD_SUM, 0, NULL},
#endif
#ifndef WITHOUT_REDUCTION_SUM_SQUARE
    [DRUPE_REDUCTION_SUM_SQUARE] = {"sum_square", FOLD_SQUARES, FOLD_SUM, 0, NULL},
#endif
#ifndef WITHOUT_REDUCTION_PROD
    [DRUPE_REDUCTION_PROD] = {"prod", FOLD_PRODUCT, FOLD_PRODUCT, 1, NULL},
#endif
};

typedef struct {
    drupe_primitive base;
    const reduction_kind *kind;
    const drupe_md *src, *dst;
    unsigned axes;
    float terms;     /* of each result */
    bool stages_src; /* as `dense`, since it is not f32 or has no stride of 1 */
    drupe_md dense;
    reduction_pass first; /* the later ones are small, and are planned as they run */
    reduction_state after_first;
    int64_t copy_bytes; /* the scratch of `dense` */
    int64_t part_bytes; /* the scratch of a pass's result; the passes alternate between two */
} reduction;

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const reduction *self = (const reduction *)base;
    void *dst = data[DRUPE_ARG_DST];
    if (!self->src->size) {
        copy_tensor(base->backend, &ONE_ELEMENT, &self->kind->of_nothing, self->dst, dst);
        return DRUPE_OK;
    }
    void *scratch;
    TRY(scratch_take(self->copy_bytes + 2 * self->part_bytes, &scratch));
    reduction_job job = {&self->first,
                         base->backend,
                         self->kind->first_fold,
                         data[DRUPE_ARG_SRC],
                         .last_step = self->kind->last_step,
                         .operand = self->terms};
    if (self->stages_src) {
        copy_tensor(base->backend, self->src, job.from, &self->dense, scratch);
        job.from = scratch;
    }
    reduction_pass later;
    reduction_state state;
    for (int turn = 0;; turn++) {
        const reduction_pass *pass = job.pass;
        char *part = (char *)scratch + self->copy_bytes + turn % 2 * self->part_bytes;
        job.to = pass->writes_dst ? dst : part;
        workload_run(&pass->load, workload_threads(&pass->load), scratch, reduction_tiles, &job);
        if (pass->writes_dst) return DRUPE_OK;
        if (turn == 0) state = self->after_first;
        if (pass->last) break;
        reduction_pass_plan(&later, &state);
        job.pass = &later, job.fold = self->kind->later_fold, job.from = job.to;
    }
    copy_tensor(base->backend, &state.from, job.to, &state.to, dst);
    return DRUPE_OK;
}

static void describe(const drupe_primitive *base, text *out) {
    const reduction *self = (const reduction *)base;
    text_add(out, "%s ", self->kind->name);
    describe_numbers(out, self->src->ndims, self->src->dims);
    text_add(out, " over ");
    describe_axes(out, self->axes);
}

static void explain(const drupe_primitive *base, text *out) {
    const reduction *self = (const reduction *)base;
    if (!self->src->size) return text_add(out, "nothing to fold\n");
    if (self->stages_src) text_add(out, "staged in scratch: src\n");
    reduction_state state = self->after_first;
    for (reduction_pass pass = self->first;; reduction_pass_plan(&pass, &state)) {
        text_add(out, "a pass %s, into %s\n  ", pass.horizontal ? "along rows" : "down columns",
                 pass.writes_dst ? "dst" : "scratch");
        loops_explain(&pass.nest, out);
        text_add(out, "  ");
        workload_explain(&pass.load, "tiles", out);
        if (pass.last) return;
    }
}

const primitive_class reduction_class = {"reduction", run, describe, EXPLAINER(explain)};

static bool has_unit_stride(const drupe_md *md) {
    for (int axis = 0; axis < md->ndims; axis++)
        if (md->dims[axis] > 1 && md->strides[axis] == 1) return true;
    return md_element_count(md) == 1;
}

static drupe_status plan(reduction *self, const drupe_md *given_src, const drupe_md *given_dst,
                         const drupe_reduction_options *options) {
    REQUIRE((unsigned)options->kind < sizeof KINDS / sizeof *KINDS,
            "kind is %d, which is no drupe_reduction", options->kind);
    self->kind = &KINDS[options->kind];
    if (!self->kind->name) return fail_left_out("a kind of reduction");
    drupe_md src, dst;
    TRY(operator_input(&src, given_src, "src", false));
    self->axes = (1u << src.ndims) - 1;
    if (options->axes) TRY(operator_axes(&self->axes, options->axis_count, options->axes, &src));
    REQUIRE(self->axes || src.ndims < DRUPE_MAX_DIMS, "axes: a src of %d dims needs at least one",
            DRUPE_MAX_DIMS);

    int64_t dims[DRUPE_MAX_DIMS];
    for (int axis = 0; axis < src.ndims; axis++)
        dims[axis] = self->axes >> axis & 1 ? 1 : src.dims[axis];
    TRY(operator_output(&dst, given_dst, src.ndims, dims, &src));
    self->src = primitive_add_arg(&self->base, DRUPE_ARG_SRC, ARG_INPUT, &src);
    self->dst = primitive_add_arg(&self->base, DRUPE_ARG_DST, ARG_OUTPUT, &dst);
    if (!src.size) return DRUPE_OK;

    self->terms = md_element_count(&src) / md_element_count(&dst);
    self->stages_src = src.dtype != DRUPE_F32 || !has_unit_stride(&src);
    if (self->stages_src) TRY(operator_scratch_md(&self->dense, &src, 0, false));
    reduction_state *state = &self->after_first;
    state->from = self->stages_src ? self->dense : src, state->marked = self->axes;
    TRY(operator_broadcast(&state->to, &dst, "dst", src.ndims, src.dims));
    reduction_pass_plan(&self->first, state);
    self->copy_bytes = round_up(self->dense.size, CACHE_LINE);
    if (!self->first.writes_dst) self->part_bytes = round_up(state->from.size, CACHE_LINE);
    return DRUPE_OK;
}

drupe_status drupe_reduction_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst,
                                    const drupe_reduction_options *options) {
    CHECK_OPTIONS(out, options);
    TRY(primitive_new(out, &reduction_class, sizeof(reduction), 2));
    return primitive_finish(out, plan((reduction *)*out, src, dst, options));
}

bool reduction_is_pooling(const drupe_primitive *base, bool *average) {
    const reduction *self = (const reduction *)base;
    int ndims = self->src->ndims;
    *average = self->kind == &KINDS[DRUPE_REDUCTION_MEAN];
    return (*average || self->kind == &KINDS[DRUPE_REDUCTION_MAX]) && 3 <= ndims && ndims <= 5 &&
           self->axes == (1u << ndims) - 4;
}
