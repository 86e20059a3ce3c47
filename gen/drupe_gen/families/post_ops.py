"""The post-ops that run over a tile once it is in L1: a kernel for each eltwise and binary kind."""

from collections.abc import Iterator
from functools import partial

from ..api import BINARY, ELTWISE
from ..isa import Isa
from ..model import Enum, Family, Field, Kernel, Struct

_MATRIX = (
    Field("float *", "data", "the matrix, which is changed in place"),
    Field("int64_t", "rows", "at least 1"),
    Field("int64_t", "columns", "contiguous elements in a row; at least 1"),
    Field("int64_t", "row_stride", "from one row to the next"),
)

ELTWISE_ARGS = Struct(
    "eltwise_args",
    (*_MATRIX, Field("float", "alpha", "as oneDNN's"), Field("float", "beta", "as oneDNN's")),
)

BINARY_ARGS = Struct(
    "binary_args",
    (
        *_MATRIX,
        Field("const float *", "operand", "may be the matrix itself"),
        Field("int64_t", "operand_stride", "from one row of the operand to the next; may be 0"),
        Field("uint32_t", "scalar", "1 if a row of the operand is one element for all columns"),
        Field("float", "scale", "multiplies the operand of add; the other kinds ignore it"),
    ),
)

ELTWISE_CONTRACT = """\
Replaces each element of the matrix by the drupe_eltwise `kind` of it, to within the errors that
docs/post-ops.md states. alpha and beta are finite, except that clip's may be infinite. Denormals
must be flushed. Strides are in bytes, and buffers need 4-byte alignment only. Rows do not overlap,
and nothing between them is touched."""

BINARY_CONTRACT = """\
Replaces each element x of the matrix by `x <kind> y`, where y is the operand's element and `kind` a
drupe_binary. A comparison gives 0 or 1. max and min give a NaN if either side is one. Memory is
treated as by f32_eltwise."""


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
    )


FAMILIES = (
    _family("eltwise", ELTWISE_CONTRACT, ELTWISE_ARGS, ELTWISE),
    _family("binary", BINARY_CONTRACT, BINARY_ARGS, BINARY),
)
