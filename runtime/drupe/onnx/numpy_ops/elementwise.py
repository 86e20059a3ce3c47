"""Functions of each element."""

from functools import reduce
from typing import Any

import numpy as np

from ...graph.ir import Array
from .table import OPERATORS, computes

_SAME_NAME = ("Cos", "Cosh", "Exp", "Expm1", "Log", "Log1p", "Sign", "Sin", "Sinh", "Tan")

OPERATORS.update({op: getattr(np, op.lower()) for op in _SAME_NAME})
OPERATORS.update(
    Acos=np.arccos,
    Acosh=np.arccosh,
    Asin=np.arcsin,
    Asinh=np.arcsinh,
    Atan=np.arctan,
    Atanh=np.arctanh,
    BitwiseAnd=np.bitwise_and,
    BitwiseNot=np.invert,
    BitwiseOr=np.bitwise_or,
    BitwiseXor=np.bitwise_xor,
    Celu=lambda x, alpha=1.0: np.where(x < 0, alpha * np.expm1(x / alpha), x),
    Elu=lambda x, alpha=1.0: np.where(x < 0, alpha * np.expm1(x), x),
    IsNaN=np.isnan,
    LeakyRelu=lambda x, alpha=0.01: np.where(x < 0, alpha * x, x),
    Mean=lambda *terms: reduce(np.add, terms) / len(terms),
    Mod=lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    PRelu=lambda x, slope: np.where(x < 0, slope * x, x),
    Reciprocal=lambda x: 1 / x,
    Relu=lambda x: np.maximum(x, x.dtype.type(0)),
    Round=np.rint,
    Softsign=lambda x: x / (1 + abs(x)),
    Sum=lambda *terms: reduce(np.add, terms),
    ThresholdedRelu=lambda x, alpha=1.0: np.where(x > alpha, x, 0),
    Xor=np.logical_xor,
)


@computes("Selu")
def selu(x: Array, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Any:
    return gamma * np.where(x < 0, alpha * np.expm1(x), x)


@computes("Shrink")
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


@computes("IsInf")
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return np.isinf(x) & np.where(np.signbit(x), bool(detect_negative), bool(detect_positive))


@computes("Pow")
def power(x: Array, y: Array) -> Any:
    if x.dtype.kind != "i":
        return np.power(x, y)
    if y.dtype.kind in "iu" and not (y < 0).any():
        return np.power(x, y.astype(x.dtype))
    return np.power(x.astype(float), y)


@computes("BitShift")
def shift(x: Array, y: Array, *, direction: str) -> Any:
    return {"LEFT": np.left_shift, "RIGHT": np.right_shift}[direction](x, y)
