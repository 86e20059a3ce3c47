/* Trials, their buffers, and the comparison with the twin. */
#include "runner.h"

enum {
    MARGIN = 16, /* words that are watched beside a buffer's unguarded end */
    WATCHED_WORDS = 1 << 17,
    FLUSH_DENORMALS = 0x9fc0, /* MXCSR as the library sets it */
};

typedef uint32_t __attribute__((may_alias)) word;

typedef struct {
    word *start, *data; /* of what is watched, and of the buffer in it */
    int64_t count;      /* watched */
} region;

static const subject *current;
static int trial_number, comparisons, region_count;
static bool failed;
static uint64_t state;
static char *slots[SLOTS];
static region regions[SLOTS];
static int64_t watched;
static word other_run[WATCHED_WORDS];

/* ---- Reports ---- */

static void put_text(const char *text) {
    while (*text) put_char(*text++);
}

static void put_digits(uint64_t value, unsigned base) {
    if (value >= base) put_digits(value / base, base);
    put_char("0123456789abcdef"[value % base]);
}

static void put_number(const char *before, int64_t value) {
    put_text(before);
    if (value < 0) put_char('-');
    put_digits(value < 0 ? -value : value, 10);
}

static void put_hex(const char *before, uint64_t value) {
    put_text(before);
    put_text("0x");
    put_digits(value, 16);
}

static void start_failure(const char *what) {
    failed = true;
    put_text("FAIL ");
    put_text(current->name);
    put_number(" trial ", trial_number);
    put_text(": ");
    put_text(what);
}

static void fail_if(bool broken, const char *what) {
    if (!broken) return;
    start_failure(what);
    put_char('\n');
}

void report_fault(const char *what, uint64_t address) {
    start_failure(what);
    put_hex(" at ", address);
    put_char('\n');
}

/* ---- Random arguments ---- */

/* The high half of a linear congruential generator, with Knuth's constants. */
static uint32_t random_bits(void) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state >> 32;
}

int64_t random_int(int64_t low, int64_t high) {
    return low + (int64_t)(random_bits() * (uint64_t)(high - low + 1) >> 32);
}

float random_float(float low, float high) {
    return low + (high - low) * (random_bits() * 0x1p-32f);
}

static void *new_buffer(int64_t count) {
    watched += count + MARGIN;
    if (region_count == SLOTS || watched > WATCHED_WORDS) {
        fail_if(true, "the case takes more memory than the checker has");
        __builtin_trap();
    }
    word *slot = (word *)slots[region_count], *margin;
    region *fresh = &regions[region_count++];
    fresh->count = count + MARGIN;
    if (one_in(3)) {
        fresh->start = fresh->data = slot;
        margin = slot + count;
    } else {
        fresh->start = margin = slot + SLOT_BYTES / sizeof(word) - fresh->count;
        fresh->data = margin + MARGIN;
    }
    for (int i = 0; i < MARGIN; i++) margin[i] = 0x7b5a5a5a; /* huge as a float */
    return fresh->data;
}

uint32_t *random_words(int64_t count) {
    uint32_t *words = new_buffer(count);
    for (int64_t i = 0; i < count; i++) words[i] = random_bits();
    return words;
}

float *random_floats(int64_t count, float low, float high) {
    float *floats = new_buffer(count);
    for (int64_t i = 0; i < count; i++) floats[i] = random_float(low, high);
    return floats;
}

float *small_integers(int64_t count) {
    float *floats = new_buffer(count);
    for (int64_t i = 0; i < count; i++) floats[i] = random_int(-9, 9);
    return floats;
}

int64_t *new_offsets(int64_t count) { return (int64_t *)random_words(2 * count); }

/* ---- The comparison ---- */

static float as_float(word bits) {
    return (union { uint32_t bits; float value; }){bits}.value;
}

/* Numbers the floats in order, with both zeros at 0. */
static int64_t rank(word bits) { return bits >> 31 ? -(int64_t)(bits & 0x7fffffff) : bits; }

static bool is_close(word got, word wanted, tolerance allowed) {
    if (allowed.ulps < 0) return false;
    float a = as_float(got), b = as_float(wanted);
    if (a != a || b != b) return a != a && b != b;
    int64_t steps = rank(got) - rank(wanted);
    return (steps < 0 ? -steps : steps) <= allowed.ulps ||
           __builtin_fabsf(a - b) <= allowed.absolute;
}

static void exchange_with_other_run(void) {
    word *other = other_run;
    for (const region *r = regions; r < regions + region_count; r++) {
        for (word *here = r->start; here < r->start + r->count; here++, other++) {
            word held = *here;
            *here = *other;
            *other = held;
        }
    }
}

static void compare_with_other_run(tolerance allowed) {
    const word *wanted = other_run;
    for (const region *r = regions; r < regions + region_count; r++) {
        for (const word *got = r->start; got < r->start + r->count; got++, wanted++) {
            if (*got == *wanted || is_close(*got, *wanted, allowed)) continue;
            start_failure("differs from its twin");
            put_number(" in buffer ", r - regions);
            put_number(" at element ", got - r->data);
            put_hex(": ", *got);
            put_hex(", not ", *wanted);
            put_char('\n');
            return;
        }
    }
}

static any_kernel read_entry(const void *entry) {
    any_kernel kernel;
    __builtin_memcpy(&kernel, entry, sizeof kernel);
    return kernel;
}

void compare(const void *args, size_t size, tolerance allowed) {
    void *guarded_args = __builtin_memcpy(new_buffer(size / sizeof(word)), args, size);
    word *other = other_run;
    for (const region *r = regions; r < regions + region_count; other += r->count, r++)
        __builtin_memcpy(other, r->start, r->count * sizeof(word));

    read_entry(current->twin)(guarded_args);
    exchange_with_other_run();
    unsigned broken = checked_call(read_entry(current->kernel), guarded_args, current->lanes);
    fail_if(broken & CHANGED_REGISTER, "changed a callee-saved register");
    fail_if(broken & NO_VZEROUPPER, "returned without vzeroupper");
    fail_if(broken & CHANGED_STACK, "wrote to its caller's stack");
    fail_if(broken & CHANGED_MODE, "changed MXCSR's modes or the direction flag");
    compare_with_other_run(allowed);
    comparisons++;
}

/* ---- Trials ---- */

static void run_trial(void) {
    state = seed;
    for (const char *c = current->name; *c; c++) state += random_bits() * (uint64_t)*c;
    state += random_bits() * (uint64_t)trial_number;
    region_count = watched = 0;
    current->check(&(trial){
        .lanes = current->lanes,
        .index = current->index,
        .tail = 1 + trial_number % current->lanes,
        .flags = (trial_number + trial_number / 32) % 32,
    });
}

void check_all(void) {
    __builtin_ia32_ldmxcsr(FLUSH_DENORMALS);
    for (int i = 0; i < SLOTS; i++) slots[i] = map_slot(i);
    for (current = subjects; current->name; current++) {
        failed = false;
        comparisons = 0;
        for (trial_number = 0; current->check && trial_number < trials && !failed; trial_number++)
            run_trial();
        fail_if(!comparisons, "was never run: its family needs a case in tests/checker/cases");
        if (failed) continue;
        put_text("ok ");
        put_text(current->name);
        put_char('\n');
    }
    put_text("done\n");
}
