/* Convolution with weights of 8 or 16 bits. The sums of a box of pixels and a slab of channels are
 * made in scratch, by one of several methods, and then finished: scaled, rounded and stored. */
#pragma once
#include "gemm/grid.h"
#include "ops/conv/direct/sweep.h"

static inline bool is_narrow(const conv_problem *problem) {
    return dtype_size(problem->weights.dtype) < ELEMENT;
}

/* How the kernels take src and the weights. A form is a drupe_dtype or a CONVERT_ constant. */
typedef struct {
    int src, weights;
    int src_size, weights_size; /* of an element */
} operand_forms;

typedef struct narrow_method narrow_method;

typedef struct {
    const narrow_method *method;
    const target *cpu;
    drupe_narrow_options types;
    conv_view view; /* its axes count the padding that is staged as input */
    operand_forms forms;
    bool integer_sums;

    bool stages_src;
    int64_t staged_padding[PIXEL_AXES]; /* before the first real input */
    int64_t matrix_bytes, pixel_bytes;  /* in the stage */

    int64_t merged;    /* groups that share a matrix, along its diagonal */
    int64_t flat_taps; /* of a row, which count as more depth where src has few channels; or 1 */
    int64_t taps;      /* the others */
    int64_t steps;     /* of the reduction, for each of those */
    int64_t chunk;     /* steps that are taken at a time */
    bool packs, widens, compensates; /* what is done to a panel of weights before its use */
    bool keeps_weights;              /* from box to box, once that is done */
    bool weights_stay;               /* in L2 */
    bool fetches_boxes;              /* of src, dst and the addend, one ahead */
    int panel_vectors;

    int64_t granule; /* of pixels, that threads do not split */
    int64_t box_pixels;
    pixel_box box; /* the largest */
    epilogue epilogue;
    const post_step *snap, *addend; /* leading steps that `finish` does, or NULL */
    int finish_store;
} narrow_plan;

/* The drupe_allow bits of the methods that some sizes of the problem may take. */
unsigned narrow_algorithms(const conv_problem *problem);

/* The blocks of the weights' layout for "any": along which of their axes, and how long. */
void narrow_weights_blocks(const conv_problem *problem, const target *cpu, drupe_md *model);

/* Also gives the primitive the arguments that only 8 bits have, of which there are at most
 * NARROW_ARGS. `plan->epilogue` is already made. */
enum { NARROW_ARGS = 4 };
drupe_status narrow_plan_init(narrow_plan *plan, const conv_problem *problem,
                              drupe_primitive *primitive);

/* `batch` may be NULL. It leaves dst's padding alone. */
drupe_status narrow_run(const narrow_plan *plan, void *const *data, const sweep_batch *batch);
void narrow_explain(const narrow_plan *plan, int64_t batch_count, text *out);

/* A ConvForward or ConvTranspose. */
drupe_status narrow_create(drupe_primitive **out, const conv_problem *problem,
                           const drupe_post_ops *chain);
bool is_narrow_primitive(const drupe_primitive *primitive);
