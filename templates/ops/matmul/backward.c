/* A matrix product's backward passes are those of the 1x1 convolutions that it is made of. */
#include <inttypes.h>

#include "ops/conv/gradient/gradient.h"
#include "ops/conv/permissions.h"
#include "ops/matmul/primitive.h"
#include "ops/strided/operator.h"
#include "tensor/copy.h"

typedef struct {
    matmul product;
    bool adds; /* products of the batch share a part of diff_src, or there is no product */
    post_step sum;
} matmul_backward_data;

typedef struct {
    drupe_primitive base;
    matmul_problem problem;
    gradient_plan plans[MOST_GRADIENT_PLANS];
    int plan_count;
    bool clears;       /* the plans add, but the caller did not ask for that */
    workload matrices; /* no items, unless each product has a gradient to itself */
} matmul_backward_weights;

static void clear(const drupe_primitive *self, int arg, void *const *data) {
    static const float zero;
    const drupe_md *md = drupe_query_md(self, arg);
    if (md && md->size) copy_tensor(self->backend, &ONE_ELEMENT, &zero, md, data[arg]);
}

static drupe_status run_data(const drupe_primitive *base, void *const *data) {
    static const sweep_args ARGS = {DRUPE_ARG_DIFF_DST, DRUPE_ARG_WEIGHTS, DRUPE_ARG_DIFF_SRC};
    const matmul *self = (const matmul *)base;
    if (!((const matmul_backward_data *)base)->adds) return matmul_sweep(self, ARGS, data);

    void *moved[ARG_IDS] = {0};
    sweep_batch one = {1, matmul_move_in_sweep, self};
    /* Runs one product first, only to allocate the scratch: nothing may fail once diff_src has been
     * cleared. */
    if (self->problem.batch_count) TRY(sweep_run(&(sweep_call){&self->sweep, ARGS, data, &one}));
    clear(base, DRUPE_ARG_DIFF_SRC, data);
    for (int64_t index = 0; index < self->problem.batch_count; index++) {
        matmul_move(&self->problem, base, index, data, moved);
        TRY(sweep_run(&(sweep_call){&self->sweep, ARGS, moved, &one}));
    }
    return DRUPE_OK;
}

static void run_matrices(const void *context, range matrices, void *scratch) {
    const operator_call *call = context;
    const matmul_backward_weights *self = call->self;
    void *moved[ARG_IDS] = {0};
    for (int64_t index = matrices.begin; index < matrices.end; index++) {
        matmul_move(&self->problem, &self->base, index, call->data, moved);
        gradient_run_alone(self->plans, moved, scratch);
    }
}

/* Whether each thread takes whole matrices. If those are few and large, it is more even for the
 * threads to share each. */
static bool threads_take_matrices(const matmul_backward_weights *self) {
    return self->matrices.items >= 4 * (gradient_parts(gradient_share(self->plans)) - 1) + 2;
}

static drupe_status run_weights(const drupe_primitive *base, void *const *data) {
    const matmul_backward_weights *self = (const matmul_backward_weights *)base;
    if (threads_take_matrices(self))
        return workload_execute(&self->matrices, run_matrices, &(operator_call){self, data});

    void *moved[ARG_IDS] = {0}, *scratch;
    if (self->clears) {
        TRY(scratch_take(gradient_scratch(self->plans, self->plan_count), &scratch));
        clear(base, DRUPE_ARG_DIFF_WEIGHTS, data), clear(base, DRUPE_ARG_DIFF_BIAS, data);
    }
    for (int64_t index = 0; index < self->problem.batch_count; index++) {
        matmul_move(&self->problem, base, index, data, moved);
        TRY(gradient_run(self->plans, self->plan_count, moved));
    }
    return DRUPE_OK;
}

static void describe_weights(const drupe_primitive *base, text *out) {
    matmul_describe(&((const matmul_backward_weights *)base)->problem, out);
}

static void explain_weights(const drupe_primitive *base, text *out) {
    const matmul_backward_weights *self = (const matmul_backward_weights *)base;
    text_add(out, "as %" PRId64 " 1x1 convolution(s), whose pixels are the rows of src\n",
             self->problem.batch_count);
    if (threads_take_matrices(self)) {
        workload_explain(&self->matrices, "convolutions", out);
        text_add(out, "-- each has one thread, and would otherwise run as follows\n");
    }
    gradient_explain(self->plans, out);
}

