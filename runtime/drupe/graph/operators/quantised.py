"""ONNX's operators on quantised tensors. `graph/narrow` rewrites most of their nodes."""

import math
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Constant
from ...program.dtypes import F32, I8, I32, U8
from ...program.steps import DynamicQuantize
from ...program.tensors import Operand, Tensor
from ..ir import Array, Node
from .casts import numpy_cast, plain
from .products import convolve, multiply, numpy_conv
from .record import Trait, computes, operator, require_f32


def _along_axis(b: Builder, node: Node, x: Operand, given: Operand) -> Tensor:
    if math.prod(given.shape) == 1:
        return b.reshape(b.tensor(given), ())
    if node.attributes.get("block_size"):
        raise Unsupported("it has a scale for each block")
    axis = range(len(x.shape))[node.attributes.get("axis", 1)]
    if given.shape != (x.shape[axis],):
        raise ValueError(f"{given.shape} is not one number for each place along axis {axis}")
    return b.reshape(b.tensor(given), (x.shape[axis], *[1] * (len(x.shape) - 1 - axis)))


def _along(x: Array, given: Array | None, axis: int = 1, block_size: int = 0, **_: int) -> Any:
    """Scales or zero points: one for all, for each place on an axis, or for each block of them."""
    if given is None:
        return 0
    given = plain(given)
    if given.size == 1:
        return given.reshape(())
    if block_size:
        return given.take(np.arange(x.shape[axis]) // block_size, axis)
    return given.reshape(x.shape[axis], *[1] * (x.ndim - 1 - axis % x.ndim))


def _integer_limits(dtype: np.dtype[Any]) -> Any:
    if dtype.isbuiltin == 1:
        return np.iinfo(dtype)
    import ml_dtypes  # slow to import, so only for its own dtypes

    return ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]


def numpy_quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    output_dtype: np.dtype[Any] | None = None,
    saturate: int = 1,
    **how: int,
) -> Any:
    """It divides in f32 at least, whatever `precision` says."""
    to = zero.dtype if zero is not None else np.dtype(output_dtype or np.uint8)
    steps = x / _along(x, scale, **how)
    if "int" not in to.name:
        return numpy_cast(np.asarray(steps + _along(x, zero, **how)), to=to, saturate=saturate)
    limits = _integer_limits(to)
    whole = np.clip(np.rint(steps) + _along(x, zero, **how), limits.min, limits.max)
    return numpy_cast(np.asarray(whole), to=to)


@operator("QuantizeLinear", numpy_quantize, traits=Trait.QUANTISES | Trait.OF_QUANTISED_FILE)
def quantize(b: Builder, node: Node, x: Operand, scale: Operand, zero: Any = None) -> Tensor:
    """With scales that vary, from call to call or along an axis."""
    require_f32(x, scale)
    dtype = node.output.dtype
    if dtype is None or dtype not in (U8, I8):
        raise Unsupported(f"the library has no dtype {dtype}")
    y = b.apply("div", x, _along_axis(b, node, x, scale), dtype=F32 if zero else dtype)
    if not zero:
        return y
    return b.apply("add", b.apply("round", y), _along_axis(b, node, x, zero), dtype=dtype)


def numpy_dequantize(q: Array, scale: Array, zero: Array | None = None, **how: int) -> Any:
    return (q.astype(np.float32) - _along(q, zero, **how)) * _along(q, scale, **how)


@operator("DequantizeLinear", numpy_dequantize, traits=Trait.OF_QUANTISED_FILE)
def dequantize(b: Builder, node: Node, q: Operand, scale: Operand, zero: Any = None) -> Tensor:
    require_f32(scale)
    if node.output.dtype != F32:
        raise Unsupported(f"the library does not compute it in {node.output.dtype}")
    centred = b.apply("sub", q, _along_axis(b, node, q, zero)) if zero else q
    return b.apply("mul", centred, _along_axis(b, node, q, scale))


def numpy_quantize_dynamically(x: Array) -> Any:
    least = x.min(initial=0)
    span = x.max(initial=0) - least
    scale = np.asarray(span / 255 if span > 0 else 1, F32)
    zero = numpy_quantize(np.asarray(-least), scale)
    return numpy_quantize(x, scale, zero), scale, zero


