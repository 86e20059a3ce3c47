/* A program that uses two compiled models and libdrupe at once, rightly and wrongly.
 * It prints the output of `stream`, which the test compares with ONNX Runtime's. */
#include <drupe.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "pool.h"
#include "stream.h"

#define CHECK(condition) ((condition) ? (void)0 : failed(__LINE__))

static void failed(int line) {
    fprintf(stderr, "line %d: %s\n", line, stream_last_error());
    _Exit(1);
}

typedef struct {
    float y[STREAM_Y_COUNT], state[STREAM_STATE_COUNT];
} result;

static float x[STREAM_X_COUNT];
static const int64_t FAST = 1, SLOW = 0;

/* Three frames, with the state updated in place. */
static int three_frames(stream_model *model, result *r) {
    int status = 0;
    memset(r, 0, sizeof *r);
    for (int i = 0; i < 3 && !status; i++)
        status = stream_run(model, x, r->state, &FAST, r->y, r->state);
    return status;
}

static void *on_own_instance(void *expected) {
    stream_model *model;
    CHECK(!stream_create(&model));
    for (int i = 0; i < 10; i++) {
        result r;
        int before = made;
        CHECK(!three_frames(model, &r) && !memcmp(&r, expected, sizeof r));
        CHECK(i == 0 || made == before);
    }
    stream_destroy(model);
    return NULL;
}

static void check_short_of_memory(void) {
    int count = 0;
    for (int status = 3; status; count++) {
        stream_model *model;
        result r;
        allowed = count;
        status = stream_create(&model);
        CHECK(status ? !model : !!model);
        if (!status) status = three_frames(model, &r);
        allowed = -1;
        CHECK(status == 0 || status == 3);
        stream_destroy(model);
    }
    CHECK(count > 10);
}

static void check_misuse(stream_model *model) {
    result r = {{7}, {7}}, before = r;
    CHECK(stream_create(NULL) == 1);
    CHECK(stream_run(NULL, x, r.state, &FAST, r.y, r.state) == 1);
    CHECK(stream_run(model, NULL, r.state, &FAST, r.y, r.state) == 1);
    CHECK(strstr(stream_last_error(), "input 'x' is NULL"));
    CHECK(stream_run(model, x, r.state, &FAST, r.y, NULL) == 1);
    CHECK(stream_run(model, x, r.state, &FAST, r.state, r.state) == 1);
    CHECK(stream_run(model, x, r.state, &SLOW, r.y, r.state) == 1);
    CHECK(strstr(stream_last_error(), "'mode' does not have the value"));
    CHECK(stream_set_num_threads(0) == 1);
    CHECK(!memcmp(&r, &before, sizeof r));
}

/* The state goes from one call's outputs to the next one's inputs, and then to our own memory. */
static void check_tensors(stream_model *model, const result *expected) {
    result r = {0};
    stream_tensor in[] = {
        {x, 3, STREAM_X_SHAPE}, {r.state, 3, STREAM_STATE_SHAPE}, {(void *)&FAST}};
    stream_tensor out[STREAM_OUTPUTS];
    CHECK(stream_call(NULL, in, out) == 1 && stream_call(model, NULL, out) == 1);
    CHECK(stream_call(model, in, NULL) == 1 && stream_finish(model, out) == 1);
    for (int i = 0; i < 2; i++, in[1] = out[1]) CHECK(!stream_call(model, in, out));
    CHECK(!stream_begin(model, in, out) && out[0].rank == 2 && out[0].dims[1] == STREAM_Y_COUNT);
    out[0].data = r.y, out[1].data = r.state;
    CHECK(!stream_finish(model, out) && !memcmp(&r, expected, sizeof r));
    CHECK(stream_finish(model, out) == 1);
    in[0].rank = 99;
    CHECK(stream_call(model, in, out) == 1 && strstr(stream_last_error(), "'x' has rank 99"));
}

static void check_the_others(void) {
    pool_model *other;
    float in[POOL_X_COUNT] = {1, 5, 2, 3}, out[POOL_Y_COUNT];
    CHECK(!pool_create(&other) && !pool_run(other, in, out) && out[0] == 3 && out[1] == 2.5f);
    pool_destroy(other);
    CHECK(!stream_set_num_threads(3) && !pool_set_num_threads(4) && !drupe_set_num_threads(5));
    CHECK(stream_get_num_threads() == 3 && pool_get_num_threads() == 4);
}

int main(void) {
    for (int i = 0; i < STREAM_X_COUNT; i++) x[i] = i % 7 - 3;
    check_short_of_memory();
    check_the_others();

    stream_model *model;
    result expected;
    CHECK(!stream_create(&model) && !three_frames(model, &expected));
    check_misuse(model);
    check_tensors(model, &expected);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        CHECK(!pthread_create(threads + i, NULL, on_own_instance, &expected));
    stream_destroy(model);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < STREAM_Y_COUNT; i++) printf("%.9g\n", expected.y[i]);
}
