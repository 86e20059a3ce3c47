"""Operators that slide a window, computed one tap at a time over the whole tensor."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ...graph.ir import Array
from .table import OPERATORS, computes


class _Axis(NamedTuple):
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def padded(self, total: int, auto_pad: str) -> "_Axis":
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)


def _axes(
    kernel: Sequence[int], strides: Any = (), dilations: Any = (), pads: Any = ()
) -> list[_Axis]:
    n = len(kernel)
    pads = pads or (0,) * 2 * n
    columns = kernel, strides or (1,) * n, dilations or (1,) * n, pads[:n], pads[n:]
    axes = [_Axis(*row) for row in zip(*columns, strict=True)]
    if any(min(axis[:3]) < 1 or min(axis[3:]) < 0 for axis in axes):
        raise ValueError("kernel, strides and dilations must be positive, and pads not negative")
    return axes


def _taps(axes: Sequence[_Axis], counts: Sequence[int]) -> Iterator[tuple[Any, Any]]:
    """Each tap, with the index of what it meets in a padded tensor."""
    for tap in np.ndindex(*(axis.kernel for axis in axes)):
        index = (
            slice(k * axis.dilation, k * axis.dilation + count * axis.stride, axis.stride)
            for k, axis, count in zip(tap, axes, counts, strict=True)
        )
        yield tap, (..., *index)


def _pooled(
    x: Array,
    padding: Any,
    beyond: Any,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    **window: Any,
) -> Iterator[Array]:
    """What each tap meets. With ceil_mode, a window may reach beyond the padding."""
    axes, counts = _axes(kernel_shape, **window), []
    for n, (axis, size) in enumerate(zip(axes, x.shape[2:], strict=True)):
        if auto_pad.startswith("SAME"):
            total = (size - 1) // axis.stride * axis.stride + axis.span - size
            axes[n] = axis = axis.padded(max(total, 0), auto_pad)
        room = size + axis.before + axis.after - axis.span
        count = (room + (axis.stride - 1) * bool(ceil_mode)) // axis.stride + 1
        if ceil_mode and (count - 1) * axis.stride >= size + axis.before:
            count -= 1
        if count < 1 or max(axis.before, axis.after) >= axis.span:
            raise ValueError("the window does not fit the input and its padding")
        counts.append(count)
    x = np.pad(x, [(0, 0)] * 2 + [axis[3:] for axis in axes], constant_values=padding)
    if ceil_mode:
        x = np.pad(x, [(0, 0)] * 2 + [(0, axis.stride) for axis in axes], constant_values=beyond)
    return (x[index] for _, index in _taps(axes, counts))


@computes("MaxPool")
def max_pool(x: Array, *, storage_order: int = 0, **window: Any) -> Any:
    """With each maximum's place in the whole of x. Of equals, it is the first."""
    least = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    y = reduce(np.maximum, _pooled(x, least, least, **window))
    axes = (0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1])
    places = np.arange(x.size).reshape(x.transpose(axes).shape).transpose(axes)
    indices = np.full(y.shape, -1)
    taps = zip(_pooled(x, least, least, **window), _pooled(places, -1, -1, **window), strict=True)
    for seen, place in taps:
        np.copyto(indices, place, where=(indices < 0) & ((seen == y) | (seen != seen)))
    return y, indices


@computes("AveragePool")
def average_pool(x: Array, *, count_include_pad: int = 0, **window: Any) -> Any:
    ones = np.ones((1, 1, *x.shape[2:]), x.dtype)
    counts = sum(_pooled(ones, bool(count_include_pad), 0, **window))
    return sum(_pooled(x, 0, 0, **window)) / counts


@computes("LpPool")
def norm_pool(x: Array, *, p: int = 2, **window: Any) -> Any:
    return sum(_pooled(abs(x) ** p, 0, 0, **window)) ** (1 / p)


def _whole(function: Any, x: Array) -> Any:
    return function(x, tuple(range(2, x.ndim)), keepdims=True)


OPERATORS.update(
    GlobalAveragePool=lambda x: _whole(np.mean, x),
    GlobalLpPool=lambda x, p=2: _whole(np.sum, abs(x) ** p) ** (1 / p),
    GlobalMaxPool=lambda x: _whole(np.max, x),
)


@computes("MaxUnpool")
def unpool(
    x: Array, places: Array, shape: Any = None, *, kernel_shape: Sequence[int], **window: Any
) -> Any:
    axes = zip(_axes(kernel_shape, **window), x.shape[2:], strict=True)
    pixels = [
        (size - 1) * axis.stride + axis.span - axis.before - axis.after for axis, size in axes
    ]
    y = np.zeros((*x.shape[:2], *pixels) if shape is None else shape, x.dtype)
    y.put(places, x)
    return y


@computes("Col2Im")
def fold_columns(x: Array, image: Array, block: Array, **window: Any) -> Any:
    if x.dtype.kind in "OSU":
        raise NotImplementedError("it does not add text")
    axes = _axes(block.tolist(), **window)
    whole = [axis.before + size + axis.after for axis, size in zip(axes, image, strict=True)]
    counts = [(size - axis.span) // axis.stride + 1 for axis, size in zip(axes, whole, strict=True)]
    blocks = x.reshape(len(x), x.shape[1] // math.prod(block), *block, *counts)
    y = np.zeros((*blocks.shape[:2], *whole), x.dtype)
    for tap, index in _taps(axes, counts):
        y[index] += blocks[:, :, *tap]
    kept: Any = (..., *(slice(a.before, n - a.after) for a, n in zip(axes, whole, strict=True)))
    return y[kept]


@computes("ConvTranspose")
def conv_transpose(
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
    axes, sizes = _axes(w.shape[2:], **window), x.shape[2:]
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
    for tap, index in _taps(axes, sizes):
        rows = np.ascontiguousarray(grouped[(..., *tap)], y.dtype)
        y[index] += (rows @ columns).reshape(len(x), channels, *sizes)
    y = y[tuple(kept)]
    return y if b is None else y + b.reshape(-1, *[1] * len(axes))


@computes("LRN")
def local_response_normalization(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    padding = [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2)
    squares = np.pad(np.square(x), padding)
    return (
        x / (bias + alpha / size * sum(squares[:, k : k + x.shape[1]] for k in range(size))) ** beta
    )


@computes("MaxRoiPool")
def max_roi_pool(
    x: Array, regions: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Any:
    def bins(first: int, last: int, count: int) -> list[slice]:
        size = max(last - first + 1, 1)
        edges = ((n * size // count, -(-(n + 1) * size // count)) for n in range(count))
        return [slice(max(first + low, 0), max(first + high, 0)) for low, high in edges]

    y = np.zeros((len(regions), x.shape[1], *pooled_shape), x.dtype)
    for pooled, region in zip(y, regions, strict=True):
        corners = region[1:] * spatial_scale
        left, top, right, bottom = (corners + np.copysign(0.5, corners)).astype(int).tolist()
        rows, columns = bins(top, bottom, pooled_shape[0]), bins(left, right, pooled_shape[1])
        for i, j in np.ndindex(*pooled_shape):
            if (part := x[int(region[0]), :, rows[i], columns[j]]).size:
                pooled[:, i, j] = part.max((1, 2))
    return y
