/* What the checker's core, its platforms (linux.c, bare.c) and the list of kernels share. */
#pragma once
#include "checker.h"

typedef void (*any_kernel)(const void *args);

typedef struct {
    const char *name;
    int lanes;
    const int *index;
    any_kernel kernel, reference;
    void (*check)(const trial *t); /* NULL if the family has no cases */
} subject;

/* subjects.py writes these. The list ends with a NULL name. */
extern const subject subjects[];
extern const uint64_t seed;
extern const int trials;

/* ---- checker.c ---- */

/* Prints "@N start" for subject N, and then "@N ok" or "@N fail WHY". */
void check_all(void);

/* Fails the running subject, and goes on with the next. */
_Noreturn void abandon(const char *why);
_Noreturn void report_fault(const char *what, uint64_t address);

/* ---- buffers.c ---- */

typedef struct {
    int buffer;
    int64_t element;
    uint32_t got, wanted;
} mismatch;

void start_trial(const char *name, int number);
void *copy_to_buffer(const void *data, size_t size);

/* Call these before the reference runs, between it and the kernel, and after the kernel. */
void save_buffers(void);
void keep_results_and_restore(void);
bool find_mismatch(tolerance allowed, mismatch *found);

/* ---- The platform ---- */

/* It maps SLOTS areas, each between unmapped pages. */
enum { SLOTS = 24, SLOT_BYTES = 2 << 20 };
extern char *slots[SLOTS];
void put_char(char c);

/* While the alarm is set, code that runs far longer than any kernel should is abandoned. */
void set_alarm(bool on);

/* ---- trampoline.S ---- */

/* Calls the kernel with all other registers holding garbage. Returns the rules that it broke. */
enum { CHANGED_REGISTER = 1, NO_VZEROUPPER = 2, CHANGED_STACK = 4, CHANGED_MODE = 8 };
unsigned checked_call(any_kernel kernel, const void *args, int lanes);
