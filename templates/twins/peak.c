/* The portable twin of the FMA loop. */
#include "target/kernels.h"

void f32_peak_twin(const peak_args *args, int lanes, int vectors) {
    const float square = args->factor * args->factor;
    for (int64_t step = 0; step < args->steps; step++)
        for (int i = 0; i < vectors * lanes; i++) args->sums[i] += square;
}
