"""Operators that slide a window, computed one tap at a time over the whole tensor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir import Array
from ..pools import over_pixels
from ..record import add_forms, computes
from ..windows import axes_of, pooled, taps


@computes("LpPool")
def norm_pool(x: Array, *, p: int = 2, **window: Any) -> Any:
    return sum(pooled(abs(x) ** p, 0, 0, **window)) ** (1 / p)


add_forms(GlobalLpPool=lambda x, p=2: over_pixels(np.sum, abs(x) ** p) ** (1 / p))


@computes("MaxUnpool")
def unpool(
    x: Array, places: Array, shape: Any = None, *, kernel_shape: Sequence[int], **window: Any
) -> Any:
    axes = zip(axes_of(kernel_shape, **window), x.shape[2:], strict=True)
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
    axes = axes_of(block.tolist(), **window)
    whole = [axis.before + size + axis.after for axis, size in zip(axes, image, strict=True)]
    counts = [(size - axis.span) // axis.stride + 1 for axis, size in zip(axes, whole, strict=True)]
    blocks = x.reshape(len(x), x.shape[1] // math.prod(block), *block, *counts)
    y = np.zeros((*blocks.shape[:2], *whole), x.dtype)
    for tap, index in taps(axes, counts):
        y[index] += blocks[:, :, *tap]
    kept: Any = (..., *(slice(a.before, n - a.after) for a, n in zip(axes, whole, strict=True)))
    return y[kept]


@computes("MaxRoiPool")
def max_roi_pool(
    x: Array, regions: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Any:
    def bins(first: int, last: int, count: int) -> list[slice]:
        size = max(last - first + 1, 1)
        edges = ((n * size // count, -(-(n + 1) * size // count)) for n in range(count))
        return [slice(max(first + low, 0), max(first + high, 0)) for low, high in edges]

    y = np.zeros((len(regions), x.shape[1], *pooled_shape), x.dtype)
    for result, region in zip(y, regions, strict=True):
        corners = region[1:] * spatial_scale
        left, top, right, bottom = (corners + np.copysign(0.5, corners)).astype(int).tolist()
        rows, columns = bins(top, bottom, pooled_shape[0]), bins(left, right, pooled_shape[1])
        for i, j in np.ndindex(*pooled_shape):
            if (part := x[int(region[0]), :, rows[i], columns[j]]).size:
                result[:, i, j] = part.max((1, 2))
    return y
