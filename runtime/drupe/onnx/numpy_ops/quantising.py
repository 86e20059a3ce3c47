"""The usual forms of quantising, which loading a file works out for its weights."""

from typing import Any

import numpy as np

from ...graph.ir import Array


def _along(x: Array, given: Array, axis: int) -> Array:
    if given.size == 1:
        return given.reshape(())
    return given.reshape(x.shape[axis], *[1] * (x.ndim - 1 - axis % x.ndim))


def _is_usual(scale: Array, integers: Array, others: dict[str, int]) -> bool:
    is_whole = not others.get("block_size") and not others.get("precision")
    return is_whole and scale.dtype == np.float32 and integers.dtype.kind in "iu"


def quantize(
    x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1, **others: int
) -> Any:
    zero = np.zeros((), np.uint8) if zero is None and not others.get("output_dtype") else zero
    if zero is None or not _is_usual(scale, zero, others):
        return NotImplemented
    steps = np.rint(x / _along(x, scale, axis)) + _along(x, zero, axis)
    return np.clip(steps, np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max)


def dequantize(
    q: Array, scale: Array, zero: Array | None = None, *, axis: int = 1, **others: int
) -> Any:
    if not _is_usual(scale, q, others):
        return NotImplemented
    centred = q.astype(np.float32) - (0 if zero is None else _along(q, zero, axis))
    return centred * _along(q, scale, axis)
