/* ---- Indices: exact steps on few elements, which run on one thread ---- */

/* Their tensors may have any strides, 0 among them, but no blocks.
 *
 * A cast, integer arithmetic and a running sum also take 64-bit integers as *pairs*: i32 with one
 * more axis, the last, of size 2 and stride 1, for the two halves of a number. */

/* Converts between any two of f32, i32, i64, u8 and i8, but not from f32 to f32. An integer that
 * does not fit wraps, except from pairs to i32, where it saturates. A float loses its fraction and
 * saturates, and a NaN gives 0; to 8 bits, it gives the low byte of its i32. */
DRUPE_API drupe_status drupe_cast_create(drupe_primitive **primitive, const drupe_md *src,
                                         const drupe_md *dst);

/* dst = a op b on i64 of the same dims, which are DRUPE_ARG_SRC and _SRC1. Results wrap. COMPARE
 * gives -1, 0 or 1. DIV and REM are C's, and MOD has the sign of b; they fail if a b is 0. EQUAL,
 * LESS and LESS_OR_EQUAL give 0 or 1, in a dst of u8. AND, OR and XOR are bitwise. */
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
    DRUPE_INTEGER_EQUAL,
    DRUPE_INTEGER_LESS,
    DRUPE_INTEGER_LESS_OR_EQUAL,
    DRUPE_INTEGER_AND,
    DRUPE_INTEGER_OR,
    DRUPE_INTEGER_XOR,
} drupe_integer_op;
DRUPE_API drupe_status drupe_integers_create(drupe_primitive **primitive, drupe_integer_op op,
                                             const drupe_md *a, const drupe_md *b,
                                             const drupe_md *dst);

/* Each element of dst is the sum of src's up to it along the axis: of f32, or of i64, which wraps.
 */
DRUPE_API drupe_status drupe_running_sum_create(drupe_primitive **primitive, const drupe_md *src,
                                                const drupe_md *dst, int axis);

typedef struct {
    size_t size;
    int64_t axis;  /* a negative one counts from the end */
    int exclusive; /* an element's sum is without itself */
    int reverse;   /* the sums start at the axis's end */
} drupe_cumsum_options;

/* The same with options, and without pairs. `dst` may be NULL, or "any". */
DRUPE_API drupe_status drupe_cumsum_create(drupe_primitive **primitive, const drupe_md *src,
                                           const drupe_md *dst,
                                           const drupe_cumsum_options *options);

/* dst = condition ? a : b, which are DRUPE_ARG_SRC, _SRC1 and _SRC2, all of the same dims. The
 * condition is u8. The others share any dtype, whose bits are moved. */
DRUPE_API drupe_status drupe_select_create(drupe_primitive **primitive, const drupe_md *condition,
                                           const drupe_md *a, const drupe_md *b,
                                           const drupe_md *dst);

/* dst[i] = start + i * step, along one axis of f32, i32 or i64. DRUPE_ARG_SRC is start and _SRC1 is
 * step, each of dims (1,) and dst's dtype. An f32 is computed in double, and integers wrap. */
DRUPE_API drupe_status drupe_range_create(drupe_primitive **primitive, const drupe_md *dst);

/* Fills a list, dst, from a table, src, of any dtype. With `scatter`, src is the list, and it
 * replaces elements of dst, in row-major order. `follows` has an entry for each of the table's
 * axes: the list's axis whose position it takes, or -1 if an index gives that. `indices`,
 * DRUPE_ARG_SRC1, is i32 or i64, and has the list's dims and then one for an element's indices. A
 * negative one counts from the end, and one out of range fails the run. */
DRUPE_API drupe_status drupe_lookup_create(drupe_primitive **primitive, const drupe_md *src,
                                           const drupe_md *indices, const drupe_md *dst,
                                           const int64_t *follows, int scatter);

typedef struct {
    size_t size;
    const drupe_md *indices; /* of DRUPE_ARG_SRC1, which is i32 or i64 */
    drupe_scatter kind;      /* 16-bit floats can only replace */
    int by_coordinates;      /* ONNX's ScatterND; else its ScatterElements */
    int64_t axis;            /* of ScatterElements */
} drupe_scatter_options;

/* Combines the updates, src, with what dst holds, in row-major order. A negative index counts from
 * the end. An execution with one out of range fails, and writes nothing. */
DRUPE_API drupe_status drupe_scatter_create(drupe_primitive **primitive, const drupe_md *src,
                                            const drupe_md *dst,
                                            const drupe_scatter_options *options);

/* dst[i] = table[src[i]], on dense vectors of u8 or i8. The table, DRUPE_ARG_SRC1, has an entry for
 * each of a byte's 256 patterns. */
DRUPE_API drupe_status drupe_translate_create(drupe_primitive **primitive, const drupe_md *src,
                                              const drupe_md *table, const drupe_md *dst);
