#include "compiled/specialized.h"

#include <string.h>

#include "primitive/primitive.h"
#include "threads/threads.h"

/* Blocks of one shape: `down` of them in each of `across` panels. */
typedef struct {
    int64_t kernel, rows, columns, k, down, across;
    int64_t a, b, c, column; /* where the first block starts */
} specialized_blocks;

enum { ADD_ADDEND = -1 };

typedef struct {
    int kind; /* a drupe_eltwise, or ADD_ADDEND */
    float alpha, beta;
} specialized_post_op;

typedef struct {
    int64_t a_row, c_row, panel;
    int addend; /* its argument, or 0 */
    int post_op_count;
    specialized_post_op post_ops[DRUPE_MAX_POST_OPS];
} specialized_product;

typedef struct {
    drupe_primitive base;
    specialized_product product;
    int isa; /* an index of specialized_kernels, or -1 for portable C */
    int64_t block_count;
    double cycles;
    specialized_blocks groups[];
} specialized;

typedef struct {
    const specialized *self;
    void *const *data;
} job;

static void multiply_portably(const specialized *self, const specialized_blocks *shape,
                              const specialized_args *args) {
    for (int64_t row = 0; row < shape->rows; row++) {
        const float *a = args->a + row * self->product.a_row;
        int64_t c = row * self->product.c_row;
        float sums[PANEL_COLUMNS] = {0};
        if (args->bias) memcpy(sums, args->bias, shape->columns * sizeof *sums);
        for (int64_t k = 0; k < shape->k; k++)
            for (int j = 0; j < shape->columns; j++)
                sums[j] += a[k] * args->b[k * shape->columns + j];
        for (int i = 0; i < self->product.post_op_count; i++) {
            const specialized_post_op *op = &self->product.post_ops[i];
            eltwise_args whole = {.data = sums,
                                  .rows = 1,
                                  .columns = shape->columns,
                                  .alpha = op->alpha,
                                  .beta = op->beta};
            if (op->kind != ADD_ADDEND)
                f32_eltwise_twin(&whole, self->base.backend->lanes, op->kind);
            else
                for (int j = 0; j < shape->columns; j++) sums[j] += args->addend[c + j];
        }
        memcpy(args->c + c, sums, shape->columns * sizeof *sums);
    }
}

static void multiply_block(const job *work, const specialized_blocks *shape, int down, int across) {
    const specialized_product *p = &work->self->product;
    float *const *data = (float *const *)work->data;
    int64_t row = (int64_t)down * shape->rows, column = shape->column + across * PANEL_COLUMNS;
    int64_t c = shape->c + row * p->c_row + column;
    specialized_args args = {
        .a = data[DRUPE_ARG_SRC] + shape->a + row * p->a_row,
        .b = data[DRUPE_ARG_WEIGHTS] + shape->b + across * p->panel,
        .c = data[DRUPE_ARG_DST] + c,
        .bias = data[DRUPE_ARG_BIAS] ? data[DRUPE_ARG_BIAS] + column : NULL,
        .addend = p->addend ? data[p->addend] + c : NULL,
    };
    if (work->self->isa < 0) multiply_portably(work->self, shape, &args);
    else specialized_kernels[shape->kernel][work->self->isa](&args);
}

static void multiply_share(void *context, const worker *me) {
    const job *work = context;
    for (range items; take_items(me, work->self->block_count, 1, &items);) {
        const specialized_blocks *shape = work->self->groups;
        for (int64_t item = items.begin, first = 0; item < items.end; item++) {
            while (item - first >= shape->down * shape->across)
                first += shape->down * shape->across, shape++;
            int index = item - first;
            multiply_block(work, shape, index / shape->across, index % shape->across);
        }
    }
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const specialized *self = (const specialized *)base;
    parallel(min64(threads_for(self->cycles), self->block_count), multiply_share,
             &(job){self, data});
    return DRUPE_OK;
}

static void describe(const drupe_primitive *base, text *out) {
    text_add(out, "in %lld blocks", (long long)((const specialized *)base)->block_count);
}

static void take_epilogue(drupe_recipe *r, specialized_product *product) {
    product->post_op_count = take_number(r);
    for (int i = 0; i < product->post_op_count; i++) {
        specialized_post_op *op = &product->post_ops[i];
        int type = take_number(r);
        if (type != DRUPE_POST_SUM) {
            op->kind = take_number(r);
            op->alpha = take_float(r);
            op->beta = take_float(r);
        }
        if (type == DRUPE_POST_FUNCTION) continue;
        op->kind = ADD_ADDEND;
        product->addend = type == DRUPE_POST_SUM ? DRUPE_ARG_DST : DRUPE_ARG_POST_SRC + i;
    }
}

drupe_status make_specialized(drupe_primitive **out, drupe_recipe *r) {
    static const primitive_class class = {"specialized", run, describe, describe};
    specialized_product product = {0};
    take_epilogue(r, &product);
    product.a_row = take_number(r);
    product.c_row = take_number(r);
    product.panel = take_number(r);
    int count = take_number(r);
    TRY(primitive_new(out, &class, sizeof(specialized) + count * sizeof(specialized_blocks), 5));
    specialized *self = (specialized *)*out;
    const backend *kernels = self->base.backend;
    self->product = product;
    self->isa = !strcmp(kernels->isa, "portable") ? -1 : !strcmp(kernels->isa, "avx512");
    for (specialized_blocks *g = self->groups; g < self->groups + count; g++) {
        memcpy(g, take_list(r, NULL), sizeof *g);
        self->block_count += g->down * g->across;
        self->cycles +=
            0.5 * g->down * g->across * g->rows * g->k * div_up(g->columns, kernels->lanes);
    }
    for (int id = 0; id < ARG_IDS; id++)
        if (r->args[id])
            primitive_add_arg(*out, id, id == DRUPE_ARG_DST ? ARG_OUTPUT : ARG_INPUT, r->args[id]);
    return DRUPE_OK;
}
