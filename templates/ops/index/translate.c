/* Any function of a byte, as a table. */
#include "primitive/primitive.h"
#include "threads/threads.h"

enum { GRANULE = 4096 };

typedef struct {
    const uint8_t *src, *table;
    uint8_t *dst;
    int64_t count;
} job;

static void work(void *context, const worker *me) {
    const job j = *(const job *)context;
    for (range items; take_items(me, j.count, GRANULE, &items);) {
        int64_t i = items.begin;
        for (; i + 4 <= items.end; i += 4) { /* loads first, as a store may alias them */
            uint8_t a = j.table[j.src[i]], b = j.table[j.src[i + 1]];
            uint8_t c = j.table[j.src[i + 2]], d = j.table[j.src[i + 3]];
            j.dst[i] = a, j.dst[i + 1] = b, j.dst[i + 2] = c, j.dst[i + 3] = d;
        }
        for (; i < items.end; i++) j.dst[i] = j.table[j.src[i]];
    }
}

static drupe_status run(const drupe_primitive *self, void *const *data) {
    job j = {data[DRUPE_ARG_SRC], data[DRUPE_ARG_SRC1], data[DRUPE_ARG_DST], self->args[0].md.size};
    parallel(threads_for((double)j.count), work, &j);
    return DRUPE_OK;
}

static void describe(const drupe_primitive *self, text *out) {
    md_describe(&self->args[0].md, out);
}

static void explain(const drupe_primitive *self, text *out) {
    text_add(out, "one pass over %zu bytes\n", drupe_md_size(&self->args[0].md));
}

static bool is_bytes(const drupe_md *md, int64_t count) {
    return md && md_matches(md, "a") && dtype_size(md->dtype) == 1 && md->dims[0] == count;
}

drupe_status drupe_translate_create(drupe_primitive **out, const drupe_md *src,
                                    const drupe_md *table, const drupe_md *dst) {
    static const primitive_class class = {"translate", run, describe, EXPLAINER(explain)};
    REQUIRE(
        src && is_bytes(src, src->dims[0]) && is_bytes(table, 256) && is_bytes(dst, src->dims[0]),
        "src and dst must be dense vectors of as many bytes, and the table one of 256");
    TRY(primitive_new(out, &class, sizeof **out, 3));
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT | ARG_MAY_BE_DST, src);
    primitive_add_arg(*out, DRUPE_ARG_SRC1, ARG_INPUT, table);
    primitive_add_arg(*out, DRUPE_ARG_DST, ARG_OUTPUT, dst);
    return primitive_finish(out, DRUPE_OK);
}
