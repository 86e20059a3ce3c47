#include "ops/rnn/sequences.h"

#include <string.h>

#include "ops/rnn/product.h"
#include "tensor/copy.h"

static sequence ranked(const execution *run, int64_t rank) {
    return run->sorted ? run->sorted[rank] : (sequence){run->longest, rank};
}

/* ---- Spans ---- */

/* How many sequences have that step. */
static int64_t running_at(const execution *run, int64_t step) {
    int64_t low = 0, high = run->plan->shape.batch;
    if (!run->sorted) return step < run->longest ? high : 0;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (run->sorted[middle].length > step) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* How many rows all earlier steps have. */
static int64_t rows_until(const execution *run, int64_t step) {
    int64_t batch = run->plan->shape.batch, rows = 0;
    if (!run->sorted) return step * batch;
    for (int64_t n = 0; n < batch; n++) rows += min64(run->sorted[n].length, step);
    return rows;
}

int64_t span_count(const execution *run) {
    return max64(div_up(run->longest, run->plan->span_steps), 1);
}

void find_span(const execution *run, int64_t index, span *part) {
    const rnn *p = run->plan;
    int64_t first = part->first = index * p->span_steps;
    part->steps = min64(p->span_steps, run->longest - first);
    part->is_first = index == 0;
    part->is_last = first + part->steps == run->longest;
    part->row[0] = 0;
    for (int64_t s = 0; s < part->steps; s++)
        part->row[s + 1] = part->row[s] + running_at(run, first + s);

    /* Training keeps every span's rows. Inference overwrites those of the span before. */
    part->origin = p->shape.training ? rows_until(run, first) : 0;
    if (part->is_first) part->before = -p->shape.batch;
    else if (p->shape.training) part->before = -running_at(run, first - 1);
    else part->before = rows_until(run, first - 1) - rows_until(run, first - p->span_steps);
}

/* ---- Steps ---- */

/* A thread's part of a span's rows. */
typedef struct {
    range steps, ranks;
} portion;

static portion my_portion(const crew *us, const span *part) {
    int64_t batch = us->run->plan->shape.batch;
    if (part->steps >= batch) return (portion){my_part(us, part->steps), {0, batch}};
    return (portion){.steps = {0, part->steps}, my_part(us, batch)};
}

static range running_ranks(const span *part, portion mine, int64_t step) {
    return first_of(mine.ranks, step_rows(part, step));
}

/* The channels of a tensor that belong to the crew's direction. */
static range channels_of(const crew *us, int arg) {
    const rnn_shape *s = &us->run->plan->shape;
    if (arg == DRUPE_ARG_SRC_LAYER || arg == DRUPE_ARG_DIFF_SRC_LAYER) return (range){0, s->inputs};
    int64_t first = s->direction == DRUPE_DIRECTION_CONCAT ? us->direction * s->outputs : 0;
    return (range){first, first + s->outputs};
}

/* Copies between a box of an argument and `rows`, whose strides are as given and 1. */
static void move_box(const crew *us, int arg, const int64_t *origin, const int64_t *extent,
                     float *rows, int64_t per_time, int64_t per_sequence, bool writing) {
    const rnn *p = us->run->plan;
    drupe_md view; /* all that copy_box reads of it */
    view.ndims = 3, view.block_count = 0, view.dtype = DRUPE_F32;
    view.strides[0] = per_time, view.strides[1] = per_sequence, view.strides[2] = 1;
    void *tensor = us->run->data[arg];
    if (writing) copy_box(p->base.backend, extent, &view, rows, NULL, p->md[arg], tensor, origin);
    else copy_box(p->base.backend, extent, p->md[arg], tensor, origin, &view, rows, NULL);
}

static void move_steps(const crew *us, const span *part, int arg, matrix rows, bool writing) {
    const execution *run = us->run;
    bool reverse = us->direction == 1 || run->plan->shape.direction == DRUPE_DIRECTION_REVERSE;
    portion mine = my_portion(us, part);
    range steps = mine.steps, channels = channels_of(us, arg);
    if (!size_of(steps)) return;

    if (!run->sorted) {
        int64_t batch = run->plan->shape.batch, earliest = reverse ? steps.end - 1 : steps.begin;
        int64_t time = reverse ? run->longest - 1 - part->first - earliest : part->first + earliest;
        move_box(us, arg, (int64_t[]){time, mine.ranks.begin, channels.begin},
                 (int64_t[]){size_of(steps), size_of(mine.ranks), size_of(channels)},
                 from_row(rows, part->row[earliest] + mine.ranks.begin).data,
                 (reverse ? -batch : batch) * rows.row, rows.row, writing);
        return;
    }
    for (int64_t s = steps.begin; s < steps.end; s++) {
        range ranks = running_ranks(part, mine, s);
        for (int64_t rank = ranks.begin; rank < ranks.end; rank++) {
            sequence one = run->sorted[rank];
            int64_t time = reverse ? one.length - 1 - part->first - s : part->first + s;
            move_box(us, arg, (int64_t[]){time, one.index, channels.begin},
                     (int64_t[]){1, 1, size_of(channels)}, from_row(rows, part->row[s] + rank).data,
                     0, 0, writing);
        }
    }
}

void read_steps(const crew *us, const span *part, int arg, matrix rows) {
    move_steps(us, part, arg, rows, false);
}

void write_steps(const crew *us, const span *part, int arg, matrix rows) {
    move_steps(us, part, arg, rows, true);
}

void add_to_steps(const crew *us, const span *part, int arg, matrix rows, matrix spare) {
    portion mine = my_portion(us, part);
    range blocks = {0, div_up(size_of(channels_of(us, arg)), BLOCK)};
    read_steps(us, part, arg, spare);
    for (int64_t s = mine.steps.begin; s < mine.steps.end; s++)
        add_rows(us->run->plan->base.backend, from_row(spare, part->row[s]),
                 from_row(rows, part->row[s]), running_ranks(part, mine, s), blocks);
    write_steps(us, part, arg, spare);
}

void zero_past_lengths(const crew *us, int arg) {
    static const float zero;
    const rnn *p = us->run->plan;
    if (!us->run->data[DRUPE_ARG_LENGTHS]) return;
    range mine = my_part(us, p->shape.batch), channels = channels_of(us, arg);
    for (int64_t rank = mine.begin; rank < mine.end; rank++) {
        sequence one = ranked(us->run, rank);
        copy_box(p->base.backend, (int64_t[]){p->shape.steps - one.length, 1, size_of(channels)},
                 &ONE_ELEMENT, &zero, NULL, p->md[arg], us->run->data[arg],
                 (int64_t[]){one.length, one.index, channels.begin});
    }
}

/* ---- States ---- */

/* The state of the sequence of that rank; NULL if the argument was not passed. */
static float *state_of(const crew *us, int arg, int64_t layer, int64_t rank) {
    float *all = layer_of(us, arg, layer);
    return all ? all + ranked(us->run, rank).index * us->run->plan->md[arg]->dims[3] : NULL;
}

static void write_state(const crew *us, int arg, int64_t layer, int64_t rank, matrix rows) {
    float *state = state_of(us, arg, layer, rank);
    if (state) memcpy(state, from_row(rows, rank).data, us->run->plan->md[arg]->dims[3] * ELEMENT);
}

void read_states(const crew *us, int arg, int64_t layer, matrix rows) {
    range mine = my_part(us, us->run->plan->shape.batch);
    for (int64_t rank = mine.begin; rank < mine.end; rank++)
        copy_padded(from_row(rows, rank).data, rows.row, state_of(us, arg, layer, rank),
                    us->run->plan->md[arg]->dims[3]);
}

void write_states(const crew *us, int arg, int64_t layer, matrix rows) {
    range mine = my_part(us, us->run->plan->shape.batch);
    for (int64_t rank = mine.begin; rank < mine.end; rank++)
        write_state(us, arg, layer, rank, rows);
}

void write_last_states(const crew *us, const span *part, int arg, int64_t layer, matrix states) {
    const execution *run = us->run;
    int64_t outlasting = running_at(run, part->first + part->steps);
    int64_t started = part->is_first ? run->plan->shape.batch : step_rows(part, 0);
    range mine = my_part(us, started - outlasting);
    for (int64_t rank = outlasting + mine.begin; rank < outlasting + mine.end; rank++) {
        int64_t end = ranked(run, rank).length - part->first;
        write_state(us, arg, layer, rank, from_row(states, row_before(part, end)));
    }
}

matrix rows_before(const crew *us, const span *part, matrix states, matrix spare) {
    if (!us->run->sorted) return from_row(states, part->before);
    range mine = my_part(us, part->steps);
    for (int64_t s = mine.begin; s < mine.end; s++)
        memcpy(from_row(spare, part->row[s]).data, from_row(states, row_before(part, s)).data,
               step_rows(part, s) * states.row * ELEMENT);
    return spare;
}
