/* Checks a normalisation, and decides where its scale, its bias and its post-ops are applied. */
#include <inttypes.h>
#include <math.h>

#include "epilogue/post_ops.h"
#include "ops/norm/normalize.h"

static void describe(const drupe_primitive *base, text *out) {
    const normalization *self = (const normalization *)base;
    describe_numbers(out, self->src->ndims, self->src->dims);
    text_add(out, "%s", self->rms ? " rms" : "");
    if (self->groups) return text_add(out, " in %" PRId64 " groups", self->groups);
    text_add(out, " over ");
    describe_axes(out, self->axes);
}

static void explain(const drupe_primitive *base, text *out) {
    const normalization *self = (const normalization *)base;
    if (self->load.items) lines_explain(&self->plan, out);
    text_add(out, "on each tile: normalise%s%s", self->scale ? " scale" : "",
             self->bias ? " bias" : "");
    for (int s = 0; s < self->fused_count; s++) text_add(out, " %s", step_name(&self->fused[s]));
    text_add(out, "\n");
    workload_explain(&self->load, "tiles", out);
    if (!self->rest.step_count) return;
    text_add(out, "then, in another pass:\n");
    map_explain(&self->rest, out);
}

static const primitive_class CLASS = {"normalization", normalization_run, describe,
                                      EXPLAINER(explain)};

static drupe_status take_axes(normalization *self, const drupe_md *src,
                              const drupe_normalization_options *options) {
    self->run = 1, self->groups = options->groups;
    if (self->groups) {
        REQUIRE(!options->axes, "give axes or groups, not both");
        REQUIRE(src->ndims >= 2, "groups needs a src of dims (N, C, ...), but it has only one");
        REQUIRE(self->groups > 0 && src->dims[1] % self->groups == 0,
                "groups is %" PRId64 ", which does not divide the %" PRId64 " channels",
                self->groups, src->dims[1]);
        self->axes = ((1u << src->ndims) - 1) & ~3u;
        self->run = src->dims[1] / self->groups;
        return DRUPE_OK;
    }
    self->axes = 1u << (src->ndims - 1);
    if (options->axes) TRY(operator_axes(&self->axes, options->axis_count, options->axes, src));
    REQUIRE(self->axes, "axes is empty, but a mean needs at least one");
    return DRUPE_OK;
}

/* An argument that broadcasts to dst. `view` is for addressing it. */
static drupe_status take_operand(normalization *self, int id, const drupe_md *given,
                                 drupe_md *view) {
    arg_name name = name_of_arg(id);
    drupe_md md;
    TRY(operator_input(&md, given, name.chars, false));
    REQUIRE(md.dtype == DRUPE_F32 || id >= DRUPE_ARG_POST_SRC, "%s: expected f32, got %s",
            name.chars, dtype_name(md.dtype));
    primitive_add_arg(&self->base, id, ARG_INPUT, &md);
    return operator_broadcast(view, &md, name.chars, self->dst->ndims, self->dst->dims);
}

static parameter_use use_of(const drupe_md *view, unsigned line_axes) {
    unsigned varies = 0;
    for (int axis = 0; axis < view->ndims; axis++)
        varies |= (unsigned)!!view->strides[axis] << axis;
    return !(varies & line_axes) ? PER_LINE : varies & ~line_axes ? NOT_TAKEN : ALONG_LINE;
}

/* Plans the lines, with as much of the scale and the bias in the kernel as it can take. */
static drupe_status plan_lines(normalization *self, const drupe_md *scale, const drupe_md *bias,
                               bool reads_dst) {
    static const drupe_md absent;
    lines_problem problem = {
        self->src, reads_dst ? NULL : self->dst, self->axes, self->run > 1, 2, {&absent, &absent}};
    parameter_use use = scale ? use_of(scale, self->axes) : PER_LINE;
    if (scale && use) self->scale = use, problem.extras[0] = scale;
    if (bias && use && use_of(bias, self->axes) == use) self->bias = use, problem.extras[1] = bias;

    bool taken = lines_plan(&self->plan, &problem) == DRUPE_OK;
    const loops *nest = &self->plan.nest;
    if (use == ALONG_LINE)
        taken = taken && !self->plan.vertical && nest->of[LINES_EXTRA].stride[0] == 1 &&
                (!self->bias || nest->of[LINES_EXTRA + 1].stride[0] == 1);
    if (taken) return DRUPE_OK;
    self->scale = self->bias = NOT_TAKEN, problem.extra_count = 0;
    return lines_plan(&self->plan, &problem);
}

/* The steps that the kernel leaves, while they are collected. */
typedef struct {
    map *plan;
    int *args;
    const drupe_md *mds[MAX_TENSORS];
    int value; /* the latest. Until the inputs are counted, step s is MAP_INPUTS + s */
} leftovers;

static int add_input(leftovers *rest, int id, const drupe_md *view) {
    rest->args[rest->plan->input_count] = id;
    rest->mds[1 + rest->plan->input_count] = view;
    return rest->plan->input_count++;
}

static int add_step(leftovers *rest, drupe_step step, int first, int second, int third) {
    step.operands[0] = first, step.operands[1] = second, step.operands[2] = third;
    rest->plan->steps[rest->plan->step_count] = step;
    return MAP_INPUTS + rest->plan->step_count++;
}

