#include "compiled/compiled.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "compiled/left_out.h"
#include "primitive/primitive.h"

enum { HUGE_PAGE = 2 << 20, MOST_HELD = 4 * DRUPE_MAX_POST_OPS + 256 };

static drupe_status no_memory(void) {
    return fail(DRUPE_OUT_OF_MEMORY, "could not allocate memory for the model");
}

/* What `lasts` is on huge pages if it fills half of one: a model reads more than the TLB maps. */
static drupe_status map(struct mapping *self, size_t bytes, bool lasts) {
    bool huge = lasts && 2 * bytes >= HUGE_PAGE;
    size_t usable = huge ? (size_t)round_up(bytes, HUGE_PAGE) : bytes + 1;
    size_t mapped = usable + (huge ? HUGE_PAGE : 0);
    char *start = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return no_memory();
    *self = (struct mapping){start, start + (huge ? -(uintptr_t)start % HUGE_PAGE : 0), mapped};
    if (huge) madvise(self->aligned, usable, MADV_HUGEPAGE);
    return DRUPE_OK;
}

static void unmap(struct mapping *self) {
    if (self->start) munmap(self->start, self->bytes);
    *self = (struct mapping){0};
}

/* ---- Creating the primitives ---- */

struct builder {
    drupe_status status;
    int count;
    struct held {
        drupe_md *md;
        drupe_post_ops *post_ops;
    } held[MOST_HELD];
};

void note_status(builder *b, drupe_status status) {
    if (b->status == DRUPE_OK) b->status = status;
}

static struct held *hold(builder *b) {
    if (b->count == MOST_HELD)
        note_status(b, fail(DRUPE_UNSUPPORTED, "a step has over %d tensors", MOST_HELD));
    if (b->status != DRUPE_OK) return NULL;
    b->held[b->count] = (struct held){0};
    return &b->held[b->count++];
}

const drupe_md *describe_tensor(builder *b, const int64_t *layout) {
    struct held *next = hold(b);
    if (!next) return NULL;
    int ndims = layout[1];
    const int64_t *dims = layout + 2, *strides = dims + ndims;
    if (*strides == ANY) note_status(b, drupe_md_create(&next->md, ndims, dims, *layout, "any"));
    else note_status(b, drupe_md_create_strided(&next->md, ndims, dims, *layout, strides));
    return next->md;
}

drupe_post_ops *new_post_ops(builder *b) {
    struct held *next = hold(b);
    if (!next) return NULL;
    note_status(b, drupe_post_ops_create(&next->post_ops));
    return next->post_ops;
}

static drupe_status create_primitive(const compiled_model *model, int index,
                                     drupe_primitive **out) {
    builder b;
    b.status = DRUPE_OK, b.count = 0;
    drupe_status status = model->create(index, &b, out);
    for (int i = 0; i < b.count; i++) {
        drupe_md_destroy(b.held[i].md);
        drupe_post_ops_destroy(b.held[i].post_ops);
    }
    /* What the primitive then said of a missing descriptor is not the cause. */
    if (b.status == DRUPE_OUT_OF_MEMORY) return no_memory();
    return b.status != DRUPE_OK ? b.status : status;
}

/* ---- What the instances share ---- */

typedef struct {
    const drupe_md *md;
    int64_t from, to; /* offsets in the weights, and in the packed copies */
} packing;

/* Each array has room for an entry for each line. */
typedef struct {
    const compiled_model *model;
    drupe_primitive **primitives, **steps;
    drupe_place *places;
    packing *packings;
    int step_count, place_count, packing_count;
    int64_t packed_bytes;
} draft;

/* Steps that want the same weights in the same layout share a copy. */
static int64_t packed_offset(draft *d, const drupe_md *md, int64_t from) {
    for (const packing *old = d->packings; old < d->packings + d->packing_count; old++)
        if (old->from == from && drupe_md_equal(old->md, md)) return old->to;
    int64_t to = d->packed_bytes;
    d->packings[d->packing_count++] = (packing){md, from, to};
    d->packed_bytes += round_up(drupe_md_size(md), CACHE_LINE);
    return to;
}

