/* The operands of the fixed-point product: rows of 16-bit integers, each after its scale, and the
 * opaque layout of weights that `reorder` rounds.
 *
 * That layout is [matrix][vector of columns][scales, then each pair of terms][lane]. A column's
 * terms are [taps][depth]. The taps are the axes after both the columns' and the depth's, and all
 * other axes number the matrices. */
#pragma once
#include "target/kernels.h"
#include "tensor/md.h"
#include "threads/scratch_area.h"

/* From one rounded row to the next: an odd number of lines, so that rows share no cache set. */
static inline int64_t fixed_pitch(int64_t terms) {
    return round_up(2 * (terms + LINE) + 2, CACHE_LINE) | CACHE_LINE;
}

/* Room for rounded rows. Returns the first one's terms, or NULL if the area only counts. */
char *fixed_take_rows(scratch_area *scratch, int64_t rows, int64_t terms);

/* Of one vector of the weights. Its first pair of terms lies `lanes * ELEMENT` bytes in. */
static inline int64_t fixed_vector_bytes(int lanes, int64_t terms) {
    return (1 + div_up(terms, 2)) * lanes * ELEMENT;
}

/* What a format such as "int16v1_16ab" names: the lanes, the columns' axis and the depth's. It has
 * 0 lanes for any other format. */
fixed_layout fixed_layout_of(const char *format);
void fixed_format(fixed_layout layout, text *out);

/* Gives that layout to a descriptor of f32 weights. */
drupe_status fixed_lay_out(drupe_md *md, const char *name, fixed_layout layout);

/* Rounds weights of any strided layout, on as many threads as pay. */
drupe_status fixed_fill(const drupe_md *from, const void *weights, const drupe_md *to, void *data);

/* One thread's scratch for rounding a vector of columns. */
typedef struct {
    int lanes;
    int64_t terms, pitch; /* of `columns`, in elements */
    float *columns;       /* a row for each lane, which the caller fills */
    char *rounded;
} fixed_packer;

fixed_packer fixed_packer_open(scratch_area *scratch, int lanes, int64_t terms);

/* Writes a vector of weights from the first `count` columns. The other lanes get zeros. */
void fixed_pack_vector(const fixed_packer *packer, int64_t count, void *to);
