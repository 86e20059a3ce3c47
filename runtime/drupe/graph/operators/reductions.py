"""Operators that fold elements along axes."""

import math
from typing import Any

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Known
from ...program.dims import same
from ...program.dtypes import BOOL, F32, I64
from ...program.layouts import Axes
from ...program.steps import Reduce, RunningSum
from ...program.tensors import Operand, Span, Tensor
from .. import indexing
from ..ir import Node
from . import folding
from .arithmetic import INTEGERS
from .logic import EXACT
from .record import Operator, Trait, add, operator, require_f32


def reduce(b: Builder, kind: str, x: Tensor, axes: Axes) -> Tensor:
    """Keeps the axes, at size 1."""
    require_f32(x)
    if all(same(x.shape[axis], 1) for axis in axes):
        of_one = {"sum_square": "square", "l1": "abs", "l2": "abs"}.get(kind)
        return b.apply(of_one, x) if of_one else x
    shape = tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    b.emit(Reduce(x, y := Tensor.dense(shape, F32, x.order), kind, axes))
    return y


def _running_sum(b: Builder, x: Tensor, axis: int) -> Tensor:
    b.emit(RunningSum(x, y := Tensor.dense(x.shape, x.dtype), axis))
    return y


def _sum_of_integers(b: Builder, x: Tensor, axes: Axes) -> Tensor:
    if any(x.shape[axis] == 0 for axis in axes):
        raise Unsupported("it is empty")
    sums = b.cast(x, I64)
    for axis in axes:
        sums = _running_sum(b, sums, axis).along(axis, Span(x.shape[axis] - 1, 1))
    return b.cast(sums, x.dtype)


def _reduction(name: str, kind: str, on_sizes: Any = None) -> None:
    def lower(b: Builder, node: Node, operand: Operand, given: Known | None = None) -> Tensor:
        x = b.tensor(operand)
        axes = indexing.reduced_axes(node.attributes, len(x.shape), given)
        is_exact = kind == "sum" and x.dtype in INTEGERS
        y = _sum_of_integers(b, x, axes) if is_exact else reduce(b, kind, x, axes)
        if node.attributes.get("keepdims", 1):
            return y
        return b.reshape(y, tuple([size for axis, size in enumerate(x.shape) if axis not in axes]))

    fold = on_sizes and folding.reduced(on_sizes)
    add(Operator(name, lower, Trait.SUMS, deciding=(1,), on_sizes=fold))


_reduction("ReduceL1", "l1")
_reduction("ReduceL2", "l2")
_reduction("ReduceMax", "max", max)
_reduction("ReduceMean", "mean")
_reduction("ReduceMin", "min", min)
_reduction("ReduceProd", "prod", math.prod)
_reduction("ReduceSum", "sum", sum)
_reduction("ReduceSumSquare", "sum_square")


@operator("CumSum", traits=Trait.SUMS, deciding=(1,))
def running_sum(b: Builder, node: Node, x: Operand, given: Known) -> Tensor:
    if node.attributes.get("exclusive") or node.attributes.get("reverse"):
        raise Unsupported("the library sums forward, with each element itself")
    if x.dtype not in (F32, *INTEGERS):
        raise Unsupported(f"the library does not compute it in {x.dtype}")
    (axis,) = given.numbers
    wide = b.cast(x, F32 if x.dtype == F32 else I64)
    return b.cast(_running_sum(b, wide, indexing.axis_of(axis, len(x.shape))), x.dtype)


@operator("ArgMax", "ArgMin", traits=Trait.DECIDES)
def position(b: Builder, node: Node, x: Tensor) -> Tensor:
    """The least, or greatest, index at which it has its extreme. As in NumPy, a NaN is one."""
    require_f32(x)
    axis = indexing.axis_of(node.attributes.get("axis", 0), len(x.shape))
    size, takes_last = x.shape[axis], node.attributes.get("select_last_index")
    if not 0 < size < EXACT:
        raise Unsupported("its axis is empty, or too long")
    extreme = reduce(b, node.op[3:].lower(), x, (axis,))
    is_nan = b.apply("ne", x, x, dtype=BOOL)
    hits = b.apply("or", b.apply("eq", x, extreme, dtype=BOOL), is_nan, dtype=BOOL)
    indices = b.reshape(b.range(0, size, dtype=F32), (size, *[1] * (len(x.shape) - axis - 1)))
    marked = b.apply("select", hits, indices, b.constant(-1 if takes_last else EXACT))
    found = b.cast(reduce(b, "max" if takes_last else "min", marked, (axis,)), I64)
    keeps = node.attributes.get("keepdims", 1)
    return found if keeps else b.reshape(found, x.shape[:axis] + x.shape[axis + 1 :])
