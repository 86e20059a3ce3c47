/* C = A x B for any number of rows and one panel of columns. Offsets and strides are in bytes. */
#pragma once
#include "gemm/fetch.h"
#include "gemm/kind.h"

/* The rows of A and of C lie at the offsets in `rows` or, if that is NULL, `row` apart. */
typedef struct {
    const void *data;
    const int64_t *rows;
    int64_t row, step;
} gemm_a;

typedef struct {
    const void *data;
    int64_t step, vector;
    bool ragged; /* no load may pass B's last column, or a lanewise A's */
} gemm_b;

typedef struct {
    void *data;
    const int64_t *rows;
    int64_t row, vector;
} gemm_c;

/* The bias, addend and clip that the kernels apply in registers. A zeroed struct applies none. */
typedef struct {
    const void *bias, *addend; /* the addend is laid out as C */
    float addend_scale, lower, upper;
    uint32_t flags; /* gemm_flag bits */
} gemm_ends;

typedef struct {
    int64_t rows, columns, k;
    gemm_a a;
    gemm_b b;
    gemm_c c;
    const int64_t
        *batch; /* pairs of offsets into A and B, each with `k` steps; NULL: just (0, 0) */
    int64_t batch_count;
    gemm_ends ends;
    fetch_list *ahead; /* memory that the kernels prefetch and take off the list, or NULL */
} gemm_product;

static inline gemm_ends gemm_add_to(const void *c) {
    return (gemm_ends){.addend = c, .addend_scale = 1};
}

/* The ends of one chunk of a long sum: the first chunk adds the bias and the addend, the others add
 * the partial sums in `c`, and only the last clips. */
static inline gemm_ends gemm_chunk_ends(const gemm_ends *whole, const void *c, bool first,
                                        bool last) {
    uint32_t flags = whole->flags;
    if (!last) flags &= ~(GEMM_LOWER | GEMM_UPPER);
    if (!first || !last) flags &= ~GEMM_STREAM;
    return (gemm_ends){first ? whole->bias : NULL,
                       first ? whole->addend : c,
                       first ? whole->addend_scale : 1,
                       whole->lower,
                       whole->upper,
                       flags};
}

/* Computes the product, in tiles of about equal height: 13 rows are 5+4+4, not 6+6+1. */
void gemm_multiply(const gemm_kind *kind, const gemm_product *product);

/* The same, for kernels whose struct of arguments begins with a gemm_args. The caller fills in the
 * rest of that struct, and this function the gemm_args. */
void gemm_multiply_extended(const gemm_kind *kind, const gemm_product *product, gemm_args *args);

/* One of many panels that share their rows: where it lies from the product's A, B and C. */
typedef struct {
    int64_t a, b, c, bias;
    int vectors, last_lanes;
    uint32_t flags; /* added to the product's */
} gemm_panel;

/* Multiplies the product's rows, which must be in tables, by each of the panels. That costs less
 * than a gemm_multiply for each. The regions of `ahead` must be single runs, and need no pace. */
void gemm_multiply_panels(const gemm_kind *kind, const gemm_product *product,
                          const gemm_panel *panels, int64_t count);

/* About how many turns the kernels' loops make, to pace a fetch_list by. */
static inline int64_t gemm_turns(const gemm_kind *kind, int64_t rows, int vectors, int64_t steps) {
    return max64(div_up(rows, gemm_tallest(kind, vectors)) * (steps / kind->turn_steps), 1);
}