static drupe_status pack(const drupe_md *md, const void *from, void *to) {
    char row_major[] = "abcdefghijkl";
    row_major[drupe_md_ndims(md)] = 0;
    drupe_md *plain;
    TRY(drupe_md_create(&plain, drupe_md_ndims(md), drupe_md_dims(md), drupe_md_dtype(md),
                        row_major));
    drupe_status status = drupe_reorder(plain, from, md, to);
    drupe_md_destroy(plain);
    return status;
}

/* Runs each step on zeros, and fails if one calls what was left out. A step may refuse the zeros
 * themselves, as indices for instance, which is no fault of the model. */
static drupe_status try_steps(void *context) {
    const draft *d = context;
    const compiled_model *model = d->model;
    int64_t starts[FIRST_PORT + model->port_count],
        bytes = round_up(model->arena_bytes, CACHE_LINE);
    starts[ARENA] = 0;
    for (int i = 0; i < model->port_count; bytes += round_up(model->ports[i++].bytes, CACHE_LINE))
        starts[FIRST_PORT + i] = bytes;
    struct mapping zeros;
    TRY(map(&zeros, bytes, false));

    drupe_status status = DRUPE_OK;
    const drupe_place *at = d->places, *end = at + d->place_count;
    for (int step = 0; step < d->step_count && status == DRUPE_OK; step++) {
        void *data[ARG_IDS] = {0};
        for (; at < end && at->step == step; at++)
            data[at->arg] =
                at->offset + (at->region == PACKED    ? model->shared->packed.aligned
                              : at->region == WEIGHTS ? (char *)model->weights
                                                      : zeros.start + starts[at->region]);
        const drupe_primitive *primitive = d->steps[step];
        if (primitive->class->run(primitive, data) == DRUPE_OUT_OF_MEMORY) status = no_memory();
        else status = check_left_out();
    }
    unmap(&zeros);
    return status;
}

static drupe_status build(const compiled_model *model, draft *d) {
    trap_left_out_kernels();
    for (int i = 0; i < model->primitive_count; i++)
        TRY(create_primitive(model, i, &d->primitives[i]));
    for (int i = 0; i < model->line_count; i++) {
        compiled_line line = model->lines[i];
        if (line.arg == NEW_STEP) {
            d->steps[d->step_count++] = d->primitives[line.region];
            continue;
        }
        int step = d->step_count - 1;
        if (line.region == PACKED)
            line.offset = packed_offset(d, drupe_query_md(d->steps[step], line.arg), line.offset);
        d->places[d->place_count++] = (drupe_place){step, line.arg, line.region, line.offset};
    }
    compiled_shared *shared = model->shared;
    TRY(map(&shared->packed, d->packed_bytes, true));
    for (const packing *each = d->packings; each < d->packings + d->packing_count; each++)
        TRY(pack(each->md, model->weights + each->from, shared->packed.aligned + each->to));
    TRY(check_left_out());
    TRY(rehearse(try_steps, d));
    return drupe_sequence_create(&shared->sequence, d->step_count, d->steps, d->place_count,
                                 d->places);
}

static drupe_status open_shared(const compiled_model *model) {
    size_t count = model->line_count + 1;
    draft d = {
        .model = model,
        .primitives = calloc(count, sizeof *d.primitives),
        .steps = calloc(count, sizeof *d.steps),
        .places = calloc(count, sizeof *d.places),
        .packings = calloc(count, sizeof *d.packings),
    };
    bool allocated = d.primitives && d.steps && d.places && d.packings;
    drupe_status status = allocated ? build(model, &d) : no_memory();
    for (int i = 0; d.primitives && i < model->primitive_count; i++)
        drupe_primitive_destroy(d.primitives[i]); /* the sequence keeps them alive */
    free(d.primitives);
    free(d.steps);
    free(d.places);
    free(d.packings);
    if (status != DRUPE_OK) unmap(&model->shared->packed);
    return status;
}

static pthread_mutex_t sharing = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&sharing); }
static void unlock(void) { pthread_mutex_unlock(&sharing); }

/* A fork waits, so that the child finds nothing half made. */
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(lock, unlock, unlock); }

