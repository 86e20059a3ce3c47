"""Pooling."""

import functools
import math
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.dims import all_same
from ...program.layouts import Shape, row_major
from ...program.steps import Pool
from ...program.tensors import Tensor, lacks_elements
from .. import indexing
from ..ir import Array, Node
from .record import Trait, operator, require_f32
from .reductions import reduce
from .windows import pooled


def _pool(b: Builder, node: Node, x: Tensor, pixels: Shape, **how: Any) -> Tensor:
    is_max = "Max" in node.op
    if not (is_max and x.dtype.itemsize <= 2):
        require_f32(x)
    if not 3 <= len(x.shape) <= 5:
        raise Unsupported("the library pools one to three spatial axes")
    y = Tensor.dense(x.shape[:2] + pixels, x.dtype, x.order)
    if lacks_elements(x.shape, y.shape):  # each window has only padding
        least = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf
        mean = 0 if how.get("count_padding") else math.nan
        return b.filled(least if is_max else mean, y.shape, x.dtype)
    b.emit(Pool(x, y, "max" if is_max else "average", **how))
    return y


def numpy_average_pool(x: Array, *, count_include_pad: int = 0, **window: Any) -> Any:
    ones = np.ones((1, 1, *x.shape[2:]), x.dtype)
    counts = sum(pooled(ones, bool(count_include_pad), 0, **window))
    return sum(pooled(x, 0, 0, **window)) / counts


def numpy_max_pool(x: Array, *, storage_order: int = 0, **window: Any) -> Any:
    """With each maximum's place in the whole of x. Of equals, it is the first."""
    least = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    y = functools.reduce(np.maximum, pooled(x, least, least, **window))
    axes = (0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1])
    places = np.arange(x.size).reshape(x.transpose(axes).shape).transpose(axes)
    indices = np.full(y.shape, -1)
    pairs = zip(pooled(x, least, least, **window), pooled(places, -1, -1, **window), strict=True)
    for seen, place in pairs:
        np.copyto(indices, place, where=(indices < 0) & ((seen == y) | (seen != seen)))
    return y, indices


def _cut(kernel: Shape, window: indexing.Window, pixels: Shape) -> tuple[Shape, Shape]:
    """The kernel and the stride that give the same without the taps that overhang the padding."""
    taps, stride = list(kernel), list(window.stride)
    for axis, dilation in enumerate(window.dilation):
        padded = window.before[axis] + pixels[axis] + window.after[axis]
        if padded <= (kernel[axis] - 1) * dilation:
            taps[axis], stride[axis] = (padded - 1) // dilation + 1, dilation
    return tuple(taps), tuple(stride)


@operator("AveragePool", numpy_average_pool, traits=Trait.SUMS)
@operator("MaxPool", numpy_max_pool, traits=Trait.PLAIN | Trait.RUNS_NARROW)
def pool(b: Builder, node: Node, x: Tensor) -> Tensor:
    kernel = tuple(node.attributes["kernel_shape"])
    window = indexing.window(node.attributes, x.shape[2:], kernel, is_pool=True)
    ceil_mode = bool(node.attributes.get("ceil_mode"))
    kernel, stride = (kernel, window.stride) if ceil_mode else _cut(kernel, window, x.shape[2:])
    return _pool(
        b,
        node,
        x,
        window.output,
        kernel=kernel,
        stride=stride,
        dilation=window.dilation,
        before=window.before,
        after=window.after,
        ceil_mode=ceil_mode,
        count_padding=bool(node.attributes.get("count_include_pad")),
    )


def over_pixels(function: Any, x: Array) -> Any:
    return function(x, tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalAveragePool", functools.partial(over_pixels, np.mean), traits=Trait.SUMS)
@operator("GlobalMaxPool", functools.partial(over_pixels, np.max), traits=Trait.PLAIN)
def global_pool(b: Builder, node: Node, x: Tensor) -> Tensor:
    return reduce(b, "max" if "Max" in node.op else "mean", x, row_major(len(x.shape))[2:])


def _adapted(function: Any, x: Array, *, output_size: tuple[int, ...]) -> Array:
    for axis, count in enumerate(output_size, x.ndim - len(output_size)):
        size = x.shape[axis]
        bins = (range(n * size // count, -(-(n + 1) * size // count)) for n in range(count))
        x = np.stack([function(x.take(each, axis), axis) for each in bins], axis)
    return x


@operator("AdaptiveAveragePool", functools.partial(_adapted, np.mean), traits=Trait.SUMS)
@operator("AdaptiveMaxPool", functools.partial(_adapted, np.max), traits=Trait.PLAIN)
def adaptive_pool(b: Builder, node: Node, x: Tensor) -> Tensor:
    """Drupe's own, and as PyTorch's: `output_size` has a size for each spatial axis."""
    pixels = tuple(node.attributes["output_size"])
    if len(pixels) != len(x.shape) - 2:
        raise Unsupported("its input has no axis for the batch")
    if all_same(pixels, x.shape[2:]):
        return x
    return global_pool(b, node, x) if math.prod(pixels) == 1 else _pool(b, node, x, pixels)
