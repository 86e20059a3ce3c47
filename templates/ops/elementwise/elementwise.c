/* The elementwise primitive: a map, or with no steps a copy. */
#include "ops/elementwise/elementwise.h"

#include "tensor/copy.h"

static int source_arg(int index) { return index ? DRUPE_ARG_SRC1 + index - 1 : DRUPE_ARG_SRC; }

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const elementwise *self = (const elementwise *)base;
    if (!self->plan.step_count) {
        if (data[DRUPE_ARG_SRC] != data[DRUPE_ARG_DST])
            copy_tensor(base->backend, &self->first, data[DRUPE_ARG_SRC], self->dst,
                        data[DRUPE_ARG_DST]);
        return DRUPE_OK;
    }
    map_job job; /* no initialiser, which would clear all the pointers */
    job.plan = &self->plan, job.data[0] = data[DRUPE_ARG_DST];
    for (int i = 0; i < self->plan.input_count; i++) job.data[1 + i] = data[source_arg(i)];
    return workload_execute(&self->plan.load, map_tiles, &job);
}

static void describe(const drupe_primitive *base, text *out) {
    const elementwise *self = (const elementwise *)base;
    describe_numbers(out, self->dst->ndims, self->dst->dims);
    for (int s = 0; s < self->plan.step_count; s++)
        text_add(out, " %s", step_name(&self->plan.steps[s]));
    if (!self->plan.step_count) text_add(out, " copy");
}

static void explain(const drupe_primitive *base, text *out) {
    const elementwise *self = (const elementwise *)base;
    if (self->plan.step_count) map_explain(&self->plan, out);
    else text_add(out, "a copy, as by reorder\n");
}

const primitive_class elementwise_class = {"elementwise", run, describe, EXPLAINER(explain)};

static drupe_status take_steps(map *plan, int count, const drupe_step *steps) {
    REQUIRE(0 <= count && count <= DRUPE_MAX_STEPS, "there are %d steps; the limit is %d", count,
            DRUPE_MAX_STEPS);
    REQUIRE(steps || !count, "steps is NULL");
    for (int s = 0; s < count; s++) {
        if (step_check(&steps[s]) != DRUPE_OK)
            return fail(DRUPE_INVALID_ARGUMENT, "steps[%d]: %s", s, drupe_last_error());
        int values = plan->input_count + s;
        for (const int *i = steps[s].operands; i < steps[s].operands + steps[s].arity; i++)
            REQUIRE(0 <= *i && *i < values,
                    "steps[%d] reads value %d, but the values before it are 0 to %d", s, *i,
                    values - 1);
        plan->steps[s] = steps[s];
        if (steps[s].arity == 2) plan->steps[s].alpha = 1;
    }
    plan->step_count = count;
    return DRUPE_OK;
}

/* The dims that the sources broadcast to, if they do. */
static int common_dims(int count, const drupe_md *sources, int64_t *dims) {
    int ndims = 0;
    for (int i = 0; i < count; i++) ndims = max64(ndims, sources[i].ndims);
    for (int axis = 0; axis < ndims; axis++) dims[axis] = 1;
    for (const drupe_md *md = sources; md < sources + count; md++)
        for (int axis = 0, to = ndims - md->ndims; axis < md->ndims; axis++, to++)
            if (dims[to] == 1) dims[to] = md->dims[axis];
    return ndims;
}

/* Follows the first source that is not broadcast, and is row-major if all are. */
static drupe_status choose_dst(drupe_md *dst, const drupe_md *given, int count,
                               const drupe_md *sources) {
    drupe_md model = {.dtype = sources[0].dtype};
    int ndims = given ? given->ndims : common_dims(count, sources, model.dims);
    int64_t dims[DRUPE_MAX_DIMS];
    for (int axis = 0; axis < ndims; axis++) dims[axis] = (given ? given : &model)->dims[axis];
    for (int i = 0; i < count && !model.ndims; i++) {
        bool whole = sources[i].ndims == ndims;
        for (int axis = 0; axis < ndims && whole; axis++)
            whole = sources[i].dims[axis] == dims[axis];
        if (whole) model = sources[i], model.dtype = sources[0].dtype;
    }
    return operator_output(dst, given, ndims, dims, &model);
}

static drupe_status plan(elementwise *self, int count, const drupe_md *const *given,
                         const drupe_md *given_dst, int step_count, const drupe_step *steps) {
    self->plan.input_count = count;
    TRY(take_steps(&self->plan, step_count, steps));

    drupe_md sources[DRUPE_MAX_SOURCES], views[DRUPE_MAX_SOURCES], dst;
    static const char names[][5] = {"src", "src1", "src2", "src3", "src4", "src5", "src6", "src7"};
    for (int i = 0; i < count; i++) TRY(operator_input(&sources[i], given[i], names[i], false));
    TRY(choose_dst(&dst, given_dst, count, sources));

    const drupe_md *mds[1 + DRUPE_MAX_SOURCES] = {&dst};
    for (int i = 0; i < count; i++) {
        TRY(operator_broadcast(&views[i], &sources[i], names[i], dst.ndims, dst.dims));
        primitive_add_arg(&self->base, source_arg(i), ARG_INPUT | ARG_MAY_BE_DST, &sources[i]);
        mds[1 + i] = &views[i];
    }
    self->first = views[0];
    self->dst = primitive_add_arg(&self->base, DRUPE_ARG_DST, ARG_OUTPUT, &dst);
    if (step_count) map_plan(&self->plan, self->base.backend, mds);
    return DRUPE_OK;
}

drupe_status drupe_elementwise_create(drupe_primitive **out, int src_count,
                                      const drupe_md *const *srcs, const drupe_md *dst,
                                      int step_count, const drupe_step *steps) {
    if (out) *out = NULL;
    REQUIRE(1 <= src_count && src_count <= DRUPE_MAX_SOURCES,
            "there are %d sources; the limit is 1 to %d", src_count, DRUPE_MAX_SOURCES);
    REQUIRE(srcs, "srcs is NULL");
    TRY(primitive_new(out, &elementwise_class, sizeof(elementwise), src_count + 1));
    return primitive_finish(out,
                            plan((elementwise *)*out, src_count, srcs, dst, step_count, steps));
}
