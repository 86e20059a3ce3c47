/* Checks a call's tensors, and is the executor's host while it runs. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "compiled/instance.h"

/* ---- Messages ---- */

typedef struct {
    char chars[400];
} words;

/* Such as 1x3x48x16..2000. */
static words shape_of(int rank, const int64_t *least, const int64_t *most) {
    words shape = {"scalar"};
    text out = {shape.chars, sizeof shape.chars, 0};
    for (int axis = 0; axis < rank; axis++) {
        text_add(&out, "%s%" PRId64, axis ? "x" : "", least[axis]);
        if (most[axis] != least[axis]) text_add(&out, "..%" PRId64, most[axis]);
    }
    return shape;
}

#define SHAPE(tensor) shape_of((tensor)->rank, (tensor)->dims, (tensor)->dims).chars
#define RANGES(port) shape_of((port)->rank, (port)->least, (port)->most).chars

/* The sizes that are to blame came from the inputs. A `step` below 0 is none. */
static drupe_status blame(const compiled_instance *self, drupe_status status, int step,
                          const char *why) {
    char message[2048];
    text out = {message, sizeof message, 0};
    if (step >= 0) text_add(&out, "step %d: ", step);
    text_add(&out, "%s", why);
    for (int i = 0; i < self->model->input_count; i++)
        text_add(&out, "%s'%s' has shape %s%s", i ? ", " : " (input ", self->model->ports[i].name,
                 SHAPE(&self->tensors[i]), i == self->model->input_count - 1 ? ")" : "");
    return fail(status, "%s", message);
}

/* ---- Tensors ---- */

static drupe_status check_data(const compiled_instance *self, int index, const void *data) {
    const compiled_port *port = &self->model->ports[index];
    const char *role = index < self->model->input_count ? "input" : "output";
    REQUIRE(data || !self->bytes[index], "%s '%s' is NULL", role, port->name);
    REQUIRE(((uintptr_t)data & (port->element_bytes - 1)) == 0,
            "%s '%s' is not aligned to its type", role, port->name);
    return DRUPE_OK;
}

static bool is_in_range(const compiled_tensor *x, const compiled_port *port) {
    for (int axis = 0; axis < x->rank && axis < port->rank; axis++)
        if (x->dims[axis] < port->least[axis] || x->dims[axis] > port->most[axis]) return false;
    return x->rank == port->rank;
}

static bool count_bytes(const compiled_tensor *x, int element_bytes, int64_t *bytes) {
    double product = element_bytes;
    for (int axis = 0; axis < x->rank; axis++) product *= x->dims[axis];
    *bytes = product > MAX_BYTES ? 0 : product;
    return product <= MAX_BYTES;
}

/* `owners` has the first input that has each of the model's sizes, or -1. */
static drupe_status check_input(compiled_instance *self, int index, int64_t *sizes, int *owners) {
    const compiled_port *ports = self->model->ports, *port = &ports[index];
    const compiled_tensor *x = &self->tensors[index];
    REQUIRE(0 <= x->rank && x->rank <= DRUPE_MAX_DIMS,
            "input '%s' has rank %d, but the model was compiled for %s", port->name, x->rank,
            RANGES(port));
    REQUIRE(is_in_range(x, port), "input '%s' has shape %s, but the model was compiled for %s",
            port->name, SHAPE(x), RANGES(port));
    for (int axis = 0; axis < x->rank; axis++) {
        int symbol = port->symbols[axis];
        if (symbol < 0) continue;
        if (owners[symbol] < 0) owners[symbol] = index, sizes[symbol] = x->dims[axis];
        REQUIRE(x->dims[axis] == sizes[symbol],
                "input '%s' has shape %s, but its axis %d is a dim of input '%s', where it is "
                "%" PRId64,
                port->name, SHAPE(x), axis, ports[owners[symbol]].name, sizes[symbol]);
    }
    REQUIRE(count_bytes(x, port->element_bytes, &self->bytes[index]),
            "input '%s' has shape %s, which takes more than 2^46 bytes", port->name, SHAPE(x));
    return DRUPE_OK;
}

static drupe_status check_value(const compiled_instance *self, int index) {
    const compiled_port *port = &self->model->ports[index];
    const void *data = self->tensors[index].data;
    TRY(check_data(self, index, data));
    REQUIRE(port->fixed_at < 0 || !self->bytes[index] ||
                !memcmp(data, self->model->weights + port->fixed_at, self->bytes[index]),
            "input '%s' does not have the value that the model was compiled for", port->name);
    return DRUPE_OK;
}

/* What those tensors take, each on cache lines of its own. */
static int64_t bytes_between(const compiled_instance *self, int first, int end) {
    int64_t bytes = 0;
    for (int i = first; i < end; i++) bytes += round_up(self->bytes[i], CACHE_LINE);
    return bytes;
}

