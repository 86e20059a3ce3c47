"""Comparisons, logic, choices and casts."""

import math
import operator as python
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Constant
from ...program.dtypes import BOOL, F32, I8, LIBRARY_NAMES, U8
from ...program.steps import Select
from ...program.tensors import Operand, Tensor
from ..ir import Node
from . import folding
from .activations import FLOATS
from .arithmetic import INTEGERS, as_f32, on_integers
from .folding import each_element, real_less
from .record import Operator, Trait, add, operator, require_f32

EXACT = 2**24  # f32 tells each integer below this from all others


def _fits_f32(x: Operand) -> bool:
    if x.dtype not in INTEGERS:
        return True
    return isinstance(x, Constant) and bool(np.all(np.abs(x.array.astype(F32)) < EXACT))


def _comparison(name: str, kind: str, of_integers: str, is_swapped: bool, real: Any = None) -> None:
    def lower(b: Builder, node: Node, first: Operand, second: Operand) -> Tensor:
        if _fits_f32(first) or _fits_f32(second):  # rounding keeps any integer's order with those
            return b.apply(kind, as_f32(b, first), as_f32(b, second), dtype=BOOL)
        left, right = (second, first) if is_swapped else (first, second)
        return on_integers(b, of_integers, left, right, BOOL)

    fold = each_element(getattr(python, kind), real, BOOL)
    add(Operator(name, lower, Trait.ELEMENTWISE | Trait.DECIDES, on_sizes=fold))


_comparison("Equal", "eq", "equal", False)
_comparison("Less", "lt", "less", False, real_less)
_comparison("LessOrEqual", "le", "less_or_equal", False)
_comparison("Greater", "gt", "less", True, lambda a, b: real_less(b, a))
_comparison("GreaterOrEqual", "ge", "less_or_equal", True)


def _logic(name: str, on_sizes: Any) -> None:
    def lower(b: Builder, node: Node, *operands: Operand) -> Tensor:
        return b.apply(name.lower(), *operands, dtype=BOOL)

    add(Operator(name, lower, Trait.ELEMENTWISE, on_sizes=each_element(on_sizes)))


_logic("And", lambda a, b: bool(a) and bool(b))
_logic("Not", python.not_)
_logic("Or", lambda a, b: bool(a) or bool(b))
_logic("Xor", lambda a, b: bool(a) != bool(b))


def select(b: Builder, condition: Operand, first: Operand, second: Operand) -> Tensor:
    if first.dtype not in INTEGERS:
        return b.apply("select", condition, first, second, dtype=first.dtype)
    y = b.result_of((condition, first, second), first.dtype)
    flags, *choices = (b.tensor(each).expand(y.shape) for each in (condition, first, second))
    b.emit(Select(flags, y, *choices))
    return y


def _choose(flag: Any, first: Any, second: Any) -> Any:
    return first if flag else second


@operator("Where", traits=Trait.ELEMENTWISE, on_sizes=each_element(_choose, _choose))
def where(b: Builder, node: Node, *operands: Operand) -> Tensor:
    return select(b, *operands)


@operator("IsNaN", traits=Trait.ELEMENTWISE)
def is_nan(b: Builder, node: Node, x: Tensor) -> Tensor:
    return b.apply("ne", x, x, dtype=BOOL)


@operator("IsInf", traits=Trait.ELEMENTWISE)
def is_inf(b: Builder, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    negative, positive = (node.attributes.get(f"detect_{s}", 1) for s in ("negative", "positive"))
    wanted = math.inf if positive else -math.inf if negative else math.nan
    compared = b.apply("abs", x) if negative and positive else x
    return b.apply("eq", compared, b.constant(wanted), dtype=BOOL)


@operator("Cast", traits=Trait.ELEMENTWISE, on_sizes=folding.cast)
def cast(b: Builder, node: Node, x: Tensor) -> Operand:
    to = np.dtype(node.attributes["to"])
    is_float = LIBRARY_NAMES[x.dtype] in FLOATS
    if to == x.dtype:
        return x
    if to == BOOL:
        return b.apply("ne", as_f32(b, x), b.constant(0), dtype=BOOL)
    if to in (*INTEGERS, I8, U8):
        return b.cast(b.apply(None, x) if is_float and x.dtype != F32 else x, to)
    if LIBRARY_NAMES[to] not in FLOATS:
        raise Unsupported(f"the library does not cast {x.dtype} to {to}")
    wide = as_f32(b, x)
    return wide if wide.dtype == to else b.apply(None, wide, dtype=to)
