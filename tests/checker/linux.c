/* The checker as an ordinary process. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "runner.h"

void put_char(char c) { putchar(c); }

char *map_slot(int index) {
    (void)index;
    char *area = mmap(NULL, 3 * SLOT_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED || mprotect(area + SLOT_BYTES, SLOT_BYTES, PROT_READ | PROT_WRITE)) {
        perror("checker");
        exit(1);
    }
    return area + SLOT_BYTES;
}

static void on_fault(int number, siginfo_t *info, void *context) {
    (void)context;
    report_fault(number == SIGILL ? "illegal instruction" : "bad access", (uintptr_t)info->si_addr);
    exit(1);
}

int main(void) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGBUS, &action, NULL);
    sigaction(SIGILL, &action, NULL);
    check_all();
}
