"""Matrix products, and those of 8-bit integers."""

from typing import Any

import numpy as np

from ...graph.evaluate import compute
from ...graph.ir import Array
from .table import OPERATORS, computes

OPERATORS["Det"] = np.linalg.det


@computes("Einsum")
def einsum(*operands: Array, equation: str) -> Any:
    return np.einsum(equation.replace(" ", ""), *operands, optimize=operands[0].dtype.kind == "f")


@computes("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    y = (a.swapaxes(-1, -2) if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    y = y if alpha == 1 else y * alpha
    return y if c is None or not beta else y + (c if beta == 1 else c * beta)


def _by_row(given: Array) -> Array:
    """A zero point or a scale of a product's first matrix. A vector has one for each row."""
    return given[:, None] if given.ndim == 1 and given.size > 1 else _by_column(given)


def _by_column(given: Array) -> Array:
    return given.reshape(()) if given.size == 1 else given


@computes("MatMulInteger")
def integer_matmul(a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> Any:
    """Doubles hold these sums exactly, and NumPy multiplies them far faster than integers."""
    left = a.astype(float) - (0 if a_zero is None else _by_row(a_zero))
    right = b.astype(float) - (0 if b_zero is None else _by_column(b_zero))
    return np.asarray(left @ right).astype(np.int64)


@computes("ConvInteger")
def integer_conv(x: Array, w: Array, x_zero: Any = None, w_zero: Any = None, **window: Any) -> Any:
    image = x.astype(float) - (0 if x_zero is None else x_zero.item())
    kernel = w.astype(float) - (0 if w_zero is None else w_zero.reshape(-1, *[1] * (w.ndim - 1)))
    return compute("Conv", window, [image, kernel])[0].astype(np.int64)


@computes("QLinearMatMul")
def linear_matmul(
    a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, b_zero: Array, *result: Array
) -> Any:
    scale, zero = map(_by_row, result)
    factor = _by_row(a_scale) * _by_column(b_scale) / scale
    steps = np.rint(integer_matmul(a, b, a_zero, b_zero) * factor) + zero
    return np.clip(steps, np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max)
