"""Rare operators that make or read a grid of places in an image."""

import math
from typing import Any

import numpy as np

from ... import indexing
from ...ir import Array
from ..record import computes
from ..sampling import taps_at, weighted_taps


@computes("AffineGrid")
def affine_grid(theta: Array, size: Array, *, align_corners: int = 0) -> Any:
    def centres(count: int) -> Array:
        return np.linspace(-1, 1, count) * (1 if align_corners else (count - 1) / count)

    places = np.meshgrid(*map(centres, size[2:].tolist()), indexing="ij")[::-1]
    points = np.stack([*places, np.ones_like(places[0])], -1).astype(theta.dtype)
    return np.moveaxis(np.tensordot(theta, points, (2, -1)), 1, -1)


@computes("DeformConv")
def deformed_conv(
    x: Array,
    w: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **how: Any,
) -> Any:
    kernel, pixels = w.shape[2:], x.shape[2:]
    window: Any = indexing.window(how, pixels, kernel)
    # Each group of offsets is an image of its own.
    images = x.reshape(len(x) * offset_group, -1, *pixels)
    offsets = offsets.reshape(len(images), *kernel, len(kernel), *window.output)
    mask = None if mask is None else mask.reshape(len(images), *kernel, *window.output, 1)
    starts = np.moveaxis(np.indices(window.output), 0, -1) * window.stride - window.before
    y = np.zeros((len(x), group, len(w) // group, math.prod(window.output)), x.dtype)
    for tap in np.ndindex(kernel):
        of_tap: Any = (slice(None), *tap)
        at = np.moveaxis(offsets[of_tap], 1, -1) + (starts + np.multiply(tap, window.dilation))
        seen: Any = sum(
            weighted_taps(images, [taps_at("linear", each) for each in np.moveaxis(at, -1, 0)])
        )
        seen = np.moveaxis(seen if mask is None else seen * mask[of_tap], -1, 1)
        y += w[(..., *tap)].reshape(*y.shape[1:3], -1) @ seen.reshape(*y.shape[:2], -1, y.shape[3])
    y = y.reshape(len(x), len(w), *window.output)
    return y if bias is None else y + bias.reshape(-1, *[1] * len(kernel))
