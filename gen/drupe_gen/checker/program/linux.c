/* The checker as an ordinary process. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>

#include "runner.h"

enum { TICK_MICROSECONDS = 50000 }; /* of this process's own CPU time, so that load is no matter */

static volatile sig_atomic_t ticks_left; /* 0 while the alarm is off */

void put_char(char c) { putchar(c); }

int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

void set_alarm(bool on) { ticks_left = on ? 3 : 0; }

static void on_signal(int number, siginfo_t *info, void *context) {
    (void)context;
    if (number != SIGVTALRM)
        report_fault(number == SIGILL ? "illegal instruction" : "bad access",
                     (uintptr_t)info->si_addr);
    if (ticks_left && --ticks_left == 0) abandon("did not return");
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 0; i < SLOTS; i++) {
        char *area = mmap(NULL, 3 * SLOT_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        slots[i] = area + SLOT_BYTES;
        if (area == MAP_FAILED || mprotect(slots[i], SLOT_BYTES, PROT_READ | PROT_WRITE)) {
            perror("checker");
            return 1;
        }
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
