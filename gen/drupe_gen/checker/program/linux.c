/* The checker as an ordinary process. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "runner.h"

enum { TICK_MICROSECONDS = 50000 }; /* of this process's own CPU time, so that load is no matter */

static volatile sig_atomic_t ticks_left; /* 0 while the alarm is off */
static int memory;                       /* a file that holds the slots, for all their repeats */

void put_char(char c) { putchar(c); }

int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

void set_alarm(bool on) { ticks_left = on ? 3 : 0; }

/* Maps the repeat of a slot that holds this address, if one does. Few are ever touched. */
static bool map_slot(uintptr_t address) {
    uintptr_t half = address % FAR / SLOT_BYTES;
    if (address >> 39 == 0 || address >= 2 * MIDDLE || half % 2 || half / 2 >= SLOTS) return false;
    void *start = (void *)(address - address % SLOT_BYTES);
    return mmap(start, SLOT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED_NOREPLACE, memory,
                half / 2 * SLOT_BYTES) == start;
}

static void on_signal(int number, siginfo_t *info, void *context) {
    (void)context;
    if (number == SIGSEGV && map_slot((uintptr_t)info->si_addr)) return;
    if (number != SIGVTALRM)
        report_fault(number == SIGILL ? "illegal instruction" : "bad access",
                     (uintptr_t)info->si_addr);
    if (ticks_left && --ticks_left == 0) abandon("did not return");
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    memory = memfd_create("slots", 0);
    if (memory < 0 || ftruncate(memory, SLOTS * SLOT_BYTES) || !map_slot(MIDDLE)) {
        perror("checker");
        return 1;
    }
    static char stack[1 << 17]; /* a wrong kernel may have lost its own */
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {
        .sa_sigaction = on_signal,
        .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK | SA_RESTART,
    };
    const int caught[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGVTALRM};
    for (size_t i = 0; i < sizeof caught / sizeof *caught; i++) sigaction(caught[i], &action, NULL);
    struct timeval tick = {.tv_usec = TICK_MICROSECONDS};
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){tick, tick}, NULL);
    check_all();
}
