"""Operators that move, repeat or drop whole blocks of elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph import indexing
from ...graph.ir import Array
from .table import computes


def zero_like(x: Array) -> Array:
    return np.array("", object) if x.dtype.kind in "OSU" else np.zeros((), x.dtype)


def _padded(x: Array, before: Any, after: Any, mode: str, value: Array | None) -> Array:
    """A negative amount cuts, and does so first."""
    sides = list(zip(before, x.shape, after, strict=True))
    if any(sum(side) < 0 for side in sides):
        raise ValueError("the pads cut more than there is")
    kept = x[tuple(slice(max(-a, 0), max(n + min(b, 0), 0)) for a, n, b in sides)]
    if mode != "constant":
        for axis, (a, _, b) in enumerate(sides):
            places = np.pad(np.arange(kept.shape[axis]), (max(a, 0), max(b, 0)), mode)  # type: ignore[call-overload]
            kept = kept.take(places, axis)
        return kept
    filling = zero_like(x) if value is None or not value.size else value.reshape(())
    y = np.full([sum(side) for side in sides], filling, filling.dtype)
    starts = np.maximum(before, 0)
    y[tuple(slice(a, a + n) for a, n in zip(starts, kept.shape, strict=True))] = kept
    return y


@computes("Pad")
def pad(
    x: Array, pads: Array, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Any:
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ValueError(f"{mode} is not a mode")
    return _padded(x, *indexing.padded(x.ndim, pads, axes), mode, value)


@computes("CenterCropPad")
def centre(x: Array, sizes: Array, *, axes: Sequence[int] = ()) -> Any:
    before, after = [0] * x.ndim, [0] * x.ndim
    for axis, size in zip(axes or range(x.ndim), sizes.tolist(), strict=True):
        change = size - x.shape[axis]
        before[axis] = int(change / 2)
        after[axis] = change - before[axis]
    return _padded(x, before, after, "constant", None)


@computes("Tile")
def tile(x: Array, repeats: Array) -> Any:
    if repeats.size != x.ndim:
        raise ValueError("it needs a count of repeats for each axis")
    return np.tile(x, indexing.integers(repeats))


@computes("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Any:
    (n, c, h, w), side = x.shape, blocksize
    c //= side * side
    if mode == "CRD":
        blocks = x.reshape(n, c, side, side, h, w).transpose(0, 1, 4, 2, 5, 3)
    else:
        blocks = x.reshape(n, side, side, c, h, w).transpose(0, 3, 4, 1, 5, 2)
    return blocks.reshape(n, c, h * side, w * side)


@computes("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Any:
    (n, c, h, w), side = x.shape, blocksize
    blocks = x.reshape(n, c, h // side, side, w // side, side)
    blocks = blocks.transpose((0, 1, 3, 5, 2, 4) if mode == "CRD" else (0, 3, 5, 1, 2, 4))
    return blocks.reshape(n, c * side * side, h // side, w // side)


@computes("Trilu")
def triangle(x: Array, k: Array | None = None, *, upper: int = 1) -> Any:
    rows, columns = np.arange(x.shape[-2])[:, None], np.arange(x.shape[-1])
    diagonal = 0 if k is None else k.item()
    kept = columns - rows >= diagonal if upper else columns - rows <= diagonal
    return np.where(kept, x, zero_like(x))


@computes("EyeLike")
def eye(x: Array, *, k: int = 0, dtype: int = 0) -> Any:
    rows, columns = x.shape
    return np.eye(rows, columns, k)


@computes("TensorScatter")
def update_cache(
    cache: Array, new: Array, starts: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Any:
    y = cache.copy()
    places = np.arange(new.shape[axis]) + (0 if starts is None else starts[:, None])
    if mode == "circular":
        places %= cache.shape[axis]
    np.moveaxis(y, axis, 1)[np.arange(len(y))[:, None], places] = np.moveaxis(new, axis, 1)
    return y
