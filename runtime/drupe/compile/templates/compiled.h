/* Runs a model that `drupe compile` has written out as programs, on Drupe's executor. */
#pragma once
#include "model/recipe.h"
#include "ops/conv/algorithms.h"

/* NAME.c writes the records of model/format.h with these. LET gives one a name, which an enum
 * makes its number; ARG is a primitive's argument, and AT is where a step has it. */
#define WORDS(...) (int32_t)(sizeof((drupe_word[]){__VA_ARGS__}) / sizeof(drupe_word))
#define RECORD(...) 1 + WORDS(DRUPE_RECORD_##__VA_ARGS__), DRUPE_RECORD_##__VA_ARGS__
#define LET(name, ...) RECORD(__VA_ARGS__)
#define ARG(name, layout) DRUPE_ARG_##name, layout
#define AT(name, buffer, offset) buffer, offset
#define F32(number) {.f = number}

typedef struct {
    const drupe_word *words;
    int word_count;
    int point, next_point; /* the second is -1 if it ends a call */
    int first_step, step_count;
    drupe_status status; /* unless it is DRUPE_OK, a call that comes here fails with `failure` */
    const char *failure;
} compiled_program;

/* An output has its dims here only if all of the model's are fixed. */
typedef struct {
    const char *name;
    int element_bytes, rank;
    int64_t least[DRUPE_MAX_DIMS], most[DRUPE_MAX_DIMS];
    int symbols[DRUPE_MAX_DIMS]; /* which of the model's sizes each axis is, or -1 */
    int64_t fixed_at;            /* where the weights hold the only value that it may have; or -1 */
} compiled_port;

typedef struct {
    compiled_program (*program)(int index);
    int program_count, point_count, step_count;
    const drupe_maker *makers;
    const compiled_port *ports; /* the inputs, and then the outputs */
    int input_count, output_count;
    int size_count;
    const int64_t *example; /* sizes at which it can run */
    const char *weights;
    const int64_t *constants; /* their offsets in the weights */
    int constant_count;
    const int64_t (*streams)[2]; /* the first state of each random node */
    int stream_count;
} compiled_model;

/* These are NAME.h's types and functions, which it describes. */

typedef struct {
    void *data;
    int rank;
    int64_t dims[DRUPE_MAX_DIMS];
} compiled_tensor;

typedef struct compiled_instance compiled_instance;
typedef void (*compiled_observer)(void *context, int step, double seconds, const int64_t *sizes);

drupe_status compiled_create(const compiled_model *model, compiled_instance **out);
void compiled_destroy(compiled_instance *self);
drupe_status compiled_call(compiled_instance *self, const compiled_tensor *inputs,
                           compiled_tensor *outputs);
drupe_status compiled_begin(compiled_instance *self, const compiled_tensor *inputs,
                            compiled_tensor *outputs);
drupe_status compiled_finish(compiled_instance *self, const compiled_tensor *outputs);
drupe_status compiled_run(compiled_instance *self, void *const *ports, double *seconds);
void compiled_seed(compiled_instance *self, uint64_t seed);
void compiled_watch(compiled_instance *self, compiled_observer observer, void *context);
