"""Operators that find or select elements."""

from typing import Any

import numpy as np

from ...ir import Array
from ..record import Trait, computes


@computes("TopK", Trait.DECIDES)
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


@computes("OneHot", Trait.DECIDES)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Any:
    count, whole = int(depth.item()), indices.astype(np.int64)
    hits = np.where(whole < 0, whole + count, whole)[..., None] == np.arange(count)
    return np.moveaxis(values[hits.astype(np.intp)], -1, axis)


@computes("Unique", Trait.DECIDES)
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> Any:
    # NumPy finds the unique rows of numbers only, so each value stands as its rank.
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(ranks, True, True, True, axis)
    order = np.arange(len(first)) if sorted else first.argsort()
    return x.take(first[order], axis), first[order], order.argsort()[inverse.ravel()], counts[order]


@computes("NonMaxSuppression", Trait.DECIDES)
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
