/* What the checker's core, its platforms (linux.c, bare.c) and the list of kernels share. */
#pragma once
#include "checker.h"

typedef void (*any_kernel)(const void *args);

typedef struct {
    const char *name;
    int lanes, index[4];
    const void *kernel, *twin;      /* their entries in the back ends' tables */
    void (*check)(const trial *t); /* NULL if the family has no cases */
} subject;

/* run.py writes these. The list ends with a NULL name. */
extern const subject subjects[];
extern const uint64_t seed;
extern const int trials;

/* Prints a line for each kernel, and "done". */
void check_all(void);

/* Reports that the running trial made the CPU trap. */
void report_fault(const char *what, uint64_t address);

/* The platform maps SLOTS areas, each between unmapped pages. */
enum { SLOTS = 24, SLOT_BYTES = 2 << 20 };
char *map_slot(int index);
void put_char(char c);

/* Calls the kernel with all other registers holding garbage. Returns the rules that it broke. */
enum { CHANGED_REGISTER = 1, NO_VZEROUPPER = 2, CHANGED_STACK = 4, CHANGED_MODE = 8 };
unsigned checked_call(any_kernel kernel, const void *args, int lanes);
