/* A program bound to sizes: its primitives, its packed weights and the places in its arena. */
#pragma once
#include "model/program.h"

typedef struct binding {
    struct binding *other; /* in the same bucket of a cache */
    const program *program;
    int64_t bytes; /* that it takes itself */
    int64_t arena_bytes;
    int64_t *key;     /* the values of the program's KEY */
    int64_t *offsets; /* of each buffer that is in the arena */
    int primitive_count;
    drupe_primitive **primitives;
    drupe_sequence *sequence; /* its regions are the program's buffers */
} binding;

/* A runner's. It starts as zeroes, but for the budget. */
typedef struct {
    int64_t budget, bytes;
    uint64_t chance;
    binding *buckets[256];
} binding_cache;

/* Finds the binding for the registers, or makes it. It lasts until the next call. If a primitive
 * cannot be made, *step is one that runs it. */
drupe_status bind_program(binding_cache *cache, const program *source, const int64_t *registers,
                          const binding **bound, int *step);

void binding_cache_clear(binding_cache *cache);
