/* Errors and text. */
#include "base/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/left_out.h"

enum { MESSAGE_BYTES = 2048 };

static _Thread_local char last_error[MESSAGE_BYTES];

const char *drupe_last_error(void) { return last_error; }

drupe_status fail(drupe_status status, const char *format, ...) {
    char message[MESSAGE_BYTES]; /* a copy, since an argument may be last_error itself */
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    strcpy(last_error, message);
    return status;
}

drupe_status fail_left_out(const char *what) {
    return fail(DRUPE_UNSUPPORTED, "%s was left out of this model, but a step needs it", what);
}

drupe_status check_weights_kept(drupe_dtype dtype) {
    return WEIGHTS_LEFT_OUT >> dtype & 1 ? fail_left_out(dtype_name(dtype)) : DRUPE_OK;
}

void text_add(text *out, const char *format, ...) {
    size_t room = out->length < out->capacity ? out->capacity - out->length : 0;
    va_list values;
    va_start(values, format);
    int length = vsnprintf(room ? out->data + out->length : NULL, room, format, values);
    va_end(values);
    if (length > 0) out->length += length;
}

char *put_number(char *at, int64_t number) {
    if (number > 9) at = put_number(at, number / 10);
    *at++ = (char)('0' + number % 10);
    *at = 0;
    return at;
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

void log_event(const char *event, const char *what, const char *impl, double began) {
    double ms = 1e3 * (seconds_now() - began);
    fprintf(stderr, "drupe: %s %s, %s, %.4f ms\n", event, what, impl, ms);
}
