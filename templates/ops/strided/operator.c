#include "ops/strided/operator.h"

#include <inttypes.h>
#include <string.h>

drupe_status operator_check_forward(drupe_primitive **out, const drupe_primitive *forward,
                                    const primitive_class *wanted) {
    if (out) *out = NULL;
    REQUIRE(forward, "forward is NULL");
    REQUIRE(forward->class == wanted, "forward is a primitive of the kind %s, and not %s",
            forward->class->name, wanted->name);
    for (const primitive_arg *arg = forward->args; arg < forward->args + forward->arg_count; arg++)
        if (arg->md.dtype != DRUPE_F32)
            return fail(DRUPE_UNSUPPORTED, "forward: its %s is %s, and backward passes take f32",
                        name_of_arg(arg->id).chars, dtype_name(arg->md.dtype));
    return DRUPE_OK;
}

static drupe_status check_plain(const drupe_md *md, const char *name) {
    if (md->kind == MD_STRIDED && !md->block_count) return DRUPE_OK;
    return fail(DRUPE_UNSUPPORTED,
                "%s has a blocked or opaque layout, and this primitive takes strided ones; "
                "reorder it",
                name);
}

static drupe_status dense(drupe_md *md, const char *name, int ndims, const int64_t *dims,
                          drupe_dtype dtype, const int *order) {
    TRY(md_init(md, name, ndims, dims, dtype, "any"));
    return md_lay_out(md, name, order);
}

static drupe_status take_input(drupe_md *md, const drupe_md *given, const char *name, bool image) {
    REQUIRE(given, "the descriptor of %s is NULL", name);
    int ndims = given->ndims;
    REQUIRE(!image || (3 <= ndims && ndims <= 5),
            "%s has %d dims, but needs (N, C) and one to three spatial axes", name, ndims);
    *md = *given;
    if (given->kind != MD_ANY) return check_plain(md, name);
    int order[DRUPE_MAX_DIMS];
    for (int i = 0; i < ndims; i++) order[i] = !image || i == 0 ? i : i == ndims - 1 ? 1 : i + 1;
    return dense(md, name, ndims, given->dims, given->dtype, order);
}

drupe_status operator_input(drupe_md *md, const drupe_md *given, const char *name, bool image) {
    TRY(take_input(md, given, name, image));
    return refuse_i64(md->dtype, name);
}

drupe_status operator_moved_input(drupe_md *md, const drupe_md *given, const char *name) {
    return take_input(md, given, name, false);
}

void order_of_axes(const drupe_md *md, int *order) {
    for (int axis = 0; axis < md->ndims; axis++) {
        /* An axis of stride 0 says nothing of the order, and goes outside. */
        uint64_t stride = md->strides[axis] - 1;
        int i = axis;
        for (; i > 0; i--) {
            uint64_t outer = md->strides[order[i - 1]] - 1;
            bool longer = md->dims[axis] > 1 && md->dims[order[i - 1]] == 1;
            if (outer > stride || (outer == stride && !longer)) break;
            order[i] = order[i - 1];
        }
        order[i] = axis;
    }
}

drupe_status operator_output(drupe_md *md, const drupe_md *given, int ndims, const int64_t *dims,
                             const drupe_md *model) {
    if (given && (given->ndims != ndims || memcmp(given->dims, dims, ndims * sizeof *dims))) {
        char message[768];
        text out = {message, sizeof message, 0};
        text_add(&out, "dst has dims ");
        describe_numbers(&out, given->ndims, given->dims);
        text_add(&out, ", but the result has ");
        describe_numbers(&out, ndims, dims);
        return fail(DRUPE_INVALID_ARGUMENT, "%s", message);
    }
    if (given && model->dtype != DRUPE_I64) TRY(refuse_i64(given->dtype, "dst"));
    if (given && given->kind != MD_ANY) {
        *md = *given;
        return check_plain(md, "dst");
    }
    int order[DRUPE_MAX_DIMS];
    for (int axis = 0; axis < ndims; axis++) order[axis] = axis;
    if (model->ndims == ndims) order_of_axes(model, order);
    return dense(md, "dst", ndims, dims, (given ? given : model)->dtype, order);
}

drupe_status operator_f32_input(drupe_md *md, const drupe_md *given, const char *name, bool image) {
    TRY(take_input(md, given, name, image));
    REQUIRE(md->dtype == DRUPE_F32, "%s must be f32, not %s", name, dtype_name(md->dtype));
    return DRUPE_OK;
}

drupe_status operator_f32_output(drupe_md *md, const drupe_md *given, int ndims,
                                 const int64_t *dims, const drupe_md *model) {
    TRY(operator_output(md, given, ndims, dims, model));
    REQUIRE(md->dtype == DRUPE_F32, "dst must be f32, not %s", dtype_name(md->dtype));
    return DRUPE_OK;
}

