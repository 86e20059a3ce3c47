/* Runs models, for Drupe's Python package and for compiled models. It is no part of drupe.h, and
 * may change in any version. It trusts its programs.
 *
 * A model is a graph of *points*, the places where sizes are known and a program is chosen. A point
 * has *programs*, and runs the first whose guards hold for the sizes. That program passes sizes and
 * *slots*, which point at the tensors that are still alive, to the next point or to the *host*:
 * Python, or a compiled model's functions. */
#pragma once
#include "model/format.h"

/* Fills `data`, which is aligned to a page, from the file. Returns 0, or an errno: ENODATA if the
 * file is too short. */
DRUPE_API int drupe_read_file(int file, int64_t offset, void *data, int64_t bytes);

/* Weights, and their copies in the layouts that primitives have asked for. */
typedef struct {
    const void *data;       /* NULL once it is released */
    const int64_t *strides; /* in elements; NULL: row-major */
    struct packing *packings;
} drupe_constant;

/* Stops using `data`, if a packed copy can give its elements back. Returns 1 if so. */
DRUPE_API int drupe_constant_release(drupe_constant *constant);
/* Writes a released constant's elements, row-major. */
DRUPE_API drupe_status drupe_constant_read(const drupe_constant *constant, void *elements);
/* Frees a constant's packed copies. No program that uses it may be left. */
DRUPE_API void drupe_constant_clear(drupe_constant *constant);

typedef struct recipe drupe_recipe;
typedef drupe_status (*drupe_maker)(drupe_primitive **primitive, drupe_recipe *recipe);

/* The library's makers, indexed by drupe_step_kind. */
DRUPE_API const drupe_maker *drupe_makers(void);

/* A place in a model where a program is chosen. Zero it, and set its id. */
typedef struct {
    int id;
    struct program *programs;
} drupe_point;

typedef struct {
    int id, word_count;
    const drupe_word *words;
    const drupe_maker *makers;
    drupe_constant *const *constants;
    drupe_point *next; /* NULL: the host */
} drupe_program;

/* Adds a program, to be tried before the point's others. Runners may be using the point. The
 * program's arrays are not copied. */
DRUPE_API drupe_status drupe_point_add(drupe_point *point, const drupe_program *program);
/* Frees a point's programs. No runner that has reached the point may run again. */
DRUPE_API void drupe_point_clear(drupe_point *point);

typedef struct {
    void *data;
    int64_t token; /* above 0: the host's id of its own memory. Below 0: a runner's block */
} drupe_slot;

typedef struct {
    drupe_slot slot;
    int64_t bytes;
    int rank;
    int64_t dims[DRUPE_MAX_DIMS];
} drupe_result;

/* Why a runner has returned. */
typedef enum {
    DRUPE_PAUSE_FILLED, /* the call is over; its results are in the memory that the host offered */
    DRUPE_PAUSE_HOST,   /* `program` has left the sizes and slots to the host */
    DRUPE_PAUSE_ROOM,   /* set the slot of each of `results`, and resume */
    DRUPE_PAUSE_UNPLANNED, /* no program of `point` is for these sizes. Add one, and resume */
    DRUPE_PAUSE_REFUSED,   /* `step` of `program` has no primitive. Add a program, and resume */
    DRUPE_PAUSE_FAILED, /* with `status`, at `step` of `program` or, if that is -1, on its sizes */
    DRUPE_PAUSE_RAN,    /* `program` has run, while tracing; or many have. Resume */
    DRUPE_PAUSE_BOUND,  /* `program` is ready to run, and `binding_only` has ended the call */
} drupe_pause;

/* The state of one call at a time: its memory, and the bindings of the sizes that it has seen. */
typedef struct {
    int tracing;             /* set by the host: time the steps, and pause after each program */
    int binding_only;        /* set by the host: stop once a program is bound and has its arena */
    int64_t *const *streams; /* set by the host: each random node's state */
    drupe_status status;
    int point, program, step;
    int size_count, slot_count, result_count;
    int64_t *sizes, *registers;
    drupe_slot *slots;
    drupe_result *results;
    double *seconds;                    /* while tracing, of each step of `program` */
    drupe_primitive *const *primitives; /* the primitives of `program` */
} drupe_runner;

/* The runner's cached bindings take about `budget` bytes at most. */
DRUPE_API drupe_status drupe_runner_create(drupe_runner **runner, int64_t budget);
DRUPE_API void drupe_runner_destroy(drupe_runner *runner);

/* How a call starts. A host that can guess the last program and its results' dims may offer memory
 * for them, which saves a DRUPE_PAUSE_ROOM. */
typedef struct {
    drupe_point *point;
    int size_count, input_count;
    const int64_t *sizes;
    int offered_program;         /* or -1 */
    const int64_t *offered_dims; /* the dims of all that program's results, end to end */
} drupe_entry;

/* `data` has the inputs, whose tokens count from 1, and then the memory offered for the results. */
DRUPE_API drupe_pause drupe_runner_call(drupe_runner *runner, const drupe_entry *entry,
                                        void *const *data);
/* After DRUPE_PAUSE_HOST: continues at a point, and appends these sizes and slots to the
 * runner's. */
DRUPE_API drupe_pause drupe_runner_enter(drupe_runner *runner, drupe_point *point, int size_count,
                                         const int64_t *sizes, int slot_count,
                                         const drupe_slot *slots);
DRUPE_API drupe_pause drupe_runner_resume(drupe_runner *runner);
