/* ---- Elementwise steps ---- */

/* One step of drupe_elementwise_create. Values are numbered from 0: first the sources, and then
 * each step's result. */
typedef struct {
    int arity;         /* the count of operands; with none, the step is the constant alpha */
    int kind;          /* by arity, a drupe_eltwise, drupe_binary or drupe_ternary */
    int operands[3];   /* the numbers of earlier values */
    float alpha, beta; /* of a drupe_eltwise */
} drupe_step;

/* A binary post-op whose operand is u8 or i8, and stands for (operand - zero_point) * scale. */
DRUPE_API drupe_status drupe_post_ops_add_binary_quantized(drupe_post_ops *ops, drupe_binary kind,
                                                           const drupe_md *md, float scale,
                                                           int zero_point);

/* ---- Elementwise ---- */

/* This primitive and the other small operators take strided tensors of any dtype, with no inner
 * blocks, and compute in f32. Their `dst` may be NULL or "any": it is then dense, with its axes in
 * the order of src's. */

#define DRUPE_MAX_SOURCES 8
#define DRUPE_MAX_STEPS 32

/* Runs the steps on each element, in one pass. The sources, DRUPE_ARG_SRC and then DRUPE_ARG_SRC1
 * onwards, broadcast as in NumPy. dst gets the last step's result or, with no steps, the first
 * source. It may be the very buffer of a source that has its descriptor. */
DRUPE_API drupe_status drupe_elementwise_create(drupe_primitive **primitive, int src_count,
                                                const drupe_md *const *srcs, const drupe_md *dst,
                                                int step_count, const drupe_step *steps);

/* The backward pass of an activation: a forward with one f32 source and one step of one operand.
 * It gives DRUPE_ARG_DIFF_SRC from _SRC and _DIFF_DST, and may write over either. Here and in the
 * other backward passes, a gradient has the descriptor of its tensor. */
DRUPE_API drupe_status drupe_elementwise_backward_create(drupe_primitive **primitive,
                                                         const drupe_primitive *forward);
