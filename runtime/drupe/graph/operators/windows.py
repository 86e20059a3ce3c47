"""Pooling and resizing."""

import math
from typing import Any

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Known
from ...program.dims import Number, all_same, operate, same
from ...program.layouts import Shape, channels_last, inverse, row_major
from ...program.steps import Pool, Resize
from ...program.tensors import Operand, Tensor
from .. import indexing
from ..ir import Node
from .record import Trait, operator, require_f32
from .reductions import reduce

_COORDINATES = (
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
)


def _pool(b: Builder, node: Node, x: Tensor, pixels: Shape, **how: Any) -> Tensor:
    is_max = "Max" in node.op
    if not (is_max and x.dtype.itemsize <= 2):
        require_f32(x)
    if not 3 <= len(x.shape) <= 5:
        raise Unsupported("the library pools one to three spatial axes")
    y = Tensor.dense(x.shape[:2] + pixels, x.dtype, x.order)
    b.emit(Pool(x, y, "max" if is_max else "average", **how))
    return y


@operator("AveragePool", traits=Trait.SUMS)
@operator("MaxPool", traits=Trait.PLAIN)
def pool(b: Builder, node: Node, x: Tensor) -> Tensor:
    kernel = tuple(node.attributes["kernel_shape"])
    window = indexing.window(node.attributes, x.shape[2:], kernel)
    return _pool(
        b,
        node,
        x,
        window.output,
        kernel=kernel,
        stride=window.stride,
        dilation=window.dilation,
        before=window.before,
        after=window.after,
        ceil_mode=bool(node.attributes.get("ceil_mode")),
        count_padding=bool(node.attributes.get("count_include_pad")),
    )


@operator("GlobalAveragePool", traits=Trait.SUMS)
@operator("GlobalMaxPool", traits=Trait.PLAIN)
def global_pool(b: Builder, node: Node, x: Tensor) -> Tensor:
    return reduce(b, "max" if "Max" in node.op else "mean", x, row_major(len(x.shape))[2:])


@operator("AdaptiveAveragePool", traits=Trait.SUMS)
@operator("AdaptiveMaxPool", traits=Trait.PLAIN)
def adaptive_pool(b: Builder, node: Node, x: Tensor) -> Tensor:
    """Drupe's own, and as PyTorch's: `output_size` has a size for each spatial axis."""
    pixels = tuple(node.attributes["output_size"])
    if len(pixels) != len(x.shape) - 2:
        raise Unsupported("its input has no axis for the batch")
    if all_same(pixels, x.shape[2:]):
        return x
    return global_pool(b, node, x) if math.prod(pixels) == 1 else _pool(b, node, x, pixels)


@operator("Resize", traits=Trait.MOVES, deciding=(2, 3))
def resize(b: Builder, node: Node, x: Operand, roi: Any = None, *given: Known | None) -> Tensor:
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
    src, rank = b.tensor(x), len(shape)

    def is_kept(axis: int) -> bool:
        scale = scales[axis]
        if scale is None:
            return bool(shape[axis] == x.shape[axis])
        return not (operate("real_less", scale, 1.0) or operate("real_less", 1.0, scale))

    if all_same(shape, x.shape) and all(map(is_kept, range(rank))):
        return src
    # The primitive resizes all but the first two axes.
    axes = row_major(rank) if rank < 3 or is_kept(1) else inverse(channels_last(rank))
    if not (3 <= rank <= 5 and is_kept(axes[0]) and is_kept(axes[1])):
        raise Unsupported("the library resizes only spatial axes")
    y = Tensor.dense(shape, src.dtype, src.order)
    factors = [scales[axis] or _ratio(shape[axis], x.shape[axis]) for axis in axes[2:]]
    rounding = attributes.get("nearest_mode", "round_prefer_floor")
    b.emit(Resize(src.transpose(axes), y.transpose(axes), mode, coordinates, rounding, (*factors,)))
    return y


def _ratio(new: Any, old: Any) -> Any:
    if same(old, 0):
        return 1.0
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
