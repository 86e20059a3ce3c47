"""Operators that read an image at places that an input gives."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.dims import Size, typical
from ...program.dtypes import F32, Array
from ...program.layouts import channels_last
from ...program.steps import GridSample, RoiAlign
from ...program.tensors import Operand, Tensor
from ..ir import Node
from .record import operator, require_f32
from .resize import weights_of

_MANY_CHANNELS = 8
_Taps = list[tuple[Array, Array]]  # along one axis: the indices of each tap, and its weights


def taps_at(mode: str, at: Array) -> _Taps:
    if mode == "nearest":
        return [(np.rint(at), np.ones_like(at))]
    places = [np.floor(at) + k for k in {"linear": (0, 1), "cubic": (-1, 0, 1, 2)}[mode]]
    return [(place, weights_of(mode, abs(place - at), -0.75)) for place in places]


def weighted_taps(x: Array, axes: Sequence[_Taps]) -> Iterator[Array]:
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


def _sampled(b: Builder, x: Operand, samples: Size) -> Tensor:
    """Channels-last, if so many samples in all will repay a copy."""
    images, channels, *pixels = map(typical, x.shape)
    src = b.tensor(x)
    pays = channels >= _MANY_CHANNELS and 8 * typical(samples) >= math.prod(pixels, start=images)
    return b.arranged(src, channels_last(len(x.shape))) if pays and src.order[-1] != 1 else src


def numpy_grid_sample(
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
        at = np.where(abs(at) <= 2.0**62, at, 0 if align_corners else -0.5).astype(at.dtype)
        if mode == "cubic":  # as in PyTorch, each tap is brought inside, and not the centre
            axes.append([(padded(place, size), weight) for place, weight in taps_at(mode, at)])
        else:
            axes.append(taps_at(mode, padded(at, size)))
    return np.moveaxis(np.asarray(sum(weighted_taps(x, axes))), -1, 1)


@operator("GridSample", numpy_grid_sample)
def grid_sample(b: Builder, node: Node, x: Operand, grid: Operand) -> Tensor:
    require_f32(x, grid)
    how, rank = node.attributes, len(x.shape) - 2
    mode, outside = how.get("mode", "linear"), how.get("padding_mode", "zeros")
    if mode not in ("nearest", "linear", "cubic") or outside not in (
        "zeros",
        "border",
        "reflection",
    ):
        raise ValueError(f"it has no mode {mode} with the padding {outside}")
    if len(grid.shape) != rank + 2 or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank):
        raise ValueError("the grid needs a place in each image for each pixel of the result")
    if rank != 2 and (rank != 3 or mode == "cubic"):
        raise Unsupported(f"the library has no {mode} sampling along {rank} axes")
    src = _sampled(b, x, math.prod(grid.shape[:-1]))
    y = Tensor.dense((*x.shape[:2], *grid.shape[1:-1]), F32, src.order)
    b.emit(GridSample(src, y, b.tensor(grid), mode, outside, bool(how.get("align_corners"))))
    return y


def numpy_roi_align(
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
        return [(i, w * is_near) for i, w in taps_at("linear", at.clip(0, size - 1))]

    y = np.zeros((len(regions), output_height, output_width, x.shape[1]), x.dtype)
    for pooled, region, image in zip(y, regions, images, strict=True):
        left, top, right, bottom = region * spatial_scale - 0.5 * is_centred
        rows = taps(top, bottom, output_height, x.shape[2])
        rows = [(i[None, ..., None, None], w[None, ..., None, None]) for i, w in rows]
        columns = taps(left, right, output_width, x.shape[3])
        terms = np.concatenate([*weighted_taps(x[image][None], [rows, columns])])
        if terms.size:  # as in the standard's cases, the maximum is of the weighted corners
            pooled[:] = terms.max((0, 2, 4)) if mode == "max" else terms.sum(0).mean((1, 3))
    return np.moveaxis(y, -1, 1)


@operator("RoiAlign", numpy_roi_align)
def roi_align(b: Builder, node: Node, x: Operand, regions: Operand, images: Operand) -> Tensor:
    require_f32(x, regions)
    if len(x.shape) != 4 or len(images.shape) != 1 or regions.shape != (*images.shape, 4):
        raise ValueError("it needs images (N, C, H, W), regions (R, 4) and an index for each")
    how = node.attributes
    bins = how.get("output_height", 1), how.get("output_width", 1)
    if min(bins) < 1 or (ratio := how.get("sampling_ratio", 0)) < 0:
        raise ValueError("its output's sizes must be positive, and sampling_ratio not negative")
    src = _sampled(b, x, math.prod(bins, start=4 * images.shape[0]))
    y = Tensor.dense((*images.shape, x.shape[1], *bins), F32, src.order)
    kind = "max" if how.get("mode") == "max" else "average"
    aligned = how.get("coordinate_transformation_mode", "half_pixel") == "half_pixel"
    scale = how.get("spatial_scale", 1.0)
    b.emit(RoiAlign(src, y, b.tensor(regions), b.tensor(images), kind, ratio, scale, aligned))
    return y
