/* Checks a primitive's buffers, and runs it. */
#include <stdlib.h>
#include <string.h>

#include "primitive/primitive.h"

struct drupe_call {
    drupe_primitive *primitive;
    void *data[ARG_IDS];
};

static drupe_status refuse_unknown(const drupe_primitive *self, int id) {
    char names[1024];
    text list = {names, sizeof names, 0};
    for (int i = 0; i < self->arg_count; i++)
        text_add(&list, "%s%s", i ? ", " : "", name_of_arg(self->args[i].id).chars);
    return fail(DRUPE_INVALID_ARGUMENT, "this %s has no argument %s; it has %s", self->class->name,
                name_of_arg(id).chars, names);
}

static drupe_status refuse_mismatch(const primitive_arg *arg, const drupe_md *given) {
    const drupe_md *wanted = &arg->md;
    arg_name name = name_of_arg(arg->id);
    char message[1536];
    text out = {message, sizeof message, 0};
    text_add(&out, "%s is ", name.chars);
    md_describe(given, &out);
    text_add(&out, ", but the primitive expects ");
    md_describe(wanted, &out);
    if (given->ndims != wanted->ndims ||
        memcmp(given->dims, wanted->dims, wanted->ndims * sizeof *wanted->dims))
        text_add(&out, ": the dims differ, so reshape it or create a primitive for its dims");
    else if (given->dtype == DRUPE_I64 && dtype_size(wanted->dtype) == ELEMENT)
        text_add(&out, ": the dtypes differ, so convert it to %s with drupe_cast_create",
                 dtype_name(wanted->dtype));
    else if (given->dtype != wanted->dtype) text_add(&out, ": the dtypes differ, so convert it");
    else
        text_add(&out, ": copy %s with drupe_reorder to the layout that drupe_query_md gives",
                 name.chars);
    return fail(DRUPE_INVALID_ARGUMENT, "%s", message);
}

static drupe_status take_buffer(const drupe_primitive *self, const drupe_buffer *buffer,
                                void **data) {
    static int64_t nothing; /* stands for an empty tensor, as NULL stands for an absent one */
    int id = buffer->arg;
    const primitive_arg *arg = primitive_find_arg(self, id);
    if (!arg) return refuse_unknown(self, id);
    REQUIRE(!data[id], "%s is passed twice", name_of_arg(id).chars);
    REQUIRE(buffer->md, "the descriptor of %s is NULL", name_of_arg(id).chars);
    if (buffer->md != &arg->md && !md_equal(buffer->md, &arg->md))
        return refuse_mismatch(arg, buffer->md);
    data[id] = arg->md.size ? buffer->data : &nothing;
    REQUIRE(data[id], "the data of %s is NULL", name_of_arg(id).chars);
    REQUIRE((uintptr_t)data[id] % dtype_size(arg->md.dtype) == 0,
            "the data of %s is not aligned to %d bytes", name_of_arg(id).chars,
            dtype_size(arg->md.dtype));
    return DRUPE_OK;
}

static bool is_in_place(const primitive_arg *output, const primitive_arg *input,
                        void *const *data) {
    return input->role & ARG_MAY_BE_DST && data[input->id] == data[output->id] &&
           md_equal(&input->md, &output->md);
}

/* Fills `data`, which starts as all NULL. */
static drupe_status check_buffers(const drupe_primitive *self, int count,
                                  const drupe_buffer *buffers, void **data) {
    REQUIRE(self, "primitive is NULL");
    REQUIRE(count >= 0, "the count of buffers is %d", count);
    REQUIRE(buffers || !count, "buffers is NULL");
    for (int i = 0; i < count; i++) TRY(take_buffer(self, &buffers[i], data));

    const primitive_arg *end = self->args + self->arg_count;
    for (const primitive_arg *arg = self->args; arg < end; arg++) {
        REQUIRE(data[arg->id] || arg->role & ARG_OPTIONAL, "%s is missing%s",
                name_of_arg(arg->id).chars,
                arg->role == (ARG_INPUT | ARG_OUTPUT) ? ": it is added to, so pass it" : "");
        if (!data[arg->id] || !(arg->role & ARG_OUTPUT)) continue;
        for (const primitive_arg *other = self->args; other < end; other++)
            REQUIRE(other == arg || !data[other->id] || is_in_place(arg, other, data) ||
                        !md_buffers_overlap(&arg->md, data[arg->id], &other->md, data[other->id]),
                    "the output %s overlaps %s: give it memory of its own",
                    name_of_arg(arg->id).chars, name_of_arg(other->id).chars);
    }
    return DRUPE_OK;
}

static drupe_status run(const drupe_primitive *self, void *const *data) {
    if (!this_target()->verbose) return self->class->run(self, data);
    double began = seconds_now();
    TRY(self->class->run(self, data));
    primitive_log(self, "execute", began);
    return DRUPE_OK;
}

drupe_status drupe_execute(const drupe_primitive *self, int count, const drupe_buffer *buffers) {
    void *data[ARG_IDS] = {0};
    TRY(check_buffers(self, count, buffers, data));
    return run(self, data);
}

drupe_status drupe_call_create(drupe_call **call, const drupe_primitive *primitive, int count,
                               const drupe_buffer *buffers) {
    REQUIRE(call, "the pointer to receive the call is NULL");
    *call = NULL;
    drupe_call checked = {.primitive = (drupe_primitive *)primitive};
    TRY(check_buffers(primitive, count, buffers, checked.data));
    *call = malloc(sizeof checked);
    if (!*call) return fail(DRUPE_OUT_OF_MEMORY, "could not allocate a call");
    **call = checked;
    checked.primitive->owners++;
    return DRUPE_OK;
}

drupe_status drupe_call_run(const drupe_call *call) {
    REQUIRE(call, "call is NULL");
    return run(call->primitive, call->data);
}

void drupe_call_destroy(drupe_call *call) {
    if (call) drupe_primitive_destroy(call->primitive);
    free(call);
}
