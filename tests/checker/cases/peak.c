/* The FMA loop. */
#include "checker.h"

void check_f32_peak(const trial *t) {
    peak_args args = {small_integers(t->index[0] * t->lanes), t->tail, random_int(1, 5)};
    COMPARE(args, SAME_VALUE);
}
