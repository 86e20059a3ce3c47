/* What a maker creates its primitive from: the arguments' descriptors, and the step's fields. */
#pragma once
#include "model/program.h"
#include "primitive/primitive.h"

struct recipe {
    const drupe_md *args[ARG_IDS]; /* by drupe_arg; NULL if the step has none */
    const drupe_word *next;
    const int64_t *registers;
    int list_count;
    int64_t lists[8][DRUPE_MAX_DIMS];
};

/* Each takes the next field, so no two may be called in one expression or initialiser. */
static inline int64_t take_number(drupe_recipe *r) { return number_of(*r->next++, r->registers); }
static inline float take_float(drupe_recipe *r) { return r->next++->f; }
double take_real(drupe_recipe *r);

/* Takes a count and that many numbers; NULL if there are none. The list is valid until eight more
 * are taken. */
const int64_t *take_list(drupe_recipe *r, int *count);

typedef drupe_status maker(drupe_primitive **out, drupe_recipe *r);
maker make_attention, make_cast, make_conv, make_conv_transpose, make_copy, make_dft,
    make_dynamic_quantize, make_gather, make_grid_sample, make_gru, make_integers, make_lookup,
    make_lstm, make_map, make_matmul, make_nonzero, make_normalize, make_pad, make_pool,
    make_random, make_range, make_reduce, make_resize, make_roi_align, make_running_sum,
    make_select, make_softmax, make_stft, make_suppression, make_top_k, make_translate;
