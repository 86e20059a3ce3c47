"""Operators that interpolate."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph.ir import Array


def _sources(mode: str, size: int, count: int, scale: float) -> Any:
    """Where in the input each output lies."""
    at, exact = np.arange(count, dtype=np.float32), np.float32(scale)
    match mode:
        case "half_pixel":
            return (at + 0.5) / exact - 0.5
        case "pytorch_half_pixel":
            return (at + 0.5) / exact - 0.5 if count > 1 else at
        case "half_pixel_symmetric":
            return size / 2 * (1 - count / (size * scale)) + (at + 0.5) / exact - 0.5
        case "align_corners":
            return at * (size - 1) / max(count - 1, 1)
        case "asymmetric":
            return at / exact
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / exact
    raise ValueError(f"{mode} is not a coordinate_transformation_mode")


def _nearest(at: Array, rounding: str) -> Any:
    tie = 1e-6  # so near a half counts as one, in ONNX Runtime
    choices = {
        "round_prefer_floor": np.ceil(at.astype(float) - 0.5 - tie),
        "round_prefer_ceil": np.floor(at.astype(float) + 0.5 + tie),
        "floor": np.floor(at),
        "ceil": np.ceil(at),
    }
    return choices[rounding].astype(np.int64)


def _weights(mode: str, distance: Array, a: float) -> Any:
    if mode == "linear":
        return np.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: Sequence[int] = (),
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0.0,
) -> Any:
    """One axis at a time."""
    if coordinate_transformation_mode == "tf_crop_and_resize":
        return NotImplemented
    axes = axes or range(x.ndim)
    before = np.array([x.shape[axis] for axis in axes])
    if sizes is not None and sizes.size:
        factors, counts = sizes / before, sizes
        if keep_aspect_ratio_policy != "stretch":
            factors[:] = {"not_larger": min, "not_smaller": max}[keep_aspect_ratio_policy](factors)
            counts = (factors * before + 0.5).astype(np.int64)
    elif scales is not None and np.all(scales > 0):
        factors, counts = scales, (scales * before.astype(np.float32)).astype(np.int64)
    else:
        raise ValueError("it needs sizes, or scales above zero")
    y = x if mode == "nearest" else x.astype(np.promote_types(x.dtype, np.float32))
    for axis, size, count, scale in zip(axes, before, counts, factors.tolist(), strict=True):
        if count == size and scale == 1:
            continue
        at = _sources(coordinate_transformation_mode, int(size), int(count), scale)
        if mode == "nearest":
            y = y.take(_nearest(at, nearest_mode), axis, mode="clip")
            continue
        sharpness = min(scale, 1) if antialias else 1
        reach = int(np.ceil({"linear": 1, "cubic": 2}[mode] / sharpness))
        taps = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
        weights = _weights(mode, abs(taps - at) * sharpness, cubic_coeff_a)
        if exclude_outside:
            weights *= (taps >= 0) & (taps < size)
        weights = (weights / weights.sum(0)).astype(y.dtype)
        along = (-1, *[1] * (x.ndim - 1 - axis % x.ndim))
        terms = zip(taps, weights, strict=True)
        y = np.asarray(sum(y.take(tap, axis, mode="clip") * w.reshape(along) for tap, w in terms))
    if y.dtype != x.dtype and x.dtype.kind in "iu":
        return np.rint(y).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return y


def grid_sample(
    x: Array,
    grid: Array,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Any:
    if mode not in ("linear", "nearest") or x.dtype not in (np.float32, np.float64):
        return NotImplemented
    taps = []  # for each spatial axis, its indices and their weights
    for size, at in zip(x.shape[2:], np.moveaxis(grid, -1, 0)[::-1], strict=True):
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        at = (at + 1) / 2 * span
        if padding_mode == "reflection" and span:
            at = span - abs(at % (2 * span) - span)
        at = at + low if padding_mode == "zeros" else (at + low).clip(0, size - 1)
        below = np.floor(at)
        pairs = [(below, below + 1 - at), (below + 1, at - below)]
        if mode == "nearest":
            pairs = [(np.rint(at), np.ones_like(at))]
        weighed = [(i, np.where((i >= 0) & (i < size), w, 0)) for i, w in pairs]
        taps.append([(i.astype(np.int64).clip(0, size - 1), w) for i, w in weighed])
    pixels = np.moveaxis(x, 1, -1)
    images = np.arange(len(x)).reshape(-1, *[1] * len(taps))
    y = np.zeros((*grid.shape[:-1], x.shape[1]), x.dtype)
    for corner in itertools.product(*taps):
        indices, weights = zip(*corner, strict=True)
        y += pixels[(images, *indices)] * np.prod(weights, axis=0)[..., None]
    return np.moveaxis(y, -1, 1)
