/* The phrases that the algorithms explain their plans with. */
#pragma once
#include <inttypes.h>

#include "ops/conv/staging.h"

#define I64 "%" PRId64

/* A panel as the nest first cuts it, and the tiles of `rows` rows within it. */
typedef struct {
    int64_t rows, columns;
    int vectors;
} tile_shape;

/* One number for each axis that folding has left. */
void explain_sizes(text *out, const conv_axis *axes, const int64_t *sizes);

void explain_problem(text *out, const conv_view *view);

/* Ends a tile's line with its bytes, beside the size of the nearest cache that holds it. */
void explain_bytes(text *out, const target *cpu, int64_t elements);

tile_shape first_tile(const channel_plan *channels, int64_t rows, int64_t vectors, int widest);

const char *twin_remark(const backend *kernels);

void explain_gemm(text *out, const conv_view *view, tile_shape tile, int64_t k, int64_t batch,
                  bool a_contiguous, bool b_contiguous);

void explain_input(text *out, const char *name, const conv_view *view, const input_plan *plan,
                   const pixel_box *box, int64_t channels);

void explain_weights(text *out, const char *name, const conv_view *view, int64_t vectors,
                     int64_t depth);
