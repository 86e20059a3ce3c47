/* What the small operators share: checking and choosing their tensors, and running in parts. */
#pragma once
#include "primitive/primitive.h"
#include "threads/threads.h"

/* For a backward pass: clears *out, and refuses a `forward` of another class, or not all f32. */
drupe_status operator_check_forward(drupe_primitive **out, const drupe_primitive *forward,
                                    const primitive_class *wanted);

/* Copies an input's descriptor, if it is a plain strided one and not of i64. "any" becomes
 * row-major or, with `image`, channels-last; an image must have one to three spatial axes. */
drupe_status operator_input(drupe_md *md, const drupe_md *given, const char *name, bool image);

/* The same for an input that is only moved, and so may be i64. */
drupe_status operator_moved_input(drupe_md *md, const drupe_md *given, const char *name);

/* The descriptor of dst, which has these dims: `given` if that has a layout, and otherwise dense,
 * with its axes in the order of `model`'s if that has as many. It has the dtype of `given`, or else
 * that of `model`, and is i64 only if `model` is. */
drupe_status operator_output(drupe_md *md, const drupe_md *given, int ndims, const int64_t *dims,
                             const drupe_md *model);

/* operator_input and operator_output, for the operators that take only f32. */
drupe_status operator_f32_input(drupe_md *md, const drupe_md *given, const char *name, bool image);
drupe_status operator_f32_output(drupe_md *md, const drupe_md *given, int ndims,
                                 const int64_t *dims, const drupe_md *model);

/* Dense f32 of md's dims, with its axes in md's order, except that those of the mask `moved` are
 * all outside the others or, with `inside`, inside them. */
drupe_status operator_scratch_md(drupe_md *dense, const drupe_md *md, unsigned moved, bool inside);

/* `md` broadcast to these dims as in NumPy, with strides of 0. It is fit for addressing only. */
drupe_status operator_broadcast(drupe_md *view, const drupe_md *md, const char *name, int ndims,
                                const int64_t *dims);

/* Counts a negative axis from the end. */
drupe_status operator_axis(int *axis, int64_t given, const char *name, const drupe_md *src);

/* A bit for each of the axes, none of which may come twice. */
drupe_status operator_axes(unsigned *mask, int count, const int64_t *axes, const drupe_md *src);

/* The axes from the outermost in. */
void order_of_axes(const drupe_md *md, int *order);

/* A primitive's `describe`: the dims of src and dst. */
void operator_describe(const drupe_primitive *self, text *out);

/* Such as "(1, 2, 3)". */
void describe_numbers(text *out, int count, const int64_t *numbers);
void describe_axes(text *out, unsigned mask);

/* Work in items, whose results do not depend on which thread does them. */
typedef struct {
    int64_t items;
    double cycles;   /* for all of them, on one thread */
    int64_t scratch; /* bytes for each thread */
} workload;

/* A job that needs no more than the primitive and its arguments. */
typedef struct {
    const void *self;
    void *const *data;
} operator_call;

typedef void (*item_work)(const void *job, range items, void *scratch);

int workload_threads(const workload *load);

/* The bytes that workload_run needs for so many threads. */
int64_t workload_scratch(const workload *load, int threads);

void workload_run(const workload *load, int threads, void *scratch, item_work work,
                  const void *job);

/* Takes the scratch too. */
drupe_status workload_execute(const workload *load, item_work work, const void *job);

/* A line such as "threads: 2, sharing 40 tiles, with 8192 bytes of scratch each". */
void workload_explain(const workload *load, const char *items, text *out);