static const primitive_class DATA = {"matmul_backward_data", run_data, matmul_describe_primitive,
                                     matmul_explain};
static const primitive_class WEIGHTS = {"matmul_backward_weights", run_weights, describe_weights,
                                        explain_weights};

static drupe_status problem_of(drupe_primitive **out, const drupe_primitive *given,
                               matmul_problem *problem) {
    TRY(operator_check_forward(out, given, &matmul_class));
    const matmul *forward = (const matmul *)given;
    REQUIRE(!forward->sweep.epilogue.count,
            "forward: a backward pass needs a product with no post-ops");
    *problem = forward->problem;
    if (problem->each.allowed & DRUPE_ALLOW_INT16)
        return fail(DRUPE_UNSUPPORTED,
                    "forward: precision DRUPE_PRECISION_INT16 has no backward passes");
    problem->each.allowed = drupe_algorithms_of(DRUPE_ALGORITHM_DIRECT);
    return DRUPE_OK;
}

static drupe_status plan_data(matmul_backward_data *whole) {
    matmul *self = &whole->product;
    const matmul_problem *problem = &self->problem;
    primitive_add_arg(&self->base, DRUPE_ARG_DIFF_DST, ARG_INPUT, &problem->dst);
    primitive_add_arg(&self->base, DRUPE_ARG_WEIGHTS, ARG_INPUT, &problem->weights);
    primitive_add_arg(&self->base, DRUPE_ARG_DIFF_SRC, ARG_OUTPUT, &problem->src);
    whole->adds = !problem->batch_count || matmul_shares(problem, &problem->src);
    whole->sum = (post_step){POST_SUM, .alpha = 1, .arg = DRUPE_ARG_DIFF_SRC, problem->each.src};
    self->sweep.epilogue = (epilogue){.bias = NO_ARG, .count = whole->adds, &whole->sum};
    self->sweep.in_parts = problem->batch_count > 1;
    return sweep_plan_pass(&self->sweep, &self->base, &problem->each, true);
}

drupe_status drupe_matmul_backward_data_create(drupe_primitive **out,
                                               const drupe_primitive *forward) {
    matmul_problem problem;
    TRY(problem_of(out, forward, &problem));
    TRY(primitive_new(out, &DATA, sizeof(matmul_backward_data), 3));
    (*out)->backend = forward->backend;
    ((matmul *)*out)->problem = problem;
    return primitive_finish(out, plan_data((matmul_backward_data *)*out));
}

drupe_status drupe_matmul_backward_weights_create(drupe_primitive **out,
                                                  const drupe_primitive *forward, int accumulate) {
    matmul_problem problem;
    TRY(problem_of(out, forward, &problem));
    TRY(primitive_new(out, &WEIGHTS, sizeof(matmul_backward_weights), 4));
    matmul_backward_weights *self = (matmul_backward_weights *)*out;
    self->base.backend = forward->backend;
    self->problem = problem;
    int role = accumulate ? ARG_INPUT | ARG_OUTPUT : ARG_OUTPUT;
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT, &problem.src);
    primitive_add_arg(*out, DRUPE_ARG_DIFF_DST, ARG_INPUT, &problem.dst);
    primitive_add_arg(*out, DRUPE_ARG_DIFF_WEIGHTS, role, &problem.weights);
    if (problem.each.bias)
        primitive_add_arg(*out, DRUPE_ARG_DIFF_BIAS, role, drupe_query_md(forward, DRUPE_ARG_BIAS));
    bool are_apart =
        problem.batch_count && !problem.each.bias && !matmul_shares(&problem, &problem.weights);
    self->clears = !accumulate && problem.batch_count != 1 && !are_apart;
    self->plan_count =
        gradient_plans_init(self->plans, &self->problem.each, accumulate || self->clears);
    if (are_apart) {
        double products = (double)md_element_count(&problem.dst) * problem.each.ic;
        self->matrices =
            (workload){problem.batch_count, products / LINE + 1000.0 * problem.batch_count,
                       gradient_sums_scratch(self->plans) + gradient_thread_scratch(self->plans)};
    }
    return primitive_finish(out, DRUPE_OK);
}
