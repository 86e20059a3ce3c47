/* What the checker's core, its platforms (linux.c, bare.c) and the list of kernels share. */
#pragma once
#include "checker.h"

typedef void (*any_kernel)(const void *args);

typedef struct {
    any_kernel run;
    void (*adapt)(const void *args, void *own); /* if it lays its arguments out otherwise */
} callee;

/* A copy of a kernel that counts the runs of each straight block. review/rewrite.py writes it. */
typedef struct {
    uint64_t runs;
    int instructions, loop;
} block;

/* That copy also counts each loop's turns, afresh in each turn of the loop around it. */
enum { NOT_COUNTING, NO_TURNS, TURN_STATES = NO_TURNS + 4 }; /* then 1, 2, and 3 or more */

typedef struct {
    uint8_t state, ended_in[TURN_STATES];
    uint8_t wanted; /* bit N asks for N turns */
    bool is_outermost;
} loop_turns;

typedef struct {
    any_kernel kernel;
    block *blocks;
    int64_t block_count;
    loop_turns *loops;
    int64_t loop_count;
} counting;

/* A field of the arguments that holds distances in bytes. A list of them ends with NO_MORE. */
typedef struct {
    enum { NO_MORE, STRIDE, TABLE } kind;
    int offset;
} distance_field;

typedef struct {
    const char *name;
    int lanes;
    const int *index;
    void (*check)(const trial *t); /* NULL if the family has no cases */
    const distance_field *distances;
    any_kernel reference;
    callee kernel;
    const counting *counting; /* or NULL */
    callee rival;             /* if there is one, the two are timed and nothing is checked */
} subject;

/* subjects.py writes these. The list ends with a NULL name. */
extern const subject subjects[];
extern const uint64_t seed;
extern const int trials; /* at the least */
extern const enum scope {
    USUAL,
    LARGER,       /* longer loops and farther strides */
    WILD,         /* LARGER, on floats of any size, with another kernel as the reference */
    WILD_EXACTLY, /* the same, and the case's tolerance does not apply */
} scope;

/* ---- checker.c ---- */

extern const subject *current;
extern int trial_number;

/* For subject N, prints "@N start", any findings as "@N WORD ...", and "@N ok" or "@N fail WHY".
 * runner.py reads those lines, and failures.py words a failure. */
void check_all(void);
void start_line(const char *word);
void put_text(const char *text);
void put_number(const char *before, int64_t value);

/* Fails the running subject, and goes on with the next. */
_Noreturn void abandon(const char *why);
_Noreturn void report_fault(const char *what, uint64_t address);

/* Has the case make its arguments. They go to `timer`, or if that is NULL they are checked. */
void run_trial(int number, void (*timer)(const void *args));
const void *arguments_for(const callee *side, const void *args);

/* ---- timing.c ---- */

void time_loops(void);

/* ---- coverage.c ---- */

enum { TRIALS_FOR_BLOCKS = 512, TRIALS_FOR_TURNS = 8192 }; /* limits while coverage has a gap */

bool lacks_blocks(void);
bool lacks_turns(void); /* a loop has not had a count of turns that is wanted */
void run_counting(const void *args);
void report_coverage(void);

/* ---- far.c ---- */

/* Memory repeats every FAR bytes, which no 32 bits hold, with or without a sign. In each repeat,
 * the platform maps SLOTS areas with as many unmapped bytes between them. */
enum { SLOTS = 24, SLOT_BYTES = 2 << 20 };
#define FAR (INT64_C(5) << 30)
#define MIDDLE (FAR << 13) /* the repeats lie around it, from 512 GB to twice this address */

char *slot_address(int slot);
void move_far(void *args);

/* ---- buffers.c ---- */

typedef struct {
    char *start, *data;        /* of what is watched, and of the buffer in it */
    int64_t bytes, data_bytes; /* the same */
    const char *type;
    int size;  /* of an element */
    int steps; /* see allow_steps */
} region;

enum { WATCHED_BYTES = 4 << 20 };
extern region regions[SLOTS];
extern int region_count;

void start_trial(const char *name, int number, bool is_timed);
void *copy_to_buffer(const void *data, size_t size);

/* ---- comparison.c ---- */

typedef struct {
    const char *place;
    uint32_t got, wanted;
    double input, exact, ulps; /* if the buffer has an error_bound; else `ulps` is 0 */
} mismatch;

extern error_bound trial_bound; /* `results` is NULL if the trial has none */

void save_buffers(void);
void restore_buffers(void);
void keep_results(void); /* for find_mismatch to compare the buffers with */

/* Gives the first element that is plainly wrong. If there is none, it returns false, and gives the
 * one with the greatest error in ulps. */
bool find_mismatch(tolerance allowed, mismatch *found);

/* ---- The platform ---- */

void put_char(char c);
int64_t now_ns(void);

/* While the alarm is set, code that runs far longer than any kernel should is abandoned. */
void set_alarm(bool on);

/* ---- trampoline.S ---- */

/* Calls the kernel with all other registers holding garbage. Returns the rules that it broke. */
enum { CHANGED_REGISTER = 1, NO_VZEROUPPER = 2, CHANGED_STACK = 4, CHANGED_MODE = 8 };
unsigned checked_call(any_kernel kernel, const void *args, int lanes);
