/* What the driver's C tests share. */
#pragma once
#include <drupe.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define PICK(array) ((array)[between(0, COUNT(array) - 1)])

#define CHECK(condition) ((condition) ? (void)0 : failed(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == DRUPE_OK)
#define REFUSED(call, word) \
    CHECK((call) == DRUPE_INVALID_ARGUMENT && strstr(drupe_last_error(), word))

_Noreturn void failed(const char *file, int line, const char *condition);

/* Each thread has its own random numbers. A failure prints the last seed. */
void seed(uint64_t value);
int64_t between(int64_t low, int64_t high);

enum { ARG_IDS = DRUPE_ARG_POST_BIAS + DRUPE_MAX_POST_OPS };

/* Buffers by argument id. Each is an allocation of exactly its size, for the sanitizers. */
typedef struct {
    drupe_buffer at[ARG_IDS];
} tensors;

drupe_md *new_md(int ndims, const int64_t *dims, drupe_dtype dtype, const char *format);

/* Adds the primitive's missing arguments, with small random integers in the inputs, and lists all
 * of its arguments in `buffers`. Returns their count. */
int supply(const drupe_primitive *primitive, tensors *all, drupe_buffer *buffers);

/* Supplies and executes, on one thread and on several, which must give the same bits. */
void run(const drupe_primitive *primitive, tensors *all);

int64_t element_count(const drupe_md *md);

/* The elements in logical order. The caller frees them. */
double *values(const drupe_buffer *buffer);

double dot(const tensors *all, int one, int other);
void release(tensors *all);

/* A 3x3 convolution with a bias, large enough to use threads. */
drupe_primitive *sample_conv(void);

/* The tests. Each runs once for each seed. */
void test_conv(void);
void test_training(void);
void test_post_ops(void);
void test_transposed(void);
void test_int16(void);
void test_lstm(void);
void test_gru(void);
void test_operators(void);
void test_absurd_operators(void);
void test_misuse(void);
void test_absurd_shapes(void);
void test_tags(void);
void test_tuning(void);
void test_threads(void);
void test_late_workers(void);
void test_backoff(void);
void test_callers(void);
void test_host_pool(void);
void test_fork(void);
void test_float_mode(void);
void test_no_memory(void);
void test_no_threads(void);
