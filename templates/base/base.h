/* What every part of the driver uses: errors, text, small arithmetic. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/dtypes.h"
#include "drupe.h"

/* For a function that is compiled anew for each constant argument. */
#define INLINED static inline __attribute__((always_inline))

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, format_at + 1)))

/* Sets this thread's error message and returns `status`. */
drupe_status fail(drupe_status status, const char *format, ...) PRINTF_LIKE(2);

#define TRY(call)                                \
    do {                                         \
        drupe_status status_ = (call);           \
        if (status_ != DRUPE_OK) return status_; \
    } while (0)

#define REQUIRE(condition, ...)                                             \
    do {                                                                    \
        if (!(condition)) return fail(DRUPE_INVALID_ARGUMENT, __VA_ARGS__); \
    } while (0)

/* Refusals that only a compiled model can give: see left_out.h. */
drupe_status fail_left_out(const char *what);
drupe_status check_weights_kept(drupe_dtype dtype);

/* Text in a fixed buffer. As with snprintf, `length` counts what did not fit too. */
typedef struct {
    char *data;
    size_t capacity, length;
} text;

void text_add(text *out, const char *format, ...) PRINTF_LIKE(2);

/* Writes a number that is not negative, and a NUL. Returns the NUL's address. Creating a primitive
 * spells its arguments' names with this, as printf would take longer than the planning. */
char *put_number(char *at, int64_t number);

/* Marks a function in a table as one that only drupe_primitive_explain calls. `drupe compile`
 * replaces it with NULL. */
#define EXPLAINER(function) function

/* Seconds since some fixed moment. */
double seconds_now(void);

/* Prints DRUPE_VERBOSE's line for something that started at `began` and has just ended. */
void log_event(const char *event, const char *what, const char *impl, double began);

enum { ELEMENT = 4, CACHE_LINE = 64 }; /* bytes; an ELEMENT is an f32 or an i32 */
enum { LINE = CACHE_LINE / ELEMENT };  /* elements */

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t clamp64(int64_t a, int64_t low, int64_t high) {
    return max64(low, min64(a, high));
}
static inline int64_t div_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return div_up(a, b) * b; }

/* The size of the fewest equal pieces of at most `most` that cover `count`. */
static inline int64_t even_piece(int64_t count, int64_t most) {
    return count <= most ? count : div_up(count, div_up(count, most));
}
