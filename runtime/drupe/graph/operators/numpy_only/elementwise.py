"""Functions of each element."""

from typing import Any

import numpy as np

from ...ir import Array
from ..record import Trait, add_forms, computes

add_forms(
    Trait.ELEMENTWISE,
    Acos=np.arccos,
    Acosh=np.arccosh,
    Asin=np.arcsin,
    Asinh=np.arcsinh,
    Atanh=np.arctanh,
    BitwiseAnd=np.bitwise_and,
    BitwiseNot=np.invert,
    BitwiseOr=np.bitwise_or,
    BitwiseXor=np.bitwise_xor,
    Cosh=np.cosh,
    Expm1=np.expm1,
    Log1p=np.log1p,
    Sinh=np.sinh,
    Tan=np.tan,
    ThresholdedRelu=lambda x, alpha=1.0: np.where(x > alpha, x, 0),
)


@computes("Shrink", Trait.ELEMENTWISE)
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


@computes("BitShift", Trait.ELEMENTWISE)
def shift(x: Array, y: Array, *, direction: str) -> Any:
    return {"LEFT": np.left_shift, "RIGHT": np.right_shift}[direction](x, y)
