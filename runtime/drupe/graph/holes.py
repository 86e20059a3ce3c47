"""Finds holes in a convolution's weights: parts of their windows that some outputs ignore, as under
pruning, a mask or a filter bank.

Winograd's guard and int16's rounding both take an output to read its whole window, so a large value
in a hole would reach it. A channel or an output that is pruned whole is no hole.
"""

import numpy as np

from ..program.dtypes import Array

_PRUNED = 1e-7  # an output, a channel or a weight, beside the strongest
# A weight, once outputs and channels are scaled to a largest weight of 1. Where none is negative,
# a small error matters sooner, as a sum must not go below zero.
_FAINT, _FAINT_UNSIGNED = 1e-4, 1e-3
# What may be chance. In dense trained layers hardly a weight is 0, and 3% of a channel's are faint.
_FEW_ZEROS, _SHARE_OF_ZEROS, _SHARE_OF_A_CHANNEL = 2, 1 / 4096, 1 / 8


def has_holes(weights: Array) -> bool:
    """`weights` are those of one group, by output and channel. There is at least one."""
    weights = weights.reshape(*weights.shape[:2], -1)
    outputs, channels, taps = weights.shape
    sizes = abs(weights).reshape(outputs, -1)
    of_outputs = sizes.max(1)
    if not np.isfinite(of_outputs).all():  # all else is faint beside it
        return True
    is_live = of_outputs > max(_PRUNED * of_outputs.max(), np.finfo(sizes.dtype).tiny)
    if not is_live.any():
        return False
    sizes *= np.divide(1, of_outputs, where=is_live, out=np.zeros_like(of_outputs))[:, None]
    of_channels = sizes.max(0).reshape(channels, taps).max(1)
    is_read = of_channels > _PRUNED

    is_signed = weights[0].min() < 0 or weights.min() < 0  # the first nearly always tells
    least = (_FAINT if is_signed else _FAINT_UNSIGNED) * of_channels * is_read
    faint = sizes < least.repeat(taps)
    faint[~is_live] = False
    output, channel, tap = np.unravel_index(np.flatnonzero(faint), weights.shape)
    live, read = np.count_nonzero(is_live), np.count_nonzero(is_read)
    zeros = np.count_nonzero(sizes[output, channel * taps + tap] <= _PRUNED * of_channels[channel])
    return bool(
        zeros > _FEW_ZEROS + _SHARE_OF_ZEROS * live * read * taps
        or _most_often(channel) > _SHARE_OF_A_CHANNEL * live * taps
        or _most_often(output * channels + channel) == taps  # an output ignores a channel
        or _most_often(output * taps + tap) == read  # an output ignores a tap
        or _most_often(channel * taps + tap) == live  # all ignore one tap of a channel
    )


def _most_often(values: Array) -> int:
    return int(np.bincount(values).max(initial=0))
