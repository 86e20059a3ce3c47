/* Gathering by index. The indices are checked into a table, which the resampling kernels follow. */
#include <inttypes.h>
#include <string.h>

#include "ops/strided/loops.h"
#include "ops/strided/operator.h"
#include "tensor/copy.h"

enum { DST, SRC, TABLE };              /* the nest's tensors */
enum { COLUMNS, PICKS, ROWS, MATRIX }; /* its first loops: a contiguous run, indices, and any */
enum { TILE_BYTES = 32 << 10 };

typedef struct {
    drupe_primitive base;
    int axis;
    const drupe_md *src, *indices;
    drupe_md table; /* the indices, dense and in dst's order */
    loops nest;
    workload load;
} gather;

typedef struct {
    const gather *self;
    const void *src;
    const int32_t *table;
    void *dst;
} gather_job;

INLINED void pick_each(resample_args a, int64_t bytes) {
    for (int64_t r = 0; r < a.rows; r++) {
        const char *from = (const char *)a.from + r * a.from_row;
        char *to = (char *)a.to + r * a.to_row;
        for (int64_t p = 0; p < a.pixels; p++)
            memcpy(to + p * a.to_pixel, from + a.first[p] * a.from_pixel, bytes);
    }
}

/* For runs that are short, or no whole count of 32 bits. An i64 is one move, with no call. */
static void pick_bytes(const resample_args *a, int64_t bytes) {
    if (bytes == sizeof(int64_t)) pick_each(*a, sizeof(int64_t));
    else pick_each(*a, bytes);
}

static void gather_tiles(const void *context, range tiles, void *scratch) {
    (void)scratch;
    const gather_job *job = context;
    const gather *self = job->self;
    const backend *kernels = self->base.backend;
    const loops *nest = &self->nest;
    int64_t size = dtype_size(self->src->dtype);
    resample_args args = {.from_row = nest->of[SRC].stride[ROWS] * size,
                          .to_row = nest->of[DST].stride[ROWS] * size,
                          .from_pixel = self->src->strides[self->axis] * size,
                          .to_pixel = nest->of[DST].stride[PICKS] * size};
    for (int64_t number = tiles.begin; number < tiles.end; number++) {
        loops_tile tile;
        loops_seek(nest, number, &tile);
        int64_t bytes = tile.extent[COLUMNS] * size;
        args.from = loops_at(nest, SRC, job->src, &tile),
        args.to = loops_at(nest, DST, job->dst, &tile);
        args.first = loops_at(nest, TABLE, job->table, &tile);
        args.rows = tile.extent[ROWS], args.pixels = tile.extent[PICKS],
        args.columns = bytes / ELEMENT;
        bool words = bytes == ELEMENT && args.from_pixel == ELEMENT && args.to_pixel == ELEMENT;
        if (words && args.pixels >= kernels->lanes)
            kernels->f32_resample[RESAMPLE_GATHER][1](&args);
        else if (bytes % ELEMENT || args.columns < kernels->lanes / 2) pick_bytes(&args, bytes);
        else kernels->f32_resample[RESAMPLE_PIXELS][1](&args);
    }
}

static drupe_status refuse_index(const gather *self, int64_t index) {
    return fail(DRUPE_INVALID_ARGUMENT,
                "indices holds %" PRId64
                ", which is out of range: axis %d of src has size %" PRId64,
                index, self->axis, self->src->dims[self->axis]);
}

/* Turns the dense indices into i32 that count from the start, in place. */
static drupe_status check_table(const gather *self, int32_t *table) {
    int64_t size = self->src->dims[self->axis], count = md_element_count(&self->table);
    if (self->table.dtype == DRUPE_I64) {
        for (int64_t i = 0, index; i < count; i++) {
            memcpy(&index, table + 2 * i, sizeof index);
            if ((uint64_t)index + size >= 2 * (uint64_t)size) return refuse_index(self, index);
            table[i] = (int32_t)(index < 0 ? index + size : index);
        }
        return DRUPE_OK;
    }
    for (int32_t *index = table; index < table + count; index++) {
        if ((uint32_t)*index < size) continue;
        if (*index < -size || *index >= 0) return refuse_index(self, *index);
        *index += size;
    }
    return DRUPE_OK;
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const gather *self = (const gather *)base;
    void *scratch;
    TRY(scratch_take(self->table.size, &scratch));
    copy_box(base->backend, self->table.dims, self->indices, data[DRUPE_ARG_INDICES], NULL,
             &self->table, scratch, NULL);
    TRY(check_table(self, scratch));
    gather_job job = {self, data[DRUPE_ARG_SRC], scratch, data[DRUPE_ARG_DST]};
    workload_run(&self->load, workload_threads(&self->load), scratch, gather_tiles, &job);
    return DRUPE_OK;
}

