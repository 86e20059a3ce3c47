/* What the CPU is, and what it can run. */
#include <stdlib.h>
#include <string.h>

#include "target/target.h"

enum { MOST_CACHES = 8, ZEN_3 = 0x19 };

static void note_cache(machine *found, int level, int64_t bytes) {
    /* Hypervisors report nonsense. */
    if (1 <= level && level <= 3 && bytes >= 8 << 10) found->caches[level - 1] = bytes;
}

static bool read_cache_file(int index, const char *name, char word[16]) {
    FILE *file = open_system_file("/sys/devices/system/cpu/cpu0/cache/index%d/%s", index, name);
    bool read = file && fscanf(file, "%15s", word) == 1;
    if (file) fclose(file);
    return read;
}

/* Always the first core's, since a hybrid CPU's cores differ, and plans decide a result's bits. */
static void ask_system_for_caches(machine *found) {
    char type[16], level[16], kilobytes[16];
    for (int index = 0; index < MOST_CACHES && read_cache_file(index, "type", type); index++) {
        if (strcmp(type, "Instruction") && read_cache_file(index, "level", level) &&
            read_cache_file(index, "size", kilobytes))
            note_cache(found, atoi(level), atoll(kilobytes) * 1024);
    }
}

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

/* Intel and AMD list the calling core's caches in the same form, under different leaves. */
static void ask_core_for_caches(machine *found) {
    enum { END = 0, INSTRUCTIONS = 2 };
    for (unsigned index = 0; index < MOST_CACHES; index++) {
        registers r = cpuid(found->amd_family ? 0x8000001d : 4, index);
        unsigned type = r.a & 31, level = r.a >> 5 & 7;
        if (type == END) break;
        uint64_t ways = (r.b >> 22) + 1, partitions = (r.b >> 12 & 1023) + 1;
        if (type != INSTRUCTIONS)
            note_cache(found, level, ways * partitions * ((r.b & 4095) + 1) * (r.c + 1));
    }
}

static int amd_family(void) {
    enum { HYGON = 0x6f677948 }; /* a licensed Zen */
    unsigned maker = cpuid(0, 0).b, model = cpuid(1, 0).a;
    if (maker != signature_AMD_ebx && maker != HYGON) return 0;
    return (model >> 8 & 15) + (model >> 20 & 255);
}
#else
unsigned cpu_features(const backend *kernels) { return (void)kernels, 0; }
#endif

machine detect_machine(void) {
    machine found = {0};
    ask_system_for_caches(&found);
#ifdef __x86_64__
    found.amd_family = amd_family();
    if (!found.caches[0]) ask_core_for_caches(&found);
#endif
    return found;
}

static budgets budgets_of(const target *cpu) {
    return (budgets){.l1_block = cpu->l1 / 2,
                     .l1_panel = cpu->l1 * 2 / 3,
                     .cached = cpu->l2 * 3 / 4,
                     .resident = cpu->l2 / 2,
                     .box = cpu->l2 / 3,
                     .panel = cpu->l2 / 4,
                     .fetched_box = cpu->l2 / 5,
                     .stage = cpu->l2 / 8,
                     .l3_weights = cpu->l3 / 8,
                     .dst = cpu->l3 / 4,
                     .lanewise_dst = max64(cpu->l2 * 3 / 2, cpu->nearby)};
}

void detect_cpu(target *host, machine model) {
    const int64_t *caches = model.caches;
    bool is_early_zen = model.amd_family && model.amd_family < ZEN_3;
    *host = (target){
        .backend = &backend_avx2_twin,
        .cpu = "unknown",
        .l1 = caches[0] ? min64(caches[0], 256 << 10) : 32 << 10,
        .l2 = caches[1] ? clamp64(caches[1], 128 << 10, 16 << 20) : 512 << 10,
        .slow_widening = is_early_zen,
        .slow_words = is_early_zen,
        /* Those share a cache among four cores only, and a line takes 200 ns to reach others. */
        .seam_cycles = is_early_zen ? 150 : 4,
    };
    host->l3 = max64(caches[2] ? caches[2] : 8 << 20, host->l2);
    /* AMD's L3 serves a few cores, and quickly. That of Intel's servers is across a mesh. */
    host->nearby = max64(model.amd_family ? min64(host->l3 / 4, 8 << 20) : 0, host->l2 * 3 / 4);
    host->budget = budgets_of(host);
#ifdef __x86_64__
    host->backend = best_backend();
    read_name(host);
#endif
}
