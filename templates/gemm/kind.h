/* A kind of GEMM: its operands' forms, the kernels for each size of tile, and the functions that
 * pack its operands and finish its sums. */
#pragma once
#include "base/base.h"
#include "target/kernels.h"

typedef const f32_gemm_kernel (*gemm_table)[GEMM_MAX_VECTORS + 1]; /* by rows and vectors */

typedef struct gemm_kind gemm_kind;

/* Brings rows of a tensor's `dtype` into the form that the kernels read. */
typedef void (*gemm_packer)(const gemm_kind *kind, drupe_dtype dtype, convert_args *rows);

struct gemm_kind {
    const char *family; /* such as "f32_gemm" */
    gemm_table kernels;
    int lanes;
    int a, b;           /* the forms that the kernels read: a drupe_dtype or a CONVERT_ constant */
    int a_size, b_size; /* of an element */
    drupe_dtype sums;
    int k_pack;     /* terms that a step of the reduction takes of each operand */
    int turn_steps; /* steps in a turn of the kernels' loop, which fetches FETCH_WIDTH bytes */
    bool lanewise;  /* A has an element for each lane */
    bool thin;      /* its kernels' vectors hold two steps of each column */
    bool paired;    /* see paired.h */
    bool fixed;     /* see fixed.h */

    /* Only the kinds of narrow.h set the members below. Their kernels store raw sums. */
    bool rounds_to_bf16; /* the CPU has an instruction for it */
    const backend *backend;
    gemm_packer pack_a, pack_b;
    /* Turns rows of sums into results of `dtype`. */
    void (*finish_sums)(const gemm_kind *kind, drupe_dtype dtype, int vectors, finish_args *rows);
};

/* For f32 or i32. */
gemm_kind gemm_plain(const backend *kernels, drupe_dtype dtype);
gemm_kind gemm_lanewise(const backend *kernels);
/* For one vector of `lanes`, and dense operands. It may have no kernels. */
gemm_kind gemm_thin(const backend *kernels, int lanes);
gemm_kind gemm_dots(const backend *kernels); /* whose vectors run along the reduction */

/* Multiplies an A of f32 by a B of f32, f16 or bf16. The kernels for a B of 16 bits take only whole
 * vectors, and no flags. */
gemm_kind gemm_widening(const backend *kernels, drupe_dtype b);

/* The most rows of a tile of that width; 0 if there is none. */
static inline int gemm_tallest(const gemm_kind *kind, int vectors) {
    int rows = GEMM_MAX_ROWS;
    while (rows > 0 && !kind->kernels[rows][vectors]) rows--;
    return rows;
}

/* The vectors of the widest tile, which loads the least for each product. */
static inline int gemm_widest(const gemm_kind *kind) {
    int vectors = GEMM_MAX_VECTORS;
    while (vectors > 1 && !kind->kernels[1][vectors]) vectors--;
    return vectors;
}
