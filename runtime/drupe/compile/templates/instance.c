/* Creates a model's instances, and what they share: its points and its packed weights. */
#include "compiled/instance.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { BINDING_BYTES = 16 << 20 }; /* that an instance may keep */

/* A library holds one model. */
static struct {
    int users;
    drupe_point *points;
    drupe_constant *constants, **addresses;
} shared;

static pthread_mutex_t sharing = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&sharing); }
static void unlock(void) { pthread_mutex_unlock(&sharing); }

/* A fork waits, so that the child finds nothing half made. It takes the locks that were registered
 * last first, and this one is held while the driver takes its own. */
static void watch_forks(void) { pthread_atfork(lock, unlock, unlock); }

static drupe_status no_memory(void) {
    return fail(DRUPE_OUT_OF_MEMORY, "could not allocate memory for the model");
}

static drupe_status open_shared(const compiled_model *model) {
    shared.points = calloc(model->point_count, sizeof *shared.points);
    shared.constants = calloc(model->constant_count + 1, sizeof *shared.constants);
    shared.addresses = calloc(model->constant_count + 1, sizeof *shared.addresses);
    if (!shared.points || !shared.constants || !shared.addresses) return no_memory();
    for (int i = 0; i < model->constant_count; i++) {
        shared.constants[i].data = model->weights + model->constants[i];
        shared.addresses[i] = &shared.constants[i];
    }
    /* The program that is added last is tried first. */
    for (int id = model->program_count - 1; id >= 0; id--) {
        compiled_program p = model->program(id);
        drupe_point *next = p.next_point < 0 ? NULL : &shared.points[p.next_point];
        drupe_program given = {id, p.word_count, p.words, model->makers, shared.addresses, next};
        TRY(drupe_point_add(&shared.points[p.point], &given));
    }
    return DRUPE_OK;
}

static void close_shared(const compiled_model *model) {
    for (int i = 0; shared.points && i < model->point_count; i++)
        drupe_point_clear(&shared.points[i]);
    for (int i = 0; shared.constants && i < model->constant_count; i++)
        drupe_constant_clear(&shared.constants[i]);
    free(shared.points);
    free(shared.constants);
    free(shared.addresses);
}

/* Binding packs the weights, and takes all the memory that a model of fixed shapes needs. */
static drupe_status set_up(compiled_instance *self, bool is_first) {
    const compiled_model *model = self->model;
    int count = model->input_count + model->output_count;
    if (is_first) TRY(open_shared(model));
    self->start = shared.points;
    self->tensors = calloc(count + 1, sizeof *self->tensors);
    self->bytes = calloc(count + 1, sizeof *self->bytes);
    self->states = calloc(model->stream_count + 1, sizeof *self->states);
    self->streams = calloc(model->stream_count + 1, sizeof *self->streams);
    if (!self->tensors || !self->bytes || !self->states || !self->streams) return no_memory();
    for (int i = 0; i < model->stream_count; i++)
        self->streams[i] = memcpy(self->states[i], model->streams[i], sizeof *self->states);
    TRY(drupe_runner_create(&self->runner, BINDING_BYTES));
    self->runner->streams = self->streams;
    return bind_example(self);
}

/* The caller holds the lock. */
static void leave(compiled_instance *self) {
    drupe_runner_destroy(self->runner);
    if (--shared.users == 0) close_shared(self->model);
    pages_free(&self->spare);
    pages_free(&self->results);
    free(self->tensors);
    free(self->bytes);
    free(self->states);
    free(self->streams);
    free(self);
}

drupe_status compiled_create(const compiled_model *model, compiled_instance **out) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    REQUIRE(out, "the pointer to receive the model is NULL");
    compiled_instance *self = *out = calloc(1, sizeof *self);
    if (!self) return no_memory();
    self->model = model;
    pthread_once(&once, watch_forks);
    lock();
    drupe_status status = set_up(self, shared.users++ == 0);
    if (status != DRUPE_OK) leave(self), *out = NULL;
    unlock();
    return status;
}

void compiled_destroy(compiled_instance *self) {
    if (!self) return;
    lock();
    leave(self);
    unlock();
}

/* The nodes' seeds lie far apart, so that near seeds do not give one node another's numbers. */
void compiled_seed(compiled_instance *self, uint64_t seed) {
    for (int i = 0; self && i < self->model->stream_count; i++)
        self->states[i][0] = (int64_t)(seed + i * 0x9e3779b97f4a7c15), self->states[i][1] = 0;
}
