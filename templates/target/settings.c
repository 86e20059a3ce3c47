/* The settings: what was detected, as limited by the environment. */
#include <ctype.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "target/target.h"
#include "target/tuning.h"

static target host;
static atomic_int thread_count;
static char complaint[256]; /* about a bad variable; empty if there is none */
static pthread_once_t loaded = PTHREAD_ONCE_INIT;

typedef struct {
    char chars[64];
} setting;

/* A variable's value, in lower case and without surrounding spaces; empty if it is not set. */
static setting read_setting(const char *name) {
    setting value = {0};
    const char *raw = getenv(name);
    if (!raw) return value;
    while (isspace((unsigned char)*raw)) raw++;
    size_t length = strlen(raw);
    while (length && isspace((unsigned char)raw[length - 1])) length--;
    for (size_t i = 0; i < length && i < sizeof value.chars - 1; i++) {
        char c = raw[i] >= ' ' && raw[i] <= '~' ? raw[i] : '?';
        value.chars[i] = c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
    }
    return value;
}

static int read_number(const char *name, int low, int high, int otherwise) {
    setting value = read_setting(name);
    if (!*value.chars) return otherwise;
    char *end;
    long number = strtol(value.chars, &end, 10);
    if (!*end && low <= number && number <= high) return number;
    text_add(&(text){complaint, sizeof complaint, 0},
             "%s is '%s', but must be a whole number from %d to %d", name, value.chars, low, high);
    return otherwise;
}

static const backend *capped_backend(const backend *best) {
    setting cap = read_setting("DRUPE_ISA");
    if (!strcmp(cap.chars, "portable")) {
#ifndef DRUPE_WITHOUT_TEST_TILES
        /* This lets tests run AVX-512's plans and layouts on any CPU. */
        if (!strcmp(read_setting("DRUPE_TEST_TILES").chars, "avx512")) return &backend_avx512_twin;
#endif
        return &backend_avx2_twin;
    }
    if (!strcmp(cap.chars, "avx2")) {
#ifdef __x86_64__
        if (best == &backend_avx512) return &backend_avx2;
#endif
    } else if (*cap.chars && strcmp(cap.chars, "avx512")) {
        text_add(&(text){complaint, sizeof complaint, 0},
                 "DRUPE_ISA is '%s', but must be portable, avx2 or avx512", cap.chars);
    }
    return best;
}

/* A list such as "vnni,bf16". */
static unsigned read_features(const char *name) {
    setting list = read_setting(name);
    unsigned features = 0;
    for (char *rest = list.chars, *word; (word = strsep(&rest, ", "));) {
        if (!strcmp(word, "vnni")) features |= DRUPE_FEATURE_VNNI;
        else if (!strcmp(word, "bf16")) features |= DRUPE_FEATURE_BF16;
        else if (*word)
            text_add(&(text){complaint, sizeof complaint, 0},
                     "%s has '%s', but must list vnni or bf16, with commas between", name, word);
    }
    return features;
}

static unsigned allowed_features(const backend *kernels) {
    /* DRUPE_TEST_FEATURES lets tests run any feature's plans and layouts on the twins. */
    bool twins = !strcmp(kernels->isa, "portable");
    unsigned present = twins ? read_features("DRUPE_TEST_FEATURES") : cpu_features(kernels);
    return present & ~read_features("DRUPE_DISABLE");
}

/* DRUPE_TEST_MACHINE lets tests plan for another CPU. It lists the KB of each cache, and then AMD's
 * family in hex, or 0. */
static machine chosen_machine(void) {
    unsigned l1, l2, l3, family;
    if (sscanf(read_setting("DRUPE_TEST_MACHINE").chars, "%u,%u,%u,%x", &l1, &l2, &l3, &family) !=
        4)
        return detect_machine();
    return (machine){{l1 * 1024LL, l2 * 1024LL, l3 * 1024LL}, family};
}

static void load(void) {
    *complaint = 0;
    detect_cpu(&host, chosen_machine());
    host.backend = capped_backend(host.backend);
    host.features = allowed_features(host.backend);
    host.verbose = read_number("DRUPE_VERBOSE", 0, 9, 0);
    int cpus = min64(affinity_cpus(), DRUPE_MAX_THREADS);
    /* DRUPE_TEST_CPUS lets tests claim more CPUs than there are. Teams then wait for all
     * workers. */
    int claimed = read_number("DRUPE_TEST_CPUS", 1, DRUPE_MAX_THREADS, 0);
    host.cpus = claimed ? claimed : cpus;
    host.full_teams = claimed;
    int allowed = min64(cpus, quota_cpus());
    thread_count = read_number("DRUPE_NUM_THREADS", 1, DRUPE_MAX_THREADS, allowed);
#ifndef WITHOUT_TUNING
    load_tuning(host.cpu);
#endif
}

const target *this_target(void) {
    pthread_once(&loaded, load);
    return &host;
}

drupe_status check_settings(void) {
    this_target();
    REQUIRE(!*complaint, "%s", complaint);
    return DRUPE_OK;
}

drupe_status drupe_reload_settings(void) {
    this_target();
    load();
    return check_settings();
}

int own_threads(void) {
    this_target();
    return thread_count;
}

void set_own_threads(int count) {
    this_target();
    thread_count = count;
}

unsigned drupe_get_features(void) { return this_target()->features; }

drupe_status drupe_get_info(drupe_info *info) {
    REQUIRE(info, "info is NULL");
    TRY(check_settings());
    *info = (drupe_info){
        .cpu = host.cpu,
        .isa = host.backend->isa,
        .l1 = host.l1,
        .l2 = host.l2,
        .l3 = host.l3,
        .kernels = generated_kernel_count,
    };
    return DRUPE_OK;
}
