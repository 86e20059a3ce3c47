/* ---- LSTM ---- */

typedef struct {
    const drupe_md *weights_projection; /* (L, D, H, P); NULL: no projection, and P is H */
    int peephole;                       /* whether there is a DRUPE_ARG_WEIGHTS_PEEPHOLE */
    drupe_direction direction;          /* D is 2 for concat and sum, else 1 */
    int training;                       /* whether DRUPE_ARG_WORKSPACE is written */
} drupe_lstm_options;

/* T steps of N sequences of C inputs, through L layers of H cells with P outputs. The gates are
 * i, f, g and o. Each direction is a stack of layers of its own, so L > 1 needs C = P.
 *
 *   SRC_LAYER             (T, N, C)
 *   SRC_ITER, SRC_ITER_C  (L, D, N, P), (L, D, N, H)  optional: zeros
 *   WEIGHTS_LAYER         (L, D, C, 4, H)
 *   WEIGHTS_ITER          (L, D, P, 4, H)
 *   BIAS                  (L, D, 4, H)                optional: zeros
 *   WEIGHTS_PEEPHOLE      (L, D, 3, H)                i and f see the old cell state, o the new
 *   WEIGHTS_PROJECTION    (L, D, H, P)
 *   LENGTHS               (N,), i32, from 0 to T      optional: T
 *   DST_LAYER             (T, N, P), or 2P for concat; ordered as src_layer; zero past a length
 *   DST_ITER, DST_ITER_C  as SRC_ITER, SRC_ITER_C     optional
 *
 * To update the states in place, pass the buffers of SRC_ITER and SRC_ITER_C as DST_ITER and
 * DST_ITER_C too.
 *
 * For inference, WEIGHTS_LAYER, _ITER and _PROJECTION may each be f16 or bf16. All else is f32.
 * `options` may be NULL. */
DRUPE_API drupe_status drupe_lstm_forward_create(drupe_primitive **primitive,
                                                 const drupe_md *src_layer,
                                                 const drupe_md *weights_layer,
                                                 const drupe_md *weights_iter,
                                                 const drupe_lstm_options *options);

typedef struct {
    size_t size; /* sizeof(drupe_lstm_extras) */
    /* DRUPE_PRECISION_INT16 lets inference multiply in 16-bit fixed point, where that is faster. It
     * needs f32 weights of format "any". */
    drupe_precision precision;
} drupe_lstm_extras;

/* The same, with all further options. `options` and `extras` may be NULL. */
DRUPE_API drupe_status drupe_lstm_forward_create_with(drupe_primitive **primitive,
                                                      const drupe_md *src_layer,
                                                      const drupe_md *weights_layer,
                                                      const drupe_md *weights_iter,
                                                      const drupe_lstm_options *options,
                                                      const drupe_lstm_extras *extras);
/* The backward pass of a training forward pass. It takes that pass's buffers, of which it needs
 * SRC_LAYER, the weights, WORKSPACE and any LENGTHS, and also DIFF_DST_LAYER and, optionally,
 * DIFF_DST_ITER and DIFF_DST_ITER_C. It writes the DIFF_ of each f32 input, which has that input's
 * descriptor; those of the three SRC_ arguments and of BIAS may be left out. With `accumulate`,
 * the gradients of the weights and the bias must all be passed, and are added to. */
DRUPE_API drupe_status drupe_lstm_backward_create(drupe_primitive **primitive,
                                                  const drupe_primitive *forward, int accumulate);

/* ---- GRU ---- */

typedef struct {
    size_t size;               /* sizeof(drupe_gru_options) */
    drupe_direction direction; /* D is 2 for concat and sum, else 1 */
    int linear_before_reset;   /* PyTorch's form: r scales h's product, and not h */
    int training;              /* whether DRUPE_ARG_WORKSPACE is written */
    int reset_gate_first;      /* PyTorch's order of the gates: reset, update, output */
    drupe_precision precision; /* as in drupe_lstm_extras */
} drupe_gru_options;

/* As the LSTM, with no cell state, peepholes or projection. The gates are update, reset and output.
 *
 *   WEIGHTS_LAYER  (L, D, C, 3, H)
 *   WEIGHTS_ITER   (L, D, H, 3, H)
 *   BIAS           (L, D, 3, H), or with linear_before_reset (L, D, 4, H), whose last row is added
 *                  to h's product for the output gate; optional: zeros
 *
 * `options` may be NULL. */
DRUPE_API drupe_status drupe_gru_forward_create(drupe_primitive **primitive,
                                                const drupe_md *src_layer,
                                                const drupe_md *weights_layer,
                                                const drupe_md *weights_iter,
                                                const drupe_gru_options *options);
/* As drupe_lstm_backward_create. */
DRUPE_API drupe_status drupe_gru_backward_create(drupe_primitive **primitive,
                                                 const drupe_primitive *forward, int accumulate);
