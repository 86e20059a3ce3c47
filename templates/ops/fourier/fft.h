/* The complex FFT of a few lines at once. */
#pragma once
#include "primitive/primitive.h"

typedef struct {
    float re, im;
} complex32;

/* Element i of line l is at i * lines + l, so that neighbouring lines share a vector. */
typedef struct {
    float *re, *im;
} planes;

enum { FFT_SLACK = 4 }; /* floats past a plane's last, which a transform may overwrite */

typedef struct {
    int64_t length;
    int64_t padded;   /* the length of its passes, and of the planes */
    complex32 *roots; /* of unity, `padded` of them */
    /* Bluestein's tables. Only a length with a large prime factor has them, and is done as a
     * convolution. */
    complex32 *chirp, *filter;
} fft;

/* The tables belong to `owner`. */
drupe_status fft_init(fft *self, drupe_primitive *owner, int64_t length);

/* exp(-2 pi i k / n), for each k below `count`. */
drupe_status fft_roots(complex32 **roots, drupe_primitive *owner, int64_t count, int64_t n);

/* Transforms x. Returns x or `spare`, whichever holds the result. */
planes fft_run(const fft *self, int64_t lines, planes x, planes spare);

/* With the parts swapped before it and after it, a transform is the inverse one. */
static inline planes swapped(planes x) { return (planes){x.im, x.re}; }
