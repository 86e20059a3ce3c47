"""Convolutions and matrix products. A convolution's result is channels-last."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.algorithms import allowed
from ...program.builder import Builder
from ...program.constants import Constant
from ...program.dims import Size, greatest
from ...program.dtypes import F32, Array, DType
from ...program.layouts import channels_last
from ...program.steps import Conv, ConvTranspose, MatMul, Product
from ...program.tensors import Operand, Packed, Tensor, broadcast, lacks_elements
from .. import indexing
from ..holes import has_holes
from ..ir import Node
from .record import Trait, broadcast_size, computes, operator, require_f32
from .windows import Axis, axes_of, taps


def _has_holes(w: Operand, groups: int) -> bool:
    if not isinstance(w, Constant) or 0 in w.shape or math.prod(w.shape[2:]) == 1:
        return False
    if groups < 1 or w.shape[0] % groups or (groups > 1 and w.shape[1] == 1):
        return False  # it will be refused, or is depthwise and so always summed directly

    def find(array: Array) -> Array:
        return np.array(any(map(has_holes, np.split(array, groups))))

    return bool(w.derived(("has holes", groups), find).array)


def _algorithm(b: Builder, node: Node, filters: Operand | None = None) -> str:
    """`filters` are the weights of a convolution."""
    if b.algorithm != "auto":
        return b.algorithm
    is_direct = node.exact or (filters and _has_holes(filters, node.attributes.get("group", 1)))
    return "direct" if is_direct else "inference"


def _may_round(step: Product) -> bool:
    """Rounding follows a whole window's length, so what lies in a filter's holes would count."""
    w = step.weights
    if not isinstance(w, Packed) or w.dtype != F32 or "pairs" in step.algorithms:
        return False
    if not isinstance(step, Conv):
        return True
    return not _has_holes(w.constant, math.prod(w.shape[: -2 - len(step.stride)]))


def _result(b: Builder, step: Product, algorithm: str) -> Tensor:
    """Emits the step, unless its sums have no terms."""
    y = step.dst
    if not lacks_elements(step.src.shape, y.shape):
        step.algorithms = allowed(step, algorithm, b.varying)
        if b.precision == "int16" and _may_round(step):
            step.algorithms += ("int16",)
        b.emit(step)
        return y
    if step.bias is None:
        return b.filled(0, y.shape, y.dtype)
    pixel_axes = 0 if isinstance(step, MatMul) else len(y.shape) - 2
    return b.reshape(step.bias, step.bias.shape + (1,) * pixel_axes).expand(y.shape)


def _grouped(b: Builder, w: Operand, groups: int) -> Tensor | Packed:
    if groups < 1 or w.shape[0] % groups:
        raise ValueError(f"{w.shape[0]} channels of weights are not {groups} groups")
    return b.weights(w, (groups, w.shape[0] // groups, *w.shape[1:]) if groups > 1 else w.shape)


def _bias(b: Builder, bias: Operand | None, count: Size) -> Tensor | None:
    if bias and bias.shape != (count,):
        raise ValueError(f"the bias is not one number for each of {count} channels")
    return b.tensor(bias) if bias else None


def _check(x: Operand, w: Operand, channels: Size) -> None:
    if len(x.shape) != len(w.shape) or x.shape[1] != channels:
        raise ValueError(f"the weights take {len(w.shape)} axes, and {channels} channels")
    if not 3 <= len(x.shape) <= 5:
        raise Unsupported("the library convolves one to three spatial axes")


def small_image(node: Node, w: tuple[int, ...]) -> tuple[int, ...]:
    dilations = node.attributes.get("dilations") or (1,) * len(w)
    sizes = [taps * dilation for taps, dilation in zip(w[2:], dilations, strict=False)]
    return 1, w[0] if "Transpose" in node.op else w[1] * node.attributes.get("group", 1), *sizes


def one_row(node: Node, w: tuple[int, ...]) -> tuple[int, ...]:
    return 1, *w[-2:][:1]


# These three take the result's dtype, and any further fields of their steps, for narrow types.


def convolve(
    b: Builder,
    node: Node,
    x: Any,
    w: Any,
    bias: Any,
    to: DType = F32,
    algorithm: str = "direct",
    **more: Any,
) -> Tensor:
    groups, order = node.attributes.get("group", 1), channels_last(len(x.shape))
    _check(x, w, groups * w.shape[1])
    window = indexing.window(node.attributes, x.shape[2:], w.shape[2:])
    y = Tensor.dense((x.shape[0], w.shape[0], *window.output), to, order)
    step = Conv(
        b.tensor(x, order),
        y,
        weights=_grouped(b, w, groups),
        bias=_bias(b, bias, w.shape[0]),
        stride=window.stride,
        dilation=window.dilation,
        before=window.before,
        after=window.after,
        **more,
    )
    return _result(b, step, algorithm)


def convolve_transposed(
    b: Builder,
    node: Node,
    x: Any,
    w: Any,
    bias: Any,
    to: DType = F32,
    algorithm: str = "direct",
    **more: Any,
) -> Tensor:
    groups, order = node.attributes.get("group", 1), channels_last(len(x.shape))
    _check(x, w, w.shape[0])
    window = indexing.transposed_window(node.attributes, x.shape[2:], w.shape[2:])
    y = Tensor.dense((x.shape[0], groups * w.shape[1], *window.output), to, order)
    step = ConvTranspose(
        b.tensor(x, order),
        y,
        weights=_grouped(b, w, groups),
        bias=_bias(b, bias, y.shape[1]),
        stride=window.stride,
        dilation=window.dilation,
        before=window.before,
        after=tuple(greatest(amount, 0) for amount in window.after),
        output_padding=tuple(greatest(-amount, 0) for amount in window.after),
        **more,
    )
    return _result(b, step, algorithm)


def multiply(
    b: Builder,
    node: Node,
    x: Any,
    w: Any,
    bias: Any,
    to: DType = F32,
    algorithm: str = "direct",
    **more: Any,
) -> Tensor:
    if not (x.shape and w.shape):
        raise ValueError("a scalar is no matrix")
    src = b.tensor(x).with_rank(2)
    weights = b.weights(w, w.shape if len(w.shape) > 1 else (w.shape[0], 1))
    if src.shape[-1] != weights.shape[-2]:
        raise ValueError("the rows of the first are not as long as the columns of the second")
    batch = broadcast(src.shape[:-2], weights.shape[:-2])
    y = Tensor.dense((*batch, src.shape[-2], weights.shape[-1]), to)
    step = MatMul(src, y, weights=weights, bias=_bias(b, bias, y.shape[-1]), **more)
    y = _result(b, step, algorithm)
    return b.reshape(y, (*batch, *x.shape[-2:-1], *(w.shape[-1:] if len(w.shape) > 1 else ())))


def numpy_conv(x: Array, w: Array, bias: Array | None = None, **attributes: Any) -> Any:
    window: Any = indexing.window(attributes, x.shape[2:], w.shape[2:])
    axes = [*map(Axis, w.shape[2:], window.stride, window.dilation, window.before, window.after)]
    image = np.pad(x, [(0, 0), (0, 0), *(axis[3:] for axis in axes)])
    grouped = np.stack(np.split(w, attributes.get("group", 1)))
    image = image.reshape(len(x), len(grouped), x.shape[1] // len(grouped), *image.shape[2:])
    y = np.zeros((len(x), len(w), *window.output), x.dtype)
    for tap, index in taps(axes, window.output):
        part = np.einsum("ngi...,goi->ngo...", image[index], grouped[(..., *tap)], optimize=True)
        y += part.reshape(y.shape)
    return y if bias is None else y + bias.reshape(-1, *[1] * len(axes))


@operator("Conv", numpy_conv, traits=Trait.SUMS, small_input=small_image)
def conv(b: Builder, node: Node, x: Operand, w: Operand, bias: Operand | None = None) -> Tensor:
    require_f32(x, w, bias)
    may_transform = 1 in (node.attributes.get("strides") or [1])  # else holes do not matter
    algorithm = _algorithm(b, node, w if may_transform else None)
    return convolve(b, node, x, w, bias, algorithm=algorithm)


def numpy_conv_transpose(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    group: int = 1,
    auto_pad: str = "NOTSET",
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **window: Any,
) -> Any:
    axes, sizes = axes_of(w.shape[2:], **window), x.shape[2:]
    whole: list[int] = []
    kept: list[Any] = [...]
    for n, (axis, size) in enumerate(zip(axes, sizes, strict=True)):
        full = (size - 1) * axis.stride + axis.span + (output_padding[n] if output_padding else 0)
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[n - len(axes)] if output_shape else size * axis.stride
            axis = axis.padded(max(full - wanted, 0), auto_pad)
            full = max(full, wanted)
        whole.append(full)
        kept.append(slice(axis.before, full - axis.after))
    channels = group * w.shape[1]
    y = np.zeros((len(x), channels, *whole), np.promote_types(x.dtype, np.float32))
    columns = x.reshape(len(x), group, x.shape[1] // group, np.prod(sizes)).astype(y.dtype)
    grouped = w.reshape(group, -1, *w.shape[1:]).swapaxes(1, 2)
    for tap, index in taps(axes, sizes):
        rows = np.ascontiguousarray(grouped[(..., *tap)], y.dtype)
        y[index] += (rows @ columns).reshape(len(x), channels, *sizes)
    y = y[tuple(kept)]
    return y if b is None else y + b.reshape(-1, *[1] * len(axes))


@operator("ConvTranspose", numpy_conv_transpose, traits=Trait.SUMS, small_input=small_image)
def conv_transpose(b: Builder, node: Node, x: Operand, w: Operand, bias: Any = None) -> Tensor:
    require_f32(x, w, bias)
    return convolve_transposed(b, node, x, w, bias)


def numpy_matmul(x: Array, w: Array, bias: Array | None = None) -> Array:
    return np.asarray(x @ w if bias is None else x @ w + bias, x.dtype)


@operator(
    "MatMul", numpy_matmul, traits=Trait.SUMS, result_size=broadcast_size, small_input=one_row
)
def matmul(b: Builder, node: Node, x: Operand, w: Operand, bias: Operand | None = None) -> Tensor:
    """The third input, a bias of one axis, is Drupe's own."""
    require_f32(x, w, bias)
    return multiply(b, node, x, w, bias, algorithm=_algorithm(b, node))


