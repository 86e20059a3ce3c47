/* Compares what two runs left in a trial's buffers. */
#include "base/elements.h"
#include "runner.h"

enum { PLAINLY_WRONG = 1000 }; /* ulps */

error_bound trial_bound;

static char saved[WATCHED_BYTES], wanted[WATCHED_BYTES];

void require_bound(error_bound bound) { trial_bound = bound; }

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
    int64_t steps =
        r->size == 1 ? (int8_t)(got - other) : rank(got, r->size) - rank(other, r->size);
    if (steps < 0) steps = -steps;
    if (r->size < 4) return steps <= r->steps && (r->steps || allowed.ulps >= 0);
    if (allowed.ulps < 0) return false;
    float a = float_of_bits(got), b = float_of_bits(other);
    if (a != a || b != b) return a != a && b != b;
    return steps <= allowed.ulps || __builtin_fabsf(a - b) <= allowed.absolute;
}

/* Infinity counts as the number after the greatest float. */
static double within_range(double x) { return x > 0x1p128 ? 0x1p128 : x < -0x1p128 ? -0x1p128 : x; }

static double ulps_from(double exact, float got) {
    if (exact != exact || got != got) return __builtin_inf();
    double size = __builtin_fabs(exact);
    /* Either side may flush a result at the very edge of the normal range. */
    if (size < 1.2e-38 && __builtin_fabsf(got) < 1.2e-38) return 0;
    size = size < trial_bound.least ? trial_bound.least : size > 0x1p127 ? 0x1p127 : size;
    union {
        double value;
        uint64_t bits;
    } binade = {size};
    binade.bits &= (uint64_t)0x7ff << 52;
    return __builtin_fabs(within_range(got) - within_range(exact)) / (binade.value * 0x1p-23);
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
    *found = (mismatch){0};
    for (const region *r = regions; r < regions + region_count; other += r->bytes, r++) {
        if (!differs(r->start, other, r->bytes)) continue;
        for (int64_t i = 0; i < r->bytes; i += r->size) {
            uint32_t got = element_at(r->start + i, r->size),
                     right = element_at(other + i, r->size);
            if (got == right || is_close(r, got, right, allowed)) continue;
            mismatch here = {.place = r->start + i, .got = got, .wanted = right};
            int64_t offset = here.place - r->data;
            if (r->data == (char *)trial_bound.results && 0 <= offset && offset < r->data_bytes) {
                double exact = trial_bound.exact(offset / r->size);
                double ulps = ulps_from(exact, float_of_bits(got));
                if (ulps < PLAINLY_WRONG) {
                    here.input = trial_bound.inputs[offset / r->size];
                    here.exact = exact, here.ulps = ulps;
                    if (ulps > found->ulps) *found = here;
                    continue;
                }
            }
            *found = here;
            return true;
        }
    }
    return false;
}
