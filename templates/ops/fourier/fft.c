/* Stockham's passes, which need no reordering, and Bluestein's convolution for the other lengths.
 */
#include "ops/fourier/fft.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LANES = FFT_SLACK, MOST_RADIX = 31 };

typedef float vector __attribute__((vector_size(LANES * ELEMENT), aligned(ELEMENT), may_alias));

typedef struct {
    vector re, im;
} points;

/* One pass: `count` butterflies on runs of `run` floats. `step` is the product of the earlier
 * radices. */
typedef struct {
    const fft *plan;
    int64_t count, step, run;
    planes from, to;
} pass;

/* A pass is inlined and unrolled for each common radix, so that the points stay in registers. */
#define UNROLLED _Pragma("GCC unroll 5")

/* The DFT of `radix` points, in place. `unity` has its roots. */
INLINED void butterfly(int radix, points *x, const complex32 *unity) {
    points sums[MOST_RADIX / 2 + 1], diffs[MOST_RADIX / 2 + 1], first = x[0];
    if (radix == 2) {
        x[0] = (points){first.re + x[1].re, first.im + x[1].im};
        x[1] = (points){first.re - x[1].re, first.im - x[1].im};
        return;
    }
    if (radix == 4) {
        UNROLLED for (int r = 0; r < 2; r++) {
            sums[r] = (points){x[r].re + x[r + 2].re, x[r].im + x[r + 2].im};
            diffs[r] = (points){x[r].re - x[r + 2].re, x[r].im - x[r + 2].im};
        }
        x[0] = (points){sums[0].re + sums[1].re, sums[0].im + sums[1].im};
        x[1] = (points){diffs[0].re + diffs[1].im, diffs[0].im - diffs[1].re};
        x[2] = (points){sums[0].re - sums[1].re, sums[0].im - sums[1].im};
        x[3] = (points){diffs[0].re - diffs[1].im, diffs[0].im + diffs[1].re};
        return;
    }
    /* In an odd radix, points r and radix - r share their cosines and sines. */
    UNROLLED for (int r = 1; r <= radix / 2; r++) {
        sums[r] = (points){x[r].re + x[radix - r].re, x[r].im + x[radix - r].im};
        diffs[r] = (points){x[r].re - x[radix - r].re, x[r].im - x[radix - r].im};
        x[0].re += sums[r].re, x[0].im += sums[r].im;
    }
    UNROLLED for (int k = 1; k <= radix / 2; k++) {
        points even = first, odd = {{0}, {0}};
        UNROLLED for (int r = 1, turn = k; r <= radix / 2; r++) {
            even.re += unity[turn].re * sums[r].re, even.im += unity[turn].re * sums[r].im;
            odd.re -= unity[turn].im * diffs[r].im, odd.im += unity[turn].im * diffs[r].re;
            turn += turn + k < radix ? k : k - radix;
        }
        x[k] = (points){even.re + odd.re, even.im + odd.im};
        x[radix - k] = (points){even.re - odd.re, even.im - odd.im};
    }
}

/* A run's last vector may overhang into the next runs. So it is stored first, and they overwrite
 * the excess. */
INLINED void run_pass(int radix, pass p) {
    const complex32 *roots = p.plan->roots;
    complex32 unity[MOST_RADIX];
    points x[MOST_RADIX];
    for (int r = 0; r < radix; r++) unity[r] = roots[r * p.count * p.step];
    for (int64_t j = 0; j < p.count; j++)
        for (int64_t q = (p.run - 1) / LANES * LANES; q >= 0; q -= LANES) {
            UNROLLED for (int r = 0; r < radix; r++) {
                int64_t at = (j + r * p.count) * p.run + q;
                x[r] = (points){*(vector *)(p.from.re + at), *(vector *)(p.from.im + at)};
            }
            butterfly(radix, x, unity);
            UNROLLED for (int k = 0; k < radix; k++) {
                complex32 w = roots[j * k * p.step];
                int64_t at = (j * radix + k) * p.run + q;
                points y = x[k];
                if (k) y = (points){y.re * w.re - y.im * w.im, y.re * w.im + y.im * w.re};
                *(vector *)(p.to.re + at) = y.re, *(vector *)(p.to.im + at) = y.im;
            }
        }
}

/* 0 if n has no factor up to MOST_RADIX. */
static int radix_of(int64_t n) {
    if (n % 4 == 0) return 4;
    for (int radix = 2; radix <= MOST_RADIX; radix++)
        if (n % radix == 0) return radix;
    return 0;
}

