"""Elementwise functions of matrices: a kernel for each eltwise, binary and ternary kind."""

from collections.abc import Iterator
from functools import partial

from ..api import BINARY, ELTWISE, TERNARY
from ..isa import Isa
from ..model import Enum, Family, Field, Kernel, Struct, Turns, at_least_once

_MATRIX = (
    Field("float *", "data", "the matrix of results"),
    Field("int64_t", "rows", "at least 1"),
    Field("int64_t", "columns", "contiguous elements in a row; at least 1"),
    Field.stride("row_stride", "from one row to the next"),
)
_SOURCE = (
    Field("const float *", "source", "the matrix of x; NULL to work in place"),
    Field.stride("source_stride", "from one row of the source to the next; may be 0"),
)
_OPERAND = (
    Field("const float *", "operand", "the matrix of y"),
    Field.stride("operand_stride", "from one row of the operand to the next; may be 0"),
    Field("uint32_t", "scalar", "1 if a row of the operand is one element for all columns"),
)

ELTWISE_ARGS = Struct(
    "eltwise_args",
    (
        *_MATRIX,
        Field("float", "alpha", "as oneDNN's"),
        Field("float", "beta", "as oneDNN's"),
        *_SOURCE,
    ),
)

BINARY_ARGS = Struct(
    "binary_args",
    (
        *_MATRIX,
        *_OPERAND,
        Field("float", "scale", "multiplies the operand of add; the other kinds ignore it"),
        *_SOURCE,
    ),
)

TERNARY_ARGS = Struct(
    "ternary_args",
    (
        *_MATRIX,
        *_OPERAND,
        Field("uint32_t", "third_scalar", "as `scalar`"),
        Field("const float *", "third", "the matrix of z"),
        Field.stride("third_stride", "as `operand_stride`"),
        *_SOURCE,
    ),
)

ELTWISE_CONTRACT = """\
Sets each element of `data` to the drupe_eltwise `kind` of the source's element x, to within the
errors in docs/operators.md. alpha and beta are finite, except that clip's may be infinite.
Denormals must be flushed. Strides are in bytes, and buffers need 4-byte alignment only. The rows of
`data` do not overlap, and nothing between them is touched. An input is `data` itself, or apart."""

BINARY_CONTRACT = """\
Sets each element of `data` to `x <kind> y`, where `kind` is a drupe_binary. A comparison gives 0 or
1. max and min give a NaN if either side is one. Memory is treated as by f32_eltwise."""

TERNARY_CONTRACT = """\
Sets each element of `data` to the drupe_ternary `kind` of x, y and z: select gives z where x is 0
and y elsewhere, and fma gives x * y + z, rounded once. Memory is treated as by f32_eltwise."""

# The columns that a pair of vectors leaves over are at most a vector and a tail.
_TURNS = {"across_under_2": Turns(1, 2), **at_least_once("along", "rows", "across*")}


def _kernels(isa: Isa, *, family: str, kinds: Enum) -> Iterator[Kernel]:
    for index, kind in enumerate(kinds.members):
        yield Kernel(f"{family}_{kind}", isa, (index,), {"kind": kind})


def _family(subject: str, contract: str, args: Struct, kinds: Enum) -> Family:
    return Family(
        f"f32_{subject}",
        contract,
        args,
        emitter=f"post_ops.emit_{subject}",
        table={"kind": len(kinds.members)},
        kernels=partial(_kernels, family=f"f32_{subject}", kinds=kinds),
        turns=_TURNS,
    )


FAMILIES = (
    _family("eltwise", ELTWISE_CONTRACT, ELTWISE_ARGS, ELTWISE),
    _family("binary", BINARY_CONTRACT, BINARY_ARGS, BINARY),
    _family("ternary", TERNARY_CONTRACT, TERNARY_ARGS, TERNARY),
)
