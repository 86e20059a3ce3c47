/* Goes from point to point: chooses a program, binds it, gives it memory and runs it. */
#include <stdlib.h>
#include <string.h>

#include "model/binding.h"
#include "model/pages.h"
#include "model/sequence.h"

enum { MOST_IN_A_ROW = 4096 }; /* programs, so that the host can interrupt an endless loop */

/* Memory that carries a tensor from one program to later ones. Its token is ~index. */
typedef struct {
    pages memory;
    bool in_use;
} block;

typedef struct {
    drupe_runner shown;
    const drupe_point *point; /* NULL after DRUPE_PAUSE_HOST */
    const binding *waiting;   /* bound, and waiting for its results' memory */
    const drupe_entry *entry; /* during drupe_runner_call, for its offered memory */
    void *const *offered;
    binding_cache bindings;
    pages arena;
    int capacity; /* of each array below, and of each in `shown` */
    block *blocks;
    void **regions;
    int64_t *tokens; /* of the regions */
    int block_count;
} runner;

drupe_status drupe_runner_create(drupe_runner **out, int64_t budget) {
    runner *self = calloc(1, sizeof *self);
    if (!self) return fail(DRUPE_OUT_OF_MEMORY, "no memory to run a model");
    self->bindings.budget = budget;
    *out = &self->shown;
    return DRUPE_OK;
}

#define ARRAYS(each)                                                                               \
    each(self->shown.sizes) each(self->shown.registers) each(self->shown.slots)                    \
        each(self->shown.results) each(self->shown.seconds) each(self->blocks) each(self->regions) \
            each(self->tokens)

void drupe_runner_destroy(drupe_runner *shown) {
    runner *self = (runner *)shown;
    if (!self) return;
    binding_cache_clear(&self->bindings);
    pages_free(&self->arena);
    for (int i = 0; i < self->block_count; i++) pages_free(&self->blocks[i].memory);
#define FREE(array) free(array);
    ARRAYS(FREE)
    free(self);
}

static drupe_status reserve_entries(runner *self, int count) {
    if (count <= self->capacity) return DRUPE_OK;
    void *larger;
#define GROW(array)                                                   \
    if (!(larger = realloc(array, 2 * count * sizeof *array)))        \
        return fail(DRUPE_OUT_OF_MEMORY, "no memory to run a model"); \
    array = larger;
    ARRAYS(GROW)
    self->capacity = 2 * count;
    return DRUPE_OK;
}

static int entries_needed(const runner *self, const program *p) {
    int64_t most = max64(max64(p->code.count, p->steps.count), p->next_sizes.at->count);
    return max64(most, max64(self->shown.slot_count + p->buffers.count, self->block_count));
}

static drupe_pause failed(runner *self, drupe_status status) {
    self->shown.status = status;
    return DRUPE_PAUSE_FAILED;
}

/* *chosen is NULL if no program is for these sizes. */
static drupe_status choose(runner *self, const program **chosen) {
    drupe_runner *shown = &self->shown;
    shown->point = self->point->id, shown->step = -1;
    for (*chosen = first_program(self->point); *chosen; *chosen = (*chosen)->other) {
        shown->program = (*chosen)->given.id;
        TRY(reserve_entries(self, entries_needed(self, *chosen)));
        verdict found = program_evaluate(*chosen, shown->sizes, shown->slots, shown->registers);
        REQUIRE(found != SIZE_OVERFLOWS, "a size overflows 64 bits");
        if (found == GUARDS_HOLD) break;
    }
    return DRUPE_OK;
}

static void describe_results(drupe_runner *shown, const program *p) {
    shown->result_count = 0;
    for (const record *buffer = p->buffers.at; shown->result_count < p->result_count; buffer++) {
        if (buffer->kind != DRUPE_RECORD_RESULT) continue;
        drupe_result *result = &shown->results[shown->result_count++];
        result->bytes = number_of(buffer->fields[0], shown->registers);
        result->rank = buffer->count - 1;
        for (int axis = 0; axis < result->rank; axis++)
            result->dims[axis] = number_of(buffer->fields[1 + axis], shown->registers);
    }
}

static bool take_offer(runner *self, const program *p) {
    if (!self->entry || self->entry->offered_program != p->given.id) return false;
    const int64_t *dims = self->entry->offered_dims;
    for (int i = 0; i < p->result_count; i++) {
        drupe_result *result = &self->shown.results[i];
        for (int axis = 0; axis < result->rank; axis++)
            if (*dims++ != result->dims[axis]) return false;
        result->slot = (drupe_slot){self->offered[i], 0};
    }
    return true;
}

/* Takes the first free block, whatever its size, so that a repeated call takes the same ones. */
static drupe_status take_block(runner *self, int64_t bytes, drupe_slot *slot) {
    int index = 0;
    while (index < self->block_count && self->blocks[index].in_use) index++;
    if (index == self->block_count) self->blocks[self->block_count++] = (block){0};
    TRY(pages_reserve(&self->blocks[index].memory, bytes, 0));
    self->blocks[index].in_use = true;
    *slot = (drupe_slot){self->blocks[index].memory.data, ~index};
    return DRUPE_OK;
}

static drupe_status grow_block(runner *self, int64_t bytes, drupe_slot *slot) {
    pages *memory = &self->blocks[~slot->token].memory;
    TRY(pages_reserve(memory, bytes, memory->bytes));
    slot->data = memory->data;
    return DRUPE_OK;
}

