"""Operators that move or make whole blocks of elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir import Array
from ..pads import padded
from ..record import computes


@computes("CenterCropPad")
def centre(x: Array, sizes: Array, *, axes: Sequence[int] = ()) -> Any:
    before, after = [0] * x.ndim, [0] * x.ndim
    for axis, size in zip(axes or range(x.ndim), sizes.tolist(), strict=True):
        change = size - x.shape[axis]
        before[axis] = int(change / 2)
        after[axis] = change - before[axis]
    return padded(x, before, after, "constant", None)


@computes("EyeLike")
def eye(x: Array, *, k: int = 0, dtype: int = 0) -> Any:
    rows, columns = x.shape
    return np.eye(rows, columns, k)


@computes("TensorScatter")
def update_cache(
    cache: Array, new: Array, starts: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Any:
    y = cache.copy()
    places: Array = np.arange(new.shape[axis]) + (0 if starts is None else starts[:, None])
    if mode == "circular":
        places %= cache.shape[axis]
    np.moveaxis(y, axis, 1)[np.arange(len(y))[:, None], places] = np.moveaxis(new, axis, 1)
    return y
