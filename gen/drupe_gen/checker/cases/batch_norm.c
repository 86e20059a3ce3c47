/* The kernels of batch normalisation. Small integers often lie exactly on the clip's bounds. */
#include "checker.h"

void check_f32_batch_norm(const trial *t) {
    static const int64_t NUMBERS[] = {
        [BATCH_MEASURE] = 1, [BATCH_NORMALIZE] = 3, [BATCH_CORRELATE] = 3, [BATCH_PROPAGATE] = 5};
    int64_t rows = random_count(1, 3), columns = t->tail + t->lanes * random_count(0, 16);
    bool streams = t->flags & 4 && one_in(2); /* a buffer of whole lines starts on one */
    int64_t row = streams ? (columns + 15) / 16 * 16 : columns + random_int(0, 3);
    int64_t span = (rows - 1) * row + columns;
    int64_t channels = t->index[1] == CHANNELS_LAST ? columns : 1;
    int64_t numbers_row = channels + random_int(0, 3);
    bool is_lone = (t->index[0] == BATCH_MEASURE || t->index[0] == BATCH_CORRELATE) && one_in(8);
    float *(*others)(int64_t) = is_lone ? zeros : small_integers;
    float *from = (is_lone ? lone_number : small_integers)(span), *gradient = small_integers(span);
    if (t->flags & 16) from[random_int(0, span - 1)] = __builtin_nanf("");
    batch_norm_args args = {
        .from = from,
        .gradient = gradient,
        .to = t->flags & 4 ? small_integers(streams ? rows * row : span) : t->flags & 8 ? from : gradient,
        .rows = rows,
        .columns = columns,
        .row = row * sizeof(float),
        .ahead = wild_offset(),
        .numbers = others((NUMBERS[t->index[0]] - 1) * numbers_row + channels),
        .numbers_row = numbers_row * sizeof(float),
        .sums = others(channels),
        .products = others(channels),
        .low = t->flags & 1 ? random_int(-4, 0) : __builtin_nanf(""),
        .high = t->flags & 2 ? random_int(0, 6) : __builtin_nanf(""),
        .streams = streams,
    };
    COMPARE(args, SAME_VALUE);
}
