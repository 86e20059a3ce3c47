"""The LSTM cell, forward and backward, and the products that the smallest batches need."""

from collections.abc import Iterator
from functools import partial

from ..isa import Isa
from ..model import Family, Field, Kernel, Struct

STRIP = 16  # columns of a strip: a cache line, whatever the vector width
MAX_STRIPS = 4
MAX_ROWS = 2

GEMV_ARGS = Struct(
    "gemv_args",
    (
        Field("const float *", "a", "the rows that are broadcast"),
        Field("const float *", "b", "strips, each of k dense rows of 16 columns"),
        Field("float *", "c", "the result"),
        Field("const float *", "bias", "dense, one per column; or NULL"),
        Field("const float *", "addend", "laid out as C, and may be C; or NULL"),
        Field("int64_t", "k", "steps of the reduction; at least 1"),
        Field("int64_t", "a_row", "from one row of A to the next"),
        Field("int64_t", "b_strip", "from one strip of B to the next"),
        Field("int64_t", "c_row", "from one row of C to the next"),
        Field("int64_t", "c_strip", "from one strip of C to the next"),
    ),
)

GEMV_CONTRACT = """\
A kernel of R rows and S strips computes, for each row r, strip s and column j < 16,

    sum = bias[16 * s + j], or 0
    for each step i < k: sum += A[r * a_row + 4 * i] * B[s * b_strip + 64 * i + 4 * j]
    sum += addend[r * c_row + s * c_strip + 4 * j]
    C[r * c_row + s * c_strip + 4 * j] = sum

Strides are in bytes. It rounds as f32_gemm does, so either may compute a row. It is wider than
f32_gemm can be, since few rows leave few sums to hide the latency of an FMA."""

RECURRENCE_ARGS = Struct(
    "recurrence_args",
    (
        Field("const float *", "h", "the output of the step before"),
        Field("const float *", "h_next", "this step's output, as far as the late rows need it"),
        Field("const float *", "b", "a strip for each gate, of dense rows of 16 columns"),
        Field("float *", "gates", "the sums of 16 cells"),
        Field("float *", "early", "64 dense sums: the early rows' product"),
        Field("int64_t", "b_strip", "bytes from one strip to the next"),
        Field("int64_t", "gate", "bytes from one gate's sums to the next's"),
        Field("int64_t", "early_known", "whether `early` holds that product already"),
        *(
            Field("int64_t", f"{part}_{end}", doc.format(part))
            for part in ("early", "late", "own")
            for end, doc in (("first", "the first of the {} rows"), ("count", "{} rows; may be 0"))
        ),
    ),
)

RECURRENCE_CONTRACT = """\
Adds h x B to the gates of one sequence, taking B's rows in three parts. With product(x, part)
summed from zero in the order of the rows,

    early = product(h, early rows), unless early_known
    sum = product(h, late rows) + early, to which the own rows' terms are then added in order
    gates += sum

The early and the late rows may thus trade places without changing a bit. A kernel that looks ahead
also leaves product(h_next, late rows) in `early`, so the next step need not read those rows."""

_CELL_FIELDS = (
    Field("int64_t", "rows", "at least 1"),
    Field("int64_t", "cells", "in each row; a multiple of 16, and at least 16"),
    Field("int64_t", "gate", "from one gate's cells to the next's, in gates and peephole"),
    Field("int64_t", "gates_row", "from one row of gates to the next"),
    Field("int64_t", "state_row", "from one row of any state to the next"),
    Field("const float *", "peephole", "the weights of gates i, f and o, for all rows; or NULL"),
    Field("const float *", "c_before", "the cell state before the step"),
)

FORWARD_ARGS = Struct(
    "lstm_forward_args",
    (
        *_CELL_FIELDS,
        Field("float *", "gates", "i, f, g and o: their sums, which become their activations"),
        Field("float *", "c", "the cell state after the step"),
        Field("float *", "h", "the output"),
    ),
)

FORWARD_CONTRACT = """\
For each cell of each row, with strides in bytes,

    i = logistic(i + peephole[0] * c_before)      g = tanh(g)
    f = logistic(f + peephole[1] * c_before)      c = f * c_before + i * g
    o = logistic(o + peephole[2] * c)             h = o * tanh(c)"""

BACKWARD_ARGS = Struct(
    "lstm_backward_args",
    (
        *_CELL_FIELDS,
        Field("const float *", "gates", "the activations of i, f, g and o"),
        Field("const float *", "c", "the cell state after the step"),
        Field("const float *", "diff_h", "the output's gradient"),
        Field("const float *", "diff_h_more", "added to diff_h; or NULL"),
        Field("float *", "diff_c", "the gradient of c, which becomes that of c_before"),
        Field("float *", "diff_gates", "the gradients of the gates' sums, laid out as gates"),
    ),
)

BACKWARD_CONTRACT = """\
The gradient of f32_lstm_forward. For each cell of each row, with dh = diff_h + diff_h_more,

    do = dh * tanh(c) * o * (1 - o)
    dc = diff_c + dh * o * (1 - tanh(c)^2) + peephole[2] * do
    di = dc * g * i * (1 - i)
    df = dc * c_before * f * (1 - f)
    dg = dc * i * (1 - g^2)
    diff_c = dc * f + peephole[0] * di + peephole[1] * df"""


def _gemv_kernels(isa: Isa) -> Iterator[Kernel]:
    for rows in range(1, MAX_ROWS + 1):
        for strips in range(1, MAX_STRIPS + 1):
            if rows * (strips * STRIP // isa.lanes + 1) + 1 <= isa.registers:
                options = {"rows": rows, "strips": strips}
                yield Kernel(f"f32_gemv_{rows}x{strips * STRIP}", isa, (rows, strips), options)


def _recurrence_kernels(isa: Isa) -> Iterator[Kernel]:
    for ahead, stem in enumerate(("f32_recurrence", "f32_recurrence_ahead")):
        yield Kernel(stem, isa, (ahead,), {"ahead": bool(ahead)})


def _only_kernel(isa: Isa, *, stem: str) -> list[Kernel]:
    return [Kernel(stem, isa, ())]


def _cell_family(name: str, contract: str, args: Struct, emitter: str) -> Family:
    return Family(name, contract, args, emitter, table={}, kernels=partial(_only_kernel, stem=name))


FAMILIES = (
    Family(
        "f32_gemv",
        GEMV_CONTRACT,
        GEMV_ARGS,
        emitter="gemv.emit_gemv",
        table={"rows": MAX_ROWS + 1, "strips": MAX_STRIPS + 1},
        kernels=_gemv_kernels,
    ),
    Family(
        "f32_recurrence",
        RECURRENCE_CONTRACT,
        RECURRENCE_ARGS,
        emitter="recurrence.emit_recurrence",
        table={"ahead": 2},
        kernels=_recurrence_kernels,
    ),
    _cell_family("f32_lstm_forward", FORWARD_CONTRACT, FORWARD_ARGS, "lstm.emit_forward"),
    _cell_family("f32_lstm_backward", BACKWARD_CONTRACT, BACKWARD_ARGS, "lstm.emit_backward"),
)