static void add_scale_and_bias(leftovers *rest, const drupe_md *scale, const drupe_md *bias) {
    int first = scale ? add_input(rest, DRUPE_ARG_SCALE, scale) : 0;
    int second = bias ? add_input(rest, DRUPE_ARG_BIAS, bias) : 0;
    if (scale && bias)
        rest->value = add_step(rest, (drupe_step){3, .kind = DRUPE_TERNARY_FMA}, 0, first, second);
    else if (scale || bias)
        rest->value =
            add_step(rest, (drupe_step){2, scale ? DRUPE_BINARY_MUL : DRUPE_BINARY_ADD, .alpha = 1},
                     0, first + second, 0);
}

static void add_post_op(normalization *self, leftovers *rest, const post_op *op, int id,
                        const drupe_md *view) {
    drupe_step step = post_op_step(op->type, op->kind, op->alpha, op->beta);
    if (step.arity == 1 && !rest->plan->step_count) {
        self->fused[self->fused_count++] = step;
        return;
    }
    int operand = step.arity == 2 ? add_input(rest, id, view) : 0;
    if (op->type == POST_BINARY && dtype_size(view->dtype) == 1) {
        drupe_step real = post_op_step(POST_ELTWISE, DRUPE_ELTWISE_DEQUANTIZE, op->alpha, op->beta);
        operand = add_step(rest, real, operand, 0, 0);
    }
    rest->value = add_step(rest, step, rest->value, operand, 0);
}

static void plan_rest(normalization *self, leftovers *rest) {
    map *plan = rest->plan;
    for (drupe_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        for (int i = 0; i < step->arity; i++)
            if (step->operands[i] >= MAP_INPUTS)
                step->operands[i] -= MAP_INPUTS - plan->input_count;
    if (plan->step_count) map_plan(plan, self->base.backend, rest->mds);
}

static drupe_status plan(normalization *self, const drupe_md *given_src, const drupe_md *given_dst,
                         const drupe_normalization_options *options) {
    drupe_md src, dst, scale, bias, operands[DRUPE_MAX_POST_OPS];
    bool image = options->groups && given_src && 3 <= given_src->ndims && given_src->ndims <= 5;
    TRY(operator_input(&src, given_src, "src", image));
    TRY(take_axes(self, &src, options));
    REQUIRE(options->epsilon >= 0 && isfinite(options->epsilon),
            "epsilon is %g, but must be finite and not negative", options->epsilon);
    self->epsilon = options->epsilon, self->rms = options->rms;
    if (!options->size && self->epsilon == 0) self->epsilon = 1e-5f;
    TRY(operator_output(&dst, given_dst, src.ndims, src.dims, &src));

    const post_op *ops = options->post_ops ? options->post_ops->ops : NULL;
    int op_count = ops ? options->post_ops->count : 0;
    bool sums = false;
    for (int i = 0; i < op_count; i++) {
        REQUIRE(ops[i].type != POST_DEPTHWISE,
                "post_ops[%d] is a depthwise post-op, which only a convolution takes", i);
        sums |= ops[i].type == POST_SUM;
    }
    self->src = primitive_add_arg(&self->base, DRUPE_ARG_SRC, ARG_INPUT | ARG_MAY_BE_DST, &src);
    self->dst =
        primitive_add_arg(&self->base, DRUPE_ARG_DST, ARG_OUTPUT | (sums ? ARG_INPUT : 0), &dst);
    if (options->scale) TRY(take_operand(self, DRUPE_ARG_SCALE, options->scale, &scale));
    if (options->bias) TRY(take_operand(self, DRUPE_ARG_BIAS, options->bias, &bias));
    for (int i = 0; i < op_count; i++)
        if (ops[i].type == POST_BINARY)
            TRY(take_operand(self, DRUPE_ARG_POST_SRC + i, &ops[i].md, &operands[i]));
    if (!src.size) return DRUPE_OK;

    TRY(plan_lines(self, options->scale ? &scale : NULL, options->bias ? &bias : NULL, sums));
    leftovers rest = {&self->rest, self->rest_args, .mds = {&dst}};
    add_input(&rest, DRUPE_ARG_DST, self->plan.stages_dst ? &self->plan.copy : &dst);
    add_scale_and_bias(&rest, options->scale && !self->scale ? &scale : NULL,
                       options->bias && !self->bias ? &bias : NULL);
    for (int i = 0; i < op_count; i++) {
        bool sum = ops[i].type == POST_SUM;
        add_post_op(self, &rest, &ops[i], sum ? DRUPE_ARG_DST : DRUPE_ARG_POST_SRC + i,
                    sum ? &dst : &operands[i]);
    }
    plan_rest(self, &rest);
    normalization_plan_tiles(self);
    return DRUPE_OK;
}

drupe_status drupe_normalization_create(drupe_primitive **out, const drupe_md *src,
                                        const drupe_md *dst,
                                        const drupe_normalization_options *options) {
    CHECK_OPTIONS(out, options);
    int arguments = 4 + (options->post_ops ? options->post_ops->count : 0);
    TRY(primitive_new(out, &CLASS, sizeof(normalization), arguments));
    return primitive_finish(out, plan((normalization *)*out, src, dst, options));
}
