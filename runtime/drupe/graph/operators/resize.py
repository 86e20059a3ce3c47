"""Resize."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Known
from ...program.dims import Number, all_same, operate
from ...program.layouts import Shape, channels_last, inverse, row_major
from ...program.steps import Resize
from ...program.tensors import Operand, Tensor, lacks_elements
from ..ir import Array, Node
from .record import Trait, operator, require_f32
from .shapes import repeated_size

_COORDINATES = (
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
)


def _sources(mode: str, size: int, count: int, scale: float, start: Any, end: Any) -> Any:
    """Where in the input each output lies. `start` and `end` bound the region of interest."""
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
        case "tf_crop_and_resize" if count > 1:
            return start * (size - 1) + at * (end - start) * (size - 1) / (count - 1)
        case "tf_crop_and_resize":
            return at + (start + end) / 2 * (size - 1)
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


def weights_of(mode: str, distance: Array, a: float) -> Any:
    if mode == "linear":
        return np.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def numpy_resize(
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
    axes = axes or range(x.ndim)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    regions: Any = np.reshape(roi, (2, -1)).T if crops and roi is not None else [(0, 1)] * len(axes)
    outside: Any = False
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
    if mode != "nearest" and x.dtype.kind not in "fiu":
        raise NotImplementedError(f"{mode} resizing of {x.dtype} is not offered")
    y = x if mode == "nearest" else x.astype(np.promote_types(x.dtype, np.float32))
    rows = zip(axes, before.tolist(), counts.tolist(), factors.tolist(), regions, strict=True)
    for axis, size, count, scale, (start, end) in rows:
        if (count, scale, start, end) == (size, 1, 0, 1):
            continue
        at = _sources(coordinate_transformation_mode, size, count, scale, start, end)
        along = (-1, *[1] * (x.ndim - 1 - axis % x.ndim))
        if crops:
            outside = outside | ((at < 0) | (at > size - 1)).reshape(along)
        if mode == "nearest":
            y = y.take(_nearest(at, nearest_mode), axis, mode="clip")
            continue
        sharpness = min(scale, 1) if antialias else 1
        reach = int(np.ceil({"linear": 1, "cubic": 2}[mode] / sharpness))
        taps = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
        weights = weights_of(mode, abs(taps - at) * sharpness, cubic_coeff_a)
        if exclude_outside:
            weights *= (taps >= 0) & (taps < size)
        weights = (weights / weights.sum(0)).astype(y.dtype)
        terms = zip(taps, weights, strict=True)
        y = np.asarray(sum(y.take(tap, axis, mode="clip") * w.reshape(along) for tap, w in terms))
    if crops:
        y = np.where(outside, np.array(extrapolation_value).astype(y.dtype), y)
    if y.dtype != x.dtype and x.dtype.kind in "iu":
        return np.rint(y).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return y


def _resize_traits(node: Node) -> Trait:
    crops = node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    only_picks = node.attributes.get("mode", "nearest") == "nearest" and not crops
    return Trait.RUNS_NARROW if only_picks else Trait.NONE


@operator(
    "Resize", numpy_resize, more_traits=_resize_traits, deciding=(2, 3), result_size=repeated_size
)
def resize(b: Builder, node: Node, x: Operand, roi: Any = None, *given: Known | None) -> Tensor:
    attributes = node.attributes
    mode = attributes.get("mode", "nearest")
    coordinates = attributes.get("coordinate_transformation_mode", "half_pixel")
    if mode not in ("nearest", "linear", "cubic") or coordinates not in _COORDINATES:
        raise Unsupported(f"the library has no {mode} resize with {coordinates} coordinates")
    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("the library does not keep an aspect ratio")
    if mode != "nearest" or x.dtype.itemsize > 4:
        require_f32(x)

    shape, scales = _resized(node, x.shape, *given)
    src, rank = b.tensor(x), len(shape)

    def is_kept(axis: int) -> bool:
        scale = scales[axis]
        if scale is None:
            return bool(shape[axis] == x.shape[axis])
        return not (operate("real_less", scale, 1.0) or operate("real_less", 1.0, scale))

    if all_same(shape, x.shape) and all(map(is_kept, range(rank))):
        return src
    if lacks_elements(x.shape, shape):
        if 0 not in shape:
            raise ValueError(f"an empty tensor cannot be resized to {shape}")
        return b.filled(0, shape, src.dtype)
    # The primitive resizes all but the first two axes.
    axes = row_major(rank) if rank < 3 or is_kept(1) else inverse(channels_last(rank))
    if not (3 <= rank <= 5 and is_kept(axes[0]) and is_kept(axes[1])):
        raise Unsupported("the library resizes only spatial axes")
    y = Tensor.dense(shape, src.dtype, src.order)
    factors = [scales[axis] or _ratio(shape[axis], x.shape[axis]) for axis in axes[2:]]
    rounding = attributes.get("nearest_mode", "round_prefer_floor")
    step = Resize(src.transpose(axes), y.transpose(axes), mode, coordinates, rounding, (*factors,))
    step.cubic_coefficient = attributes.get("cubic_coeff_a", -0.75)
    step.antialias = mode != "nearest" and bool(attributes.get("antialias"))
    step.exclude_outside = bool(attributes.get("exclude_outside"))
    b.emit(step)
    return y


def _ratio(new: Any, old: Any) -> Any:
    return operate("real_div", operate("to_real", new), operate("to_real", old))


def _resized(node: Node, shape: Shape, scales: Any = None, sizes: Any = None) -> Any:
    """The result's shape, and the scale of each axis for which one is given."""
    result = list(shape)
    factors: list[Number | None] = [None] * len(shape)
    axes = node.attributes.get("axes") or range(len(shape))
    if sizes and sizes.numbers:
        for axis, size in zip(axes, sizes.numbers, strict=True):
            result[axis] = size
    elif scales:
        for axis, scale in zip(axes, scales.numbers, strict=True):
            result[axis], factors[axis] = _scaled(shape[axis], scale), scale
    if not (sizes or scales) or any(size < 0 for size in result):
        raise ValueError("it needs scales or sizes that are not negative")
    return tuple(result), factors


def _scaled(size: Any, scale: Any) -> Any:
    if isinstance(scale, float) and scale.is_integer():
        return size * int(scale)
    # In f32, as ONNX Runtime has it: there 10 * 0.7 is 7.
    product = operate("real_mul", operate("to_real", size), scale)
    return operate("to_integer", operate("real_single", product))
