"""Operators that fold elements along axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Known
from ...program.dims import same
from ...program.dtypes import BOOL, F32, I64
from ...program.layouts import Axes, Shape
from ...program.steps import Reduce, RunningSum
from ...program.tensors import Operand, Span, Tensor
from .. import indexing
from ..ir import Array, Node
from . import folding
from .arithmetic import INTEGERS
from .logic import EXACT
from .record import NumPyForm, Operator, Trait, add, operator, require_f32


def reduce(b: Builder, kind: str, x: Tensor, axes: Axes) -> Tensor:
    """Keeps the axes, at size 1."""
    require_f32(x)
    if all(same(x.shape[axis], 1) for axis in axes):
        of_one = {"sum_square": "square", "l1": "abs", "l2": "abs"}.get(kind)
        return b.apply(of_one, x) if of_one else x
    b.emit(Reduce(x, y := Tensor.dense(_reduced(x.shape, axes), F32, x.order), kind, axes))
    return y


def _reduced(shape: Shape, axes: Axes) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def _running(b: Builder, x: Tensor, axis: int, kind: str = "sum", *how: bool) -> Tensor:
    b.emit(RunningSum(x, y := Tensor.dense(x.shape, x.dtype, x.order), axis, kind, *how))
    return y


def _reduce_integers(b: Builder, kind: str, x: Tensor, axes: Axes) -> Tensor:
    if any(x.shape[axis] == 0 for axis in axes):
        limits = np.iinfo(x.dtype)
        of_none = {"sum": 0, "max": limits.min, "min": limits.max}[kind]
        return b.filled(of_none, _reduced(x.shape, axes), x.dtype)
    y = b.cast(x, I64)
    for axis in axes:
        if not same(x.shape[axis], 1):
            y = _running(b, y, axis, kind).along(axis, Span(x.shape[axis] - 1, 1))
    return b.cast(y, x.dtype)


def _extreme(function: Callable[..., Any], end: int, x: Array, **where: Any) -> Any:
    """Of no elements it is the other end of the dtype's range."""
    ends: Any = (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)
    if x.dtype.kind in "iu":
        ends = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return function(x, initial=ends[end], **where)


def as_real(x: Array) -> Array:
    """A long double holds any integer exactly, and their sums do not overflow."""
    return x if x.dtype.kind == "f" else x.astype(np.longdouble)


def numpy_reduce(
    function: Callable[..., Any],
    x: Array,
    axes: Any = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    listed = () if axes is None else tuple(np.ravel(axes).tolist())
    every = () if noop_with_empty_axes else tuple(range(x.ndim))
    return function(x, axis=listed or every, keepdims=bool(keepdims))


def _reduction(name: str, kind: str, function: NumPyForm, on_sizes: Any = None) -> None:
    """`function` takes NumPy's `axis` and `keepdims`."""

    def lower(b: Builder, node: Node, operand: Operand, given: Known | None = None) -> Tensor:
        x = b.tensor(operand)
        axes = indexing.reduced_axes(node.attributes, len(x.shape), given)
        is_exact = kind in ("sum", "max", "min") and x.dtype in INTEGERS
        y = (_reduce_integers if is_exact else reduce)(b, kind, x, axes)
        if node.attributes.get("keepdims", 1):
            return y
        return b.reshape(y, tuple([size for axis, size in enumerate(x.shape) if axis not in axes]))

    fold = on_sizes and folding.reduced(on_sizes)
    add(
        Operator(
            name, partial(numpy_reduce, function), lower, Trait.SUMS, deciding=(1,), on_sizes=fold
        )
    )


_reduction("ReduceL1", "l1", lambda x, **where: np.sum(abs(x), **where))
_reduction("ReduceL2", "l2", lambda x, **where: np.sqrt(np.sum(np.square(as_real(x)), **where)))
_reduction("ReduceMax", "max", partial(_extreme, np.max, 0), max)
_reduction("ReduceMean", "mean", lambda x, **where: np.mean(as_real(x), **where))
_reduction("ReduceMin", "min", partial(_extreme, np.min, 1), min)
_reduction("ReduceProd", "prod", np.prod, math.prod)
_reduction("ReduceSum", "sum", np.sum, sum)
_reduction("ReduceSumSquare", "sum_square", lambda x, **where: np.sum(x * x, **where))


def numpy_running(
    function: np.ufunc, x: Array, given: Array, *, exclusive: int = 0, reverse: int = 0
) -> Any:
    order = slice(None, None, -1 if reverse else 1)
    y = function.accumulate(np.moveaxis(x, given.item(), 0)[order], dtype=x.dtype)
    if exclusive:
        y = np.roll(y, 1, 0)
        y[:1] = function.identity
    return np.moveaxis(y[order], 0, given.item())


@operator("CumSum", partial(numpy_running, np.add), traits=Trait.SUMS, deciding=(1,))
def running_sum(b: Builder, node: Node, x: Operand, given: Known) -> Tensor:
    if x.dtype not in (F32, *INTEGERS):
        raise Unsupported(f"the library does not compute it in {x.dtype}")
    (axis,) = given.numbers
    wide = b.cast(x, F32 if x.dtype == F32 else I64)
    how = (bool(node.attributes.get(name)) for name in ("exclusive", "reverse"))
    return b.cast(_running(b, wide, indexing.axis_of(axis, len(x.shape)), "sum", *how), x.dtype)


def numpy_position(
    function: Callable[..., Any],
    x: Array,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Any:
    if select_last_index:
        return x.shape[axis] - 1 - function(np.flip(x, axis), axis, keepdims=bool(keepdims))
    return function(x, axis, keepdims=bool(keepdims))


@operator("ArgMax", partial(numpy_position, np.argmax), traits=Trait.DECIDES)
@operator("ArgMin", partial(numpy_position, np.argmin), traits=Trait.DECIDES)
def position(b: Builder, node: Node, x: Tensor) -> Tensor:
    """The least, or greatest, index at which it has its extreme. As in NumPy, a NaN is one."""
    require_f32(x)
    axis = indexing.axis_of(node.attributes.get("axis", 0), len(x.shape))
    size, takes_last = x.shape[axis], node.attributes.get("select_last_index")
    if size == 0:
        raise ValueError(f"axis {axis} is empty")
    if size >= EXACT:
        raise Unsupported("its axis is too long")
    extreme = reduce(b, node.op[3:].lower(), x, (axis,))
    is_nan = b.apply("ne", x, x, dtype=BOOL)
    hits = b.apply("or", b.apply("eq", x, extreme, dtype=BOOL), is_nan, dtype=BOOL)
    indices = b.reshape(b.range(0, size, dtype=F32), (size, *[1] * (len(x.shape) - axis - 1)))
    marked = b.apply("select", hits, indices, b.constant(-1 if takes_last else EXACT))
    found = b.cast(reduce(b, "max" if takes_last else "min", marked, (axis,)), I64)
    keeps = node.attributes.get("keepdims", 1)
    return found if keeps else b.reshape(found, x.shape[:axis] + x.shape[axis + 1 :])
