"""Tensors while a program is built: views of buffers, which have no memory yet.

A view remembers how it was made from its parent. So a fusion can make it again from another tensor,
such as a part of a concatenation, or can take an operand back to the parent's axes.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from .constants import Constant, Sizes
from .dims import Size, all_same, at_least, same
from .dtypes import DType
from .layouts import (
    Axes,
    Groups,
    Shape,
    broken_group,
    dense_strides,
    has_elements,
    inverse,
    reshape_groups,
    reshaped_layout,
    row_major,
    same_strides,
)

# Where a buffer lies. format.h describes each under the record of its name.
Home: TypeAlias = Literal[
    "arena", "block", "result", "slot", "grown", "stored", "registers", "stream"
]


class Buffer:
    """`source` is a slot's or a stream's number, a constant and its order, or Sizes."""

    __slots__ = ("age", "copy_of", "home", "is_shared", "size", "source", "whole")

    def __init__(self, home: Home, size: Size = 0, source: Any = None) -> None:
        self.home, self.size, self.source = home, size, source
        self.age = -1  # the index of the step that gave it its layout; a Map inherits it
        self.copy_of: Tensor | None = None  # the source, if it is a copy that a reshape needed
        self.is_shared = False  # by nodes that serve different outputs: see graph/parts.py
        self.whole: Tensor | None = None  # all of it as the host sees it, if the host holds it


class Span(NamedTuple):
    """Some indices along an axis."""

    start: Size
    length: Size
    step: int = 1


class Tensor:
    """Strides and the offset count elements. It never changes."""

    __slots__ = (
        "buffer",
        "detail",
        "dtype",
        "move",
        "offset",
        "order",
        "parent",
        "shape",
        "strides",
    )

    def __init__(
        self,
        shape: Shape,
        dtype: DType,
        strides: Shape,
        order: Axes,
        buffer: Buffer,
        offset: Size = 0,
    ) -> None:
        self.shape, self.dtype, self.buffer = shape, dtype, buffer
        self.strides, self.order, self.offset = strides, order, offset
        self.parent: Tensor | None = None
        self.move: Literal["transpose", "reshape", "slice", "expand"] | None = None
        self.detail: Any = None  # a transpose's axes, a reshape's groups or a slice's spans

    @classmethod
    def dense(
        cls, shape: Shape, dtype: DType, order: Axes | None = None, buffer: Buffer | None = None
    ) -> "Tensor":
        """Row-major unless an order is given, and new in the arena unless a buffer is."""
        order = order or row_major(len(shape))
        buffer = buffer or Buffer("arena", math.prod(shape, start=dtype.itemsize))
        return cls(shape, dtype, dense_strides(shape, order), order, buffer)

    def like(self, dtype: DType | None = None) -> "Tensor":
        """A new dense tensor with this shape and order of axes."""
        return Tensor.dense(self.shape, self.dtype if dtype is None else dtype, self.order)

    def is_dense(self, order: Axes | None = None) -> bool:
        """Whether it has no gaps, with its axes in that order or else row-major."""
        wanted = dense_strides(self.shape, order or row_major(len(self.shape)))
        return same_strides(self.shape, self.strides, wanted)

    def repeats(self, axis: int) -> bool:
        return same(self.strides[axis], 0) and not same(self.shape[axis], 1)

    # Views.

    def transpose(self, axes: Axes) -> "Tensor":
        if axes == row_major(len(axes)):
            return self
        shape, strides = (tuple([of[axis] for axis in axes]) for of in (self.shape, self.strides))
        order = tuple([axes.index(axis) for axis in self.order])
        return self._view(shape, strides, order, "transpose", axes)

    def reshape(self, shape: Shape, groups: Groups | None = None) -> "Tensor | None":
        """A view of that shape, which has as many elements, or None if it may need a copy."""
        if all_same(shape, self.shape):
            return self
        if not has_elements(both := shape + self.shape) and any(same(size, 0) for size in both):
            order = row_major(len(shape))
            return self._view(shape, dense_strides(shape, order), order, "reshape", [])
        groups = reshape_groups(self.shape, shape) if groups is None else groups
        if broken_group(self.shape, self.strides, groups):
            return None
        strides, order = reshaped_layout(self.strides, self.order, shape, groups)
        return self._view(shape, strides, order, "reshape", groups)

    def slice(self, spans: Sequence[Span]) -> "Tensor":
        shape = tuple([span.length for span in spans])
        if all_same(shape, self.shape):
            return self
        pairs = list(zip(spans, self.strides, strict=True))
        strides = tuple([stride * span.step for span, stride in pairs])
        view = self._view(shape, strides, self.order, "slice", tuple(spans))
        view.offset += sum([span.start * stride for span, stride in pairs])
        return view

    def along(self, axis: int, span: Span) -> "Tensor":
        return self.slice([span if i == axis else Span(0, n) for i, n in enumerate(self.shape)])

    def with_rank(self, rank: int) -> "Tensor":
        """A view with axes of size 1 added in front, up to that rank."""
        view = self.reshape((1,) * (rank - len(self.shape)) + self.shape)
        assert view is not None
        return view

    def expand(self, shape: Shape) -> "Tensor":
        """A broadcast view. Each size must be proved to be 1, or to be that of `shape`."""
        x = self.with_rank(len(shape))
        if all_same(x.shape, shape):
            return x
        sizes = zip(x.shape, shape, x.strides, strict=True)
        strides = tuple([0 if same(old, 1) and not same(new, 1) else s for old, new, s in sizes])
        return x._view(shape, strides, x.order, "expand", None)

    def compact(self) -> "Tensor":
        """Undoes broadcasting: a view with size 1 along the axes whose stride is 0."""
        return self.slice([Span(0, 1 if self.repeats(i) else n) for i, n in enumerate(self.shape)])

    def _view(self, shape: Shape, strides: Shape, order: Axes, move: Any, detail: Any) -> "Tensor":
        view = Tensor(shape, self.dtype, strides, order, self.buffer, self.offset)
        view.parent, view.move, view.detail = self, move, detail
        return view

    # The chain of views that led to this one.

    def lineage(self) -> list["Tensor"]:
        """This view, and its ancestors back through transposes and reshapes."""
        line = [self]
        while (last := line[-1]).parent and last.move in ("transpose", "reshape"):
            line.append(last.parent)
        return line

    def redo(self, other: "Tensor") -> "Tensor | None":
        """Applies the move that made this view to another tensor of its parent's shape."""
        if self.move == "reshape":
            return other.reshape(self.shape, self.detail)
        if self.move == "expand":
            return other.expand(self.shape)
        return (
            other.transpose(self.detail) if self.move == "transpose" else other.slice(self.detail)
        )

    def undo(self, other: "Tensor") -> "Tensor | None":
        """Applies the inverse of this view's transpose or reshape to a tensor of its shape."""
        assert self.parent is not None
        if self.move == "transpose":
            return other.transpose(inverse(self.detail))
        return other.reshape(self.parent.shape, [(new, old) for old, new in self.detail])


