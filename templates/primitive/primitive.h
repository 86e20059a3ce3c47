/* What all primitives share: named arguments, their checks, execution and description. */
#pragma once
#include "target/target.h"
#include "target/tuning.h"
#include "tensor/md.h"

enum { ARG_IDS = DRUPE_ARG_POST_BIAS + DRUPE_MAX_POST_OPS };

enum arg_role {
    ARG_INPUT = DRUPE_ROLE_INPUT,
    ARG_OUTPUT = DRUPE_ROLE_OUTPUT, /* with ARG_INPUT: read and written, so it must be passed */
    ARG_OPTIONAL = DRUPE_ROLE_OPTIONAL,
    /* An input whose buffer may be an output's, if their descriptors are equal. */
    ARG_MAY_BE_DST = 8,
};

typedef struct {
    int id, role;
    drupe_md md;
} primitive_arg;

typedef struct {
    const char *name; /* such as "conv_forward" */
    /* `data` is indexed by argument id, and has been checked. What was not passed is NULL. */
    drupe_status (*run)(const drupe_primitive *self, void *const *data);
    void (*describe)(const drupe_primitive *self, text *out); /* the problem, in part of a line */
    void (*explain)(const drupe_primitive *self, text *out);  /* the plan, in whole lines */
} primitive_class;

/* The first member of each primitive's struct. Any further memory comes from primitive_take. */
struct drupe_primitive {
    const primitive_class *class;
    const target *target; /* what it is planned for */
    const backend *backend;
    char impl[48]; /* holds backend->isa */
    int arg_count;
    primitive_arg *args;
    double began;       /* when its creation began, if verbose */
    _Atomic int owners; /* its creator, and each call bound to it */
    struct taken *taken;
    size_t bytes; /* of memory that it holds */
};

/* Clears *out, points `options` at zeroes if it is NULL, and checks its `size`, which may be 0.
 * Built programs may pass 0, so a member that is added after a release needs a size to be read. */
#define CHECK_OPTIONS(out, options)                           \
    options = options ? options : &(__typeof__(*options)){0}; \
    TRY(primitive_check_options(out, #options, options->size, sizeof *options))
drupe_status primitive_check_options(drupe_primitive **out, const char *name, size_t size,
                                     size_t wanted);

/* The same for a struct that has grown. A program built when it ended before `member` passes that
 * smaller size, and gets zeroes for the rest. */
#define CHECK_GROWN_OPTIONS(out, type, options, member)                       \
    type whole_ = {0};                                                        \
    if (options && options->size == offsetof(type, member)) {                 \
        options = __builtin_memcpy(&whole_, options, offsetof(type, member)); \
        whole_.size = 0;                                                      \
    }                                                                         \
    CHECK_OPTIONS(out, options)

/* Creation is primitive_new, primitive_add_arg for each argument, planning, and primitive_finish.
 *
 * Checks `out` and the settings, and allocates `bytes` of zeroes with room for `max_args`. */
drupe_status primitive_new(drupe_primitive **out, const primitive_class *class, size_t bytes,
                           int max_args);

/* Allocates memory that is freed with the primitive; NULL if there is none. Models keep thousands
 * of primitives, so tables of varying size come from here, and are not arrays in the struct. */
void *primitive_take(drupe_primitive *self, size_t bytes);

/* Returns the primitive's own copy of `md`. */
const drupe_md *primitive_add_arg(drupe_primitive *self, int id, int role, const drupe_md *md);

/* Refuses an output whose elements overlap. If that or planning (`status`) failed, destroys the
 * primitive and sets *out to NULL. */
drupe_status primitive_finish(drupe_primitive **out, drupe_status status);

/* NULL if it has no such argument. */
const primitive_arg *primitive_find_arg(const drupe_primitive *self, int id);

typedef struct {
    char chars[32];
} arg_name;

/* Such as "src" or "post2_src". */
arg_name name_of_arg(int id);

/* Prints DRUPE_VERBOSE's line. */
void primitive_log(const drupe_primitive *self, const char *event, double began);

/* Looks up the primitive's tuned blocking. The primitive need only be complete enough to describe
 * itself. */
tuning primitive_tuning(const drupe_primitive *self);