/* The result is in *x, whose planes may have changed places with *spare's. */
static void run_passes(const fft *self, int64_t lines, planes *x, planes *spare) {
    for (int64_t left = self->padded, step = 1; left > 1;) {
        int radix = radix_of(left);
        pass p = {self, left /= radix, step, step * lines, *x, *spare};
        switch (radix) {
        case 2: run_pass(2, p); break;
        case 3: run_pass(3, p); break;
        case 4: run_pass(4, p); break;
        case 5: run_pass(5, p); break;
        default: run_pass(radix, p);
        }
        *x = p.to, *spare = p.from, step *= radix;
    }
}

static void multiply(planes x, int64_t lines, const complex32 *factors, int64_t count) {
    for (const complex32 *w = factors; w < factors + count; w++)
        for (int64_t l = 0; l < lines; l++, x.re++, x.im++) {
            float re = *x.re, im = *x.im;
            *x.re = re * w->re - im * w->im, *x.im = re * w->im + im * w->re;
        }
}

planes fft_run(const fft *self, int64_t lines, planes x, planes spare) {
    if (!self->chirp) return run_passes(self, lines, &x, &spare), x;
    int64_t used = self->length * lines, rest = self->padded * lines - used;
    multiply(x, lines, self->chirp, self->length);
    memset(x.re + used, 0, rest * ELEMENT), memset(x.im + used, 0, rest * ELEMENT);
    run_passes(self, lines, &x, &spare);
    multiply(x, lines, self->filter, self->padded);
    x = swapped(x);
    run_passes(self, lines, &x, &spare);
    x = swapped(x);
    multiply(x, lines, self->chirp, self->length);
    return x;
}

static drupe_status no_memory(void) {
    return fail(DRUPE_OUT_OF_MEMORY, "could not allocate the tables of a Fourier transform");
}

drupe_status fft_roots(complex32 **roots, drupe_primitive *owner, int64_t count, int64_t n) {
    enum { TURNED = 256 }; /* roots that are rotated from one call of sin and cos */
    if (!(*roots = primitive_take(owner, count * sizeof **roots))) return no_memory();
    double angle = -2 * M_PI / n, by_re = cos(angle), by_im = sin(angle), re = 1, im = 0;
    for (int64_t k = 0; k < count; k++) {
        if (k % TURNED == 0) re = cos(angle * k), im = sin(angle * k);
        (*roots)[k] = (complex32){re, im};
        double next = re * by_re - im * by_im;
        im = re * by_im + im * by_re, re = next;
    }
    return DRUPE_OK;
}

/* The filter is the transform of the chirp's conjugate, and divides for the inverse transform. */
static drupe_status make_chirp(fft *self, drupe_primitive *owner) {
    int64_t n = self->length, m = self->padded, plane = m + FFT_SLACK;
    self->chirp = primitive_take(owner, (n + m) * sizeof *self->chirp);
    float *memory = self->chirp ? calloc(4 * plane, ELEMENT) : NULL;
    if (!memory) return no_memory();
    planes x = {memory, memory + plane}, spare = {memory + 2 * plane, memory + 3 * plane};
    for (int64_t k = 0; k < n; k++) {
        double angle = M_PI * (k * k % (2 * n)) / n, re = cos(angle), im = sin(angle);
        self->chirp[k] = (complex32){re, -im};
        x.re[k] = x.re[k ? m - k : 0] = re / m, x.im[k] = x.im[k ? m - k : 0] = im / m;
    }
    run_passes(self, 1, &x, &spare);
    self->filter = self->chirp + n;
    for (int64_t k = 0; k < m; k++) self->filter[k] = (complex32){x.re[k], x.im[k]};
    free(memory);
    return DRUPE_OK;
}

/* The least of 4, 5 or 6 times a power of two that is at least n. */
static int64_t quick_length(int64_t n) {
    int64_t power = 1;
    while (6 * power < n) power *= 2;
    return max64(4, div_up(n, power)) * power;
}

drupe_status fft_init(fft *self, drupe_primitive *owner, int64_t length) {
    int64_t rest = length;
    for (int radix; (radix = radix_of(rest));) rest /= radix;
    *self = (fft){.length = length, .padded = rest == 1 ? length : quick_length(2 * length - 1)};
    TRY(fft_roots(&self->roots, owner, self->padded, self->padded));
    return rest == 1 ? DRUPE_OK : make_chirp(self, owner);
}
