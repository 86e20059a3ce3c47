#include "model/program.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Takes the records from *next on, for as long as their kinds are at most `last`. */
static record_list take_group(const record **next, const record *end, drupe_record last) {
    record_list group = {*next, 0};
    for (; *next < end && (*next)->kind <= last; ++*next) group.count++;
    return group;
}

drupe_status drupe_point_add(drupe_point *point, const drupe_program *given) {
    const drupe_word *words = given->words;
    int count = 0;
    for (int at = 0; at < given->word_count; at += words[at].i) count++;
    program *self = calloc(1, sizeof *self + count * sizeof(record));
    if (!self) return fail(DRUPE_OUT_OF_MEMORY, "could not allocate a program");
    self->given = *given;
    for (int i = 0; i < count; i++, words += words->i) {
        self->records[i] = (record){words[1].i, words[0].i - 2, words + 2};
        self->result_count += words[1].i == DRUPE_RECORD_RESULT;
    }
    const record *next = self->records, *end = next + count;
    self->code = take_group(&next, end, DRUPE_RECORD_GUARD);
    self->key = take_group(&next, end, DRUPE_RECORD_KEY);
    self->layouts = take_group(&next, end, DRUPE_RECORD_ANY_LAYOUT);
    self->buffers = take_group(&next, end, DRUPE_RECORD_MOVING);
    self->primitives = take_group(&next, end, DRUPE_RECORD_PRIMITIVE);
    self->steps = take_group(&next, end, DRUPE_RECORD_STEP);
    self->next_sizes = take_group(&next, end, DRUPE_RECORD_NEXT_SIZES);
    self->next_slots = take_group(&next, end, DRUPE_RECORD_NEXT_SLOTS);
    self->other = point->programs;
    __atomic_store_n(&point->programs, self, __ATOMIC_RELEASE);
    return DRUPE_OK;
}

const program *first_program(const drupe_point *point) {
    return __atomic_load_n(&point->programs, __ATOMIC_ACQUIRE);
}

void drupe_point_clear(drupe_point *point) {
    for (program *other; point->programs; point->programs = other) {
        other = point->programs->other;
        free(point->programs);
    }
}

typedef union {
    int64_t integer;
    double real;
    float single;
} value;

static int64_t load(drupe_dtype dtype, const void *at) {
    switch (dtype) {
    case DRUPE_U8: return *(const uint8_t *)at;
    case DRUPE_I8: return *(const int8_t *)at;
    case DRUPE_I32: return *(const int32_t *)at;
    case DRUPE_F32: return (value){.real = *(const float *)at}.integer;
    default: return *(const int64_t *)at;
    }
}

/* Returns false if the result is no int64_t. */
static bool compute(drupe_operation operation, value a, value b, value *out) {
    *out = (value){0};
    switch (operation) {
    case DRUPE_OPERATION_COPY: *out = a; break;
    case DRUPE_OPERATION_ADD: return !__builtin_add_overflow(a.integer, b.integer, &out->integer);
    case DRUPE_OPERATION_MUL: return !__builtin_mul_overflow(a.integer, b.integer, &out->integer);
    case DRUPE_OPERATION_DIV:
        if (b.integer <= 0) return false;
        out->integer = a.integer / b.integer - (a.integer % b.integer < 0);
        break;
    case DRUPE_OPERATION_MIN: out->integer = min64(a.integer, b.integer); break;
    case DRUPE_OPERATION_MAX: out->integer = max64(a.integer, b.integer); break;
    case DRUPE_OPERATION_TO_REAL: out->real = (double)a.integer; break;
    case DRUPE_OPERATION_TO_INTEGER:
        if (!(fabs(a.real) < 0x1p63)) return false;
        out->integer = (int64_t)a.real;
        break;
    case DRUPE_OPERATION_REAL_ADD: out->real = a.real + b.real; break;
    case DRUPE_OPERATION_REAL_MUL: out->real = a.real * b.real; break;
    case DRUPE_OPERATION_REAL_DIV: out->real = a.real / b.real; break;
    case DRUPE_OPERATION_REAL_SQRT: out->real = sqrt(a.real); break;
    case DRUPE_OPERATION_REAL_FLOOR: out->real = floor(a.real); break;
    case DRUPE_OPERATION_REAL_LESS: out->integer = a.real < b.real; break;
    case DRUPE_OPERATION_REAL_SINGLE: out->real = (float)a.real; break;
    case DRUPE_OPERATION_F32_BITS: out->single = (float)a.real; break;
    }
    return true;
}

static bool holds(drupe_relation relation, int64_t a, int64_t b) {
    switch (relation) {
    case DRUPE_RELATION_AT_LEAST: return a >= b;
    case DRUPE_RELATION_AT_MOST: return a <= b;
    case DRUPE_RELATION_EQUAL: return a == b;
    default: return a != b;
    }
}

verdict program_evaluate(const program *self, const int64_t *sizes, const drupe_slot *slots,
                         int64_t *registers) {
    int64_t *next = registers;
    for (const record *r = self->code.at; r < self->code.at + self->code.count; r++) {
        const drupe_word *f = r->fields;
        if (r->kind == DRUPE_RECORD_SIZE) {
            *next++ = sizes[f[0].i];
        } else if (r->kind == DRUPE_RECORD_CONSTANT) {
            *next++ = (int64_t)((uint64_t)(uint32_t)f[0].i << 32 | (uint32_t)f[1].i);
        } else if (r->kind == DRUPE_RECORD_LOAD) {
            *next++ = load(f[0].i, (const char *)slots[f[1].i].data + number_of(f[2], registers));
        } else {
            value a = {number_of(f[1], registers)}, b = {number_of(f[r->count - 1], registers)}, c;
            if (r->kind == DRUPE_RECORD_GUARD) {
                if (!holds(f[0].i, a.integer, b.integer)) return GUARD_FAILS;
            } else {
                if (!compute(f[0].i, a, b, &c)) return SIZE_OVERFLOWS;
                *next++ = c.integer;
            }
        }
    }
    return GUARDS_HOLD;
}
