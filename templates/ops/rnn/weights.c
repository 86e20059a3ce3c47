#include "ops/rnn/weights.h"

#include <string.h>

#include "ops/rnn/product.h"
#include "ops/rnn/rounded.h"
#include "tensor/copy.h"

/* ---- Panels ---- */

/* One block of every gate, or neighbouring blocks of one gate. */
typedef struct {
    range gates, blocks;
} panel;

static bool takes_all_gates(const weights_plan *plan, range gates) {
    return size_of(gates) == plan->gates && plan->gates > 1 && !plan->transposed;
}

/* Takes the next panel's blocks from either end of those that are left. If it has one gate, the
 * same blocks of the other `gates` follow, by next_gate. */
static panel take_panel(const weights_plan *plan, range gates, range *left, bool backwards) {
    bool all = takes_all_gates(plan, gates);
    int64_t width = all ? 1 : even_piece(size_of(*left), PANEL_BLOCKS);
    int64_t first = backwards ? left->end - width : left->begin;
    *left = backwards ? (range){left->begin, first} : (range){first + width, left->end};
    return (panel){all ? gates : (range){gates.begin, gates.begin + 1}, {first, first + width}};
}

static panel next_gate(panel at) { return (panel){{at.gates.end, at.gates.end + 1}, at.blocks}; }

static int64_t panel_blocks(panel at) { return size_of(at.gates) * size_of(at.blocks); }

/* From one of a panel's blocks to the next, in the packed weights. */
static int64_t block_stride(const weights_plan *plan, panel at) {
    bool skips_gates = !plan->transposed && size_of(at.gates) == 1;
    return block_size(plan) * (skips_gates ? plan->gates : 1);
}

/* The same in a row of gates, and where the panel starts there. */
static int64_t column_stride(const rnn *p, panel at) {
    return size_of(at.gates) > 1 ? p->gate_size : BLOCK;
}

static int64_t first_column(const rnn *p, panel at) {
    return at.gates.begin * p->gate_size + at.blocks.begin * BLOCK;
}

static char *panel_data(const weights *w, panel at) {
    const weights_plan *plan = w->plan;
    if (plan->packing == PACKED_BY_PANEL) return w->packed;
    int64_t block = plan->transposed ? at.gates.begin * block_count(plan) + at.blocks.begin
                                     : at.blocks.begin * plan->gates + at.gates.begin;
    return w->packed + block * block_size(plan) * dtype_size(plan->packed.dtype);
}

/* ---- Packing ---- */

typedef enum { PACK, UNPACK } copy_direction;

/* Copies rows `depth` of a panel from the caller's tensor, or back to it. */
static void copy_panel(const weights *w, panel at, range depth, copy_direction direction) {
    const weights_plan *plan = w->plan;
    const execution *run = w->us->run;
    const drupe_md *md = run->plan->md[plan->arg];
    int last = md->ndims - 1, along = plan->transposed ? last : 2;
    int across = plan->transposed ? 2 : last;
    int64_t origin[5] = {w->layer, w->us->direction, 0, at.gates.begin};
    int64_t extent[5] = {1, 1, 0, size_of(at.gates)};
    origin[along] = depth.begin, extent[along] = size_of(depth);
    origin[across] = at.blocks.begin * BLOCK;
    extent[across] = min64(at.blocks.end * BLOCK, plan->columns) - origin[across];

    const backend *kernels = run->plan->base.backend;
    int64_t size = dtype_size(plan->packed.dtype);
    char *tensor = run->data[plan->arg], *packed = panel_data(w, at) + depth.begin * BLOCK * size;
    if (direction == UNPACK) {
        copy_box(kernels, extent, &plan->packed, packed, NULL, md, tensor, origin);
        return;
    }
    if (extent[across] % BLOCK) /* so that the workspace's padding is the same in every run */
        for (int64_t b = size_of(at.blocks) - 1; b < panel_blocks(at); b++)
            memset(packed + b * block_stride(plan, at) * size, 0, size_of(depth) * BLOCK * size);
    copy_box(kernels, extent, md, tensor, origin, &plan->packed, packed, NULL);
}

weights weights_of(const crew *us, const weights_plan *plan, int64_t layer) {
    const execution *run = us->run;
    weights w = {us, plan, layer, NULL};
    if (!plan->gates) return w;
    int64_t offset = layer * plan->packed.strides[0] + us->direction * plan->packed.strides[1];
    if (is_rounded(plan)) {
        const int64_t *dims = plan->packed.dims;
        int64_t each = plan->packed.size / (dims[0] * dims[1]);
        w.packed = (char *)run->data[plan->arg] + (layer * dims[1] + us->direction) * each;
    } else if (plan->packing == IN_PLACE)
        w.packed = (char *)run->data[plan->arg] + offset * dtype_size(plan->packed.dtype);
    else if (plan->packing == PACKED_ONCE)
        w.packed = (char *)region_at(run->scratch, plan->kept, us->stack, layer);
    else w.packed = (char *)own_scratch(us);
    return w;
}

