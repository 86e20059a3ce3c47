"""What operators do to shapes and indices. The planner and the NumPy forms share it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from .ir import Array, Node
from .tensors import Shape

_NO_END = (2**31 - 1, 2**63 - 1)  # ONNX Runtime takes these as "to the end", in either direction


def integers(array: Array | None) -> list[int]:
    return [] if array is None else array.ravel().tolist()


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def broadcast(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape != result:
            longer, shorter = (result, shape) if len(result) >= len(shape) else (shape, result)
            sizes = list(longer)
            for axis, size in enumerate(shorter, len(longer) - len(shorter)):
                if sizes[axis] == 1:
                    sizes[axis] = size
                elif size not in (1, sizes[axis]):
                    raise ValueError(f"{result} and {shape} do not broadcast")
            result = tuple(sizes)
    return result


def reshaped(node: Node, shape: Shape, given: Array | None = None) -> Shape:
    """The result's shape, for Reshape, Flatten, Squeeze and Unsqueeze."""
    numbers = integers(given)
    if node.op == "Unsqueeze":
        sizes = list(shape)
        for axis in sorted(axis_of(axis, len(shape) + len(numbers)) for axis in numbers):
            sizes.insert(axis, 1)
    elif node.op == "Squeeze":
        axes = [axis_of(axis, len(shape)) for axis in numbers]
        sizes = [n for i, n in enumerate(shape) if (i not in axes if axes else n != 1)]
    elif node.op == "Flatten":
        axis = node.attributes.get("axis", 1)
        axis = axis if axis == len(shape) else axis_of(axis, len(shape))
        sizes = [math.prod(shape[:axis]), math.prod(shape[axis:])]
    else:
        keeps_zero = node.attributes.get("allowzero")
        sizes = [n if n or keeps_zero else shape[i] for i, n in enumerate(numbers)]
        if sizes.count(-1) == 1:
            sizes[sizes.index(-1)] = math.prod(shape) // (-math.prod(sizes) or 1)
    if math.prod(sizes) != math.prod(shape) or min(sizes, default=0) < 0:
        raise ValueError(f"{shape} does not have the elements of {tuple(sizes)}")
    return tuple(sizes)


def permutation(node: Node, rank: int) -> Shape:
    if node.attributes.get("matrices") and rank > 1:
        return (*range(rank - 2), rank - 1, rank - 2)
    given = node.attributes.get("perm")
    axes = tuple([axis_of(axis, rank) for axis in given] if given else range(rank)[::-1])
    if sorted(axes) != list(range(rank)):
        raise ValueError(f"perm {given} is no permutation of {rank} axes")
    return axes


def sliced(shape: Shape, *given: Array | None) -> list[range]:
    """The indices along each axis, from Slice's starts, ends, axes and steps."""
    starts, ends, axes, steps = map(integers, (*given, None, None)[:4])
    ranges = [range(size) for size in shape]
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        size = shape[axis_of(axis, len(shape))]
        if step < 0 and end in _NO_END:
            end = -size - 1
        ranges[axis] = range(size)[max(start, -size) : end : step]
    return ranges