static drupe_status join(const compiled_model *model) {
    compiled_shared *shared = model->shared;
    lock();
    drupe_status status = shared->users ? DRUPE_OK : open_shared(model);
    shared->users += status == DRUPE_OK;
    unlock();
    return status;
}

static void leave(compiled_shared *shared) {
    lock();
    if (--shared->users == 0) {
        drupe_sequence_destroy(shared->sequence);
        unmap(&shared->packed);
    }
    unlock();
}

/* ---- Instances ---- */

struct compiled_instance {
    const compiled_model *model;
    struct mapping arena, spare; /* the second has room for a copy of each input */
    void *regions[];
};

static void release(compiled_instance *self) {
    unmap(&self->arena);
    unmap(&self->spare);
    free(self);
}

drupe_status compiled_create(const compiled_model *model, compiled_instance **out) {
    REQUIRE(out, "the pointer to receive the model is NULL");
    *out = NULL;
    compiled_instance *self =
        calloc(1, sizeof *self + (FIRST_PORT + model->port_count) * sizeof(void *));
    if (!self) return no_memory();
    int64_t input_bytes = 0;
    for (int i = 0; i < model->input_count; i++)
        input_bytes += round_up(model->ports[i].bytes, CACHE_LINE);
    drupe_status status = map(&self->arena, model->arena_bytes, true);
    if (status == DRUPE_OK) status = map(&self->spare, input_bytes, true);
    if (status == DRUPE_OK) status = join(model);
    if (status != DRUPE_OK) {
        release(self);
        return status;
    }
    self->model = model;
    self->regions[PACKED] = model->shared->packed.aligned;
    self->regions[WEIGHTS] = (void *)model->weights;
    self->regions[ARENA] = self->arena.aligned;
    *out = self;
    return DRUPE_OK;
}

/* The first output after `port` that shares memory with it, or -1. */
static int overlapping_output(const compiled_model *model, void *const *ports, int port) {
    uintptr_t start = (uintptr_t)ports[port], end = start + model->ports[port].bytes;
    for (int i = max64(port + 1, model->input_count); i < model->port_count; i++) {
        uintptr_t other = (uintptr_t)ports[i];
        if (start < other + model->ports[i].bytes && other < end) return i;
    }
    return -1;
}

static drupe_status check_port(const compiled_model *model, void *const *ports, int index) {
    const compiled_port *port = &model->ports[index];
    const char *role = index < model->input_count ? "input" : "output";
    REQUIRE(ports[index] || !port->bytes, "%s '%s' is NULL", role, port->name);
    REQUIRE(((uintptr_t)ports[index] & (port->alignment - 1)) == 0,
            "%s '%s' is not aligned to its type", role, port->name);
    REQUIRE(
        port->fixed_at < 0 || !memcmp(ports[index], model->weights + port->fixed_at, port->bytes),
        "input '%s' does not have the value that the model was compiled for", port->name);
    int other = index < model->input_count ? -1 : overlapping_output(model, ports, index);
    REQUIRE(other < 0, "outputs '%s' and '%s' overlap", port->name, model->ports[other].name);
    return DRUPE_OK;
}

drupe_status compiled_run(compiled_instance *self, void *const *ports, double *seconds) {
    REQUIRE(self, "the model is NULL");
    REQUIRE(ports, "the list of inputs and outputs is NULL");
    const compiled_model *model = self->model;
    for (int i = 0; i < model->port_count; i++) TRY(check_port(model, ports, i));
    char *spare = self->spare.aligned;
    for (int i = 0; i < model->port_count; i++) {
        void *data = ports[i];
        if (i < model->input_count && overlapping_output(model, ports, i) >= 0) {
            data = memcpy(spare, data, model->ports[i].bytes);
            spare += round_up(model->ports[i].bytes, CACHE_LINE);
        }
        self->regions[FIRST_PORT + i] = data;
    }
    TRY(drupe_sequence_run(model->shared->sequence, self->regions, seconds));
    return check_left_out(); /* other values, or more threads, may take a path that was not tried */
}

void compiled_destroy(compiled_instance *self) {
    if (!self) return;
    leave(self->model->shared);
    release(self);
}
