"""What operators do to shapes and indices. Lowerings and NumPy forms share it: sizes may vary."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..program.constants import Known
from ..program.dims import MOST_SIZE, Size, greatest, least, same
from ..program.layouts import Axes, Shape
from ..program.tensors import Span
from .ir import Array

Attributes: TypeAlias = Mapping[str, Any]
Numbers: TypeAlias = Array | Known | None

_NO_END = (2**31 - 1, 2**63 - 1)  # ONNX Runtime takes these as "to the end", in either direction


def integers(given: Numbers) -> list[Any]:
    if isinstance(given, np.ndarray):
        return given.ravel().tolist()
    return [] if given is None else list(given.numbers)


def axis_of(axis: Size, rank: int) -> int:
    if not -rank <= (axis := int(axis)) < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def unsqueezed(shape: Shape, axes: Numbers) -> Shape:
    sizes, numbers = list(shape), integers(axes)
    for axis in sorted(axis_of(axis, len(shape) + len(numbers)) for axis in numbers):
        sizes.insert(axis, 1)
    return tuple(sizes)


def squeezed(shape: Shape, given: Numbers = None) -> Shape:
    axes = [axis_of(axis, len(shape)) for axis in integers(given)]
    if any(shape[axis] != 1 for axis in axes):
        raise ValueError(f"{shape} does not have size 1 along the axes {axes}")
    return tuple([n for i, n in enumerate(shape) if (i not in axes if axes else n != 1)])


def flattened(shape: Shape, axis: int) -> Shape:
    axis = axis if axis == len(shape) else axis_of(axis, len(shape))
    return math.prod(shape[:axis]), math.prod(shape[axis:])


def reshaped(shape: Shape, given: Numbers, keeps_zero: bool) -> Shape:
    sizes = integers(given)
    for axis, size in enumerate(sizes):
        is_own = axis < len(shape) and same(size, shape[axis])
        if not (keeps_zero or is_own) and size == 0:
            if axis >= len(shape):
                raise ValueError(f"a size of 0 copies the input's, and that has no axis {axis}")
            sizes[axis] = shape[axis]
    count, open_axes = math.prod(shape), [axis for axis, size in enumerate(sizes) if size < 0]
    if len(open_axes) == 1 and sizes[open_axes[0]] == -1:
        sizes[open_axes.pop()] = count // (-math.prod(sizes) or 1)
    if open_axes or math.prod(sizes) != count:
        raise ValueError(f"{shape} does not have the elements of {tuple(sizes)}")
    return tuple(sizes)


def permutation(attributes: Attributes, rank: int) -> Axes:
    if attributes.get("matrices") and rank > 1:
        return (*range(rank - 2), rank - 1, rank - 2)
    given = attributes.get("perm")
    axes = tuple([axis_of(axis, rank) for axis in given] if given else range(rank)[::-1])
    if sorted(axes) != list(range(rank)):
        raise ValueError(f"perm {given} is no permutation of {rank} axes")
    return axes


def sliced(shape: Shape, *given: Numbers) -> list[Span]:
    """The indices along each axis, from Slice's starts, ends, axes and steps."""
    starts, ends, axes, steps = map(integers, (*given, None, None)[:4])
    spans = [Span(0, size) for size in shape]
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        axis = axis_of(axis, len(shape))
        spans[axis] = _span(shape[axis], start, end, int(step))
    return spans