def split(node: Node, shape: Shape, given: Array | None = None) -> tuple[int, list[range]]:
    """The axis, and each output's indices along it."""
    axis = axis_of(node.attributes.get("axis", 0), len(shape))
    size, count = shape[axis], len(node.outputs)
    most = -(-size // count)
    sizes = integers(given) or [max(min(most, size - i * most), 0) for i in range(count)]
    if sum(sizes) != size or min(sizes) < 0 or len(sizes) != count:
        raise ValueError(f"{sizes} are not {count} parts of {size}")
    return axis, [range(sum(sizes[:i]), sum(sizes[: i + 1])) for i in range(count)]


def padded(rank: int, pads: Array, axes: Array | None) -> tuple[Shape, Shape]:
    """Pad's amounts before and after, for every axis."""
    amounts, before, after = integers(pads), [0] * rank, [0] * rank
    half = len(amounts) // 2
    chosen = range(rank) if axes is None else integers(axes)
    for axis, first, last in zip(chosen, amounts[:half], amounts[half:], strict=True):
        before[axis], after[axis] = first, last
    return tuple(before), tuple(after)


def reduced_axes(node: Node, rank: int, given: Array | None = None) -> Shape:
    axes = sorted({axis_of(axis, rank) for axis in integers(given)})
    return tuple(axes if axes or node.attributes.get("noop_with_empty_axes") else range(rank))


class Window(NamedTuple):
    """A kernel's way over the spatial axes."""

    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape
    output: Shape


def _steps(attributes: dict[str, Any], count: int) -> tuple[Shape, Shape, Shape]:
    stride = tuple(attributes.get("strides") or (1,) * count)
    dilation = tuple(attributes.get("dilations") or (1,) * count)
    pads = tuple(attributes.get("pads") or (0,) * 2 * count)
    if (len(stride), len(dilation), len(pads)) != (count, count, 2 * count):
        raise ValueError(f"its strides, dilations or pads are not for {count} spatial axes")
    return stride, dilation, pads


def window(node: Node, pixels: Shape, kernel: Shape) -> Window:
    """Of a convolution or a pooling."""
    attributes = node.attributes
    mode, is_ceil = attributes.get("auto_pad", "NOTSET"), attributes.get("ceil_mode")
    return _window(pixels, kernel, _steps(attributes, len(pixels)), mode, is_ceil)


@lru_cache(maxsize=256)  # most layers have the window of another
def _window(pixels: Shape, kernel: Shape, steps: Any, mode: str, is_ceil: int | None) -> Window:
    (stride, dilation, pads), count = steps, len(pixels)
    before, after, output = [], [], []
    for axis, (size, taps) in enumerate(zip(pixels, kernel, strict=True)):
        step, reach = stride[axis], (taps - 1) * dilation[axis] + 1
        first, last = (pads[axis], pads[axis + count]) if mode == "NOTSET" else (0, 0)
        if mode.startswith("SAME"):
            total = max((-(-size // step) - 1) * step + reach - size, 0)
            first = (total + (mode == "SAME_LOWER")) // 2
            last = total - first
        room = first + size + last - reach
        places = (-(-room // step) if is_ceil else room // step) + 1
        if is_ceil and (places - 1) * step >= first + size:
            places -= 1
        if places < 1 and size:
            raise ValueError(f"a kernel of {tuple(kernel)} is larger than the padded {pixels}")
        before.append(first)
        after.append(last)
        output.append(max(places, 0))
    return Window(stride, dilation, tuple(before), tuple(after), tuple(output))


def transposed_window(node: Node, pixels: Shape, kernel: Sequence[int]) -> Window:
    """`before` and `after` are cut from the whole result. A negative `after` adds to it."""
    attributes, count = node.attributes, len(pixels)
    stride, dilation, pads = _steps(attributes, count)
    mode, wanted = attributes.get("auto_pad", "NOTSET"), attributes.get("output_shape")
    extra = attributes.get("output_padding") or (0,) * count
    before, after, output = [], [], []
    for axis, (size, taps) in enumerate(zip(pixels, kernel, strict=True)):
        whole = (size - 1) * stride[axis] + (taps - 1) * dilation[axis] + 1
        first, last = (pads[axis], pads[axis + count]) if mode == "NOTSET" else (0, 0)
        if wanted or mode.startswith("SAME"):
            total = whole + extra[axis] - (wanted[axis - count] if wanted else size * stride[axis])
            first = max(total + (mode != "SAME_UPPER"), 0) // 2
            last = total - first
        before.append(first)
        after.append(last - extra[axis])
        output.append(whole + extra[axis] - first - last)
    if min(output) < 0:
        raise ValueError(f"its pads leave a result of {tuple(output)}")
    return Window(stride, dilation, tuple(before), tuple(after), tuple(output))