void pack_once(const weights *w) {
    const weights_plan *plan = w->plan;
    if (plan->packing != PACKED_ONCE) return;
    range gates = {0, plan->gates};
    for (range left = my_part(w->us, block_count(plan)); size_of(left);)
        for (panel at = take_panel(plan, gates, &left, false); at.gates.begin < gates.end;
             at = next_gate(at))
            copy_panel(w, at, (range){0, plan->depth}, PACK);
}

static const void *packed_panel(const weights *w, panel at) {
    if (w->plan->packing == PACKED_BY_PANEL) copy_panel(w, at, (range){0, w->plan->depth}, PACK);
    return panel_data(w, at);
}

const void *gates_panel(const weights *w, int64_t block) {
    return packed_panel(w, (panel){{0, w->plan->gates}, {block, block + 1}});
}

/* ---- Products ---- */

/* The panel to prefetch while `at` is multiplied, or NULL. Few rows leave no time for that, and a
 * panel with gaps is left to the hardware prefetcher. */
static const void *panel_after(const weights *w, const product_job *job, panel at) {
    const weights_plan *plan = w->plan;
    range left = job->blocks;
    if (plan->packing == PACKED_BY_PANEL || job->rows <= GEMV_ROWS) return NULL;
    if (block_stride(plan, at) != block_size(plan)) return NULL;
    if (at.gates.end < job->gates.end) return panel_data(w, next_gate(at));
    return size_of(left) ? panel_data(w, take_panel(plan, job->gates, &left, job->backwards))
                         : NULL;
}

static void multiply_panel(const weights *w, const product_job *job, panel at) {
    const weights_plan *plan = w->plan;
    const rnn *p = w->us->run->plan;
    bool sums_gates = plan->transposed;
    run_product(p->base.backend,
                &(product){
                    .rows = job->rows,
                    .depth = plan->depth,
                    .blocks = panel_blocks(at),
                    .a = job->a.data + (sums_gates ? at.gates.begin * p->gate_size : 0),
                    .a_row = job->a.row,
                    .a_step = 1,
                    .b = packed_panel(w, at),
                    .b_dtype = plan->packed.dtype,
                    .b_row = BLOCK,
                    .b_block = block_stride(plan, at),
                    .c = job->c.data + (sums_gates ? at.blocks.begin * BLOCK : first_column(p, at)),
                    .c_row = job->c.row,
                    .c_block = column_stride(p, at),
                    .bias = job->bias ? job->bias + at.blocks.begin * plan->gates * BLOCK : NULL,
                    .add = job->add || (sums_gates && at.gates.begin > job->gates.begin),
                    .ahead = panel_after(w, job, at),
                });
}

void take_rows(const weights *w, product_job *job, range rows) {
    job->a = from_row(job->a, rows.begin);
    job->c = from_row(job->c, rows.begin);
    job->rows = size_of(rows);
#ifndef WITHOUT_INT16
    if (is_rounded(w->plan)) job->a = round_rows(w, job->a, job->rows);
#endif
}

range multiply_next(const weights *w, product_job *job, int64_t count) {
#ifndef WITHOUT_INT16
    if (is_rounded(w->plan)) return multiply_rounded(w, job, count);
#endif
    range before = job->blocks, *left = &job->blocks;
    while (job->rows && size_of(*left) && size_of(before) - size_of(*left) < count)
        for (panel at = take_panel(w->plan, job->gates, left, job->backwards);
             at.gates.begin < job->gates.end; at = next_gate(at))
            multiply_panel(w, job, at);
    return job->backwards ? (range){left->end, before.end} : (range){before.begin, left->begin};
}

/* A product with the transpose, on weights as the forward pass reads them: each result is the dot
 * product of a row of `a` with a row of the weights. */
static void multiply_by_dots(const weights *w, const product_job *job) {
    const weights_plan *plan = w->plan;
    const rnn *p = w->us->run->plan;
    int64_t size = plan->columns * BLOCK; /* of one of their blocks */
    int64_t end = min64(job->blocks.end * BLOCK, plan->columns);
    for (int64_t first = job->blocks.begin * BLOCK; first < end; first += DOT_ROWS)
        for (int64_t r = 0; r < job->rows; r++) {
            dots sums;
            dots_begin(&sums, min64(end - first, DOT_ROWS));
            for (int64_t gate = job->gates.begin; gate < job->gates.end; gate++)
                dots_add(p->base.backend, &sums,
                         (const float *)w->packed + gate * size + first * BLOCK, plan->gates * size,
                         from_row(job->a, r).data + gate * p->gate_size, plan->depth);
            dots_end(&sums, from_row(job->c, r).data + first, job->add);
        }
}

