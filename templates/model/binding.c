#include "model/binding.h"

#include <stdlib.h>
#include <string.h>

#include "model/constants.h"
#include "model/recipe.h"

enum { BUCKETS = sizeof((binding_cache *)0)->buckets / sizeof(binding *) };
enum { KIND, WORK, ARG_COUNT, FIRST_ARG }; /* the fields of a primitive's record */

/* A part of the arena that is in use. */
typedef struct {
    int64_t start, end;
    int last_step;
} arena_part;

/* What is needed only while a program is being bound. */
typedef struct {
    binding *bound;
    const program *source;
    const int64_t *registers;
    drupe_md *layouts;
    arena_part *taken;
    drupe_primitive **steps;
    drupe_place *places;
    packing_request *requests;
    int place_count, request_count;
    int failed_primitive;
} draft;

static drupe_status no_memory(void) {
    return fail(DRUPE_OUT_OF_MEMORY, "no memory to bind a model to its sizes");
}

static drupe_status make_layout(const draft *d, const record *layout, drupe_md *md) {
    int64_t numbers[2 * DRUPE_MAX_DIMS];
    int count = layout->count - 1;
    for (int i = 0; i < count; i++) numbers[i] = number_of(layout->fields[1 + i], d->registers);
    drupe_dtype dtype = layout->fields[0].i;
    if (layout->kind == DRUPE_RECORD_ANY_LAYOUT)
        return md_init(md, "a tensor", count, numbers, dtype, "any");
    return md_init_strided(md, "a tensor", count / 2, numbers, dtype, numbers + count / 2);
}

/* Each buffer takes the lowest gap that fits, so a chain of layers keeps to a few cached places. */
static drupe_status place_arena(draft *d) {
    int count = 0;
    for (int b = 0; b < d->source->buffers.count; b++) {
        const record *buffer = &d->source->buffers.at[b];
        if (buffer->kind > DRUPE_RECORD_RESULT) continue;
        int64_t bytes = number_of(buffer->fields[0], d->registers), start = 0;
        if (bytes > MAX_BYTES)
            return fail(DRUPE_OUT_OF_MEMORY, "a tensor would take more than 2^46 bytes");
        if (buffer->kind != DRUPE_RECORD_ARENA) continue;
        bytes = round_up(bytes, CACHE_LINE);
        int alive = 0, at = 0;
        for (int i = 0; i < count; i++)
            if (d->taken[i].last_step >= buffer->fields[1].i) d->taken[alive++] = d->taken[i];
        for (; at < alive && start + bytes > d->taken[at].start; at++) start = d->taken[at].end;
        memmove(d->taken + at + 1, d->taken + at, (alive - at) * sizeof *d->taken);
        d->taken[at] = (arena_part){start, start + bytes, buffer->fields[2].i};
        count = alive + 1;
        d->bound->offsets[b] = start;
        d->bound->arena_bytes = max64(d->bound->arena_bytes, start + bytes);
    }
    return DRUPE_OK;
}

static drupe_status run_nothing(const drupe_primitive *self, void *const *data) {
    return (void)self, (void)data, DRUPE_OK;
}

static void describe_nothing(const drupe_primitive *self, text *out) { (void)self, (void)out; }

static drupe_status make_primitive(const draft *d, const drupe_word *fields, drupe_recipe *r,
                                   drupe_primitive **out) {
    static const primitive_class idle = {"idle", run_nothing, describe_nothing, describe_nothing};
    if (!number_of(fields[WORK], d->registers)) return primitive_new(out, &idle, sizeof **out, 0);
    const drupe_word *args = fields + FIRST_ARG, *end = args + 2 * fields[ARG_COUNT].i;
    for (const drupe_word *arg = args; arg < end; arg += 2)
        r->args[arg[0].i] = &d->layouts[arg[1].i];
    r->next = end;
    TRY(d->source->given.makers[fields[KIND].i](out, r));
    for (const drupe_word *arg = args; arg < end; arg += 2) {
        const drupe_md *given = r->args[arg->i], *wanted = drupe_query_md(*out, arg->i);
        if (!wanted || (given->kind != MD_ANY && !md_equal(given, wanted)))
            return fail(DRUPE_UNSUPPORTED, "the library's %s does not take %s as it is laid out",
                        (*out)->class->name, name_of_arg(arg->i).chars);
        r->args[arg->i] = NULL;
    }
    return DRUPE_OK;
}

static drupe_status make_primitives(draft *d) {
    drupe_recipe r = {.registers = d->registers};
    for (int i = 0; i < d->source->primitives.count; i++) {
        d->failed_primitive = i;
        TRY(make_primitive(d, d->source->primitives.at[i].fields, &r, &d->bound->primitives[i]));
        d->bound->bytes += d->bound->primitives[i]->bytes;
    }
    d->failed_primitive = -1;
    return DRUPE_OK;
}

static drupe_status place_arguments(draft *d, int step) {
    const drupe_word *fields = d->source->steps.at[step].fields;
    const drupe_word *made = d->source->primitives.at[fields[0].i].fields;
    const drupe_primitive *primitive = d->steps[step] = d->bound->primitives[fields[0].i];
    for (int i = 0; primitive->arg_count && i < made[ARG_COUNT].i; i++) {
        drupe_place *place = &d->places[d->place_count++];
        *place = (drupe_place){step, made[FIRST_ARG + 2 * i].i, fields[1 + 2 * i].i,
                               number_of(fields[2 + 2 * i], d->registers)};
        const record *buffer = &d->source->buffers.at[place->region];
        const drupe_md *md = drupe_query_md(primitive, place->arg);
        if (buffer->kind == DRUPE_RECORD_PACKED) {
            drupe_constant *constant = d->source->given.constants[buffer->fields[0].i];
            d->requests[d->request_count++] = (packing_request){constant, md, &place->offset};
        } else if (buffer->kind <= DRUPE_RECORD_RESULT && md->size) {
            int64_t room = number_of(buffer->fields[0], d->registers) - md->size;
            REQUIRE(0 <= place->offset && place->offset <= room,
                    "step %d would reach outside the memory of %s", step,
                    name_of_arg(place->arg).chars);
        }
    }
    return DRUPE_OK;
}

