/* Runs a model that `drupe compile` has written out as a table of steps. */
#pragma once
#include <math.h>

#include "base/base.h"

/* Where an argument lies. The model's inputs and outputs follow FIRST_PORT, in their order. */
enum {
    PACKED,  /* at an offset in the weights, from where it is copied to the primitive's layout */
    WEIGHTS, /* at an offset in the weights, and used there */
    ARENA,
    FIRST_PORT,
};

/* A step is a line that names its primitive, and then a line for each argument. */
typedef struct {
    int32_t arg, region;
    int64_t offset;
} compiled_line;

enum { NEW_STEP = -1 };
#define STEP(primitive) {NEW_STEP, primitive, 0}
#define ARG(name, region, offset) {DRUPE_ARG_##name, region, offset}

typedef struct {
    const char *name;
    int64_t bytes, alignment;
    int64_t fixed_at; /* where the weights hold the only value that it may have; or -1 */
} compiled_port;

/* Holds the descriptors and post-ops of a primitive that is being created, and the first failure.
 */
typedef struct builder builder;

/* `layout` is the dtype, the count of axes, the dims, and then the strides or ANY. */
enum { ANY = -1 };
const drupe_md *describe_tensor(builder *b, const int64_t *layout);
drupe_post_ops *new_post_ops(builder *b);
void note_status(builder *b, drupe_status status);

#define MD(layout) describe_tensor(b, layout)
#define INTS(...) ((const int64_t[]){__VA_ARGS__})

/* What all instances of a model use, and none writes. */
typedef struct {
    int users;
    drupe_sequence *sequence;
    struct mapping {
        char *start, *aligned;
        size_t bytes;
    } packed;
} compiled_shared;

typedef struct {
    drupe_status (*create)(int primitive, builder *b, drupe_primitive **out);
    int primitive_count, line_count, input_count, port_count;
    const compiled_line *lines;
    const compiled_port *ports;
    const char *weights;
    int64_t arena_bytes;
    compiled_shared *shared;
} compiled_model;

typedef struct compiled_instance compiled_instance;

drupe_status compiled_create(const compiled_model *model, compiled_instance **out);

/* `ports` are the inputs and then the outputs. Unless `seconds` is NULL, it gets each step's time.
 */
drupe_status compiled_run(compiled_instance *self, void *const *ports, double *seconds);

void compiled_destroy(compiled_instance *self);
