/* The sums that give a mean and a variance, kept so that nothing cancels. */
#pragma once

typedef struct {
    double shift, sum, squares; /* of the deviations from the shift */
} moments;

/* Adds the moments of `count` more elements to the total. */
static inline void absorb(moments *total, moments part, double count) {
    double apart = part.shift - total->shift;
    total->sum += part.sum + count * apart;
    total->squares += part.squares + apart * (2 * part.sum + count * apart);
}
