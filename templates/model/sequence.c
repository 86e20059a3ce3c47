/* A list of primitives, and where their arguments lie. */
#include "model/sequence.h"

#include <inttypes.h>
#include <stdlib.h>

#include "primitive/primitive.h"

typedef struct {
    int arg, region;
    int64_t offset;
} place;

typedef struct {
    drupe_primitive *primitive;
    const place *begin, *end;
} step;

struct drupe_sequence {
    int count;
    step steps[]; /* followed by their places */
};

static drupe_status check_step(const step *self, int index) {
    const drupe_primitive *primitive = self->primitive;
    REQUIRE(primitive, "the primitive of step %d is NULL", index);
    bool placed[ARG_IDS] = {0};
    for (const place *at = self->begin; at < self->end; at++) {
        REQUIRE(primitive_find_arg(primitive, at->arg), "step %d has no argument %s", index,
                name_of_arg(at->arg).chars);
        REQUIRE(at->region >= 0, "step %d: the region of %s is negative", index,
                name_of_arg(at->arg).chars);
        placed[at->arg] = true;
    }
    for (const primitive_arg *arg = primitive->args; arg < primitive->args + primitive->arg_count;
         arg++)
        REQUIRE(placed[arg->id] || arg->role & ARG_OPTIONAL, "step %d: %s has no place", index,
                name_of_arg(arg->id).chars);
    return DRUPE_OK;
}

static drupe_status fill(drupe_sequence *self, int step_count, drupe_primitive *const *primitives,
                         int place_count, const drupe_place *places) {
    place *copies = (place *)(self->steps + step_count);
    int taken = 0;
    for (int i = 0; i < step_count; i++) {
        const place *begin = copies + taken;
        for (; taken < place_count && places[taken].step == i; taken++)
            copies[taken] =
                (place){(int)places[taken].arg, (int)places[taken].region, places[taken].offset};
        self->steps[i] = (step){primitives[i], begin, copies + taken};
        TRY(check_step(&self->steps[i], i));
        primitives[i]->owners++;
        self->count++;
    }
    REQUIRE(taken == place_count, "places[%d] is for step %" PRId64 ": out of order or of range",
            taken, places[taken].step);
    return DRUPE_OK;
}

drupe_status drupe_sequence_create(drupe_sequence **out, int step_count,
                                   drupe_primitive *const *primitives, int place_count,
                                   const drupe_place *places) {
    REQUIRE(out, "the pointer to receive the sequence is NULL");
    *out = NULL;
    REQUIRE(step_count >= 0 && place_count >= 0, "a count of steps or places is negative");
    REQUIRE((primitives || !step_count) && (places || !place_count),
            "primitives or places is NULL");
    drupe_sequence *self =
        malloc(sizeof *self + step_count * sizeof(step) + place_count * sizeof(place));
    if (!self) return fail(DRUPE_OUT_OF_MEMORY, "could not allocate a sequence");
    self->count = 0;
    drupe_status status = fill(self, step_count, primitives, place_count, places);
    if (status == DRUPE_OK) *out = self;
    else drupe_sequence_destroy(self);
    return status;
}

drupe_status sequence_run(const drupe_sequence *self, void *const *regions, double *seconds,
                          int *failed) {
    bool verbose = this_target()->verbose;
    void *data[ARG_IDS] = {0};
    for (int i = 0; i < self->count; i++) {
        const step *now = &self->steps[i];
        for (const place *at = now->begin; at < now->end; at++)
            data[at->arg] = (void *)((uintptr_t)regions[at->region] + at->offset);
        double began = seconds || verbose ? seconds_now() : 0;
        drupe_status status = now->primitive->class->run(now->primitive, data);
        if (status != DRUPE_OK) return *failed = i, status;
        if (seconds) seconds[i] = seconds_now() - began;
        if (verbose) primitive_log(now->primitive, "execute", began);
        for (const place *at = now->begin; at < now->end; at++) data[at->arg] = NULL;
    }
    return DRUPE_OK;
}

drupe_status drupe_sequence_run(const drupe_sequence *self, void *const *regions, double *seconds) {
    REQUIRE(self && regions, "sequence or regions is NULL");
    int failed;
    drupe_status status = sequence_run(self, regions, seconds, &failed);
    return status == DRUPE_OK ? status : fail(status, "step %d: %s", failed, drupe_last_error());
}

void drupe_sequence_destroy(drupe_sequence *self) {
    for (int i = 0; self && i < self->count; i++) drupe_primitive_destroy(self->steps[i].primitive);
    free(self);
}
