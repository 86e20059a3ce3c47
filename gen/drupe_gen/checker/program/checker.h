/* The kernel checker runs each generated kernel against its portable twin. It is freestanding, so
 * that it can boot under an emulator. runner.py builds and starts it.
 *
 * For each family NAME, a file in cases/ defines `void check_NAME(const trial *t)`. That function
 * makes one set of random arguments, with buffers from this header, and calls compare(). It keeps
 * strides and offsets small: compare() makes them negative and vast, as far.c describes. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "drupe.h"
#include "target/kernels.h"

typedef struct {
    int lanes;
    const int *index; /* the kernel's place in its family's table */
    int tail;         /* from 1 to lanes */
    unsigned flags;   /* five bits. 32 trials have each tail and each flags; 512, each pair */
} trial;

/* Both ends are included. Random numbers depend only on the seed, the kernel and the trial. */
int64_t random_int(int64_t low, int64_t high);
float random_float(float low, float high);
static inline bool one_in(int count) { return random_int(1, count) == 1; }

/* A size that decides a loop's turns. Choose `high` to give it three. Small ones, which cost less,
 * are likelier; the larger run that judges mutants goes far past `high`. */
int64_t random_count(int64_t low, int64_t high);

/* For `drupe diff --measure`, which times the same cases. */
int64_t random_steps(int64_t low, int64_t high); /* of a hot loop: 8 times as many when timed */
int64_t wild_offset(void);                       /* for a prefetch: 0 when timed, else anything */

/* Buffers of exactly `count` elements, which last for the trial. One end of each lies against an
 * unmapped page. Size them to the contract, so that a stray read faults. */
uint32_t *random_words(int64_t count);
float *random_floats(int64_t count, float low, float high);
float *small_integers(int64_t count); /* whose sums of products are exact in any order */
float *zeros(int64_t count);
float *lone_number(int64_t count);   /* one of 24 bits among zeros: its sums are exact too */
int64_t *new_offsets(int64_t count); /* for the caller to fill */
void *random_bytes(int64_t count);
uint16_t *bf16_integers(int64_t count); /* small_integers, in 16 bits */
uint16_t *f16_integers(int64_t count);

/* A buffer of random bits, which a failure prints as `type`: "i16", or one from type_name(). */
void *random_elements(int64_t count, const char *type);
const char *type_name(drupe_dtype dtype);

/* Ends a case whose buffers do not fit. The larger runs go on with the next trial. */
_Noreturn void out_of_memory(void);

/* Elements of 8 and 16 bits must equal the twin's, unless this lets a buffer's be a few apart. */
void allow_steps(const void *buffer, int steps);

/* How far an f32 may be from the twin's: `ulps` steps, or `absolute`. Any NaN equals any other. */
typedef struct {
    int ulps;
    float absolute;
} tolerance;

/* Holds one buffer to a bound in ulps from the exact function, in place of any tolerance. */
typedef struct {
    const float *results, *inputs;    /* laid out alike; the inputs are for a failure to show */
    double (*exact)(int64_t element); /* of `results`, unrounded; a NaN if it is not written */
    float ulps;
    float least; /* a smaller result's error is counted in ulps of this number */
} error_bound;

void require_bound(error_bound bound);

#define SAME_BITS ((tolerance){.ulps = -1})
#define SAME_VALUE ((tolerance){0})

/* Runs the twin and the kernel from the same memory, and compares all of the trial's buffers and
 * their surroundings. Also checks that the kernel keeps the calling convention. */
void compare(const void *args, size_t size, tolerance allowed);

#define COMPARE(args, ...) compare(&(args), sizeof(args), __VA_ARGS__)