static drupe_status complete(draft *d) {
    const program *source = d->source;
    TRY(place_arena(d));
    for (int i = 0; i < source->layouts.count; i++)
        TRY(make_layout(d, &source->layouts.at[i], &d->layouts[i]));
    TRY(make_primitives(d));
    for (int step = 0; step < source->steps.count; step++) TRY(place_arguments(d, step));
    TRY(constants_pack(d->requests, d->request_count));
    d->bound->bytes += (source->steps.count + d->place_count) * sizeof(drupe_place);
    return drupe_sequence_create(&d->bound->sequence, source->steps.count, d->steps, d->place_count,
                                 d->places);
}

static void destroy(binding *self) {
    drupe_sequence_destroy(self->sequence);
    for (int i = 0; i < self->primitive_count; i++) drupe_primitive_destroy(self->primitives[i]);
    free(self);
}

/* Gives out the parts of one allocation. */
static void *carve(char **next, size_t bytes) { return (*next += bytes) - bytes; }

static drupe_status fill(binding *bound, const int64_t *registers, int *step) {
    const program *source = bound->program;
    size_t places = 0;
    for (int i = 0; i < source->steps.count; i++) places += source->steps.at[i].count / 2;
    const size_t sizes[] = {source->layouts.count * sizeof(drupe_md),
                            source->buffers.count * sizeof(arena_part),
                            source->steps.count * sizeof(drupe_primitive *),
                            places * sizeof(drupe_place), places * sizeof(packing_request)};
    char *memory = malloc(1 + sizes[0] + sizes[1] + sizes[2] + sizes[3] + sizes[4]), *next = memory;
    if (!memory) return no_memory();
    draft d = {bound, source, registers, .failed_primitive = -1};
    d.layouts = carve(&next, sizes[0]), d.taken = carve(&next, sizes[1]);
    d.steps = carve(&next, sizes[2]), d.places = carve(&next, sizes[3]);
    d.requests = carve(&next, sizes[4]);
    drupe_status status = complete(&d);
    for (int i = source->steps.count - 1; d.failed_primitive >= 0 && i >= 0; i--)
        if (source->steps.at[i].fields[0].i == d.failed_primitive) *step = i;
    free(memory);
    return status;
}

static drupe_status create(const program *source, const int64_t *registers, binding **out,
                           int *step) {
    const record *key = source->key.at;
    size_t numbers = (key->count + source->buffers.count) * sizeof(int64_t);
    size_t bytes = sizeof(binding) + numbers + source->primitives.count * sizeof(void *);
    binding *self = calloc(1, bytes);
    if (!self) return no_memory();
    self->program = source, self->bytes = bytes, self->primitive_count = source->primitives.count;
    self->key = (int64_t *)(self + 1), self->offsets = self->key + key->count;
    self->primitives = (drupe_primitive **)(self->offsets + source->buffers.count);
    for (int i = 0; i < key->count; i++) self->key[i] = number_of(key->fields[i], registers);
    drupe_status status = fill(self, registers, step);
    if (status == DRUPE_OK) *out = self;
    else destroy(self);
    return status;
}

static void evict(binding_cache *cache, binding **bucket) {
    binding *dropped = *bucket;
    *bucket = dropped->other;
    cache->bytes -= dropped->bytes;
    destroy(dropped);
}

static uint64_t mix(uint64_t hash, uint64_t number) {
    return (hash ^ hash >> 29 ^ number) * 0x9e3779b97f4a7c15;
}

/* Evicts bindings at random. Evicting the oldest would miss every time on a cycle of sizes that is
 * one too long for the cache. */
static void make_room(binding_cache *cache, int64_t bytes) {
    while (cache->bytes && cache->bytes + bytes > cache->budget) {
        cache->random_state = mix(cache->random_state, 1);
        binding **link = &cache->buckets[(cache->random_state >> 32) % BUCKETS];
        while (*link && (*link)->other) link = &(*link)->other;
        if (*link) evict(cache, link);
    }
}

static bool is_for(const binding *self, const program *source, const int64_t *registers) {
    if (self->program != source) return false;
    for (int i = 0; i < source->key.at->count; i++)
        if (self->key[i] != number_of(source->key.at->fields[i], registers)) return false;
    return true;
}

drupe_status bind_program(binding_cache *cache, const program *source, const int64_t *registers,
                          const binding **bound, int *step) {
    uint64_t hash = mix(0, source->given.id);
    for (int i = 0; i < source->key.at->count; i++)
        hash = mix(hash, number_of(source->key.at->fields[i], registers));
    binding **bucket = &cache->buckets[(hash >> 32) % BUCKETS], *found = *bucket;
    while (found && !is_for(found, source, registers)) found = found->other;
    if (!found) {
        TRY(create(source, registers, &found, step));
        make_room(cache, found->bytes);
        found->other = *bucket, *bucket = found;
        cache->bytes += found->bytes;
    }
    *bound = found;
    return DRUPE_OK;
}

void binding_cache_clear(binding_cache *cache) {
    for (int i = 0; i < BUCKETS; i++)
        while (cache->buckets[i]) evict(cache, &cache->buckets[i]);
}
