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
    bool ragged; /* memory may end at its last column, or at that of a lanewise A */
} gemm_b;

typedef struct {
    void *data;
    const int64_t *rows;
    int64_t row, vector;
} gemm_c;

/* What the sums start from, and end with. All zeros is nothing. */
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
    fetch_list *ahead; /* to fetch meanwhile, or NULL. It shrinks by what was fetched */
} gemm_product;

static inline gemm_ends gemm_add_to(const void *c) {
    return (gemm_ends){.addend = c, .addend_scale = 1};
}

/* For a sum that is made in chunks, and waits in `c` between them. */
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

/* Tiles are of even height: 13 rows are 5+4+4, not 6+6+1. */
void gemm_multiply(const gemm_kind *kind, const gemm_product *product);

/* The same, for a family whose arguments go on after the gemm_args at `args`. It fills in those. */
void gemm_multiply_extended(const gemm_kind *kind, const gemm_product *product, gemm_args *args);

/* One of many panels that share their rows: where it lies from the product's A, B and C. */
typedef struct {
    int64_t a, b, c, bias;
    int vectors, last_lanes;
    uint32_t flags; /* of its own */
} gemm_panel;

/* Memory to fetch in order of address. */
typedef struct {
    const char *at, *end;
} fetch_run;

/* The product, whose rows must be tabulated, for each of the panels in place of its own columns.
 * A panel costs next to nothing beyond its kernels. `ahead` are two runs to fetch meanwhile. */
void gemm_multiply_panels(const gemm_kind *kind, const gemm_product *product,
                          const gemm_panel *panels, int64_t count, fetch_run ahead[2]);

/* About how many turns the kernels' loops make, to pace a fetch_list by. */
static inline int64_t gemm_turns(const gemm_kind *kind, int64_t rows, int vectors, int64_t steps) {
    return max64(div_up(rows, gemm_tallest(kind, vectors)) * (steps / kind->turn_steps), 1);
}
