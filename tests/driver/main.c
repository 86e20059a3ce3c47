/* Runs one of the tests for a range of seeds: driver TEST FIRST_SEED COUNT */
#include "harness.h"

static const struct {
    const char *name;
    void (*run)(void);
} TESTS[] = {
    {"conv", test_conv},
    {"training", test_training},
    {"post_ops", test_post_ops},
    {"transposed", test_transposed},
    {"int16", test_int16},
    {"lstm", test_lstm},
    {"gru", test_gru},
    {"operators", test_operators},
    {"absurd_operators", test_absurd_operators},
    {"misuse", test_misuse},
    {"absurd_shapes", test_absurd_shapes},
    {"tags", test_tags},
    {"tuning", test_tuning},
#ifndef PUBLIC_ONLY
    {"threads", test_threads},
    {"late_workers", test_late_workers},
    {"backoff", test_backoff},
#endif
    {"callers", test_callers},
    {"host_pool", test_host_pool},
    {"fork", test_fork},
    {"float_mode", test_float_mode},
    {"no_memory", test_no_memory},
    {"no_threads", test_no_threads},
};

int main(int argc, char **argv) {
    drupe_info info;
    OK(drupe_get_info(&info));
    for (int i = 0; argc == 4 && i < COUNT(TESTS); i++) {
        if (strcmp(argv[1], TESTS[i].name)) continue;
        uint64_t first = strtoull(argv[2], NULL, 10), count = strtoull(argv[3], NULL, 10);
        for (uint64_t n = 0; n < count; n++) {
            seed(first + n);
            TESTS[i].run();
        }
        printf("%s passed on %s\n", argv[1], info.isa);
        return 0;
    }
    fprintf(stderr, "usage: %s TEST FIRST_SEED COUNT\n", argv[0]);
    return 2;
}