void multiply_share(const weights *w, product_job job, share mine) {
    take_rows(w, &job, my_rows(mine, job.rows));
    job.blocks = mine.blocks;
    if (w->plan->by_dots) multiply_by_dots(w, &job);
    else multiply_next(w, &job, INT64_MAX);
}

/* ---- Gradients ---- */

/* Copies a box of floats, given each side's strides. */
static void copy_strided(const backend *kernels, const int64_t extent[3], const float *from,
                         const int64_t from_strides[3], float *to, const int64_t to_strides[3]) {
    drupe_md source = {.ndims = 3}, into = {.ndims = 3};
    memcpy(source.strides, from_strides, 3 * sizeof *from_strides);
    memcpy(into.strides, to_strides, 3 * sizeof *to_strides);
    copy_box(kernels, extent, &source, from, NULL, &into, to, NULL);
}

/* Both operands of a gradient are read down their columns. Unless the product is small, they are
 * first packed to lie that way. */
static bool packs_operands(int64_t rows, int64_t depth) { return rows >= 32 && depth >= 96; }

/* Adds to one panel of a gradient. `sum` has the members that all of a job's panels share. */
static void add_gradient_panel(const weights *gradient, const gradient_job *job, product sum,
                               panel at, range depth, bool has_next) {
    const weights_plan *plan = gradient->plan;
    const rnn *p = gradient->us->run->plan;
    sum.blocks = panel_blocks(at);
    sum.b = job->diffs.data + first_column(p, at);
    sum.b_row = job->diffs.row, sum.b_block = column_stride(p, at);
    if (packs_operands(job->rows, size_of(depth))) {
        float *packed = own_scratch(gradient->us) + p->panel_size;
        copy_strided(p->base.backend, (int64_t[]){sum.blocks, job->rows, BLOCK}, sum.b,
                     (int64_t[]){sum.b_block, sum.b_row, 1}, packed,
                     (int64_t[]){job->rows * BLOCK, BLOCK, 1});
        sum.b = packed, sum.b_row = BLOCK, sum.b_block = job->rows * BLOCK;
    }
    sum.c = (float *)panel_data(gradient, at) + depth.begin * BLOCK;
    sum.c_block = block_stride(plan, at);
    if (has_next && plan->packing != PACKED_BY_PANEL && sum.c_block == block_size(plan))
        sum.ahead = sum.c + sum.blocks * sum.c_block;
    bool copied = plan->packing != IN_PLACE;
    if (copied && job->first && sum.add) copy_panel(gradient, at, depth, PACK);
    run_product(p->base.backend, &sum);
    if (copied && job->last) copy_panel(gradient, at, depth, UNPACK);
}

/* Does a job of at most GRADIENT_ROWS rows, for the rows `depth` of some blocks. */
static void add_gradient_rows(const weights *gradient, const gradient_job *job, range depth,
                              range left) {
    const rnn *p = gradient->us->run->plan;
    product sum = {
        .rows = size_of(depth),
        .depth = job->rows,
        .add = !job->first || p->accumulate,
        .a = job->inputs.data + depth.begin,
        .a_row = 1,
        .a_step = job->inputs.row,
        .c_row = BLOCK,
    };
    if (packs_operands(job->rows, size_of(depth))) {
        float *packed =
            own_scratch(gradient->us) + p->panel_size + PANEL_BLOCKS * BLOCK * job->rows;
        copy_strided(p->base.backend, (int64_t[]){1, job->rows, sum.rows}, sum.a,
                     (int64_t[]){0, sum.a_step, 1}, packed, (int64_t[]){0, 1, row_of(job->rows)});
        sum.a = packed, sum.a_row = row_of(job->rows), sum.a_step = 1;
    }
    while (size_of(left))
        for (panel at = take_panel(gradient->plan, job->gates, &left, false);
             at.gates.begin < job->gates.end; at = next_gate(at))
            add_gradient_panel(gradient, job, sum, at, depth, size_of(left));
}

void add_gradient(const weights *gradient, gradient_job job) {
    share mine = share_of(gradient->us, gradient->plan->depth, gradient->plan->columns);
    int64_t parts = max64(div_up(job.rows, GRADIENT_ROWS), 1);
    int64_t height = even_piece(size_of(mine.rows), gradient->us->run->plan->gradient_depth);
    for (int64_t i = 0; i < parts; i++) {
        range rows = balance211(job.rows, parts, i);
        gradient_job part = {from_row(job.inputs, rows.begin),
                             from_row(job.diffs, rows.begin),
                             job.gates,
                             size_of(rows),
                             job.first && i == 0,
                             job.last && i == parts - 1};
        for (int64_t k = mine.rows.begin; k < mine.rows.end; k += height)
            add_gradient_rows(gradient, &part, (range){k, min64(k + height, mine.rows.end)},
                              mine.blocks);
    }
}