static bool overlap(const void *a, int64_t a_bytes, const void *b, int64_t b_bytes) {
    return a_bytes && b_bytes && (uintptr_t)a < (uintptr_t)b + b_bytes &&
           (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* Has the runner read a copy of each input that lies in memory which is about to change. */
static void move_inputs_from(compiled_instance *self, const void *memory, int64_t bytes) {
    drupe_slot *slots = self->runner->slots;
    for (drupe_slot *slot = slots; slot < slots + self->runner->slot_count; slot++) {
        int input = slot->token - 1;
        if (slot->token > 0 && overlap(slot->data, self->bytes[input], memory, bytes))
            slot->data = memcpy(self->spare.data + bytes_between(self, 0, input), slot->data,
                                self->bytes[input]);
    }
}

/* ---- The executor ---- */

/* The inputs are in `tensors`. */
static drupe_status enter(compiled_instance *self, bool are_zeros, drupe_pause *pause) {
    const compiled_model *model = self->model;
    int64_t sizes[model->size_count + 1];
    int owners[model->size_count + 1];
    void *data[model->input_count + 1];
    memset(owners, -1, sizeof owners);
    for (int i = 0; i < model->input_count; i++) TRY(check_input(self, i, sizes, owners));
    for (int i = 0; i < model->input_count && !are_zeros; i++) TRY(check_value(self, i));
    if (pages_reserve(&self->spare, bytes_between(self, 0, model->input_count), 0))
        return blame(self, DRUPE_OUT_OF_MEMORY, -1, drupe_last_error());
    for (int i = 0; i < model->input_count; i++) data[i] = self->tensors[i].data;
    drupe_entry entry = {self->start, model->size_count, model->input_count, sizes, -1, NULL};
    *pause = drupe_runner_call(self->runner, &entry, data);
    return DRUPE_OK;
}

static drupe_status status_at(const compiled_instance *self, drupe_pause pause) {
    const drupe_runner *runner = self->runner;
    if (pause == DRUPE_PAUSE_UNPLANNED)
        return blame(self, DRUPE_UNSUPPORTED, -1, "the model has no program for these sizes");
    if (pause == DRUPE_PAUSE_REFUSED || pause == DRUPE_PAUSE_FAILED) {
        int first = runner->step < 0 ? 0 : self->model->program(runner->program).first_step;
        return blame(self, runner->status, first + runner->step, drupe_last_error());
    }
    if (pause != DRUPE_PAUSE_HOST) return DRUPE_OK;
    compiled_program last = self->model->program(runner->program);
    return last.status == DRUPE_OK ? DRUPE_OK : blame(self, last.status, -1, last.failure);
}

static void report_steps(const compiled_instance *self) {
    const drupe_runner *runner = self->runner;
    compiled_program ran = self->model->program(runner->program);
    for (int i = 0; i < ran.step_count; i++)
        self->observer(self->context, ran.first_step + i, runner->seconds[i], runner->registers);
}

/* Runs on until the outputs need memory, or the call is over. */
static drupe_status go_on(compiled_instance *self, drupe_pause pause) {
    for (;; pause = drupe_runner_resume(self->runner)) {
        if (self->observer && (pause == DRUPE_PAUSE_RAN || pause == DRUPE_PAUSE_HOST))
            report_steps(self);
        if (pause != DRUPE_PAUSE_RAN) break;
    }
    return status_at(self, pause);
}

/* Takes the outputs' shapes into `tensors`. */
static void note_results(compiled_instance *self) {
    for (int i = 0, first = self->model->input_count; i < self->model->output_count; i++) {
        const drupe_result *result = &self->runner->results[i];
        self->tensors[first + i] = (compiled_tensor){.rank = result->rank};
        memcpy(self->tensors[first + i].dims, result->dims, result->rank * sizeof *result->dims);
        self->bytes[first + i] = result->bytes;
    }
}

static drupe_status begin(compiled_instance *self) {
    drupe_pause pause;
    self->has_begun = false;
    self->runner->tracing = self->observer != NULL;
    TRY(enter(self, false, &pause));
    TRY(go_on(self, pause));
    note_results(self);
    return DRUPE_OK;
}

/* The outputs' memory is in `tensors`. */
static drupe_status finish(compiled_instance *self) {
    const compiled_port *ports = self->model->ports;
    const compiled_tensor *tensors = self->tensors;
    int first = self->model->input_count, end = first + self->model->output_count;
    for (int i = first; i < end; i++) {
        TRY(check_data(self, i, tensors[i].data));
        for (int j = first; j < i; j++)
            REQUIRE(!overlap(tensors[i].data, self->bytes[i], tensors[j].data, self->bytes[j]),
                    "outputs '%s' and '%s' overlap", ports[j].name, ports[i].name);
    }
    for (int i = first; i < end; i++) {
        move_inputs_from(self, tensors[i].data, self->bytes[i]);
        self->runner->results[i - first].slot = (drupe_slot){tensors[i].data, 0};
    }
    return go_on(self, drupe_runner_resume(self->runner));
}

/* Gives the outputs the instance's own memory. The last call's may be among the inputs. */
static drupe_status own_outputs(compiled_instance *self) {
    int first = self->model->input_count, end = first + self->model->output_count;
    move_inputs_from(self, self->results.data, self->results.bytes);
    if (pages_reserve(&self->results, bytes_between(self, first, end), 0))
        return blame(self, DRUPE_OUT_OF_MEMORY, -1, drupe_last_error());
    char *next = self->results.data;
    for (int i = first; i < end; next += round_up(self->bytes[i++], CACHE_LINE))
        self->tensors[i].data = next;
    return DRUPE_OK;
}

/* ---- The model's functions ---- */

static drupe_status begin_with(compiled_instance *self, const compiled_tensor *inputs,
                               const compiled_tensor *outputs) {
    REQUIRE(self, "the model is NULL");
    REQUIRE(inputs || !self->model->input_count, "the array of inputs is NULL");
    REQUIRE(outputs, "the array of outputs is NULL");
    for (int i = 0; i < self->model->input_count; i++) self->tensors[i] = inputs[i];
    return begin(self);
}

static void give_outputs(const compiled_instance *self, compiled_tensor *outputs) {
    const compiled_model *model = self->model;
    memcpy(outputs, self->tensors + model->input_count, model->output_count * sizeof *outputs);
}

drupe_status compiled_call(compiled_instance *self, const compiled_tensor *inputs,
                           compiled_tensor *outputs) {
    TRY(begin_with(self, inputs, outputs));
    TRY(own_outputs(self));
    TRY(finish(self));
    give_outputs(self, outputs);
    return DRUPE_OK;
}

drupe_status compiled_begin(compiled_instance *self, const compiled_tensor *inputs,
                            compiled_tensor *outputs) {
    TRY(begin_with(self, inputs, outputs));
    give_outputs(self, outputs);
    self->has_begun = true;
    return DRUPE_OK;
}

drupe_status compiled_finish(compiled_instance *self, const compiled_tensor *outputs) {
    REQUIRE(self, "the model is NULL");
    REQUIRE(outputs, "the array of outputs is NULL");
    REQUIRE(self->has_begun, "no call has begun");
    self->has_begun = false;
    for (int i = 0; i < self->model->output_count; i++)
        self->tensors[self->model->input_count + i].data = outputs[i].data;
    return finish(self);
}

void compiled_watch(compiled_instance *self, compiled_observer observer, void *context) {
    if (!self) return;
    self->observer = observer, self->context = context;
    self->runner->tracing = observer != NULL;
}

/* With no `sizes`, each dim is its least. */
static void shape_inputs(compiled_instance *self, const int64_t *sizes) {
    for (int i = 0; i < self->model->input_count; i++) {
        const compiled_port *port = &self->model->ports[i];
        compiled_tensor *x = &self->tensors[i];
        x->rank = port->rank;
        for (int axis = 0; axis < x->rank; axis++)
            x->dims[axis] =
                sizes && port->symbols[axis] >= 0 ? sizes[port->symbols[axis]] : port->least[axis];
    }
}

static drupe_status run_fixed(compiled_instance *self, void *const *ports) {
    const compiled_model *model = self->model;
    shape_inputs(self, NULL);
    for (int i = 0; i < model->input_count; i++) self->tensors[i].data = ports[i];
    TRY(begin(self));
    for (int i = model->input_count; i < model->input_count + model->output_count; i++) {
        compiled_tensor *y = &self->tensors[i];
        REQUIRE(is_in_range(y, &model->ports[i]),
                "output '%s' has shape %s, but the model declares %s", model->ports[i].name,
                SHAPE(y), RANGES(&model->ports[i]));
        y->data = ports[i];
    }
    return finish(self);
}

static void add_seconds(void *context, int step, double seconds, const int64_t *sizes) {
    (void)sizes, ((double *)context)[step] += seconds;
}

drupe_status compiled_run(compiled_instance *self, void *const *ports, double *seconds) {
    REQUIRE(self, "the model is NULL");
    REQUIRE(ports, "the list of inputs and outputs is NULL");
    if (!seconds) return run_fixed(self, ports);
    compiled_instance before = *self;
    memset(seconds, 0, self->model->step_count * sizeof *seconds);
    compiled_watch(self, add_seconds, seconds);
    drupe_status status = run_fixed(self, ports);
    compiled_watch(self, before.observer, before.context);
    return status;
}

drupe_status bind_example(compiled_instance *self) {
    const compiled_model *model = self->model;
    int64_t most = 0, bytes;
    shape_inputs(self, model->example);
    for (int i = 0; i < model->input_count; i++)
        if (count_bytes(&self->tensors[i], model->ports[i].element_bytes, &bytes))
            most = max64(most, bytes);
    void *zeros = calloc(most + 1, 1);
    if (!zeros) return blame(self, DRUPE_OUT_OF_MEMORY, -1, "no memory to try the model");
    for (int i = 0; i < model->input_count; i++) self->tensors[i].data = zeros;
    drupe_pause pause;
    self->runner->binding_only = true;
    drupe_status status = enter(self, true, &pause);
    self->runner->binding_only = false;
    free(zeros);
    if (status != DRUPE_OK || model->size_count) return status; /* other sizes may do better */
    bool is_short = pause == DRUPE_PAUSE_FAILED && self->runner->status == DRUPE_OUT_OF_MEMORY;
    return is_short || pause == DRUPE_PAUSE_REFUSED ? status_at(self, pause) : DRUPE_OK;
}