drupe_status operator_scratch_md(drupe_md *copy, const drupe_md *md, unsigned moved, bool inside) {
    int own[DRUPE_MAX_DIMS], order[DRUPE_MAX_DIMS], count = 0;
    order_of_axes(md, own);
    for (int inner = 0; inner < 2; inner++)
        for (int i = 0; i < md->ndims; i++)
            if (((moved >> own[i] & 1) == inside) == inner) order[count++] = own[i];
    return dense(copy, "src", md->ndims, md->dims, DRUPE_F32, order);
}

drupe_status operator_broadcast(drupe_md *view, const drupe_md *md, const char *name, int ndims,
                                const int64_t *dims) {
    int missing = ndims - md->ndims;
    REQUIRE(missing >= 0, "%s has %d dims, more than the result's %d", name, md->ndims, ndims);
    view->kind = MD_STRIDED, view->dtype = md->dtype, view->ndims = ndims, view->block_count = 0;
    for (int axis = 0; axis < ndims; axis++) {
        int64_t size = axis < missing ? 1 : md->dims[axis - missing];
        REQUIRE(size == 1 || size == dims[axis],
                "%s: axis %d has size %" PRId64 "; expected the result's %" PRId64 ", or 1", name,
                axis - missing, size, dims[axis]);
        view->dims[axis] = view->padded_dims[axis] = dims[axis];
        view->strides[axis] = size == 1 ? 0 : md->strides[axis - missing];
    }
    return DRUPE_OK;
}

drupe_status operator_axis(int *axis, int64_t given, const char *name, const drupe_md *src) {
    REQUIRE(-src->ndims <= given && given < src->ndims,
            "%s %" PRId64 " is out of range: src has %d dims", name, given, src->ndims);
    *axis = (int)(given < 0 ? given + src->ndims : given);
    return DRUPE_OK;
}

drupe_status operator_axes(unsigned *mask, int count, const int64_t *axes, const drupe_md *src) {
    REQUIRE(count >= 0, "axis_count is %d", count);
    *mask = 0;
    for (int i = 0, axis = 0; i < count; i++) {
        TRY(operator_axis(&axis, axes[i], "axes: axis", src));
        REQUIRE(!(*mask >> axis & 1), "axes: axis %d is named twice", axis);
        *mask |= 1u << axis;
    }
    return DRUPE_OK;
}

void operator_describe(const drupe_primitive *self, text *out) {
    const drupe_md *src = drupe_query_md(self, DRUPE_ARG_SRC);
    const drupe_md *dst = drupe_query_md(self, DRUPE_ARG_DST);
    describe_numbers(out, src->ndims, src->dims);
    text_add(out, " to ");
    describe_numbers(out, dst->ndims, dst->dims);
}

void describe_numbers(text *out, int count, const int64_t *numbers) {
    text_add(out, "(");
    for (int i = 0; i < count; i++) text_add(out, "%s%" PRId64, i ? ", " : "", numbers[i]);
    text_add(out, ")");
}

void describe_axes(text *out, unsigned mask) {
    int64_t axes[DRUPE_MAX_DIMS];
    int count = 0;
    for (; mask; mask &= mask - 1) axes[count++] = __builtin_ctz(mask);
    describe_numbers(out, count, axes);
}

int workload_threads(const workload *load) {
    return load->items < 2 ? 1 : (int)min64(load->items, threads_for(load->cycles));
}

int64_t workload_scratch(const workload *load, int threads) {
    return threads * round_up(load->scratch, 2 * CACHE_LINE);
}

typedef struct {
    const workload *load;
    char *scratch;
    item_work work;
    const void *job;
} shared_work;

static void take_share(void *context, const worker *me) {
    const double granule_cycles = 4000;
    const shared_work *all = context;
    const workload *load = all->load;
    char *scratch = all->scratch + workload_scratch(load, me->index);
    if (me->count == 1) return all->work(all->job, (range){0, load->items}, scratch);
    int64_t granule = 1 + (int64_t)(granule_cycles * load->items / load->cycles);
    for (range items; take_items(me, load->items, granule, &items);)
        all->work(all->job, items, scratch);
}

void workload_run(const workload *load, int threads, void *scratch, item_work work,
                  const void *job) {
    if (load->items) parallel(threads, take_share, &(shared_work){load, scratch, work, job});
}

drupe_status workload_execute(const workload *load, item_work work, const void *job) {
    int threads = workload_threads(load);
    void *scratch;
    TRY(scratch_take(workload_scratch(load, threads), &scratch));
    workload_run(load, threads, scratch, work, job);
    return DRUPE_OK;
}

void workload_explain(const workload *load, const char *items, text *out) {
    text_add(out, "threads: %d, sharing %" PRId64 " %s, with %" PRId64 " bytes of scratch each\n",
             workload_threads(load), load->items, items, load->scratch);
}
