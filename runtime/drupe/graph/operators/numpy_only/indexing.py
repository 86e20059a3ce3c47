"""Operators that find or select elements."""

from typing import Any

import numpy as np

from ...ir import Array
from ..record import Trait, computes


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
