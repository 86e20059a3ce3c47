"""The cells of the LSTM and of the GRU, forward and backward: all of a step but its products."""

from collections.abc import Iterator
from functools import partial

from ..isa import Isa
from ..model import AT_LEAST_ONCE, Enum, Family, Field, Kernel, LoopTurns, Struct, Turns

_SHAPE_FIELDS = (
    Field("int64_t", "rows", "at least 1"),
    Field("int64_t", "cells", "in each row; a multiple of 16, and at least 16"),
    Field.stride("gate", "from one gate's cells to the next's"),
    Field.stride("gates_row", "from one row of gates to the next"),
    Field.stride("state_row", "from one row of any state to the next"),
)

_LSTM_FIELDS = (
    *_SHAPE_FIELDS,
    Field("const float *", "peephole", "the weights of gates i, f and o, for all rows; or NULL"),
    Field("const float *", "c_before", "the cell state before the step"),
)

LSTM_FORWARD_ARGS = Struct(
    "lstm_forward_args",
    (
        *_LSTM_FIELDS,
        Field("float *", "gates", "i, f, g and o: their sums, which become their activations"),
        Field("float *", "c", "the cell state after the step"),
        Field("float *", "h", "the output"),
    ),
)

LSTM_FORWARD_CONTRACT = """\
For each cell of each row, with strides in bytes,

    i = logistic(i + peephole[0] * c_before)      g = tanh(g)
    f = logistic(f + peephole[1] * c_before)      c = f * c_before + i * g
    o = logistic(o + peephole[2] * c)             h = o * tanh(c)"""

LSTM_BACKWARD_ARGS = Struct(
    "lstm_backward_args",
    (
        *_LSTM_FIELDS,
        Field("const float *", "gates", "the activations of i, f, g and o"),
        Field("const float *", "c", "the cell state after the step"),
        Field("const float *", "diff_h", "the output's gradient"),
        Field("const float *", "diff_h_more", "added to diff_h; or NULL"),
        Field("float *", "diff_c", "the gradient of c, which becomes that of c_before"),
        Field("float *", "diff_gates", "the gradients of the gates' sums, laid out as gates"),
    ),
)

LSTM_BACKWARD_CONTRACT = """\
The gradient of f32_lstm_forward. For each cell of each row, with dh = diff_h + diff_h_more,

    do = dh * tanh(c) * o * (1 - o)
    dc = diff_c + dh * o * (1 - tanh(c)^2) + peephole[2] * do
    di = dc * g * i * (1 - i)
    df = dc * c_before * f * (1 - f)
    dg = dc * i * (1 - g^2)
    diff_c = dc * f + peephole[0] * di + peephole[1] * df"""


# A GRU that resets after its recurrent product has one kernel for a step. One that resets before
# it has two, with the output gate's product between them.
GRU_PART = Enum("gru_part", "GRU", ("whole", "reset", "output"))

_GRU_FIELDS = (
    *_SHAPE_FIELDS,
    Field("const float *", "h_before", "the output of the step before"),
    Field.stride("update", "where u lies among the gates: 0 or `gate`; r has the other place"),
)

GRU_FORWARD_ARGS = Struct(
    "gru_forward_args",
    (
        *_GRU_FIELDS,
        Field("float *", "gates", "the sums of u, r and o, which become their activations; then m"),
        Field("const float *", "recurrent", "GRU_WHOLE: h_before's products, laid out as gates"),
        Field("const float *", "bias", "GRU_WHOLE: that of the third of them, for all rows"),
        Field("float *", "h", "the output"),
    ),
)

GRU_FORWARD_CONTRACT = """\
For each cell of each row, with strides in bytes,

    GRU_WHOLE     u = logistic(u + recurrent[0])    m = recurrent[2] + bias
                  r = logistic(r + recurrent[1])    o = o + r * m, and then as GRU_OUTPUT
    GRU_RESET     u = logistic(u)    r = logistic(r)    m = r * h_before
    GRU_OUTPUT    o = tanh(o)        h = o + u * (h_before - o)"""

GRU_BACKWARD_ARGS = Struct(
    "gru_backward_args",
    (
        *_GRU_FIELDS,
        Field("const float *", "gates", "u, r, o and m, as the forward pass left them"),
        Field("const float *", "diff", "the gradient of the output; for GRU_RESET, that of m"),
        Field("float *", "diff_h", "the gradient that is carried from step to step"),
        Field("float *", "diff_gates", "du, dr and do: the gradients of the sums, as gates"),
        Field("float *", "diff_recurrent", "GRU_WHOLE: those of `recurrent`, as gates"),
    ),
)

GRU_BACKWARD_CONTRACT = """\
The gradient of f32_gru_forward. For each cell of each row, with dh = diff + diff_h,

    GRU_OUTPUT    do = dh * (1 - u) * (1 - o^2)        diff_h = dh * u
                  du = dh * (1 - u) * u * (h_before - o)
    GRU_RESET     dr = diff * m * (1 - r)              diff_h += diff * r
    GRU_WHOLE     as GRU_OUTPUT, and then
                  dr = do * r * m * (1 - r)            diff_recurrent = du, dr, do * r"""


def _turns(kernel: Kernel) -> LoopTurns:
    return {"row": AT_LEAST_ONCE, "vector": Turns(least=16 // kernel.isa.lanes)}


def _only_kernel(isa: Isa, *, stem: str) -> list[Kernel]:
    return [Kernel(stem, isa, ())]


def _gru_kernels(isa: Isa, *, stem: str) -> Iterator[Kernel]:
    for part in GRU_PART.members:
        yield Kernel(f"{stem}_{part}", isa, (GRU_PART.value(part),), {"part": part})


def _lstm_family(direction: str, contract: str, args: Struct) -> Family:
    name, emitter = f"f32_lstm_{direction}", f"rnn_cells.emit_lstm_{direction}"
    return Family(
        name,
        contract,
        args,
        emitter,
        table={},
        kernels=partial(_only_kernel, stem=name),
        turns=_turns,
    )


def _gru_family(direction: str, contract: str, args: Struct) -> Family:
    name, emitter = f"f32_gru_{direction}", f"rnn_cells.emit_gru_{direction}"
    table, kernels = {"part": len(GRU_PART.members)}, partial(_gru_kernels, stem=name)
    return Family(name, contract, args, emitter, table, kernels, enums=(GRU_PART,), turns=_turns)


FAMILIES = (
    _lstm_family("forward", LSTM_FORWARD_CONTRACT, LSTM_FORWARD_ARGS),
    _lstm_family("backward", LSTM_BACKWARD_CONTRACT, LSTM_BACKWARD_ARGS),
    _gru_family("forward", GRU_FORWARD_CONTRACT, GRU_FORWARD_ARGS),
    _gru_family("backward", GRU_BACKWARD_CONTRACT, GRU_BACKWARD_ARGS),
)
