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

typedef struct {
    any_kernel kernel;
    block *blocks;
    int64_t block_count;
} counting;

typedef struct {
    const char *name;
    int lanes;
    const int *index;
    void (*check)(const trial *t); /* NULL if the family has no cases */
    any_kernel reference;
    bool is_exact; /* the case's tolerance does not apply */
    callee kernel;
    const counting *counting; /* or NULL */
    callee rival;             /* if there is one, the two are timed and nothing is checked */
} subject;

/* subjects.py writes these. The list ends with a NULL name. */
extern const subject subjects[];
extern const uint64_t seed;
extern const int trials, most_trials; /* it goes on to the most while a block has not run */

/* ---- checker.c ---- */

extern const subject *current;
extern int trial_number;

/* For subject N, prints "@N start", any findings as "@N WORD ...", and "@N ok" or "@N fail WHY". */
void check_all(void);
void start_line(const char *word);
void put_number(const char *before, int64_t value);

/* Fails the running subject, and goes on with the next. */
_Noreturn void abandon(const char *why);
_Noreturn void report_fault(const char *what, uint64_t address);

/* Has the case make its arguments. They go to `timer`, or if that is NULL they are checked. */
void run_trial(int number, void (*timer)(const void *args));
const void *arguments_for(const callee *side, const void *args);

/* ---- timing.c ---- */

void time_loops(void);

/* ---- buffers.c ---- */

typedef struct {
    int buffer;
    int64_t element;
    uint32_t got, wanted;
} mismatch;

void start_trial(const char *name, int number, bool is_timed);
void *copy_to_buffer(const void *data, size_t size);

void save_buffers(void);
void restore_buffers(void);
void keep_results(void); /* for find_mismatch to compare the buffers with */
bool find_mismatch(tolerance allowed, mismatch *found);

/* ---- The platform ---- */

/* It maps SLOTS areas, each between unmapped pages. */
enum { SLOTS = 24, SLOT_BYTES = 2 << 20 };
extern char *slots[SLOTS];
void put_char(char c);
int64_t now_ns(void);

/* While the alarm is set, code that runs far longer than any kernel should is abandoned. */
void set_alarm(bool on);

/* ---- trampoline.S ---- */

/* Calls the kernel with all other registers holding garbage. Returns the rules that it broke. */
enum { CHANGED_REGISTER = 1, NO_VZEROUPPER = 2, CHANGED_STACK = 4, CHANGED_MODE = 8 };
unsigned checked_call(any_kernel kernel, const void *args, int lanes);
