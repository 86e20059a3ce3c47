/* A program's records, indexed by group, and the interpreter of the code that computes its
 * sizes. */
#pragma once
#include "base/base.h"
#include "model/executor.h"

typedef struct {
    drupe_record kind;
    int count;
    const drupe_word *fields;
} record;

typedef struct {
    const record *at;
    int count;
} record_list;

typedef struct program {
    struct program *other; /* of the same point */
    drupe_program given;
    record_list code, key, layouts, buffers, primitives, steps, next_sizes, next_slots;
    int result_count;
    record records[];
} program;

static inline int64_t number_of(drupe_word word, const int64_t *registers) {
    return word.i < DRUPE_LEAST_NUMBER ? registers[word.i - DRUPE_FIRST_REGISTER] : word.i;
}

const program *first_program(const drupe_point *point);

typedef enum { GUARDS_HOLD, GUARD_FAILS, SIZE_OVERFLOWS } verdict;

/* Fills the registers, of which there are at most as many as records of code. */
verdict program_evaluate(const program *self, const int64_t *sizes, const drupe_slot *slots,
                         int64_t *registers);
