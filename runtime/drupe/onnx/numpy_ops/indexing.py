"""Operators that pick or place elements by index."""

from typing import Any

import numpy as np

from ...graph.ir import Array
from .table import computes

_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _elements(data: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.ndim != data.ndim:
        raise ValueError("data and indices must have the same rank")
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


def _scatter(data: Array, index: tuple[Array, ...], updates: Array, reduction: str) -> Any:
    result = data.copy()
    if reduction == "none":
        result[index] = updates
    elif reduction in _COMBINE:
        _COMBINE[reduction].at(result, index, updates)
    elif reduction == "mean":  # of the updates and of what was there
        sums = _scatter(data.astype(np.longdouble), index, updates, "add")
        mean = sums / _scatter(np.ones(data.shape), index, np.ones(updates.shape), "add")
        return mean if data.dtype.kind == "f" else np.floor(mean)
    else:
        raise ValueError(f"{reduction} is not a reduction")
    return result


@computes("GatherElements")
def gather_elements(data: Array, indices: Array, *, axis: int = 0) -> Any:
    return data[_elements(data, indices, axis)]


@computes("ScatterElements")
def scatter_elements(
    data: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Any:
    return _scatter(data, _elements(data, indices, axis), updates, reduction)


@computes("GatherND")
def gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Any:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return data[(*batches, *np.moveaxis(indices, -1, 0))]


@computes("ScatterND")
def scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Any:
    if not indices.shape[-1]:  # each update is of the whole tensor
        first = np.zeros((*indices.shape[:-1], 1), np.int64)
        return scatter_nd(data[None], first, updates, reduction=reduction)[0]
    return _scatter(data, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)


@computes("TopK")
def top_k(x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    """Of equals, the earlier comes first."""
    size = x.shape[axis]
    if not 0 <= k.item() <= size:
        raise ValueError(f"k is {k.item()}, but must be from 0 to {size}")
    if largest:
        order = size - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    indices = order.take(np.arange(k.item()), axis)
    return np.take_along_axis(x, indices, axis), indices


@computes("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Any:
    count, whole = int(depth.item()), indices.astype(np.int64)
    hits = np.where(whole < 0, whole + count, whole)[..., None] == np.arange(count)
    return np.moveaxis(values[hits.astype(np.intp)], -1, axis)


@computes("NonZero")
def non_zero(x: Array) -> Any:
    return np.argwhere(x.astype(bool)).T


@computes("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Any:
    return np.compress(condition, x, axis)


@computes("Unique")
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> Any:
    # NumPy finds the unique rows of numbers only, so each value stands as its rank.
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(ranks, True, True, True, axis)
    order = np.arange(len(first)) if sorted else first.argsort()
    return x.take(first[order], axis), first[order], order.argsort()[inverse.ravel()], counts[order]


@computes("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Any:
    by_time = np.moveaxis(x, (time_axis, batch_axis), (0, 1))
    if lengths.shape != by_time.shape[1:2] or np.any((lengths < 0) | (lengths > len(by_time))):
        raise ValueError(f"each sequence needs a length from 0 to {len(by_time)}")
    steps = np.arange(len(by_time))[:, None]
    sources = np.where(steps < lengths, lengths - 1 - steps, steps)
    return np.moveaxis(by_time[sources, np.arange(len(lengths))], (0, 1), (time_axis, batch_axis))


@computes("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    overlap: Array | None = None,
    least_score: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Any:
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    areas = (highs - lows).prod(-1)
    limit, allowed = (0 if each is None else each.item() for each in (most, overlap))
    chosen = []
    for image, kind in np.ndindex(scores.shape[:2]):
        low, high, area, score = lows[image], highs[image], areas[image], scores[image, kind]
        left = np.argsort(-score, kind="stable")
        if least_score is not None:
            left = left[score[left] > least_score.reshape(())]
        for _ in range(limit):
            if not left.size:
                break
            best, left = left[0], left[1:]
            chosen.append((image, kind, best))
            sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
            common = np.maximum(sides, 0).prod(-1)
            left = left[~(common / (area[best] + area[left] - common) > allowed)]
    return np.array(chosen, np.int64).reshape(-1, 3)
