/* Drupe among the host's threads, forks and floating-point modes, and short of resources. */
#include <errno.h>
#include <fenv.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

/* A convolution with its buffers, and its result on one thread. */
typedef struct {
    drupe_primitive *conv;
    tensors all;
} sample;

static sample new_sample(void) {
    sample self = {.conv = sample_conv()};
    drupe_buffer list[ARG_IDS];
    OK(drupe_set_num_threads(1));
    OK(drupe_execute(self.conv, supply(self.conv, &self.all, list), list));
    OK(drupe_set_num_threads(4));
    return self;
}

static void free_sample(sample *self) {
    drupe_primitive_destroy(self->conv);
    release(&self->all);
}

/* Runs it again into a new buffer, which gets the same result, or none if the call fails. */
static drupe_status repeat(const sample *self) {
    const drupe_buffer *at = self->all.at, *dst = &at[DRUPE_ARG_DST];
    size_t bytes = drupe_md_size(dst->md);
    char *result = calloc(2, bytes), *zeros = result + bytes;
    drupe_buffer list[] = {at[DRUPE_ARG_SRC], at[DRUPE_ARG_WEIGHTS], at[DRUPE_ARG_BIAS],
                           {DRUPE_ARG_DST, dst->md, result}};
    drupe_status status = drupe_execute(self->conv, COUNT(list), list);
    CHECK(!memcmp(result, status == DRUPE_OK ? dst->data : zeros, bytes));
    free(result);
    return status;
}

static void *call_often(void *shared) {
    for (int i = 0; i < 5; i++) {
        OK(repeat(shared));
        char word[32];
        int count = -1 - (int)((uintptr_t)word >> 12 & 0xffffff); /* differs between threads */
        snprintf(word, sizeof word, "%d", count);
        REFUSED(drupe_set_num_threads(count), word);
    }
    return NULL;
}

static void *run_own_primitives(void *number) {
    seed((uintptr_t)number);
    test_conv();
    test_lstm();
    return NULL;
}

