"""Activations while a call is planned: views of buffers, which have no memory yet.

A view remembers how it was made from its parent. So a tensor can be relocated after the fact, into
a part of a concatenation or the caller's array, and all its views follow.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from .constants import Constant
    from .steps import Step

Shape: TypeAlias = tuple[int, ...]
Layout: TypeAlias = tuple[Shape, int]  # strides and an offset, in elements
Move: TypeAlias = Literal["transpose", "reshape", "slice", "expand"]

ABSOLUTE, ARENA, FIRST_ARRAY = 0, 1, 2  # regions: constants, activations, then inputs and outputs


class Buffer:
    __slots__ = ("constant", "first", "last", "offset", "pinned", "region", "size", "takes_over")

    def __init__(self, size: int, region: int = ARENA, constant: "Constant | None" = None) -> None:
        self.size, self.region, self.constant = size, region, constant
        self.pinned = region != ARENA  # whether its layout is final
        self.first = self.last = -1  # the steps that use it
        self.offset = 0  # in its region, in bytes
        self.takes_over: Buffer | None = None  # the one that it overwrites in place


class Tensor:
    __slots__ = (
        *("buffer", "detail", "dtype", "move", "offset", "parent"),
        *("shape", "shared", "step", "strides", "views"),
    )

    def __init__(self, shape: Shape, dtype: np.dtype[Any], strides: Shape, buffer: Buffer) -> None:
        self.shape, self.dtype, self.buffer = shape, dtype, buffer
        self.strides, self.offset = strides, 0
        self.parent: Tensor | None = None
        self.move: Move | None = None
        self.detail: Any = None  # a transpose's axes, or a slice's range for each axis
        self.views: list[Tensor] = []
        self.step: Step | None = None  # the one that writes it
        self.shared = False  # whether more than one node reads it

    @classmethod
    def dense(cls, shape: Shape, dtype: np.dtype[Any], order: Shape | None = None) -> "Tensor":
        """A new one in the arena, with its axes in that order, from the outermost in."""
        buffer = Buffer(math.prod(shape) * dtype.itemsize)
        return cls(shape, dtype, dense_strides(shape, order), buffer)

    @property
    def order(self) -> Shape:
        return order_of(self.shape, self.strides)

    @property
    def is_dense(self) -> bool:
        """Whether it is row-major, with no gaps."""
        return same_strides(self.shape, self.strides, dense_strides(self.shape, None))

    def transpose(self, axes: Shape) -> "Tensor":
        if axes == tuple(range(len(axes))):
            return self
        return self._view(tuple([self.shape[axis] for axis in axes]), "transpose", axes)

    def reshape(self, shape: Shape) -> "Tensor | None":
        """None if no strides give it."""
        if shape == self.shape:
            return self
        if reshaped_strides(self.shape, self.strides, shape) is None:
            return None
        return self._view(shape, "reshape")

    def slice(self, ranges: Sequence[range]) -> "Tensor":
        shape = tuple(map(len, ranges))
        return self if shape == self.shape else self._view(shape, "slice", tuple(ranges))

    def along(self, axis: int, part: range) -> "Tensor":
        return self.slice([part if i == axis else range(n) for i, n in enumerate(self.shape)])

    def with_rank(self, rank: int) -> "Tensor":
        """With axes of size 1 in front."""
        missing = rank - len(self.shape)
        return self._view((1,) * missing + self.shape, "reshape") if missing > 0 else self

    def expand(self, shape: Shape) -> "Tensor":
        ranked = self.with_rank(len(shape))
        return ranked if ranked.shape == shape else ranked._view(shape, "expand")

    def compact(self) -> "Tensor":
        """With size 1 along the axes on which it only repeats itself."""
        if 0 not in self.strides:
            return self
        pairs = zip(self.shape, self.strides, strict=True)
        return self.slice([range(size if stride else min(size, 1)) for size, stride in pairs])

    def lineage(self) -> list["Tensor"]:
        """Itself, and its ancestors for as long as they have the very same elements."""
        line = [self]
        while (last := line[-1]).parent and last.move in ("transpose", "reshape"):
            line.append(last.parent)
        return line

    def undo(self, other: "Tensor") -> "Tensor | None":
        """Takes a tensor of its shape to its parent's shape, by the inverse of its move."""
        assert self.parent is not None
        if self.move == "transpose":
            return other.transpose(inverse(self.detail))
        return other.reshape(self.parent.shape)

    def relocate(self, target: "Tensor") -> bool:
        """Has its steps write it straight into `target`, if that is possible and as fast."""
        *views, root = self.lineage()
        if root.parent or root.buffer.pinned:
            return False
        for view in views:
            if (undone := view.undo(target)) is None:
                return False
            target = undone
        is_copy = root.step is not None and root.step.only_moves
        if not (is_copy and not root.shared and not any(view.shared for view in views)) and (
            innermost(root.shape, root.strides) != innermost(root.shape, target.strides)
        ):
            return False
        moved = [(root, (target.strides, target.offset))]
        for tensor, layout in moved:
            for view in tensor.views:
                if (follows := view._layout(tensor.shape, layout)) is None:
                    return False
                moved.append((view, follows))
        for tensor, layout in moved:
            tensor.buffer, (tensor.strides, tensor.offset) = target.buffer, layout
        root.parent, root.move = target, "reshape"
        target.views.append(root)
        return True

    def _view(self, shape: Shape, move: Move, detail: Any = None) -> "Tensor":
        view = Tensor(shape, self.dtype, (), self.buffer)
        view.parent, view.move, view.detail = self, move, detail
        layout = view._layout(self.shape, (self.strides, self.offset))
        assert layout is not None
        view.strides, view.offset = layout
        self.views.append(view)
        return view

    def _layout(self, parent_shape: Shape, parent_layout: Layout) -> Layout | None:
        strides, offset = parent_layout
        if self.move == "transpose":
            return tuple([strides[axis] for axis in self.detail]), offset
        if self.move == "reshape":
            found = reshaped_strides(parent_shape, strides, self.shape)
            return None if found is None else (found, offset)
        if self.move == "expand":
            sizes = zip(parent_shape, self.shape, strides, strict=True)
            return tuple([stride if old == new else 0 for old, new, stride in sizes]), offset
        parts = list(zip(self.detail, strides, strict=True))
        offset += sum([part.start * stride for part, stride in parts if part])
        return tuple([s * part.step if len(part) > 1 else s for part, s in parts]), offset


