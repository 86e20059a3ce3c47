"""Max pooling as maxima of strided views, an axis at a time.

PyTorch's own also finds where each maximum was, and takes twice as long over a small window.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.fx import Node

from ._capture import Seen, arguments, aten, seen

_MOST_TAPS = 3


@dataclass(eq=False)
class MaxAlong:
    """The target of a node. The tap that is `padding` from the window's start never leaves src."""

    axis: int
    taps: int
    stride: int
    padding: int

    def __call__(self, src: Tensor) -> Tensor:
        raise NotImplementedError("a program runs it")

    def bind(self, src: Tensor, dst: Tensor) -> list[Callable[[], object]]:
        src, dst = src.movedim(self.axis, 0), dst.movedim(self.axis, 0)
        windows = []  # for each tap, the outputs that it reaches and what it gives them
        for shift in range(-self.padding, self.taps - self.padding):
            first = max(0, -(shift // self.stride))
            taken = src[first * self.stride + shift :: self.stride][: max(0, len(dst) - first)]
            windows.append((dst[first : first + len(taken)], taken))
        (_, whole), (part, taken), *others = sorted(windows, key=lambda pair: -len(pair[1]))
        if len(part) == len(dst):
            start = partial(torch.maximum, whole, taken, out=dst)
        else:
            start, others = partial(dst.copy_, whole), [(part, taken), *others]
        return [start, *(partial(torch.maximum, part, taken, out=part) for part, taken in others)]


def split_pooling(node: Node) -> None:
    """Replaces a 2D max pooling whose indices are not used."""
    if node.target is not aten.max_pool2d_with_indices.default or len(node.users) != 1:
        return
    given, (result,) = arguments(node), node.users
    if result.args[1] != 0 or not isinstance(source := given["self"], Node):
        return
    was, wanted = seen(source), seen(result)
    if len(was.shape) != 4 or was.dtype is not torch.float32 or 0 in was.shape:
        return
    options = given["kernel_size"], given["stride"] or given["kernel_size"], given["padding"]
    passes = [MaxAlong(2, *(x[0] for x in options)), MaxAlong(3, *(x[-1] for x in options))]
    for along in passes:
        stays_inside = (wanted.shape[along.axis] - 1) * along.stride < was.shape[along.axis]
        if not (stays_inside and 2 <= along.taps <= _MOST_TAPS and set(given["dilation"]) == {1}):
            return
    node.target, node.args, node.kwargs = passes[0], (source,), {}
    node.meta["seen"] = Seen((*wanted.shape[:3], was.shape[3]), (), was.dtype)
    result.target, result.args = passes[1], (node,)
