/* The portable twin of the GEMM whose vectors run along the reduction. */
#include "twins/twin.h"

void f32_dot_twin(const gemm_args *g, int lanes, int rows, int columns) {
    for (int64_t r = 0; r < g->tiles * rows; r++) {
        for (int j = 0; j < columns; j++) {
            float sums[MAX_LANES] = {0}, sum = 0;
            for (int64_t s = 0; g->batch_count && s < g->k; s++)
                sums[s & (lanes - 1)] +=
                    AT(float, g->a, g->a_rows[r])[s] * AT(float, g->b, j * g->b_vector)[s];
            for (int l = 0; l < lanes; l++) sum += sums[l];
            if (g->bias) sum += AT(float, g->bias, 0)[j];
            if (g->addend) sum += g->addend_scale * AT(float, g->addend, g->c_rows[r])[j];
            if (g->flags & GEMM_LOWER && sum < g->lower) sum = g->lower;
            if (g->flags & GEMM_UPPER && sum > g->upper) sum = g->upper;
            AT(float, g->c, g->c_rows[r])[j] = sum;
        }
    }
}
