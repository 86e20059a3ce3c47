/* Max and average pooling: a fold over a window, with the channels in the lanes. */
#pragma once
#include "ops/strided/image.h"

/* One spatial axis. */
typedef struct {
    int64_t size, outputs;
    int64_t kernel, stride, dilation, before, after; /* the kernel is 0 if the axis is adaptive */
    range inner; /* the outputs whose windows lie wholly on src; none if it is adaptive */
} pool_axis;

typedef struct {
    bool average, count_padding;
    pool_axis axes[IMAGE_AXES]; /* from IMAGE_D on */
} pool_windows;

/* One output's window along an axis. */
typedef struct {
    int64_t first, taps; /* on src */
    int64_t divisor;     /* of an average */
} pool_window;

pool_window pool_window_of(const pool_windows *windows, int axis, int64_t output);
void pool_describe(const pool_windows *windows, const drupe_md *src, text *out);

typedef struct {
    image_operator image;
    pool_windows windows;
} pooling;

extern const primitive_class pooling_class;

/* Completes `image`, of which only src and dst are set. */
void pooling_plan(pooling *self);
