"""Quantising and its reverse."""

from typing import Any

import ml_dtypes
import numpy as np

from ...graph.ir import Array
from .casts import cast, plain
from .table import computes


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


@computes("QuantizeLinear")
def quantize(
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
        return cast(np.asarray(steps + _along(x, zero, **how)), to=to, saturate=saturate)
    limits = ml_dtypes.iinfo(to)  # type: ignore[no-untyped-call]
    whole = np.clip(np.rint(steps) + _along(x, zero, **how), limits.min, limits.max)
    return cast(np.asarray(whole), to=to)


@computes("DequantizeLinear")
def dequantize(q: Array, scale: Array, zero: Array | None = None, **how: int) -> Any:
    return (q.astype(np.float32) - _along(q, zero, **how)) * _along(q, scale, **how)
