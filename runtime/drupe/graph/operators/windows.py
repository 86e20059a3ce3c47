"""Slides a window for the NumPy forms, which take one tap at a time over the whole tensor."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import Array


class Axis(NamedTuple):
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def padded(self, total: int, auto_pad: str) -> "Axis":
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)


def axes_of(
    kernel: Sequence[int], strides: Any = (), dilations: Any = (), pads: Any = ()
) -> list[Axis]:
    n = len(kernel)
    pads = pads or (0,) * 2 * n
    columns = kernel, strides or (1,) * n, dilations or (1,) * n, pads[:n], pads[n:]
    axes = [Axis(*row) for row in zip(*columns, strict=True)]
    if any(min(axis[:3]) < 1 or min(axis[3:]) < 0 for axis in axes):
        raise ValueError("kernel, strides and dilations must be positive, and pads not negative")
    return axes


def taps(axes: Sequence[Axis], counts: Sequence[int]) -> Iterator[tuple[Any, Any]]:
    """Each tap, with the index of what it meets in a padded tensor."""
    for tap in np.ndindex(*(axis.kernel for axis in axes)):
        index = (
            slice(k * axis.dilation, k * axis.dilation + count * axis.stride, axis.stride)
            for k, axis, count in zip(tap, axes, counts, strict=True)
        )
        yield tap, (..., *index)


def pooled(
    x: Array,
    padding: Any,
    beyond: Any,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    **window: Any,
) -> Iterator[Array]:
    """What each tap meets. With ceil_mode, or if it is the only one, a window may overhang."""
    axes, counts = axes_of(kernel_shape, **window), []
    for n, (axis, size) in enumerate(zip(axes, x.shape[2:], strict=True)):
        if auto_pad.startswith("SAME"):
            total = (size - 1) // axis.stride * axis.stride + axis.span - size
            axes[n] = axis = axis.padded(max(total, 0), auto_pad)
        room = size + axis.before + axis.after - axis.span
        count = (room + (axis.stride - 1) * bool(ceil_mode or room < 0)) // axis.stride + 1
        if ceil_mode and (count - 1) * axis.stride >= size + axis.before:
            count -= 1
        if count < 0 or max(axis.before, axis.after) >= axis.span:
            raise ValueError("the window does not fit the input and its padding")
        counts.append(count)
    x = np.pad(x, [(0, 0)] * 2 + [axis[3:] for axis in axes], constant_values=padding)
    overhangs = [
        (0, max((count - 1) * axis.stride + axis.span - size, 0))
        for axis, count, size in zip(axes, counts, x.shape[2:], strict=True)
    ]
    if np.any(overhangs):
        x = np.pad(x, [(0, 0)] * 2 + overhangs, constant_values=beyond)
    return (x[index] for _, index in taps(axes, counts))
