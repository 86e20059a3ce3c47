/* Winograd's weights: [group][point][vector of output channels][input channel][lane], which a pass
 * reads from start to end. Version 2 adds the gauges: [group][input channel]. */
#pragma once
#include "base/winograd_matrices.h"
#include "tensor/md.h"

/* What a format such as "winograd4x4v2_16o" names; a tile of 0 for any other format. */
winograd_layout winograd_layout_of(const char *format);
void winograd_format(winograd_layout layout, text *out);

/* Lines run along the last axis of the kernel that has several taps. They take those a segment at
 * a time. In their weights, the input channels are those of each segment of each line of taps. */
typedef struct {
    int axis; /* of the weights; 0 if there is none */
    int64_t segments, lines;
} line_shape;

line_shape line_shape_of(const drupe_md *weights, int tile);

/* Gives that layout to a descriptor: of (OC, IC, 3, 3) or (G, OC/G, IC/G, 3, 3) for squares, and
 * of (OC, IC, kernel...) for lines. */
drupe_status winograd_lay_out(drupe_md *md, const char *name, winograd_layout layout);

/* Transforms weights of any strided layout, on as many threads as pay. */
drupe_status winograd_fill(const drupe_md *from, const float *weights, const drupe_md *to,
                           float *points);

/* Makes version 2 of a format from version 1. Returns false if the descriptors are not those. */
bool winograd_upgrade(const drupe_md *from, const float *old, const drupe_md *to, float *points);

/* Writes a gauge for each input channel of a group: the bits of the largest magnitude among its
 * points. Version 1 has none stored, so this reads all its points. Rounded points give zeros. */
void winograd_gauges(const drupe_md *md, const float *points, int64_t group, int32_t *gauges);
