/* Attention as models spell it, with a few elementwise steps between the product and the softmax.
 */
#pragma once
#include "primitive/primitive.h"

enum { MAX_SCORE_STEPS = 4 };

typedef enum {
    SCORE_FUNCTION, /* the drupe_eltwise `kind` of the score, with alpha and beta */
    SCORE_OPERAND,  /* the drupe_binary `kind` of the score and the operand */
    SCORE_KEEP,     /* alpha replaces the score where the operand is 0 */
    SCORE_HIDE,     /* or where it is not */
} score_action;

typedef struct {
    score_action action;
    int kind;
    float alpha, beta;
    int arg; /* of the operand */
    const drupe_md *operand;
} score_step;

typedef struct {
    float scale;
    bool causal;
    int64_t causal_offset;
    /* Which queries give zeros where their softmax is a NaN. */
    bool zeroes_masked; /* those whose last step scores every key -inf */
    bool zeroes_nans;   /* every such query */
    drupe_precision precision;
    int step_count;
    score_step steps[MAX_SCORE_STEPS];
} attention_formula;

drupe_status attention_create(drupe_primitive **out, const drupe_md *query, const drupe_md *key,
                              const drupe_md *value, const drupe_md *dst,
                              const attention_formula *formula);
