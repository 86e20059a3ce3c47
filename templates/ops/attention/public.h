/* ---- Attention ---- */

typedef struct {
    size_t size;
    const float *scale; /* of the scores; NULL: one over the square root of E */
    /* NULL, or of an argument that broadcasts to (..., H, L, S). One of floats is added to the
     * scores. One of u8 hides a key where it is 0. */
    const drupe_md *mask;
    int causal;                /* query i reads only the keys up to i + causal_offset */
    int64_t causal_offset;     /* S - L, if the queries are the last of the keys */
    drupe_precision precision; /* DRUPE_PRECISION_INT16 lets both products run in fixed point */
} drupe_attention_options;

/* dst = softmax(query . transposed key * scale + mask) . value, for dims (..., H, L, E),
 * (..., G, S, E), (..., G, S, F) and (..., H, L, F). G divides H, and each run of H / G heads
 * shares a head of key and value. The other leading axes broadcast. A query from which all keys are
 * hidden gives zeros. dst may be NULL or "any". */
DRUPE_API drupe_status drupe_attention_create(drupe_primitive **primitive, const drupe_md *query,
                                              const drupe_md *key, const drupe_md *value,
                                              const drupe_md *dst,
                                              const drupe_attention_options *options);
