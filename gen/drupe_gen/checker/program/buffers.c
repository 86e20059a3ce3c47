/* A trial's random numbers and guarded buffers, and the comparison of two runs on them. */
#include "runner.h"

enum {
    MARGIN = 64, /* bytes that are watched beside a buffer's unguarded end */
    WATCHED_BYTES = 4 << 20,
    PAGE = 4096,
};

typedef struct {
    char *start, *data; /* of what is watched, and of the buffer in it */
    int64_t bytes;      /* watched */
    int size;           /* of an element */
    int steps;          /* see allow_steps */
} region;

static uint64_t state;
static region regions[SLOTS];
static bool is_timed;
static int region_count;
static int64_t watched;
static char saved[WATCHED_BYTES], wanted[WATCHED_BYTES];

/* ---- Random numbers ---- */

/* The high half of a linear congruential generator, with Knuth's constants. */
static inline uint32_t next_bits(uint64_t *from) {
    *from = *from * 6364136223846793005u + 1442695040888963407u;
    return *from >> 32;
}

static inline int64_t next_int(uint64_t *from, int64_t low, int64_t high) {
    return low + (int64_t)(next_bits(from) * (uint64_t)(high - low + 1) >> 32);
}

int64_t random_int(int64_t low, int64_t high) { return next_int(&state, low, high); }

float random_float(float low, float high) {
    return low + (high - low) * (next_bits(&state) * 0x1p-32f);
}

int64_t random_steps(int64_t low, int64_t high) { return random_int(low, high) * (is_timed ? 8 : 1); }

int64_t wild_offset(void) { return is_timed ? 0 : random_int(0, 1 << 30); }

void start_trial(const char *name, int number, bool timed) {
    is_timed = timed;
    state = seed;
    for (const char *c = name; *c; c++) state += next_bits(&state) * (uint64_t)*c;
    state += next_bits(&state) * (uint64_t)number;
    region_count = watched = 0;
}

/* ---- Buffers ---- */

static void *new_buffer(int64_t count, int size) {
    int64_t bytes = count * size;
    watched += bytes + MARGIN;
    if (count < 0 || bytes > SLOT_BYTES - 3 * PAGE || region_count == SLOTS || watched > WATCHED_BYTES)
        abandon("its case asks for more memory than the checker has");
    char *slot = slots[region_count], *margin;
    region *fresh = &regions[region_count++];
    *fresh = (region){slot, slot, .bytes = bytes + MARGIN, .size = size};
    if (is_timed) { /* away from the guards, which slow masked moves, and from the others' sets */
        fresh->start = fresh->data = slot + PAGE + region_count * 11 * MARGIN % PAGE;
        margin = fresh->data + bytes;
    } else if (one_in(3)) {
        margin = slot + bytes;
    } else {
        fresh->start = margin = slot + SLOT_BYTES - fresh->bytes;
        fresh->data = margin + MARGIN;
    }
    for (int i = 0; i < MARGIN; i += 8) *(uint64_t *)(margin + i) = 0x7b5a5a5a7b5a5a5a; /* huge */
    return fresh->data;
}

/* Returns a new buffer of `count` elements. `value` draws on `local`, which stays in a register. */
#define RETURN_FILLED(type, count, value)                     \
    type *buffer = new_buffer(count, sizeof(type));           \
    uint64_t local = state;                                   \
    for (int64_t i = 0; i < (count); i++) buffer[i] = (value); \
    state = local;                                            \
    return buffer

static inline uint32_t as_bits(float value) {
    return (union { float value; uint32_t bits; }){value}.bits;
}

static inline float as_float(uint32_t bits) {
    return (union { uint32_t bits; float value; }){bits}.value;
}

/* For a whole number that f16 holds exactly. */
static inline uint16_t as_f16(float value) {
    uint32_t bits = as_bits(value);
    return value == 0 ? 0 : (bits >> 16 & 0x8000) | (((bits & 0x7fffffff) >> 13) - (112 << 10));
}

