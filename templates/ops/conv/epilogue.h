/* What happens to a sum after the GEMM: the post-ops, in registers where they can be. */
#pragma once
#include "epilogue/post_ops.h"
#include "ops/conv/views.h"

enum { NO_ARG = -1 };

typedef struct {
    int bias, addend; /* argument ids, or NO_ARG */
    float addend_scale, lower, upper;
    uint32_t clip; /* GEMM_LOWER and GEMM_UPPER */
    int absorbed;  /* leading steps that the members above stand for */
    int count;
    post_step *steps;        /* the primitive's */
    const post_step *adding; /* the step that `addend` stands for, or NULL */
} epilogue;

/* Takes post-ops `ops` of a chain, whose result is `result`, and gives the primitive their
 * arguments. */
drupe_status epilogue_init(epilogue *out, drupe_primitive *primitive, int bias,
                           const drupe_post_ops *chain, range ops, const drupe_md *result);

/* The same for a result that is no activation. `axes` makes one of it, as in rearrange(). */
drupe_status epilogue_init_viewed(epilogue *out, drupe_primitive *primitive, int bias,
                                  const drupe_post_ops *chain, range ops, const drupe_md *result,
                                  const int *axes);

/* Moves the leading steps into the GEMM's registers: a sum, or the addition of a tensor laid out as
 * `dst`, then a ReLU or clip. `dst` is NULL if the GEMM does not write the tensor itself. */
void epilogue_absorb(epilogue *out, const drupe_md *dst);

/* Absorbs the steps before `step`, and that one too if it is a ReLU or a clip. */
void epilogue_absorb_clip(epilogue *out, const post_step *step);

/* The bias and the absorbed steps, for the GEMM that starts at `channel` and at byte `offset` of
 * dst. */
gemm_ends epilogue_ends(const epilogue *out, void *const *data, int64_t channel, int64_t offset);

static inline bool epilogue_has_steps(const epilogue *out) { return out->absorbed < out->count; }

/* Applies the steps that are not absorbed to some channels of a box, whose pixels are
 * `pixel_stride` floats apart. */
void epilogue_apply(const epilogue *out, const backend *kernels, const pixel_box *box,
                    range channels, void *first, int64_t pixel_stride, void *const *data,
                    void *scratch);

/* Whether a step outside the GEMM needs what dst held before. */
bool epilogue_reads_dst(const epilogue *out);

void epilogue_explain(const epilogue *out, text *into);
