"""Operators that read a shape, or make a tensor from one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Constant, Known, known_numbers
from ...program.dims import operate
from ...program.dtypes import BOOL, F32, I64, LIBRARY_NAMES
from ...program.steps import Range
from ...program.tensors import Operand, Tensor
from .. import indexing
from ..ir import Array, Node
from .arithmetic import INTEGERS, on_integers
from .folding import real_ceiling, real_difference
from .logic import select
from .record import Trait, operator


def numpy_shape(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], I64)


@operator("Shape", numpy_shape, traits=Trait.OF_SHAPE)
def shape(b: Builder, node: Node, x: Operand) -> Known:
    sizes = x.shape[node.attributes.get("start", 0) : node.attributes.get("end")]
    return known_numbers(sizes, (len(sizes),), I64)


@operator("Size", lambda x: np.array(x.size, I64), traits=Trait.OF_SHAPE)
def size(b: Builder, node: Node, x: Operand) -> Known:
    return known_numbers([math.prod(x.shape)], (), I64)


def checked_shape(given: Known) -> tuple[Any, ...]:
    sizes = tuple(given.numbers)
    if any(each < 0 for each in sizes):
        raise ValueError(f"{sizes} is no shape")
    return sizes


def repeated_size(node: Node, given: Sequence[Array]) -> float:
    """For an operator whose last input holds sizes or factors, and whose first may be data."""
    count = math.prod(abs(each) or 1 for each in given[-1].ravel().tolist())
    return float(count * (given[0].size if len(given) > 1 else 1))


def numpy_filled(sizes: Array, *, value: Any = None) -> Array:
    value = np.asarray(np.float32(0) if value is None else value)
    return np.full(indexing.integers(sizes), value.reshape(()), value.dtype)


@operator("ConstantOfShape", numpy_filled, deciding=(0,), result_size=repeated_size)
def filled(b: Builder, node: Node, sizes: Known) -> Tensor:
    value = np.asarray(node.attributes.get("value", np.float32(0))).reshape(())
    if not LIBRARY_NAMES[value.dtype]:
        raise Unsupported(f"the library has no dtype {value.dtype}")
    return b.tensor(Constant(value)).expand(checked_shape(sizes))


def numpy_range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Any:
    span, step = limit.item() - start.item(), delta.item()
    count = -(-span // step) if start.dtype.kind == "i" else math.ceil(span / step)
    return (start.item() + np.arange(max(count, 0)) * step).astype(start.dtype)


def _range_size(node: Node, given: Sequence[Array]) -> float:
    start, limit, delta = (each.item() for each in given)
    return float(abs((limit - start) / delta))


@operator("Range", numpy_range, traits=Trait.DECIDES, deciding=(0, 1, 2), result_size=_range_size)
def range_(b: Builder, node: Node, first: Known, limit: Known, delta: Known) -> Tensor:
    (start,), (end,), (step,) = (each.numbers for each in (first, limit, delta))
    if first.dtype in INTEGERS:
        count = -((start - end) // step)
    elif first.dtype == F32:
        steps = operate("real_div", real_difference(end, start), step)
        count = operate("to_integer", real_ceiling(steps))
    else:
        raise Unsupported(f"the library does not compute it in {first.dtype}")
    y = Tensor.dense((max(count, 0),), first.dtype)
    b.emit(Range(b.number(start, y.dtype), y, b.number(step, y.dtype)))
    return y


def zero_like(x: Array) -> Array:
    return np.array("", object) if x.dtype.kind in "OSU" else np.zeros((), x.dtype)


def numpy_triangle(x: Array, k: Array | None = None, *, upper: int = 1) -> Any:
    rows, columns = np.arange(x.shape[-2])[:, None], np.arange(x.shape[-1])
    diagonal = 0 if k is None else k.item()
    kept = columns - rows >= diagonal if upper else columns - rows <= diagonal
    return np.where(kept, x, zero_like(x))


@operator("Trilu", numpy_triangle, picking=(1,))
def triangle(b: Builder, node: Node, x: Operand, offset: Operand | None = None) -> Tensor:
    *_, rows, columns = x.shape
    diagonal = b.reshape(b.range(0, rows), (rows, 1))
    if offset:
        diagonal = on_integers(b, "add", diagonal, b.reshape(b.tensor(offset), ()))
    sides = (diagonal, b.range(0, columns))[:: 1 if node.attributes.get("upper", 1) else -1]
    is_kept = on_integers(b, "less_or_equal", sides[0], sides[1], BOOL)
    return select(b, is_kept, x, b.constant(0, x.dtype))