uint32_t *random_words(int64_t count) { RETURN_FILLED(uint32_t, count, next_bits(&local)); }
uint16_t *random_halves(int64_t count) { RETURN_FILLED(uint16_t, count, next_bits(&local)); }
void *random_bytes(int64_t count) { RETURN_FILLED(uint8_t, count, next_bits(&local)); }

float *random_floats(int64_t count, float low, float high) {
    RETURN_FILLED(float, count, low + (high - low) * (next_bits(&local) * 0x1p-32f));
}

float *small_integers(int64_t count) { RETURN_FILLED(float, count, next_int(&local, -9, 9)); }

uint16_t *bf16_integers(int64_t count) {
    RETURN_FILLED(uint16_t, count, as_bits(next_int(&local, -9, 9)) >> 16);
}

uint16_t *f16_integers(int64_t count) {
    RETURN_FILLED(uint16_t, count, as_f16(next_int(&local, -9, 9)));
}

int64_t *new_offsets(int64_t count) { return (int64_t *)random_words(2 * count); }

void *copy_to_buffer(const void *data, size_t size) {
    return __builtin_memcpy(new_buffer(size / 4, 4), data, size);
}

void allow_steps(const void *buffer, int steps) {
    for (region *r = regions; r < regions + region_count; r++)
        if (r->data == buffer) r->steps = steps;
}

/* ---- The comparison ---- */

static void copy_buffers(char *store, bool to_store) {
    for (const region *r = regions; r < regions + region_count; store += r->bytes, r++)
        __builtin_memcpy(to_store ? store : r->start, to_store ? r->start : store, r->bytes);
}

void save_buffers(void) { copy_buffers(saved, true); }
void restore_buffers(void) { copy_buffers(saved, false); }
void keep_results(void) { copy_buffers(wanted, true); }

/* Numbers the floats of `size` bytes in order, with both zeros at 0. */
static int64_t rank(uint32_t bits, int size) {
    uint32_t sign = 1u << (8 * size - 1);
    return bits & sign ? -(int64_t)(bits - sign) : bits;
}

static bool is_close(const region *r, uint32_t got, uint32_t other, tolerance allowed) {
    int64_t steps = r->size == 1 ? (int8_t)(got - other) : rank(got, r->size) - rank(other, r->size);
    if (steps < 0) steps = -steps;
    if (r->size < 4) return steps <= r->steps && (r->steps || allowed.ulps >= 0);
    if (allowed.ulps < 0) return false;
    float a = as_float(got), b = as_float(other);
    if (a != a || b != b) return a != a && b != b;
    return steps <= allowed.ulps || __builtin_fabsf(a - b) <= allowed.absolute;
}

static uint32_t element_at(const char *place, int size) {
    return size == 4 ? *(uint32_t *)place : size == 2 ? *(uint16_t *)place : *(uint8_t *)place;
}

static bool differs(const char *a, const char *b, int64_t bytes) {
    uint64_t bits = *(uint64_t *)(a + bytes - 8) ^ *(uint64_t *)(b + bytes - 8);
    for (int64_t i = 0; i + 8 <= bytes; i += 8) bits |= *(uint64_t *)(a + i) ^ *(uint64_t *)(b + i);
    return bits;
}

bool find_mismatch(tolerance allowed, mismatch *found) {
    const char *other = wanted;
    for (const region *r = regions; r < regions + region_count; other += r->bytes, r++) {
        if (!differs(r->start, other, r->bytes)) continue;
        for (int64_t i = 0; i < r->bytes; i += r->size) {
            uint32_t got = element_at(r->start + i, r->size), right = element_at(other + i, r->size);
            if (got == right || is_close(r, got, right, allowed)) continue;
            *found = (mismatch){r - regions, (r->start + i - r->data) / r->size, got, right};
            return true;
        }
    }
    return false;
}
