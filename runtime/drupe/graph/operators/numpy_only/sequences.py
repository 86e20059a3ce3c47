"""Sequences, which are lists of arrays, and optionals, of which an empty one is None."""

from typing import Any

import numpy as np

from ...ir import Array
from ..record import add_forms, computes

add_forms(
    Optional=lambda x=None, type=None: x,
    OptionalHasElement=lambda x=None: x is not None,
    SequenceAt=lambda items, position: items[position.item()],
    SequenceConstruct=lambda *items: list(items),
    SequenceEmpty=lambda dtype=0: [],
    SequenceLength=len,
)


@computes("OptionalGetElement")
def optional_element(x: Any) -> Any:
    if x is None:
        raise ValueError("it is empty")
    return x


@computes("SequenceInsert")
def insert(items: list[Array], item: Array, position: Array | None = None) -> Any:
    place = len(items) if position is None else position.item()
    if abs(place) > len(items):
        raise ValueError(f"position {place} is out of range for {len(items)} tensors")
    return [*items[:place], item, *items[place:]]


@computes("SequenceErase")
def erase(items: list[Array], position: Array | None = None) -> Any:
    rest = list(items)
    del rest[-1 if position is None else position.item()]
    return rest


@computes("ConcatFromSequence")
def concatenate(items: list[Array], *, axis: int, new_axis: int = 0) -> Any:
    return np.stack(items, axis) if new_axis else np.concatenate(items, axis)


@computes("SplitToSequence")
def split(x: Array, sizes: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    size = x.shape[axis]
    if sizes is not None and sizes.ndim:
        if sizes.sum() != size or (sizes < 0).any():
            raise ValueError(f"{sizes.tolist()} are not parts of {size}")
        return np.split(x, sizes.cumsum()[:-1], axis)
    step = 1 if sizes is None else sizes.item()
    if step < 1:
        raise ValueError(f"it cannot split into parts of {step}")
    parts = np.split(x, range(step, size, step), axis) if size else []
    # The specification ignores keepdims if there is a split, but PyTorch's unbind exports to both.
    return parts if keepdims or step > 1 else [part.squeeze(axis) for part in parts]
