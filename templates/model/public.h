/* ---- Models ---- */

/* dst = src, in another layout: drupe_reorder as a primitive. */
DRUPE_API drupe_status drupe_reorder_create(drupe_primitive **primitive, const drupe_md *src,
                                            const drupe_md *dst);

/* Converts between f32, i32 and 64-bit integers, which models use for indices. A tensor of those is
 * described as i32 with one more axis, the last, for the two halves of a number. A float loses its
 * fraction, and what does not fit saturates. The tensors have no blocks. */
DRUPE_API drupe_status drupe_cast_create(drupe_primitive **primitive, const drupe_md *src,
                                         const drupe_md *dst);

/* dst = a op b on 64-bit integers of the same dims, which are DRUPE_ARG_SRC and _SRC1. Results
 * wrap. COMPARE gives -1, 0 or 1. DIV and REM are C's, and MOD has the sign of b; they fail if a b
 * is 0. */
typedef enum {
    DRUPE_INTEGER_ADD,
    DRUPE_INTEGER_SUB,
    DRUPE_INTEGER_MUL,
    DRUPE_INTEGER_MIN,
    DRUPE_INTEGER_MAX,
    DRUPE_INTEGER_COMPARE,
    DRUPE_INTEGER_DIV,
    DRUPE_INTEGER_REM,
    DRUPE_INTEGER_MOD,
} drupe_integer_op;
DRUPE_API drupe_status drupe_integers_create(drupe_primitive **primitive, drupe_integer_op op,
                                             const drupe_md *a, const drupe_md *b,
                                             const drupe_md *dst);

/* Each element of dst is the sum of src's up to it along the axis: of f32 or 64-bit integers. */
DRUPE_API drupe_status drupe_running_sum_create(drupe_primitive **primitive, const drupe_md *src,
                                                const drupe_md *dst, int axis);

/* Fills a list, dst, from a table, src. With `scatter`, src is the list, and it replaces elements
 * of dst. `follows` has an entry for each of the table's axes: the list's axis whose position it
 * takes, or -1 if an index gives that. `indices`, DRUPE_ARG_SRC1, has the list's dims and then one
 * for an element's indices. A negative one counts from the end, and one out of range fails the run.
 */
DRUPE_API drupe_status drupe_lookup_create(drupe_primitive **primitive, const drupe_md *src,
                                           const drupe_md *indices, const drupe_md *dst,
                                           const int64_t *follows, int scatter);

/* dst[i] = table[src[i]], on dense vectors of u8 or i8. The table, DRUPE_ARG_SRC1, has an entry for
 * each of a byte's 256 patterns. */
DRUPE_API drupe_status drupe_translate_create(drupe_primitive **primitive, const drupe_md *src,
                                              const drupe_md *table, const drupe_md *dst);

/* Where an argument of a sequence's step lies: `offset` bytes into one of the regions that a run is
 * given. In a region that is NULL, the offset is an address. */
typedef struct {
    int64_t step, arg; /* an index of `primitives`, and a drupe_arg */
    int64_t region, offset;
} drupe_place;

/* Primitives that run one after another, in one call. It keeps them alive. Many threads may run it
 * at once, each on regions of its own. */
typedef struct drupe_sequence drupe_sequence;

/* `places` are sorted by step. Each must have room for its argument, as drupe_query_md describes
 * it, and overlap only as its primitive allows: that is not checked. */
DRUPE_API drupe_status drupe_sequence_create(drupe_sequence **sequence, int step_count,
                                             drupe_primitive *const *primitives, int place_count,
                                             const drupe_place *places);
/* Stops at a step that fails, and names it in drupe_last_error as "step N: ". Unless `seconds` is
 * NULL, it receives each step's time. */
DRUPE_API drupe_status drupe_sequence_run(const drupe_sequence *sequence, void *const *regions,
                                          double *seconds);
DRUPE_API void drupe_sequence_destroy(drupe_sequence *sequence);
