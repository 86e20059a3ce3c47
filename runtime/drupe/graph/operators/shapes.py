"""Operators that read a shape, or make a tensor from one."""

import math
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Constant, Known, known_numbers
from ...program.dims import operate
from ...program.dtypes import BOOL, F32, I64, LIBRARY_NAMES
from ...program.steps import Range
from ...program.tensors import Operand, Tensor
from ..ir import Node
from .arithmetic import INTEGERS, on_integers
from .folding import real_ceiling, real_difference
from .logic import select
from .record import Trait, operator


@operator("Shape", traits=Trait.OF_SHAPE)
def shape(b: Builder, node: Node, x: Operand) -> Known:
    sizes = x.shape[node.attributes.get("start", 0) : node.attributes.get("end")]
    return known_numbers(sizes, (len(sizes),), I64)


@operator("Size", traits=Trait.OF_SHAPE)
def size(b: Builder, node: Node, x: Operand) -> Known:
    return known_numbers([math.prod(x.shape)], (), I64)


def checked_shape(given: Known) -> tuple[Any, ...]:
    sizes = tuple(given.numbers)
    if any(each < 0 for each in sizes):
        raise ValueError(f"{sizes} is no shape")
    return sizes


@operator("ConstantOfShape", deciding=(0,))
def filled(b: Builder, node: Node, sizes: Known) -> Tensor:
    value = np.asarray(node.attributes.get("value", np.float32(0))).reshape(())
    if not LIBRARY_NAMES[value.dtype]:
        raise Unsupported(f"the library has no dtype {value.dtype}")
    return b.tensor(Constant(value)).expand(checked_shape(sizes))


@operator("Range", traits=Trait.DECIDES, deciding=(0, 1, 2))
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


@operator("Trilu", picking=(1,))
def triangle(b: Builder, node: Node, x: Operand, offset: Operand | None = None) -> Tensor:
    *_, rows, columns = x.shape
    diagonal = b.reshape(b.range(0, rows), (rows, 1))
    if offset:
        diagonal = on_integers(b, "add", diagonal, b.reshape(b.tensor(offset), ()))
    sides = (diagonal, b.range(0, columns))[:: 1 if node.attributes.get("upper", 1) else -1]
    is_kept = on_integers(b, "less_or_equal", sides[0], sides[1], BOOL)
    return select(b, is_kept, x, b.constant(0, x.dtype))