void test_callers(void) {
    sample shared = new_sample();
    pthread_t threads[6];
    for (int i = 0; i < COUNT(threads); i++) {
        void *number = (void *)(uintptr_t)between(0, 1 << 30);
        CHECK(!pthread_create(&threads[i], NULL, i % 2 ? call_often : run_own_primitives,
                              i % 2 ? &shared : number));
    }
    for (int i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    free_sample(&shared);
}

typedef struct {
    drupe_task task;
    void *job;
} second_task;

static void *do_second_task(void *place) {
    second_task *self = place;
    fesetround(FE_UPWARD);
    self->task(self->job, 1, 2);
    CHECK(fegetround() == FE_UPWARD);
    return NULL;
}

/* A pool that claims seven threads and sends two. */
static void run_on_two(void *calls, int wanted, drupe_task task, void *job) {
    CHECK(wanted >= 2 && wanted <= 7);
    ++*(int *)calls;
    pthread_t thread;
    second_task second = {task, job};
    CHECK(!pthread_create(&thread, NULL, do_second_task, &second));
    task(job, 0, 2);
    pthread_join(thread, NULL);
}

static int seven(void *calls) { return calls ? 7 : 0; }

static void wait_for_success(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

void test_host_pool(void) {
    sample self = new_sample();
    int calls = 0;
    drupe_thread_pool pool = {run_on_two, seven, &calls};
    OK(drupe_set_thread_pool(&pool));
    CHECK(drupe_get_num_threads() == 7);
    OK(repeat(&self));
    CHECK(calls > 0);
    test_conv();
    test_lstm();

    pid_t child = fork();
    if (!child) _exit(drupe_set_num_threads(3) || drupe_get_num_threads() != 3);
    wait_for_success(child);
    OK(drupe_set_thread_pool(NULL));
    free_sample(&self);
}

static atomic_bool stop;

static void *call_until_stopped(void *place) {
    const sample *self = place;
    drupe_buffer list[ARG_IDS];
    int count = supply(self->conv, (tensors *)&self->all, list);
    stop = false;
    while (!stop) OK(drupe_execute(self->conv, count, list));
    return NULL;
}

void test_fork(void) {
    sample self = new_sample(), busy = new_sample();
    pthread_t thread;
    stop = true;
    CHECK(!pthread_create(&thread, NULL, call_until_stopped, &busy));
    while (stop) usleep(100);
    usleep(20000); /* the sanitizers' own locks, taken as threads start, do not survive a fork */
    for (int i = 0; i < 5; i++) {
        pid_t child = fork();
        if (!child) {
            alarm(60);
            _exit(repeat(&self));
        }
        wait_for_success(child);
    }
    stop = true;
    pthread_join(thread, NULL);
    free_sample(&self);
    free_sample(&busy);
}

void test_float_mode(void) {
    sample self = new_sample();
    float *src = self.all.at[DRUPE_ARG_SRC].data;
    for (int64_t i = 0; i < element_count(self.all.at[DRUPE_ARG_SRC].md); i++) src[i] *= 0.1f;
    src[7] = 3e38f; /* overflows */
    run(self.conv, &self.all);
#ifdef __x86_64__
    enum { ROUND_UP_AND_TRAP_OVERFLOW = 0x5b80, FLAGS = 0x3f };
    unsigned before = __builtin_ia32_stmxcsr();
    for (int threads = 1; threads <= 3; threads += 2) {
        OK(drupe_set_num_threads(threads));
        __builtin_ia32_ldmxcsr(ROUND_UP_AND_TRAP_OVERFLOW);
        OK(repeat(&self));
        CHECK((__builtin_ia32_stmxcsr() & ~FLAGS) == ROUND_UP_AND_TRAP_OVERFLOW);
        __builtin_ia32_ldmxcsr(before);
    }
#endif
    free_sample(&self);
}

/* The linker sends the library's calls here, to be failed on demand. */
static _Thread_local int allocations_left = -1, threads_left = -1;

static bool refuse(int *left) { return *left == 0 || (*left > 0 && (--*left, false)); }

void *__real_malloc(size_t);
void *__real_mmap(void *, size_t, int, int, int, off_t);
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

void *__wrap_malloc(size_t bytes) {
    return refuse(&allocations_left) ? NULL : __real_malloc(bytes);
}

void *__wrap_mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset) {
    if (refuse(&allocations_left)) return MAP_FAILED;
    return __real_mmap(at, bytes, access, flags, file, offset);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *argument) {
    if (refuse(&threads_left)) return EAGAIN;
    return __real_pthread_create(thread, attributes, start, argument);
}

typedef struct {
    sample *self;
    int allocations;
    drupe_status status;
} attempt;

/* On a new thread, which has no scratch memory yet. */
static void *create_and_run(void *place) {
    attempt *this = place;
    drupe_buffer list[ARG_IDS];
    int count = supply(this->self->conv, &this->self->all, list);
    drupe_md *md = NULL;
    drupe_primitive *backward = NULL;
    drupe_call *call = NULL;
    allocations_left = this->allocations;
    drupe_status status = drupe_md_clone(&md, list[0].md);
    if (!status) status = drupe_conv_backward_data_create(&backward, this->self->conv);
    if (!status) status = drupe_call_create(&call, this->self->conv, count, list);
    if (!status) status = repeat(this->self);
    allocations_left = -1;
    drupe_md_destroy(md);
    drupe_primitive_destroy(backward);
    drupe_call_destroy(call);
    this->status = status;
    return NULL;
}

void test_no_memory(void) {
    sample self = new_sample();
    attempt next = {.self = &self};
    for (;; next.allocations++) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, NULL, create_and_run, &next));
        pthread_join(thread, NULL);
        if (next.status == DRUPE_OK) break;
        CHECK(next.status == DRUPE_OUT_OF_MEMORY);
    }
    CHECK(next.allocations >= 4); /* a descriptor, a primitive, a call and scratch */
    free_sample(&self);
}

void test_no_threads(void) {
    threads_left = between(0, 1);
    sample self = new_sample();
    OK(repeat(&self));
    CHECK(threads_left == 0);
    test_lstm();
    free_sample(&self);
}
