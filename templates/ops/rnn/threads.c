/* Chooses how many threads a recurrent primitive takes, and what they divide. */
#include "threads/threads.h"

#include "ops/rnn/plan.h"

/* A barrier, with the state that then passes between caches, costs about 1500 cycles. */
static const double CYCLES_BETWEEN_BARRIERS = 4500;

/* Dividing the batch needs few barriers, but rows pass from one thread's cache to another's before
 * and after the steps. That costs about this many times as much as waking a thread. */
static const double BATCH_SPLIT_COST = 6;

/* Rounded weights take half the room. Their time is counted as f32's, as threads were measured to
 * start paying at the same shapes. */
static double bytes_of(const rnn *self, double weights) {
    return weights * (is_rounded(&self->weights[ITER]) ? sizeof(int16_t) : sizeof(float));
}

static double step_weights(const rnn *self) {
    return (double)self->shape.outputs * self->gate_size *
           (self->shape.cell->gates + self->shape.projected);
}

void rnn_estimate_work(rnn *self) {
    const rnn_shape *s = &self->shape;
    const double per_cell = 6, from_l2 = 0.1, from_l3 = 0.15; /* the last two, for a weight */
    double per_weight = s->batch / (2.0 * self->base.backend->lanes);
    double input_weights = (double)s->inputs * self->gate_size * s->cell->gates;
    double all_layers = (double)s->layers * s->directions;

    /* Over several steps, a layer's recurrent weights have the cache to themselves. */
    double in_use =
        s->steps > 1 ? step_weights(self) : (input_weights + step_weights(self)) * all_layers;
    double to_read = bytes_of(self, in_use) <= self->base.target->l2 * 3 / 4 ? from_l2 : from_l3;
    double step =
        step_weights(self) * (per_weight + to_read) + per_cell * s->batch * self->gate_size;
    double inputs = input_weights * (s->steps * per_weight + to_read);
    self->cycles = (s->steps * step + inputs) * all_layers * (self->backward ? 2 : 1);
    self->input_cycles =
        (inputs + (self->backward ? inputs + s->steps * step_weights(self) * per_weight : 0)) *
        all_layers;

    /* A single step shares its barriers with the inputs' product. A second product adds a barrier,
     * but passes less between the caches. */
    double between = CYCLES_BETWEEN_BARRIERS * (step_products(s) > 1 ? 1.5 : 1);
    double worth = (s->steps > 1 ? step : step + inputs) / between;
    self->step_threads = worth < DRUPE_MAX_THREADS ? max64((int64_t)worth, 1) : DRUPE_MAX_THREADS;
}

bool rnn_splits_directions(const rnn *self, int threads) {
    /* To add the directions' outputs later would take scratch for all steps. */
    bool in_turn = !self->backward && self->shape.direction == DRUPE_DIRECTION_SUM;
    return self->shape.directions == 2 && threads % 2 == 0 && !in_turn;
}

/* Threads that divide the batch each read all the weights. So these must stay cached and, unless
 * the step is too small to divide otherwise, each thread must have a few rows to use them on. */
static int64_t most_batch_parts(const rnn *self) {
    bool cached = bytes_of(self, step_weights(self)) <= self->base.target->l2 / 2;
    return cached ? self->shape.batch / min64(self->step_threads, 3) : 0;
}

bool rnn_splits_sequences(const rnn *self, int threads) {
    return threads > 1 && (self->step_threads == 1 || threads <= most_batch_parts(self));
}

int rnn_threads(const rnn *self) {
    int stacks = rnn_splits_directions(self, 2) ? 2 : 1;
    double cost = stacks * BATCH_SPLIT_COST;
    int64_t crew = min64(threads_for(self->cycles / cost), most_batch_parts(self));
    crew = max64(
        crew, self->step_threads > 1 ? self->step_threads : threads_for(self->input_cycles / cost));
    return (int)min64(threads_for(self->cycles), crew * stacks);
}
