/* One execution of a recurrent primitive, and its crews: the threads that run one direction. */
#pragma once
#include "ops/rnn/plan.h"
#include "threads/threads.h"

typedef struct {
    int64_t length, index;
} sequence;

typedef struct {
    const rnn *plan;
    void *const *data; /* by argument id */
    float *scratch;
    int threads;            /* that are asked for; fewer may come */
    int64_t longest;        /* the longest sequence's length */
    const sequence *sorted; /* longest first; NULL if all are as long as each other */
} execution;

/* Checks the lengths, takes the scratch and sorts the sequences. Writes no output. */
drupe_status execution_begin(execution *run, const rnn *plan, void *const *data);

/* The workspace records each length, so that the backward pass can check that it has the same. It
 * adds 1, so that a workspace of zeroes never passes. */
static inline uint32_t length_mark(const execution *run, int64_t n) {
    const int32_t *lengths = run->data[DRUPE_ARG_LENGTHS];
    return 1 + (uint32_t)(lengths ? lengths[n] : run->plan->shape.steps);
}

/* One thread's view of its crew. */
typedef struct {
    const execution *run;
    const worker *me;
    int index, count;
    int direction;
    int stack;        /* which copy of the scratch the crew has */
    bool by_sequence; /* whether each thread has sequences of its own */
} crew;

/* Calls `run_stack` for each direction that this thread has a part in. */
void each_direction(const execution *run, const worker *me, void (*run_stack)(const crew *us));

/* Waits for the rest of the crew. Two crews have the same size and the same count of barriers, so
 * one barrier of all threads serves both. */
static inline void crew_barrier(const crew *us) {
    if (us->count > 1) barrier(us->me);
}

/* The barrier between a step's products, and between steps. A crew that divides the batch needs
 * none. */
static inline void step_barrier(const crew *us) {
    if (!us->by_sequence) crew_barrier(us);
}

static inline range my_part(const crew *us, int64_t count) {
    return us->count == 1 ? (range){0, count} : balance211(count, us->count, us->index);
}

/* The part of `some` that is below `count`. */
static inline range first_of(range some, int64_t count) {
    return (range){min64(some.begin, count), min64(some.end, count)};
}

/* A thread's share of a matrix. */
typedef struct {
    range rows, blocks;
    int row_parts;
} share;

share share_of(const crew *us, int64_t rows, int64_t columns);

/* A thread's share of a step's matrix, whose rows are the sequences. */
share step_share(const crew *us, int64_t columns);

static inline range my_rows(share mine, int64_t rows) { return first_of(mine.rows, rows); }

/* Row-major, with rows padded to whole blocks. What the padding holds reaches no result. */
typedef struct {
    float *data;
    int64_t row;
} matrix;

static inline matrix from_row(matrix m, int64_t row) {
    return (matrix){m.data + row * m.row, m.row};
}

static inline matrix in_scratch(const crew *us, region part, int64_t layer, int64_t row) {
    return (matrix){region_at(us->run->scratch, part, us->stack, layer), row};
}

static inline float *own_scratch(const crew *us) {
    const rnn *p = us->run->plan;
    return us->run->scratch + p->scratch_size + us->me->index * p->own_size;
}

/* A layer's part of the plan's history, from row `origin` on. */
typedef struct {
    matrix gates, states[MAX_STATES];
    matrix unprojected; /* the cell's output, which is h unless it is projected */
} history;

history history_of(const crew *us, int64_t layer, int64_t origin);

/* A layer's part of a dense argument whose dims start with (L, D); NULL if it was not passed. */
float *layer_of(const crew *us, int arg, int64_t layer);

/* Copies this thread's part of a layer's peephole weights, if any, to where the cell reads them. */
void stage_peephole(const crew *us, int64_t layer);

/* The staged peephole weights from `cell` on, or NULL if there are none. */
const float *staged_peephole(const crew *us, int64_t layer, int64_t cell);

/* Copies `count` floats, or none from NULL, and zeroes what is left of `room`. */
void copy_padded(float *to, int64_t room, const float *from, int64_t count);
