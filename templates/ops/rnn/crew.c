#include "ops/rnn/crew.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int longest_first(const void *left, const void *right) {
    const sequence *a = left, *b = right;
    if (a->length != b->length) return a->length > b->length ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

drupe_status execution_begin(execution *run, const rnn *plan, void *const *data) {
    int64_t steps = plan->shape.steps, batch = plan->shape.batch;
    *run = (execution){plan, data, .threads = rnn_threads(plan), .longest = batch ? steps : 0};
    void *scratch;
    TRY(scratch_take(scratch_bytes(plan, run->threads), &scratch));
    run->scratch = scratch;

    const int32_t *lengths = data[DRUPE_ARG_LENGTHS];
    if (!lengths || !batch) return DRUPE_OK;
    sequence *all = (sequence *)region_at(scratch, plan->sequences, 0, 0);
    for (int64_t n = 0; n < batch; n++) {
        all[n] = (sequence){lengths[n], n};
        REQUIRE(0 <= all[n].length && all[n].length <= steps,
                "lengths[%" PRId64 "] is %" PRId64 ", but must be from 0 to T = %" PRId64, n,
                all[n].length, steps);
    }
    qsort(all, batch, sizeof *all, longest_first);
    run->longest = all[0].length;
    if (all[batch - 1].length < run->longest) run->sorted = all;
    return DRUPE_OK;
}

void each_direction(const execution *run, const worker *me, void (*run_stack)(const crew *us)) {
    int stacks = rnn_splits_directions(run->plan, me->count) ? 2 : 1, count = me->count / stacks;
    crew us = {run,
               me,
               me->index % count,
               count,
               .stack = me->index / count,
               .by_sequence = rnn_splits_sequences(run->plan, count)};
    for (us.direction = us.stack; us.direction < run->plan->shape.directions;
         us.direction += stacks) {
        if (us.direction != us.stack) crew_barrier(&us); /* the scratch is about to be used again */
        run_stack(&us);
    }
}

share share_of(const crew *us, int64_t rows, int64_t columns) {
    int64_t blocks = div_up(columns, BLOCK);
    if (us->count == 1) return (share){.rows = {0, rows}, {0, blocks}, 1};

    /* Threads with the same blocks each read those weights, which costs as much as a few rows. */
    const int64_t reading = 6;
    int best = 1;
    double least = 0;
    for (int parts = 1; parts <= us->count; parts++) {
        if (us->count % parts) continue;
        double cost = (double)div_up(blocks, us->count / parts) * (div_up(rows, parts) + reading);
        if (parts == 1 || cost < least) best = parts, least = cost;
    }
    share mine = {.row_parts = best};
    balance2D(rows, blocks, best, us->count / best, us->index, &mine.rows, &mine.blocks);
    return mine;
}

share step_share(const crew *us, int64_t columns) {
    int64_t batch = us->run->plan->shape.batch;
    if (!us->by_sequence) return share_of(us, batch, columns);
    return (share){my_part(us, batch), {0, div_up(columns, BLOCK)}, us->count};
}

history history_of(const crew *us, int64_t layer, int64_t origin) {
    const rnn *p = us->run->plan;
    float *base = p->shape.training ? us->run->data[DRUPE_ARG_WORKSPACE] : us->run->scratch;
    int stack = p->shape.training ? us->direction : us->stack;
#define PART(name, row) \
    from_row((matrix){region_at(base, p->history.name, stack, layer), p->row}, origin)
    matrix h = PART(states[STATE_H], h_row);
    matrix c = p->shape.cell->states > STATE_C ? PART(states[STATE_C], c_row) : (matrix){0};
    return (history){
        PART(gates, gates_row), {h, c}, p->shape.projected ? PART(unprojected, c_row) : h};
#undef PART
}

float *layer_of(const crew *us, int arg, int64_t layer) {
    float *data = us->run->data[arg];
    const drupe_md *md = us->run->plan->md[arg];
    if (!data) return NULL;
    return data + (layer * md->dims[1] + us->direction) * md->dims[2] * md->dims[3];
}

void stage_peephole(const crew *us, int64_t layer) {
    const rnn *p = us->run->plan;
    if (!p->shape.peephole) return;
    const float *given = layer_of(us, DRUPE_ARG_WEIGHTS_PEEPHOLE, layer);
    matrix staged = in_scratch(us, p->peephole, layer, p->gate_size);
    range mine = my_part(us, PEEPHOLES);
    for (int64_t i = mine.begin; i < mine.end; i++)
        copy_padded(from_row(staged, i).data, p->gate_size, given + i * p->shape.cells,
                    p->shape.cells);
}

const float *staged_peephole(const crew *us, int64_t layer, int64_t cell) {
    const rnn *p = us->run->plan;
    return p->shape.peephole ? in_scratch(us, p->peephole, layer, p->gate_size).data + cell : NULL;
}

void copy_padded(float *to, int64_t room, const float *from, int64_t count) {
    if (from) memcpy(to, from, count * ELEMENT);
    else count = 0;
    if (count < room) memset(to + count, 0, (room - count) * ELEMENT);
}
