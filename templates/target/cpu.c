/* What the CPU is, and what it can run. */
#include <string.h>

#include "target/target.h"

#ifdef __x86_64__
#include <cpuid.h>

typedef struct {
    unsigned a, b, c, d;
} registers;

/* All zeros if the CPU has no such leaf. */
static registers cpuid(unsigned leaf, unsigned subleaf) {
    registers r = {0};
    __get_cpuid_count(leaf, subleaf, &r.a, &r.b, &r.c, &r.d);
    return r;
}

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static const backend *best_backend(void) {
    enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 };
    if (!has_all(cpuid(1, 0).c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C))
        return &backend_avx2_twin;

    unsigned saved_by_os, features = cpuid(7, 0).b;
    __asm__ volatile("xgetbv" : "=a"(saved_by_os) : "c"(0) : "edx");
    if (!has_all(saved_by_os, YMM_STATE) || !has_all(features, bit_AVX2 | bit_BMI | bit_BMI2))
        return &backend_avx2_twin;
    unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
    if (!has_all(saved_by_os, ZMM_STATE) || !has_all(features, avx512)) return &backend_avx2;
    return &backend_avx512;
}

unsigned cpu_features(const backend *kernels) {
    enum { AVX512_VNNI = 1 << 11, AVX_VNNI = 1 << 4, AVX512_BF16 = 1 << 5 };
    registers first = cpuid(7, 0), second = first.a ? cpuid(7, 1) : (registers){0};
    if (kernels == &backend_avx512)
        return (first.c & AVX512_VNNI ? DRUPE_FEATURE_VNNI : 0) |
               (second.a & AVX512_BF16 ? DRUPE_FEATURE_BF16 : 0);
    return kernels == &backend_avx2 && second.a & AVX_VNNI ? DRUPE_FEATURE_VNNI : 0;
}

static void read_name(target *host) {
    registers words[4] = {cpuid(0x80000002, 0), cpuid(0x80000003, 0), cpuid(0x80000004, 0)};
    const char *name = (const char *)words;
    name += strspn(name, " ");
    size_t length = strlen(name);
    while (length && name[length - 1] == ' ') length--;
    if (!length) return;
    memcpy(host->cpu, name, length);
    host->cpu[length] = 0;
}

/* Intel and AMD list their caches in the same form, under different leaves. */
static bool read_caches(target *host, unsigned leaf) {
    enum { END = 0, INSTRUCTIONS = 2, MOST_CACHES = 16 };
    bool found = false;
    for (unsigned index = 0; index < MOST_CACHES; index++) {
        registers r = cpuid(leaf, index);
        unsigned type = r.a & 31, level = r.a >> 5 & 7;
        if (type == END) break;
        uint64_t ways = (r.b >> 22) + 1, partitions = (r.b >> 12 & 1023) + 1;
        int64_t bytes = ways * partitions * ((r.b & 4095) + 1) * (r.c + 1);
        if (type == INSTRUCTIONS || bytes < 8 << 10) continue; /* hypervisors report nonsense */
        if (level == 1) host->l1 = min64(bytes, 256 << 10);
        if (level == 2) host->l2 = clamp64(bytes, 128 << 10, 16 << 20);
        if (level == 3) host->l3 = bytes;
        found = true;
    }
    return found;
}
#else
unsigned cpu_features(const backend *kernels) { return (void)kernels, 0; }
#endif

void detect_cpu(target *host) {
    *host = (target){
        .backend = &backend_avx2_twin,
        .cpu = "unknown",
        .l1 = 32 << 10,
        .l2 = 512 << 10,
        .l3 = 8 << 20,
    };
#ifdef __x86_64__
    host->backend = best_backend();
    read_name(host);
    /* AMD's L3 serves a few cores, and quickly. That of Intel's servers is across a mesh. */
    if (!read_caches(host, 4) && read_caches(host, 0x8000001d))
        host->nearby = min64(host->l3 / 4, 8 << 20);
    host->l3 = max64(host->l3, host->l2);
#endif
    host->nearby = max64(host->nearby, host->l2 * 3 / 4);
}
