/* The checker with no operating system, under Bochs. boot.S has entered long mode. */
#include "runner.h"

enum {
    PAGE_MAP = 0x1000,       /* of 512 GB each; boot.S fills the first */
    PAGE_DIRECTORY = 0x3000, /* of 2 MB pages; boot.S fills the first BOOT_PAGES */
    ENTRIES = 512,           /* in any table of pages */
    WRITABLE_TABLE = 0x03,
    BOOT_PAGES = 16,
    WRITABLE_LARGE_PAGE = 0x83,
    CONSOLE_PORT = 0xe9,
    SHUTDOWN_PORT = 0x8900,
    INVALID_OPCODE = 6,
    ALARM = 32,             /* the first interrupt after the exceptions */
    ALARM_TICKS = 20000000, /* about as many instructions */
};

/* The local interrupt controller's registers. */
enum {
    APIC_BASE = 0x1b,
    APIC_END_OF_INTERRUPT = 0x80b,
    APIC_ENABLE = 0x80f,
    APIC_TIMER = 0x832,
    APIC_TIMER_COUNT = 0x838,
    APIC_TIMER_DIVISOR = 0x83e,
};

static void write_port(uint16_t port, char c) {
    __asm__ volatile("outb %0, %1" ::"a"(c), "Nd"(port));
}

static void write_register(uint32_t number, uint32_t value) {
    __asm__ volatile("wrmsr" ::"c"(number), "a"(value), "d"(0));
}

void put_char(char c) { write_port(CONSOLE_PORT, c); }

int64_t now_ns(void) { abandon("cannot be timed under an emulator"); }

void set_alarm(bool on) {
    write_register(APIC_TIMER_COUNT, on ? ALARM_TICKS : 0);
    __asm__ volatile("sti");
}

/* The compiler may call these even in freestanding code. */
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

void *memmove(void *to, const void *from, size_t size) {
    if (to <= from) return memcpy(to, from, size);
    while (size--) ((volatile char *)to)[size] = ((const char *)from)[size];
    return to;
}

#define HANDLER __attribute__((force_align_arg_pointer)) static void

HANDLER on_invalid_opcode(void) {
    report_fault("illegal instruction", (uintptr_t)__builtin_return_address(0));
}

HANDLER on_bad_access(void) {
    uint64_t address;
    __asm__ volatile("cld; mov %%cr2, %0" : "=r"(address));
    report_fault("bad access", address);
}

HANDLER on_alarm(void) {
    write_register(APIC_END_OF_INTERRUPT, 0);
    abandon("did not return");
}

typedef struct __attribute__((packed)) {
    uint16_t limit;
    void *base;
} table_pointer;

static void catch_exceptions(void) {
    static uint64_t segments[] = {0, 0x00209a0000000000}; /* as boot.S's, which will be unmapped */
    static struct {
        uint16_t low, segment, type, middle;
        uint64_t high;
    } gates[ALARM + 1];
    for (int i = 0; i <= ALARM; i++) {
        uintptr_t handler = (uintptr_t)(i == ALARM            ? on_alarm
                                        : i == INVALID_OPCODE ? on_invalid_opcode
                                                              : on_bad_access);
        gates[i] = (typeof(*gates)){handler, .segment = 8, .type = 0x8e00, .middle = handler >> 16};
    }
    table_pointer global = {sizeof segments - 1, segments}, interrupts = {sizeof gates - 1, gates};
    __asm__ volatile("lgdt %0; lidt %1" ::"m"(global), "m"(interrupts) : "memory");
}

static void prepare_alarm(void) {
    write_port(0x21, -1); /* silences the two legacy controllers */
    write_port(0xa1, -1);
    write_register(APIC_BASE, 0xfee00d00); /* on, and reached through these registers */
    write_register(APIC_ENABLE, 0x1ff);
    write_register(APIC_TIMER_DIVISOR, 0xb); /* by 1 */
    write_register(APIC_TIMER, ALARM);
}

static void set_entry(uint64_t table, uint64_t index, uint64_t entry) {
    __asm__ volatile("movq %0, (%1)" ::"r"(entry), "r"(table + 8 * index) : "memory");
}

/* The slots recur every PERIOD gigabytes, so PERIOD tables of gigabytes map all addresses. */
static void map_memory(void) {
    enum { PERIOD = FAR >> 30 };
    static _Alignas(4096) uint64_t slots[ENTRIES], gigabytes[PERIOD][ENTRIES];
    for (uint64_t i = 0; i < SLOTS; i++)
        slots[2 * i] = (BOOT_PAGES + i) * SLOT_BYTES | WRITABLE_LARGE_PAGE;
    for (int i = 0; i < PERIOD * ENTRIES; i += PERIOD)
        gigabytes[i / ENTRIES][i % ENTRIES] = (uintptr_t)slots | WRITABLE_TABLE;
    for (int i = 1; i < (2 * MIDDLE >> 30) / ENTRIES; i++)
        set_entry(PAGE_MAP, i, (uintptr_t)gigabytes[i % PERIOD] | WRITABLE_TABLE);
    set_entry(PAGE_DIRECTORY, 0, 0); /* so that a null pointer faults */
    __asm__ volatile("mov %%cr3, %%rax; mov %%rax, %%cr3" ::: "rax", "memory");
}

void bare_main(void) {
    catch_exceptions();
    prepare_alarm();
    map_memory();
    put_char('\n'); /* after whatever the BIOS printed */
    check_all();
    for (const char *c = "Shutdown"; *c; c++) write_port(SHUTDOWN_PORT, *c);
    for (;;) __asm__ volatile("hlt");
}
