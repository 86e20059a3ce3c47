/* ---- Models ---- */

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
