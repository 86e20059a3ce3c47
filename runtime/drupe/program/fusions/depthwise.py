"""Makes a depthwise convolution a post-op of the 1x1 before it, so that they share bands of rows.

That pays where the 1x1 is bound by writing its result: an image of it outgrows L2, and it sums few
channels. Elsewhere bands only cost, as they read the weights again and split badly over threads.
Longer chains are not banded: global pooling ends them early, and they would gain at most 15%.
"""

import math

from ..algorithms import allowed
from ..dims import all_same, same, typical
from ..dtypes import F32
from ..steps import MOST_POST_OPS, Conv, PostDepthwise, Step
from ..tensors import Packed
from .uses import Uses

LEAST_BANDED, _MOST_BANDED_INPUTS = 1 << 20, 64  # bytes, and channels


def fuse_depthwise(steps: list[Step], uses: Uses) -> list[Step]:
    result = dict.fromkeys(steps)
    for second in steps:
        if not (type(second) is Conv and _is_depthwise(second) and uses.may_rewrite(second)):
            continue
        first = uses.source(second.src)
        if type(first) is Conv and first in result and _gains(first, second):
            assert isinstance(second.weights, Packed)
            window = second.weights.shape[-1], second.stride[0], second.before, second.after
            depthwise = PostDepthwise(second.weights, second.bias, *window)
            second.post_ops[:0] = [*first.post_ops, depthwise]
            second.origins[:0] = first.origins
            second.algorithms = tuple(dict.fromkeys(first.algorithms + allowed(second, "direct")))
            for name in ("src", "weights", "bias", "stride", "before", "after"):
                setattr(second, name, getattr(first, name))
            del result[first]
    return list(result) if len(result) < len(steps) else steps


def _is_depthwise(conv: Conv) -> bool:
    taps = conv.weights.shape[-1]
    return (
        isinstance(conv.weights, Packed)
        and conv.weights.dtype == F32
        and all_same(conv.weights.shape, (conv.src.shape[1], 1, 1, taps, taps))
        and len(conv.stride) == 2
        and conv.stride[0] == conv.stride[1]
        and conv.dilation == (1, 1)
    )


def _gains(first: Conv, second: Conv) -> bool:
    between = second.src
    return (
        all_same(first.dst.shape, between.shape)
        and all_same(first.dst.strides, between.strides)
        and first.weights.dtype == F32
        and not first.has_groups
        and all(same(taps, 1) for taps in first.kernel)
        and not any(isinstance(each, PostDepthwise) for each in first.post_ops)
        and len(first.post_ops) + len(second.post_ops) < MOST_POST_OPS
        and typical(second.dst.shape[2]) > 1
        and typical(math.prod(between.shape[1:])) * F32.itemsize >= LEAST_BANDED
        and typical(first.src.shape[1]) <= min(_MOST_BANDED_INPUTS, typical(between.shape[1]))
    )
