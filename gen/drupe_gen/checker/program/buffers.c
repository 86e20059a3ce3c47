/* A trial's random numbers and guarded buffers. */
#include "base/elements.h"
#include "runner.h"

enum {
    MARGIN = 64, /* bytes that are watched beside a buffer's unguarded end */
    PAGE = 4096,
};

region regions[SLOTS];
int region_count;

static uint64_t state;
static bool is_timed;
static int64_t watched;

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

static inline float next_float(uint64_t *from, float low, float high) {
    return low + (high - low) * (next_bits(from) * 0x1p-32f);
}

float random_float(float low, float high) { return next_float(&state, low, high); }

/* Raises a size's upper limit in the larger runs. It does so seldom, since long trials are slow. */
static int64_t widened(int64_t high) {
    return scope == USUAL || !one_in(10) ? high : high * (one_in(20) ? 40 : 5);
}

int64_t random_count(int64_t low, int64_t high) {
    int64_t one = random_int(low, widened(high)), other = random_int(low, high);
    return other < one && scope == USUAL ? other : one;
}

/* Trials past TRIALS_FOR_BLOCKS draw longer counts, to give a deeply unrolled loop a third turn. */
int64_t random_steps(int64_t low, int64_t high) {
    high = trial_number < TRIALS_FOR_BLOCKS ? widened(high) : one_in(4) ? 5 * high : high;
    return random_int(low, high) * (is_timed ? 8 : 1);
}

int64_t wild_offset(void) { return is_timed ? 0 : random_int(0, 1 << 30); }

/* Mixes a value into the state, so that neighbouring trials' first numbers are not correlated. */
static void stir_in(uint64_t value) {
    state += value;
    for (int round = 0; round < 3; round++) next_bits(&state), state ^= state >> 29;
}

void start_trial(const char *name, int number, bool timed) {
    is_timed = timed;
    state = 0;
    stir_in(seed);
    for (const char *c = name; *c; c++) stir_in(*c);
    stir_in(number);
    region_count = watched = 0;
}

/* ---- Buffers ---- */

static void *new_buffer(int64_t count, int size, const char *type) {
    int64_t bytes = count * size;
    watched += bytes + MARGIN;
    if (count < 0 || bytes > SLOT_BYTES - 3 * PAGE || region_count == SLOTS ||
        watched > WATCHED_BYTES)
        out_of_memory();
    char *slot = slot_address(region_count), *margin;
    region *fresh = &regions[region_count++];
    *fresh = (region){slot, slot, bytes + MARGIN, bytes, type, .size = size};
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
#define RETURN_FILLED(ctype, type, count, value)               \
    ctype *buffer = new_buffer(count, sizeof(ctype), type);    \
    uint64_t local = state;                                    \
    for (int64_t i = 0; i < (count); i++) buffer[i] = (value); \
    state = local;                                             \
    return buffer

/* Converts a whole number that f16 holds exactly. */
static inline uint16_t as_f16(float value) {
    uint32_t bits = bits_of_float(value);
    return value == 0 ? 0 : (bits >> 16 & 0x8000) | (((bits & 0x7fffffff) >> 13) - (112 << 10));
}

/* A random float in the range, but now and then at an end of it, at 0, or far nearer to 0. */
static float next_wild(uint64_t *from, float low, float high) {
    float x = next_float(from, low, high);
    switch (next_int(from, 0, 15)) {
    case 0: return next_bits(from) & 1 ? low : high;
    case 1: x = 0; break;
    case 2 ... 5: x *= float_of_bits(next_int(from, 127 - 30, 127) << 23);
    }
    return x < low ? low : x > high ? high : x;
}

static void *words(int64_t count, const char *type) {
    RETURN_FILLED(uint32_t, type, count, next_bits(&local));
}

static void *halves(int64_t count, const char *type) {
    RETURN_FILLED(uint16_t, type, count, next_bits(&local));
}

static void *bytes(int64_t count, const char *type) {
    RETURN_FILLED(uint8_t, type, count, next_bits(&local));
}

void *random_elements(int64_t count, const char *type) {
    return (type[1] == '8' ? bytes : type[1] == '3' ? words : halves)(count, type);
}

const char *type_name(drupe_dtype dtype) {
    static const char *const names[] = {
        [DRUPE_F32] = "f32", [DRUPE_I32] = "i32", [DRUPE_BF16] = "bf16",
        [DRUPE_F16] = "f16", [DRUPE_I8] = "i8",   [DRUPE_U8] = "u8",
    };
    return names[dtype];
}

uint32_t *random_words(int64_t count) { return words(count, "i32"); }
void *random_bytes(int64_t count) { return bytes(count, "u8"); }

float *random_floats(int64_t count, float low, float high) {
    if (scope >= WILD) {
        RETURN_FILLED(float, "f32", count, next_wild(&local, low, high));
    }
    RETURN_FILLED(float, "f32", count, next_float(&local, low, high));
}

float *small_integers(int64_t count) {
    if (scope >= WILD && one_in(2)) return random_floats(count, -9, 9);
    RETURN_FILLED(float, "f32", count, next_int(&local, -9, 9));
}

float *zeros(int64_t count) { RETURN_FILLED(float, "f32", count, 0); }

/* Small integers lack the low bits that a wrong mask would clear, so this number has its lowest bit
 * set. It is often the last element, which lies in the tail. */
float *lone_number(int64_t count) {
    float *buffer = zeros(count), number = float_of_bits(bits_of_float(random_float(-9, 9)) | 1);
    if (count) buffer[one_in(2) ? count - 1 : random_int(0, count - 1)] = number;
    return buffer;
}

uint16_t *bf16_integers(int64_t count) {
    RETURN_FILLED(uint16_t, "bf16", count, bits_of_float(next_int(&local, -9, 9)) >> 16);
}

uint16_t *f16_integers(int64_t count) {
    RETURN_FILLED(uint16_t, "f16", count, as_f16(next_int(&local, -9, 9)));
}

int64_t *new_offsets(int64_t count) { return words(2 * count, "i64"); }

void *copy_to_buffer(const void *data, size_t size) {
    return __builtin_memcpy(new_buffer(size / 4, 4, "args"), data, size);
}

void allow_steps(const void *buffer, int steps) {
    for (region *r = regions; r < regions + region_count; r++)
        if (r->data == buffer) r->steps = steps;
}
