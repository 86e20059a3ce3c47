"""Operators that read an image at places that an input gives."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import indexing
from ...ir import Array
from ..record import computes
from ..resize import weights_of

_Taps = list[tuple[Array, Array]]  # along one axis: the indices of each tap, and its weights


def _taps(mode: str, at: Array) -> _Taps:
    if mode == "nearest":
        return [(np.rint(at), np.ones_like(at))]
    places = [np.floor(at) + k for k in {"linear": (0, 1), "cubic": (-1, 0, 1, 2)}[mode]]
    return [(place, weights_of(mode, abs(place - at), -0.75)) for place in places]


def _terms(x: Array, axes: Sequence[_Taps]) -> Iterator[Array]:
    """Each tap's pixels by its weights, channels last. A pixel outside the image counts as 0."""
    pixels, sizes = np.moveaxis(x, 1, -1), x.shape[2:]
    for corner in itertools.product(*axes):
        places, weights = zip(*corner, strict=True)
        inside = math.prod((i >= 0) & (i < size) for i, size in zip(places, sizes, strict=True))
        index = [i.astype(np.int64).clip(0, n - 1) for i, n in zip(places, sizes, strict=True)]
        images = np.arange(len(x)).reshape(-1, *[1] * (index[0].ndim - 1))
        seen = pixels[(images, *index)]
        if x.dtype.kind in "fc":  # others are only ever picked
            seen = seen * np.expand_dims(math.prod(weights), -1)
        yield np.where(np.asarray(inside, bool)[..., None], seen, x.dtype.type(0))


@computes("GridSample")
def grid_sample(
    x: Array,
    grid: Array,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Any:
    if x.dtype.kind in "OSU" or (x.dtype.kind not in "fc" and mode != "nearest"):
        raise NotImplementedError(f"{mode} sampling of {x.dtype} is not offered")

    def padded(at: Array, size: int) -> Array:
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        if padding_mode == "reflection" and span:
            at = low + span - abs((at - low) % (2 * span) - span)
        return at if padding_mode == "zeros" else at.clip(0, size - 1)

    axes = []
    for size, at in zip(x.shape[2:], np.moveaxis(grid, -1, 0)[::-1], strict=True):
        at = (at + 1) / 2 * (size - 1) if align_corners else ((at + 1) * size - 1) / 2
        if mode == "cubic":  # as in PyTorch, each tap is brought inside, and not the centre
            axes.append([(padded(place, size), weight) for place, weight in _taps(mode, at)])
        else:
            axes.append(_taps(mode, padded(at, size)))
    return np.moveaxis(np.asarray(sum(_terms(x, axes))), -1, 1)


@computes("AffineGrid")
def affine_grid(theta: Array, size: Array, *, align_corners: int = 0) -> Any:
    def centres(count: int) -> Array:
        return np.linspace(-1, 1, count) * (1 if align_corners else (count - 1) / count)

    places = np.meshgrid(*map(centres, size[2:].tolist()), indexing="ij")[::-1]
    points = np.stack([*places, np.ones_like(places[0])], -1).astype(theta.dtype)
    return np.moveaxis(np.tensordot(theta, points, (2, -1)), 1, -1)


@computes("RoiAlign")
def roi_align(
    x: Array,
    regions: Array,
    images: Array,
    *,
    mode: str = "avg",
    coordinate_transformation_mode: str = "half_pixel",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Any:
    is_centred = coordinate_transformation_mode == "half_pixel"

    def taps(first: Any, last: Any, bins: int, size: int) -> _Taps:
        """Each is of shape (bins, samples)."""
        width = (last - first if is_centred else max(last - first, 1)) / x.dtype.type(bins)
        count = sampling_ratio or max(math.ceil(width), 0)
        within = (np.arange(count, dtype=x.dtype) + 0.5) * width / count
        at = first + np.arange(bins, dtype=x.dtype)[:, None] * width + within
        is_near = (at >= -1) & (at <= size)
        return [(i, w * is_near) for i, w in _taps("linear", at.clip(0, size - 1))]

    y = np.zeros((len(regions), output_height, output_width, x.shape[1]), x.dtype)
    for pooled, region, image in zip(y, regions, images, strict=True):
        left, top, right, bottom = region * spatial_scale - 0.5 * is_centred
        rows = taps(top, bottom, output_height, x.shape[2])
        rows = [(i[None, ..., None, None], w[None, ..., None, None]) for i, w in rows]
        columns = taps(left, right, output_width, x.shape[3])
        terms = np.concatenate([*_terms(x[image][None], [rows, columns])])
        if terms.size:  # as in the standard's cases, the maximum is of the weighted corners
            pooled[:] = terms.max((0, 2, 4)) if mode == "max" else terms.sum(0).mean((1, 3))
    return np.moveaxis(y, -1, 1)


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
        seen: Any = sum(_terms(images, [_taps("linear", each) for each in np.moveaxis(at, -1, 0)]))
        seen = np.moveaxis(seen if mask is None else seen * mask[of_tap], -1, 1)
        y += w[(..., *tap)].reshape(*y.shape[1:3], -1) @ seen.reshape(*y.shape[:2], -1, y.shape[3])
    y = y.reshape(len(x), len(w), *window.output)
    return y if bias is None else y + bias.reshape(-1, *[1] * len(kernel))