static drupe_status locate_buffers(runner *self, const binding *bound) {
    const program *p = bound->program;
    drupe_runner *shown = &self->shown;
    for (int i = 0; i < self->block_count; i++) self->blocks[i].in_use = false;
    for (int i = 0; i < shown->slot_count; i++)
        if (shown->slots[i].token < 0) self->blocks[~shown->slots[i].token].in_use = true;
    const drupe_result *result = shown->results;
    for (int b = 0; b < p->buffers.count; b++) {
        const drupe_word *f = p->buffers.at[b].fields;
        drupe_slot slot = {NULL, 0}; /* as for packed weights, whose offsets are addresses */
        switch (p->buffers.at[b].kind) {
        case DRUPE_RECORD_ARENA: slot.data = self->arena.data + bound->offsets[b]; break;
        case DRUPE_RECORD_BLOCK:
            TRY(take_block(self, number_of(f[0], shown->registers), &slot));
            break;
        case DRUPE_RECORD_RESULT: slot = result++->slot; break;
        case DRUPE_RECORD_SLOT: slot = shown->slots[f[0].i]; break;
        case DRUPE_RECORD_GROWN:
            TRY(grow_block(self, number_of(f[0], shown->registers), &shown->slots[f[1].i]));
            slot = shown->slots[f[1].i];
            break;
        case DRUPE_RECORD_STORED: slot.data = (void *)p->given.constants[f[0].i]->data; break;
        case DRUPE_RECORD_REGISTERS:
            slot.data = shown->registers + (f[0].i - DRUPE_FIRST_REGISTER);
            break;
        case DRUPE_RECORD_STREAM: slot.data = shown->streams[f[0].i]; break;
        case DRUPE_RECORD_MOVING:
            slot.data =
                (void *)((uintptr_t)self->regions[f[0].i] + number_of(f[1], shown->registers));
            break;
        default: break;
        }
        self->regions[b] = slot.data, self->tokens[b] = slot.token;
    }
    return DRUPE_OK;
}

static drupe_status run(runner *self, const binding *bound) {
    const program *p = bound->program;
    drupe_runner *shown = &self->shown;
    TRY(locate_buffers(self, bound));
    TRY(sequence_run(bound->sequence, self->regions, shown->tracing ? shown->seconds : NULL,
                     &shown->step));
    const record *sizes = p->next_sizes.at, *slots = p->next_slots.at;
    for (int i = 0; i < sizes->count; i++)
        shown->sizes[i] = number_of(sizes->fields[i], shown->registers);
    for (int i = 0; i < slots->count; i++)
        shown->slots[i] =
            (drupe_slot){self->regions[slots->fields[i].i], self->tokens[slots->fields[i].i]};
    shown->size_count = sizes->count, shown->slot_count = slots->count;
    shown->primitives = bound->primitives;
    self->point = p->given.next;
    return DRUPE_OK;
}

static drupe_pause advance(runner *self) {
    drupe_runner *shown = &self->shown;
    for (int turn = 0; self->point; turn++) {
        if (turn == (shown->tracing ? 1 : MOST_IN_A_ROW)) return DRUPE_PAUSE_RAN;
        const binding *bound = self->waiting;
        bool fills_offer = false;
        drupe_status status;
        self->waiting = NULL;
        if (!bound) {
            const program *p;
            if ((status = choose(self, &p))) return failed(self, status);
            if (!p) return DRUPE_PAUSE_UNPLANNED;
            status = bind_program(&self->bindings, p, shown->registers, &bound, &shown->step);
            if (status && shown->step >= 0 && status != DRUPE_OUT_OF_MEMORY)
                return shown->status = status, DRUPE_PAUSE_REFUSED;
            if (!status) status = pages_reserve(&self->arena, bound->arena_bytes, 0);
            if (status) return failed(self, status);
            if (shown->binding_only) return DRUPE_PAUSE_BOUND;
            describe_results(shown, p);
            fills_offer = take_offer(self, p);
            if (p->result_count && !fills_offer) return self->waiting = bound, DRUPE_PAUSE_ROOM;
        }
        if ((status = run(self, bound))) return failed(self, status);
        if (fills_offer) return DRUPE_PAUSE_FILLED;
    }
    return DRUPE_PAUSE_HOST;
}

static drupe_status begin_at(runner *self, const drupe_point *point, int size_count,
                             const int64_t *sizes, int slot_count) {
    drupe_runner *shown = &self->shown;
    shown->step = -1;
    TRY(reserve_entries(self,
                        1 + max64(shown->size_count + size_count, shown->slot_count + slot_count)));
    for (int i = 0; i < size_count; i++) shown->sizes[shown->size_count++] = sizes[i];
    self->point = point, self->waiting = NULL;
    return DRUPE_OK;
}

drupe_pause drupe_runner_call(drupe_runner *shown, const drupe_entry *entry, void *const *data) {
    runner *self = (runner *)shown;
    shown->size_count = shown->slot_count = 0;
    drupe_status status =
        begin_at(self, entry->point, entry->size_count, entry->sizes, entry->input_count);
    if (status) return failed(self, status);
    for (int i = 0; i < entry->input_count; i++)
        shown->slots[shown->slot_count++] = (drupe_slot){data[i], i + 1};
    self->entry = entry, self->offered = data + entry->input_count;
    drupe_pause pause = advance(self);
    self->entry = NULL;
    return pause;
}

drupe_pause drupe_runner_enter(drupe_runner *shown, drupe_point *point, int size_count,
                               const int64_t *sizes, int slot_count, const drupe_slot *slots) {
    runner *self = (runner *)shown;
    drupe_status status = begin_at(self, point, size_count, sizes, slot_count);
    if (status) return failed(self, status);
    for (int i = 0; i < slot_count; i++) shown->slots[shown->slot_count++] = slots[i];
    return advance(self);
}

drupe_pause drupe_runner_resume(drupe_runner *shown) { return advance((runner *)shown); }
