/* What instance.c makes, and call.c runs. */
#pragma once
#include "compiled/compiled.h"
#include "model/pages.h"

struct compiled_instance {
    const compiled_model *model;
    drupe_point *start;
    drupe_runner *runner;
    compiled_observer observer;
    void *context;
    bool has_begun;                  /* whether a call waits for its outputs' memory */
    compiled_tensor *tensors;        /* the call's inputs, and then its outputs */
    int64_t *bytes;                  /* of each of them */
    int64_t (*states)[2], **streams; /* of the random nodes, and the runner's pointers to them */
    pages spare;                     /* room for a copy of each input */
    pages results;                   /* the outputs of compiled_call */
};

/* Binds the first program, for zeros of the example's sizes. What may be due to the zeros or the
 * sizes is no failure. */
drupe_status bind_example(compiled_instance *self);
