/* A box of activations where the kernels can use it: in its tensor if the layout allows, else
 * staged channels-last in scratch. */
#pragma once
#include "ops/conv/views.h"
#include "threads/scratch_area.h"

/* The channels of a staged pixel. With `group` > 1 they are regrouped for a lanewise kernel:
 * channel g * group + j is element j * pitch + g. */
typedef struct {
    int64_t group, pitch; /* a pixel takes group * pitch elements */
    int64_t block_stride; /* if not 0, the elements between blocks of `pitch` channels */
} staged_pixel;

staged_pixel stage_channels(int64_t channels, int64_t group);

/* Strides, in bytes, of a dense staged box of `size` pixels. */
addressing staged_addressing(staged_pixel pixel, const int64_t *size);

typedef enum { INTO_STAGE, OUT_OF_STAGE } stage_direction;

/* Copies `channels` of a box between a tensor and a stage that starts at the box. */
void stage_copy(const backend *kernels, stage_direction direction, const drupe_md *view,
                void *tensor, const pixel_box *box, range channels, staged_pixel pixel,
                const int64_t *stage_strides, void *stage);

/* Lists some channels of a box for fetching, if its pixels are evenly spaced.
 * Returns the bytes listed. */
int64_t fetch_box(fetch_list *list, const drupe_md *view, const char *tensor, const pixel_box *box,
                  range channels);

/* How the inputs that a box of outputs sees are reached. */
typedef struct {
    const backend *backend;
    drupe_md view;
    conv_axis axes[PIXEL_AXES];
    addressing at; /* of the tensor; if staged, of the stage's channels */
    bool staged;
    staged_pixel pixel;
    int64_t pixel_bytes; /* in the stage */
    /* Where a stride or dilation skips most inputs, the stage has an entry for each tap and
     * output instead of each input. */
    bool unfolded[PIXEL_AXES];
    int64_t stage_elements;
} input_plan;

/* Plans to read the inputs where they lie. find_addressing must accept the view. */
input_plan input_in_place(const drupe_md *view, const conv_axis *axes);

/* Plans to stage the inputs of boxes no larger than `box`, up to `channels` at a time. */
input_plan input_staged(const backend *kernels, const drupe_md *view, const conv_axis *axes,
                        const pixel_box *box, int64_t channels, int64_t group);

/* Makes a staged input's channels blocks of `block`, each with all the pixels. */
void input_block_channels(input_plan *plan, int64_t block);

/* One thread's use of an input_plan. */
typedef struct {
    const input_plan *plan;
    const char *tensor;
    char *stage;
    segment *room;
    pixel_box box, window; /* of outputs, and of the inputs that they span */
    range held;            /* the channels in the stage */
    int64_t origin, per_out[PIXEL_AXES], per_tap[PIXEL_AXES], per_in[PIXEL_AXES];
} input;

/* `in` must be all zeros. The caller then sets its tensor. */
void input_open(input *in, const input_plan *plan, scratch_area *scratch);

void input_enter(input *in, const pixel_box *box);

/* Stages the channels if need be, and returns the first one's base for the offsets below. */
const char *input_fetch(input *in, range channels);

/* As fetch_box, for the inputs that another box of outputs sees. */
int64_t fetch_inputs(fetch_list *list, const input *in, const pixel_box *outputs, range channels);

/* A piece's pixels through its first tap, and its taps relative to that one. */
lattice input_pixels(const input *in, const piece *part);
lattice input_taps(const input *in, const piece *part);

/* A piece's outputs, where `corner` is at offset 0, and its taps in packed weights. */
lattice output_lattice(const piece *part, const int64_t *strides, const int64_t *corner);
lattice weights_lattice(const piece *part, const drupe_md *weights);
