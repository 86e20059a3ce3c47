"""Comparisons, logic and choices."""

import math
import operator as python
from typing import Any

import numpy as np

from ...program.builder import Builder
from ...program.constants import Constant
from ...program.dtypes import BOOL, F32
from ...program.steps import Select
from ...program.tensors import Operand, Tensor
from ..ir import Array, Node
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

    relation = getattr(python, kind)
    fold = each_element(relation, real, BOOL)
    add(Operator(name, relation, lower, Trait.ELEMENTWISE | Trait.DECIDES, on_sizes=fold))


_comparison("Equal", "eq", "equal", False)
_comparison("Less", "lt", "less", False, real_less)
_comparison("LessOrEqual", "le", "less_or_equal", False)
_comparison("Greater", "gt", "less", True, lambda a, b: real_less(b, a))
_comparison("GreaterOrEqual", "ge", "less_or_equal", True)


def _logic(name: str, on_sizes: Any) -> None:
    def lower(b: Builder, node: Node, *operands: Operand) -> Tensor:
        return b.apply(name.lower(), *operands, dtype=BOOL)

    numpy = getattr(np, f"logical_{name.lower()}")
    add(Operator(name, numpy, lower, Trait.ELEMENTWISE, on_sizes=each_element(on_sizes)))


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


@operator("Where", np.where, traits=Trait.ELEMENTWISE, on_sizes=each_element(_choose, _choose))
def where(b: Builder, node: Node, *operands: Operand) -> Tensor:
    return select(b, *operands)


@operator("IsNaN", np.isnan, traits=Trait.ELEMENTWISE)
def is_nan(b: Builder, node: Node, x: Tensor) -> Tensor:
    return b.apply("ne", x, x, dtype=BOOL)


def numpy_is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return np.isinf(x) & np.where(np.signbit(x), bool(detect_negative), bool(detect_positive))


@operator("IsInf", numpy_is_inf, traits=Trait.ELEMENTWISE)
def is_inf(b: Builder, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    negative, positive = (node.attributes.get(f"detect_{s}", 1) for s in ("negative", "positive"))
    wanted = math.inf if positive else -math.inf if negative else math.nan
    compared = b.apply("abs", x) if negative and positive else x
    return b.apply("eq", compared, b.constant(wanted), dtype=BOOL)