@operator(
    "DynamicQuantizeLinear",
    numpy_quantize_dynamically,
    traits=Trait.QUANTISES | Trait.OF_QUANTISED_FILE,
)
def quantize_dynamically(b: Builder, node: Node, x: Tensor) -> list[Tensor]:
    """`graph/narrow` may have made the zero point's dtype i32."""
    require_f32(x)
    order, y = x.order, x.like(U8)
    src, dst = (
        b.reshape(each.transpose(order), (math.prod(x.shape),))
        for each in (b.arranged(x, order), y)
    )
    scale, zero = Tensor.dense((), F32), Tensor.dense((), I32)
    b.emit(DynamicQuantize(src, dst, scale, zero))
    return [y, scale, b.cast(zero, node.writes()[2].dtype or U8)]


def _by_row(given: Array) -> Array:
    """A zero point or a scale of a product's first matrix. A vector has one for each row."""
    return given[:, None] if given.ndim == 1 and given.size > 1 else _by_column(given)


def _by_column(given: Array) -> Array:
    return given.reshape(()) if given.size == 1 else given


def integer_matmul(a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> Any:
    """Doubles hold these sums exactly, and NumPy multiplies them far faster than integers."""
    left = a.astype(float) - (0 if a_zero is None else _by_row(a_zero))
    right = b.astype(float) - (0 if b_zero is None else _by_column(b_zero))
    return np.asarray(left @ right).astype(np.int64)


def integer_conv(x: Array, w: Array, x_zero: Any = None, w_zero: Any = None, **window: Any) -> Any:
    image = x.astype(float) - (0 if x_zero is None else x_zero.item())
    kernel = w.astype(float) - (0 if w_zero is None else w_zero.reshape(-1, *[1] * (w.ndim - 1)))
    return numpy_conv(image, kernel, **window).astype(np.int64)


def _centred(b: Builder, q: Operand, zero: Operand | None, shape: Any) -> Operand:
    """In i32. `shape` is that in which a vector of zero points broadcasts to it."""
    if isinstance(q, Constant) and (zero is None or isinstance(zero, Constant)):
        zeros = np.asarray(zero.array if zero else 0, I32)
        zeros = zeros.reshape(shape if zeros.size > 1 else ()) if zeros.ndim < 2 else zeros
        return q.derived(("centred", zero, shape), lambda array: array.astype(I32) - zeros)
    if zero is None:
        return b.apply(None, q, dtype=I32)
    if len(zero.shape) == 1:
        fixed = [zero.shape[0] if n < 0 else n for n in shape] if zero.shape != (1,) else ()
        zero = b.reshape(b.tensor(zero), (*fixed,))
    return b.apply("sub", q, zero, dtype=I32)


@operator("MatMulInteger", integer_matmul, traits=Trait.OF_QUANTISED_FILE)
def matmul_in_i32(b: Builder, node: Node, x: Operand, w: Operand, *zeros: Any) -> Tensor:
    """For what no narrow product takes: two activations, very long sums, or zero points by row."""
    x_zero, w_zero = (*zeros, None, None)[:2]
    x, w = _centred(b, x, x_zero, (-1, 1)), _centred(b, w, w_zero, (-1,))
    return multiply(b, node, x, w, None, I32)


@operator("ConvInteger", integer_conv, traits=Trait.OF_QUANTISED_FILE)
def conv_in_i32(b: Builder, node: Node, x: Operand, w: Operand, *zeros: Any) -> Tensor:
    x_zero, w_zero = (*zeros, None, None)[:2]
    if x_zero and math.prod(x_zero.shape) != 1:
        raise ValueError("its input has more than one zero point")
    by_filter = (-1, *[1] * (len(w.shape) - 1))
    x, w = _centred(b, x, x_zero, ()), _centred(b, w, w_zero, by_filter)
    return convolve(b, node, x, w, None, I32)


@computes("QLinearMatMul")
def linear_matmul(
    a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, b_zero: Array, *result: Array
) -> Any:
    scale, zero = map(_by_row, result)
    factor = _by_row(a_scale) * _by_column(b_scale) / scale
    steps = np.rint(integer_matmul(a, b, a_zero, b_zero) * factor) + zero
    return np.clip(steps, np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max)
