/* A program as plain data: what drupe/program/encoding.py writes and the executor reads. It is no
 * stored format, and may change in any version.
 *
 * A program is a list of records. Each is its length in words, its drupe_record, and its fields.
 * A field that is a *number* holds the number itself or names the register that will. */
#pragma once
#include "drupe.h"

typedef union {
    int32_t i;
    float f;
} drupe_word;

/* A number below DRUPE_LEAST_NUMBER names register number - DRUPE_FIRST_REGISTER. */
enum { DRUPE_LEAST_NUMBER = -1073741824, DRUPE_FIRST_REGISTER = -2147483647 };

/* Records come in the order of these groups, and each group numbers its own from 0. */
typedef enum {
    /* Code. Each record but a guard gives the next register. */
    DRUPE_RECORD_SIZE,     /* index: one of the sizes that the program is entered with */
    DRUPE_RECORD_LOAD,     /* dtype, slot, byte offset: an element of a tensor */
    DRUPE_RECORD_CONSTANT, /* high half, low half */
    DRUPE_RECORD_COMPUTE,  /* drupe_operation, one or two numbers */
    DRUPE_RECORD_GUARD,    /* drupe_relation, two numbers. If it is false, the program is not run */

    /* The registers on which a binding depends. The others may change from run to run. */
    DRUPE_RECORD_KEY,

    DRUPE_RECORD_LAYOUT,     /* dtype, dims, strides */
    DRUPE_RECORD_ANY_LAYOUT, /* dtype, dims: the primitive chooses the rest */

    /* Buffers. */
    DRUPE_RECORD_ARENA,  /* bytes, first step, last step. In the order of their first steps */
    DRUPE_RECORD_BLOCK,  /* bytes: memory that a later program may read */
    DRUPE_RECORD_RESULT, /* bytes, dims: memory that the host provides */
    DRUPE_RECORD_SLOT,   /* slot */
    DRUPE_RECORD_GROWN,  /* bytes, slot: that slot's block, made so large with its content kept */
    DRUPE_RECORD_STORED, /* constant: read where it lies */
    DRUPE_RECORD_PACKED, /* constant: copied to the layout that its primitive wants */
    DRUPE_RECORD_REGISTERS, /* number: the registers from that one on, as memory */
    DRUPE_RECORD_STREAM,    /* index: one of the runner's streams */
    DRUPE_RECORD_MOVING,    /* buffer, byte offset: an offset that is not part of the binding */

    /* drupe_step_kind; a number that is 0 if it has nothing to write; the count of arguments; a
     * drupe_arg and a layout for each; and then the fields that makers.c reads for that kind. */
    DRUPE_RECORD_PRIMITIVE,

    DRUPE_RECORD_STEP, /* primitive, and a buffer and a byte offset for each of its arguments */

    DRUPE_RECORD_NEXT_SIZES, /* numbers: what the next program is entered with */
    DRUPE_RECORD_NEXT_SLOTS, /* buffers, likewise */
} drupe_record;

/* A register holds an int64_t or, for the operations on reals, a double. */
typedef enum {
    DRUPE_OPERATION_COPY,
    DRUPE_OPERATION_ADD,
    DRUPE_OPERATION_MUL,
    DRUPE_OPERATION_DIV, /* rounds down */
    DRUPE_OPERATION_MIN,
    DRUPE_OPERATION_MAX,
    DRUPE_OPERATION_TO_REAL,
    DRUPE_OPERATION_TO_INTEGER, /* drops the fraction */
    DRUPE_OPERATION_REAL_ADD,
    DRUPE_OPERATION_REAL_MUL,
    DRUPE_OPERATION_REAL_DIV,
    DRUPE_OPERATION_REAL_SQRT,
    DRUPE_OPERATION_REAL_FLOOR,
    DRUPE_OPERATION_REAL_LESS,   /* gives the integer 0 or 1 */
    DRUPE_OPERATION_REAL_SINGLE, /* rounds to the nearest f32 */
    DRUPE_OPERATION_F32_BITS,    /* a real as an element of an f32 tensor */
} drupe_operation;

typedef enum {
    DRUPE_RELATION_AT_LEAST,
    DRUPE_RELATION_AT_MOST,
    DRUPE_RELATION_EQUAL,
    DRUPE_RELATION_UNEQUAL,
} drupe_relation;

/* One for each class in drupe/program/steps.py. */
typedef enum {
    DRUPE_STEP_ATTENTION,
    DRUPE_STEP_CAST,
    DRUPE_STEP_CONV,
    DRUPE_STEP_CONV_TRANSPOSE,
    DRUPE_STEP_COPY,
    DRUPE_STEP_DFT,
    DRUPE_STEP_DYNAMIC_QUANTIZE,
    DRUPE_STEP_GATHER,
    DRUPE_STEP_GRID_SAMPLE,
    DRUPE_STEP_GRU,
    DRUPE_STEP_INTEGERS,
    DRUPE_STEP_LOOKUP,
    DRUPE_STEP_LSTM,
    DRUPE_STEP_MAP,
    DRUPE_STEP_MATMUL,
    DRUPE_STEP_NONZERO,
    DRUPE_STEP_NORMALIZE,
    DRUPE_STEP_PAD,
    DRUPE_STEP_POOL,
    DRUPE_STEP_RANDOM,
    DRUPE_STEP_RANGE,
    DRUPE_STEP_REDUCE,
    DRUPE_STEP_RESIZE,
    DRUPE_STEP_ROI_ALIGN,
    DRUPE_STEP_RUNNING_SUM,
    DRUPE_STEP_SELECT,
    DRUPE_STEP_SOFTMAX,
    DRUPE_STEP_STFT,
    DRUPE_STEP_SPECIALIZED, /* only a compiled model has its maker */
    DRUPE_STEP_SUPPRESSION,
    DRUPE_STEP_TOP_K,
    DRUPE_STEP_TRANSLATE,
    DRUPE_STEP_KINDS,
} drupe_step_kind;

typedef enum {
    DRUPE_POST_FUNCTION,
    DRUPE_POST_OPERAND,
    DRUPE_POST_SUM,
    DRUPE_POST_DEPTHWISE,
    DRUPE_POST_CHOICE,
} drupe_post_kind;