class Packed(NamedTuple):
    """Weights in whichever layout their primitive wants."""

    constant: Constant
    shape: tuple[int, ...]

    @property
    def dtype(self) -> DType:
        return self.constant.dtype


Operand: TypeAlias = Tensor | Constant | Sizes


def seen_as(tensor: Tensor, view: Tensor, other: Tensor) -> Tensor | None:
    """Transposes and reshapes `tensor` in the way that leads from `view` to `other`.

    `tensor` has `view`'s shape, and `view` and `other` are views of the same tensor.
    """
    line, others = view.lineage(), other.lineage()
    while line and others and line[-1] is others[-1]:
        line.pop(), others.pop()
    result: Tensor | None = tensor
    for each in line:
        result = result and each.undo(result)
    for each in reversed(others):
        result = result and each.redo(result)
    return result


def lacks_elements(source: Shape, *results: Shape) -> bool:
    """Whether the source has a size of 0 that the results do not share. A shared one needs no
    guard, since the executor skips a step whose results are empty."""
    for size in source:
        if at_least(size, 1) or all(any(same(size, n) for n in shape) for shape in results):
            continue
        if size == 0:
            return True
    return False


def broadcast(*shapes: Shape) -> Shape:
    """The broadcast shape. It adds guards until each size is proved to be 1 or the result's."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape is result:
            continue
        longer, shorter = (result, shape) if len(result) >= len(shape) else (shape, result)
        sizes = list(longer)
        for axis, size in enumerate(shorter, len(longer) - len(shorter)):
            have = sizes[axis]
            if size is have:
                continue
            if same(have, 1):
                sizes[axis] = size
            elif same(size, 1) or same(size, have) or size == have or size == 1:
                pass
            elif have == 1:
                sizes[axis] = size
            else:
                raise ValueError(f"{result} and {shape} do not broadcast")
        result = tuple(sizes)
    return result
