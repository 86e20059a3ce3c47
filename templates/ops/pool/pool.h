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
    image_operator image;
    bool average, count_padding;
    int spatial;                /* how many of the axes src has */
    pool_axis axes[IMAGE_AXES]; /* from IMAGE_D on */
} pooling;

/* Completes `image`, of which only src and dst are set. */
void pooling_plan(pooling *self);