@computes("Gemm", Trait.SUMS)  # passes/canonical.py makes it a MatMul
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


def numpy_einsum(*operands: Array, equation: str) -> Any:
    return np.einsum(equation.replace(" ", ""), *operands, optimize=operands[0].dtype.kind == "f")


@operator("Einsum", numpy_einsum, traits=Trait.SUMS)
def einsum(b: Builder, node: Node, *operands: Operand) -> Tensor:
    """Those that are one matrix product of transposed operands."""
    sides, arrow, result = node.attributes["equation"].replace(" ", "").partition("->")
    terms = sides.split(",")
    if not arrow or len(terms) != 2 or "." in sides or any(len({*t}) < len(t) for t in terms):
        raise Unsupported("it is not a plain product of two operands")
    left, right = terms
    sizes: dict[str, Size] = {}
    for term, operand in zip(terms, operands, strict=True):
        for letter, size in zip(term, operand.shape, strict=True):
            if sizes.setdefault(letter, size) != size:
                raise Unsupported("it broadcasts")
    batch = [each for each in result if each in left and each in right]
    rows = [each for each in result if each not in right]
    columns = [each for each in result if each not in left]
    summed = [each for each in left if each not in result]
    if {*summed} != {*right} - {*result}:
        raise Unsupported("it sums an axis of only one operand")

    def matrices(operand: Any, term: str, first: list[str], second: list[str]) -> Any:
        axes = tuple(term.index(each) for each in batch + first + second)
        shape = tuple(sizes[each] for each in batch)
        shape += tuple(math.prod(sizes[each] for each in side) for side in (first, second))
        if not isinstance(operand, Constant):
            return b.reshape(operand.transpose(axes), shape)
        fixed = tuple(map(int, shape))
        return operand.derived((axes, fixed), lambda array: array.transpose(axes).reshape(fixed))

    x, w = matrices(operands[0], left, rows, summed), matrices(operands[1], right, summed, columns)
    letters = batch + rows + columns
    product = b.reshape(matmul(b, node, x, w), tuple(sizes[each] for each in letters))
    return product.transpose(tuple(letters.index(each) for each in result))
