/* Nearest and linear resizing, one axis after another. */
#pragma once
#include "ops/strided/image.h"

/* For each pixel of dst along one axis, the one or two of src that make it. */
typedef struct {
    int32_t *first, *second; /* the same if `blends` is false */
    float *shares;           /* the weight of the second */
    bool blends;             /* some share is not 0 */
    bool rises_gently;       /* indices rise by 0 or 1 */
} resize_axis;

typedef struct {
    image_operator image;
    bool linear;
    bool blends_at_once; /* along H and W, since too few pixels would share a blended row */
    resize_axis axes[IMAGE_AXES]; /* from IMAGE_D on */
    int32_t tables[];
} resize;

/* Completes `image`, of which only src and dst are set. */
void resize_plan(resize *self);
