"""Strides, orders of axes, and which reshapes strides can express.

An *order* lists a tensor's axes from the outermost in. Nothing here adds a guard unless asked.
"""

from collections.abc import Sequence
from typing import TypeAlias

from .dims import Size, bounds, same, typical

MOST_AXES = 12

Shape: TypeAlias = tuple[Size, ...]
Axes: TypeAlias = tuple[int, ...]
# Runs of a reshape's old and new axes that hold the same elements. Sizes of 1 are in none.
Groups: TypeAlias = list[tuple[list[int], list[int]]]


def inverse(axes: Sequence[int]) -> Axes:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def row_major(rank: int) -> Axes:
    return tuple(range(rank))


def channels_last(rank: int) -> Axes:
    return (0, *range(2, rank), 1)


def dense_strides(shape: Shape, order: Axes) -> Shape:
    strides: list[Size] = [0] * len(shape)
    stride: Size = 1
    for axis in reversed(order):
        strides[axis] = stride
        if type(size := shape[axis]) is not int or size > 1:
            stride = stride * size
    return tuple(strides)


def has_elements(shape: Shape) -> bool:
    """Whether it is proved not to be empty."""
    for size in shape:  # noqa: SIM110
        if (size if type(size) is int else bounds(size)[0]) < 1:
            return False
    return True


def same_strides(shape: Shape, first: Shape, second: Shape) -> bool:
    triples = zip(shape, first, second, strict=True)
    return all([a is b or same(a, b) or same(n, 1) for n, a, b in triples])


def innermost(shape: Shape, strides: Shape) -> int | None:
    """The axis along which elements are neighbours."""
    for axis, stride in enumerate(strides):
        if same(stride, 1) and not same(shape[axis], 1):
            return axis
    return None


def with_ones(order: Sequence[int], rank: int) -> Axes:
    """Completes an order with the axes of size 1: each goes just outside those that follow it."""
    whole = list(order)
    for axis in reversed(range(rank)):
        if axis not in whole:
            whole.insert(next((n for n, other in enumerate(whole) if other > axis), rank), axis)
    return tuple(whole)


def reshape_groups(old: Shape, new: Shape, guarded: bool = False) -> Groups:
    """The shapes must have as many elements. If `guarded`, sizes are compared by their examples."""

    def equal(a: Size, b: Size) -> bool:
        return a == b if guarded else same(a, b)

    olds, news = (
        [axis for axis, size in enumerate(shape) if not equal(size, 1)][::-1]
        for shape in (old, new)
    )
    groups = []
    while olds and news:
        merged, split = [olds.pop()], [news.pop()]
        have, want = old[merged[0]], new[split[0]]
        while (olds or news) and not equal(have, want):
            if not (olds and news):
                takes_old = bool(olds)
            elif guarded:
                takes_old = have < want
            else:
                takes_old = (typical(have), typical(old[olds[-1]]) > 1) < (typical(want), True)
            if takes_old:
                merged.append(olds.pop())
                have = have * old[merged[-1]]
            else:
                split.append(news.pop())
                want = want * new[split[-1]]
        groups.append((merged, split))
    return groups  # what is left over can only be of size 1


def broken_group(old: Shape, strides: Shape, groups: Groups) -> list[int] | None:
    """Old axes that would have to become one, but do not lie end to end."""
    for merged, _ in groups:
        for outer, inner in zip(merged, merged[1:], strict=False):  # noqa: RUF007
            if not same(strides[outer], strides[inner] * old[inner]):
                return merged
    return None


def reshaped_layout(strides: Shape, order: Axes, new: Shape, groups: Groups) -> tuple[Shape, Axes]:
    """The strides and the order, if no group is broken."""
    result: list[Size] = [1] * len(new)
    for merged, split in groups:
        stride = strides[merged[-1]]
        for axis in reversed(split):
            result[axis] = stride
            stride = stride * new[axis]
    by_place = sorted(groups, key=lambda group: order.index(group[0][-1]))
    placed = [axis for _, split in by_place for axis in split]
    whole = with_ones(placed, len(new))
    span: Size = 1
    for axis in reversed(whole) if len(placed) < len(new) else ():
        if axis in placed:
            span = result[axis] * new[axis]
        else:
            result[axis] = span
    return tuple(result), whole