static void describe(const drupe_primitive *base, text *out) {
    const gather *self = (const gather *)base;
    describe_numbers(out, self->src->ndims, self->src->dims);
    text_add(out, " along axis %d by ", self->axis);
    describe_numbers(out, self->indices->ndims, self->indices->dims);
}

static void explain(const drupe_primitive *base, text *out) {
    loops_explain(&((const gather *)base)->nest, out);
    workload_explain(&((const gather *)base)->load, "tiles", out);
}

static const primitive_class CLASS = {"gather", run, describe, EXPLAINER(explain)};

/* Moves loop `found` to `place`, or a new loop of extent 1 if `found` is negative. */
static void bring(loops *nest, int found, int place) {
    loops_move(nest, found < 0 ? nest->count++ : found, place);
}

static drupe_status plan_nest(gather *self, const drupe_md *dst) {
    int axis = self->axis, count = self->indices->ndims;
    drupe_md order = *self->indices, src = {.dtype = dst->dtype}, table = {.dtype = DRUPE_I32};
    memcpy(order.strides, dst->strides + axis, count * sizeof *order.strides);
    TRY(operator_output(&self->table, NULL, count, order.dims, &order));
    for (int a = 0; a < dst->ndims; a++)
        if (axis <= a && a < axis + count) table.strides[a] = self->table.strides[a - axis];
        else src.strides[a] = self->src->strides[a < axis ? a : a - count + 1];

    loops *nest = &self->nest;
    loops_init(nest, 3, (const drupe_md *[]){dst, &src, &table}, ((1u << count) - 1) << axis);
    bool has_run =
        !(nest->marked & 1) && nest->of[DST].stride[0] == 1 && nest->of[SRC].stride[0] == 1;
    bring(nest, has_run ? 0 : -1, COLUMNS);
    bring(nest, nest->marked ? __builtin_ctz(nest->marked) : -1, PICKS);
    if (nest->count == ROWS || nest->marked >> ROWS & 1) bring(nest, -1, ROWS);

    int64_t room = TILE_BYTES / dtype_size(dst->dtype);
    for (int l = COLUMNS; l < MATRIX; room /= nest->tile[l++])
        nest->tile[l] = clamp64(nest->extent[l], 1, room);
    self->load =
        (workload){loops_tile_count(nest),
                   .cycles = (nest->extent[COLUMNS] < LINE ? 2 : 0.4) * md_element_count(dst)};
    return DRUPE_OK;
}

static drupe_status plan(gather *self, const drupe_md *given_src, const drupe_md *given_dst,
                         const drupe_gather_options *options) {
    drupe_md src, indices, dst;
    TRY(operator_moved_input(&src, given_src, "src"));
    TRY(operator_moved_input(&indices, options->indices, "indices"));
    REQUIRE(indices.dtype == DRUPE_I32 || indices.dtype == DRUPE_I64,
            "indices: expected i32 or i64, got %s", dtype_name(indices.dtype));
    TRY(operator_axis(&self->axis, options->axis, "axis", &src));
    REQUIRE(src.dims[self->axis] <= INT32_MAX, "axis %d of src is too long; the limit is 2^31 - 1",
            self->axis);
    int ndims = 0;
    REQUIRE(src.ndims - 1 + indices.ndims <= DRUPE_MAX_DIMS,
            "dst would have %d dims; the limit is %d", src.ndims - 1 + indices.ndims,
            DRUPE_MAX_DIMS);
    int64_t dims[DRUPE_MAX_DIMS];
    for (int a = 0; a < src.ndims; a++)
        if (a != self->axis) dims[ndims++] = src.dims[a];
        else
            for (int i = 0; i < indices.ndims; i++) dims[ndims++] = indices.dims[i];
    TRY(operator_output(&dst, given_dst, ndims, dims, &(drupe_md){.dtype = src.dtype}));
    REQUIRE(dst.dtype == src.dtype, "dst is %s, but must be %s as src is", dtype_name(dst.dtype),
            dtype_name(src.dtype));

    self->src = primitive_add_arg(&self->base, DRUPE_ARG_SRC, ARG_INPUT, &src);
    self->indices = primitive_add_arg(&self->base, DRUPE_ARG_INDICES, ARG_INPUT, &indices);
    primitive_add_arg(&self->base, DRUPE_ARG_DST, ARG_OUTPUT, &dst);
    return plan_nest(self, &dst);
}

drupe_status drupe_gather_create(drupe_primitive **out, const drupe_md *src, const drupe_md *dst,
                                 const drupe_gather_options *options) {
    CHECK_OPTIONS(out, options);
    TRY(primitive_new(out, &CLASS, sizeof(gather), 3));
    return primitive_finish(out, plan((gather *)*out, src, dst, options));
}