def _span(size: Size, start: Size, end: Size, step: int) -> Span:
    def place(index: Size, first: int, last: Size) -> Size:
        if type(index) is int and abs(index) > MOST_SIZE:
            return first if index < 0 else last
        return max(index + size, first) if index < 0 else min(index, last)

    if not step:
        raise ValueError("a step is 0")
    if step > 0:
        start, end = place(start, 0, size), place(end, 0, size)
    else:
        start = min(place(start, 0, size - 1), size - 1)
        end = -1 if end in _NO_END else place(end, -1, size - 1)
    reach = end - start if step > 0 else start - end
    return Span(start, (reach + abs(step) - 1) // abs(step), step) if reach >= 0 else Span(0, 0)


def split(shape: Shape, axis: int, count: int, given: Numbers = None) -> tuple[int, list[Span]]:
    """The axis, and each output's indices along it."""
    size = shape[axis := axis_of(axis, len(shape))]
    most = (size + count - 1) // count
    sizes = integers(given) or [max(min(most, size - i * most), 0) for i in range(count)]
    if sum(sizes) != size or any(each < 0 for each in sizes) or len(sizes) != count:
        raise ValueError(f"{sizes} are not {count} parts of {size}")
    return axis, [Span(sum(sizes[:i]), sizes[i]) for i in range(count)]


def padded(rank: int, pads: Numbers, axes: Numbers) -> tuple[Shape, Shape]:
    """Pad's amounts before and after, for every axis."""
    amounts, before, after = integers(pads), [0] * rank, [0] * rank
    half = len(amounts) // 2
    chosen = range(rank) if axes is None else integers(axes)
    for axis, first, last in zip(chosen, amounts[:half], amounts[half:], strict=True):
        before[axis], after[axis] = first, last
    return tuple(before), tuple(after)


def reduced_axes(attributes: Attributes, rank: int, given: Numbers = None) -> Axes:
    axes = sorted({axis_of(axis, rank) for axis in integers(given)})
    return tuple(axes if axes or attributes.get("noop_with_empty_axes") else range(rank))


class Window(NamedTuple):
    """A kernel's way over the spatial axes."""

    stride: Axes
    dilation: Axes
    before: Shape
    after: Shape
    output: Shape


def _steps(attributes: Attributes, count: int) -> tuple[Axes, Axes, Axes]:
    stride = tuple(attributes.get("strides") or (1,) * count)
    dilation = tuple(attributes.get("dilations") or (1,) * count)
    pads = tuple(attributes.get("pads") or (0,) * 2 * count)
    if (len(stride), len(dilation), len(pads)) != (count, count, 2 * count):
        raise ValueError(f"its strides, dilations or pads are not for {count} spatial axes")
    return stride, dilation, pads


def window(attributes: Attributes, pixels: Shape, kernel: Shape, is_pool: bool = False) -> Window:
    """Of a convolution or a pooling.

    A pool's kernel may be longer than the padded axis, as in ONNX Runtime: by less than a stride it
    has one place, and by less than two it has none.
    """
    count, mode = len(pixels), attributes.get("auto_pad", "NOTSET")
    stride, dilation, pads = _steps(attributes, count)
    before, after, output = [], [], []
    for axis, (size, taps) in enumerate(zip(pixels, kernel, strict=True)):
        step, reach = stride[axis], (taps - 1) * dilation[axis] + 1
        first: Size = pads[axis] if mode == "NOTSET" else 0
        last: Size = pads[axis + count] if mode == "NOTSET" else 0
        if mode.startswith("SAME"):
            places = (size + step - 1) // step
            total = greatest((places - 1) * step + reach - size, 0)
            first = (total + (mode == "SAME_LOWER")) // 2
            last = total - first
        else:
            is_ceil = bool(attributes.get("ceil_mode"))
            room = first + size + last - reach
            rounds_up = is_ceil or (is_pool and room < 0 and size > 0)
            places = (room + rounds_up * (step - 1)) // step + 1
            if is_ceil and reach - last < step:  # a window that starts past the end is dropped
                places = greatest(places - 1, least(places, (first + size + step - 1) // step))
        if places < (0 if is_pool else 1) and size:
            raise ValueError(f"a kernel of {tuple(kernel)} is larger than the padded {pixels}")
        before.append(first)
        after.append(last)
        output.append(max(places, 0))
    return Window(stride, dilation, tuple(before), tuple(after), tuple(output))


def transposed_window(attributes: Attributes, pixels: Shape, kernel: Sequence[Size]) -> Window:
    """`before` and `after` are cut from the whole result. A negative `after` adds to it."""
    count = len(pixels)
    stride, dilation, pads = _steps(attributes, count)
    mode, wanted = attributes.get("auto_pad", "NOTSET"), attributes.get("output_shape")
    extra = attributes.get("output_padding") or (0,) * count
    before, after, output = [], [], []
    for axis, (size, taps) in enumerate(zip(pixels, kernel, strict=True)):
        whole = (size - 1) * stride[axis] + (taps - 1) * dilation[axis] + 1
        first: Size = pads[axis] if mode == "NOTSET" else 0
        last: Size = pads[axis + count] if mode == "NOTSET" else 0
        if wanted or mode.startswith("SAME"):
            total = whole + extra[axis] - (wanted[axis - count] if wanted else size * stride[axis])
            first = max(total + (mode != "SAME_UPPER"), 0) // 2
            last = total - first
        before.append(first)
        after.append(last - extra[axis])
        output.append(whole + extra[axis] - first - last)
    if any(size < 0 for size in output):
        raise ValueError(f"its pads leave a result of {tuple(output)}")
    return Window(stride, dilation, tuple(before), tuple(after), tuple(output))
