/* A program bound to sizes: its primitives, its packed weights and the places in its arena. */
#pragma once
#include "model/program.h"

typedef struct binding {
    struct binding *other; /* in the same bucket of a cache */
    const program *program;
    int64_t bytes; /* of the binding itself, without its arena */
    int64_t arena_bytes;
    int64_t *key;     /* the values of the program's KEY */
    int64_t *offsets; /* of each buffer that is in the arena */
    int primitive_count;
    drupe_primitive **primitives;
    drupe_sequence *sequence; /* its regions are the program's buffers */
} binding;

/* A runner's bindings, hashed by program and key. Zero it, and set its budget in bytes. */
typedef struct {
    int64_t budget, bytes;
    uint64_t random_state;
    binding *buckets[256];
} binding_cache;

/* Finds the binding for the registers, or makes it. It is valid until the next call. If a primitive
 * cannot be created, *step is the first step that needs it. */
drupe_status bind_program(binding_cache *cache, const program *source, const int64_t *registers,
                          const binding **bound, int *step);

void binding_cache_clear(binding_cache *cache);
