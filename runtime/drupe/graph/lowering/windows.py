"""Pooling and resizing."""

import math
from typing import Any

from ...errors import Unsupported
from .. import indexing
from ..ir import Node
from ..planner import Planner, lowers, require_f32
from ..steps import F32, Items, Step, struct
from ..tensors import Shape, Tensor, channels_last, inverse
from .reductions import reduce

_COORDINATES = (
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
)


def _pool(p: Planner, node: Node, x: Tensor, pixels: Shape, **how: Any) -> Tensor:
    is_max = "Max" in node.op
    if not (is_max and x.dtype.itemsize <= 2):
        require_f32(x)
    y = Tensor.dense(x.shape[:2] + pixels, x.dtype, x.order)
    kind = "DRUPE_POOLING_MAX" if is_max else "DRUPE_POOLING_AVERAGE"
    options = struct("drupe_pooling_options", kind=kind, **how)
    p.emit(Step("drupe_pooling_create", (x, y, options), {"src": x, "dst": y}))
    return y


@lowers("AveragePool", "MaxPool")
def pool(p: Planner, node: Node, x: Tensor) -> Tensor:
    kernel = tuple(node.attributes["kernel_shape"])
    window = indexing.window(node, x.shape[2:], kernel)
    return _pool(
        p,
        node,
        x,
        window.output,
        kernel=kernel,
        stride=window.stride,
        dilation=window.dilation,
        padding_before=window.before,
        padding_after=window.after,
        ceil_mode=int(node.attributes.get("ceil_mode", 0)),
        count_padding=int(node.attributes.get("count_include_pad", 0)),
    )


@lowers("AdaptiveAveragePool", "AdaptiveMaxPool")
def adaptive_pool(p: Planner, node: Node, x: Tensor) -> Tensor:
    pixels = tuple(node.attributes["output_size"])
    if len(pixels) != len(x.shape) - 2:
        raise Unsupported("its input has no axis for the batch")
    if pixels == x.shape[2:]:
        return x
    if math.prod(pixels) == 1:
        return reduce(p, "MAX" if "Max" in node.op else "MEAN", x, tuple(range(2, len(x.shape))))
    return _pool(p, node, x, pixels, output_size=pixels)


@lowers("Resize")
def resize(p: Planner, node: Node, x: Any, roi: Any = None, *given: Any) -> Tensor:
    attributes = node.attributes
    mode = attributes.get("mode", "nearest")
    coordinates = attributes.get("coordinate_transformation_mode", "half_pixel")
    if mode not in ("nearest", "linear") or coordinates not in _COORDINATES:
        raise Unsupported(f"the library has no {mode} resize with {coordinates} coordinates")
    policy = attributes.get("keep_aspect_ratio_policy", "stretch")
    if attributes.get("antialias") or policy != "stretch":
        raise Unsupported("the library neither antialiases nor keeps an aspect ratio")
    if mode == "linear" or x.dtype.itemsize > 4:
        require_f32(x)

    shape, scales = _resized(node, x.shape, *given)
    src, rank = p.tensor(x), len(shape)
    kept = [scale == 1 for scale in scales]
    if all(kept):
        return src
    # The primitive resizes all but the first two axes.
    axes = tuple(range(rank)) if all(kept[:2]) else inverse(channels_last(rank))
    if not (3 <= rank <= 5 and kept[axes[0]] and kept[axes[1]]):
        raise Unsupported("the library resizes only spatial axes")
    y = Tensor.dense(shape, src.dtype, src.order)
    src, dst = src.transpose(axes), y.transpose(axes)
    options = struct(
        "drupe_resize_options",
        kind=f"DRUPE_RESIZE_{mode.upper()}",
        coordinates=f"DRUPE_COORDINATES_{coordinates.upper()}",
        rounding="DRUPE_ROUNDING_" + attributes.get("nearest_mode", "round_prefer_floor").upper(),
        output_size=dst.shape[2:],
        scales=Items("double", tuple(scales[axis] for axis in axes[2:])),
    )
    p.emit(Step("drupe_resize_create", (src, dst, options), {"src": src, "dst": dst}))
    return y


def _resized(node: Node, shape: Shape, scales: Any = None, sizes: Any = None) -> Any:
    """The result's shape, and the scale of each axis."""
    result, factors = list(shape), [1.0] * len(shape)
    axes = node.attributes.get("axes") or range(len(shape))
    if sizes and sizes.array.size:
        for axis, size in zip(axes, indexing.integers(sizes.array), strict=True):
            result[axis], factors[axis] = size, size / (shape[axis] or 1)
    elif scales:
        for axis, scale in zip(axes, scales.array.tolist(), strict=True):
            # In f32, as ONNX Runtime has it: there 10 * 0.7 is 7.
            result[axis], factors[axis] = int(F32.type(shape[axis] * scale)), scale
    if not (sizes or scales) or min(result) < 0:
        raise ValueError("it needs scales or sizes that are not negative")
    return tuple(result), factors
