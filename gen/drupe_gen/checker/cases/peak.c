/* The loop that measures the FMA peak. */
#include "checker.h"

void check_f32_peak(const trial *t) {
    peak_args args = {
        .sums = small_integers(t->index[0] * t->lanes),
        .steps = random_count(1, 16),
        .factor = (float)random_int(-9, 9),
    };
    COMPARE(args, SAME_VALUE);
}