def inverse(axes: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def channels_last(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


@lru_cache(maxsize=4096)
def dense_strides(shape: Shape, order: Shape | None) -> Shape:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = stride
        stride *= shape[axis] or 1
    return tuple(strides)


def same_strides(shape: Shape, first: Shape, second: Shape) -> bool:
    return first == second or all(
        a == b or size == 1 for size, a, b in zip(shape, first, second, strict=True)
    )


@lru_cache(maxsize=4096)
def order_of(shape: Shape, strides: Shape) -> Shape:
    """The axes from the outermost in. One that only repeats stays after its logical neighbour."""
    moving = [axis for axis, stride in enumerate(strides) if stride]
    order = sorted(moving, key=lambda axis: (-strides[axis], shape[axis] == 1))
    for axis, stride in enumerate(strides):
        if not stride:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(order)


def innermost(shape: Shape, strides: Shape) -> int | None:
    """The axis along which elements are neighbours."""
    for axis, stride in enumerate(strides):
        if stride == 1 and shape[axis] > 1:
            return axis
    return None


def reshape_groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old and new axes that hold the same elements. Sizes of 1 are in none."""
    olds = [axis for axis, size in enumerate(old) if size != 1][::-1]
    news = [axis for axis, size in enumerate(new) if size != 1][::-1]
    groups = []
    while olds:
        merged, split = [olds.pop()], [news.pop()]
        have, want = old[merged[0]], new[split[0]]
        while have != want:
            if have < want:
                merged.append(olds.pop())
                have *= old[merged[-1]]
            else:
                split.append(news.pop())
                want *= new[split[-1]]
        groups.append((merged, split))
    return groups


@lru_cache(maxsize=4096)
def reshaped_strides(old: Shape, strides: Shape, new: Shape) -> Shape | None:
    if old == new:
        return strides
    if 0 in old:
        return dense_strides(new, None)
    result = [-1] * len(new)
    for merged, split in reshape_groups(old, new):
        for outer, inner in zip(merged, merged[1:], strict=False):  # noqa: RUF007
            if strides[outer] != strides[inner] * old[inner]:
                return None
        stride = strides[merged[-1]]
        for axis in reversed(split):
            result[axis] = stride
            stride *= new[axis]
    # An axis of size 1 goes just outside those that follow it.
    span = 1
    for axis in reversed(range(len(new))):
        if result[axis] < 0:
            result[axis] = span
        span = max(span, result[axis] * new[axis])
    return tuple(result)
