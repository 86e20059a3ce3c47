/* ---- Random numbers ---- */

typedef enum { DRUPE_DISTRIBUTION_UNIFORM, DRUPE_DISTRIBUTION_NORMAL } drupe_distribution;

typedef struct {
    size_t size;
    drupe_distribution kind;
    /* Uniform: from alpha up to, but without, beta. Normal: the mean and the deviation. If these
     * and `size` are all 0, beta is 1. */
    float alpha, beta;
} drupe_random_options;

/* Fills dst, which is dense, row-major f32.
 *
 * DRUPE_ARG_STATE is optional, and is two i64: a seed, and how many draws have been made from it.
 * Those and its place decide each element. A run adds 1 to the count, atomically, so runs that
 * share a state never repeat each other. With no state, or a count below 0, each run takes a new
 * seed from the system. */
DRUPE_API drupe_status drupe_random_create(drupe_primitive **primitive, const drupe_md *dst,
                                           const drupe_random_options *options);
