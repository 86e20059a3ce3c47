/* The checker with no operating system, under Bochs. boot.S has entered long mode. */
#include "runner.h"

enum {
    PAGE_DIRECTORY = 0x3000, /* of 2 MB pages; boot.S fills the first BOOT_PAGES */
    BOOT_PAGES = 8,
    WRITABLE_LARGE_PAGE = 0x83,
    CONSOLE_PORT = 0xe9,
    SHUTDOWN_PORT = 0x8900,
    INVALID_OPCODE = 6,
    EXCEPTIONS = 32,
};

static void write_port(uint16_t port, char c) {
    __asm__ volatile("outb %0, %1" ::"a"(c), "Nd"(port));
}

void put_char(char c) { write_port(CONSOLE_PORT, c); }

char *map_slot(int index) {
    uint64_t page = BOOT_PAGES + 1 + 2 * index, frame = BOOT_PAGES + index;
    __asm__ volatile("movq %0, (%1)" ::"r"(frame * SLOT_BYTES | WRITABLE_LARGE_PAGE),
                     "r"(PAGE_DIRECTORY + 8 * page)
                     : "memory");
    return (char *)(page * SLOT_BYTES);
}

/* The compiler may call these two even in freestanding code. */
void *memcpy(void *to, const void *from, size_t size) {
    void *next = to;
    __asm__ volatile("rep movsb" : "+D"(next), "+S"(from), "+c"(size)::"memory");
    return to;
}

void *memset(void *to, int byte, size_t size) {
    void *next = to;
    __asm__ volatile("rep stosb" : "+D"(next), "+c"(size) : "a"(byte) : "memory");
    return to;
}

static void shut_down(void) {
    for (const char *c = "Shutdown"; *c; c++) write_port(SHUTDOWN_PORT, *c);
    for (;;) __asm__ volatile("hlt");
}

__attribute__((force_align_arg_pointer)) static void on_invalid_opcode(void) {
    report_fault("illegal instruction", (uintptr_t)__builtin_return_address(0));
    shut_down();
}

__attribute__((force_align_arg_pointer)) static void on_bad_access(void) {
    uint64_t address;
    __asm__ volatile("mov %%cr2, %0" : "=r"(address));
    report_fault("bad access", address);
    shut_down();
}

static void catch_exceptions(void) {
    static struct {
        uint16_t low, segment, type, middle;
        uint64_t high;
    } gates[EXCEPTIONS];
    for (int i = 0; i < EXCEPTIONS; i++) {
        uintptr_t handler = (uintptr_t)(i == INVALID_OPCODE ? on_invalid_opcode : on_bad_access);
        gates[i] = (typeof(*gates)){handler, .segment = 8, .type = 0x8e00, .middle = handler >> 16};
    }
    struct __attribute__((packed)) {
        uint16_t limit;
        void *base;
    } table = {sizeof gates - 1, gates};
    __asm__ volatile("lidt %0" ::"m"(table) : "memory");
}

void bare_main(void) {
    catch_exceptions();
    put_char('\n'); /* after whatever the BIOS printed */
    check_all();
    shut_down();
}
