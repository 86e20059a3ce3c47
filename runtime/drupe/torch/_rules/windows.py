"""Pooling, resizing and sampling."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...graph.ir import Value
from .builder import Builder, Operand, need, per_axis, rule


def _pooled(g: Builder, axes: int, op: str, x: Operand, **attributes: Any) -> Value:
    g.need_floats(x)
    if x.ndim == axes + 2:
        return g.add(op, x, **attributes)
    batch = g.add(op, g.add("Unsqueeze", x, [0]), **attributes)
    return g.add("Squeeze", batch, [0])


def _window(axes: int, kernel: Any, stride: Any, padding: Any, ceil_mode: bool) -> dict[str, Any]:
    return {
        "kernel_shape": per_axis(kernel, axes),
        "strides": per_axis(stride or kernel, axes),
        "pads": per_axis(padding, axes) * 2,
        "ceil_mode": int(ceil_mode),
    }


def _max_pool(
    axes: int,
    g: Builder,
    x: Operand,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Value:
    window = _window(axes, kernel, stride, padding, ceil_mode)
    if _is_whole(x, window) and set(per_axis(dilation, axes)) == {1}:
        return _pooled(g, axes, "GlobalMaxPool", x)

    return _pooled(g, axes, "MaxPool", x, dilations=per_axis(dilation, axes), **window)


def _average_pool(
    axes: int,
    g: Builder,
    x: Operand,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    need(divisor is None)
    window = _window(axes, kernel, stride, padding, ceil_mode)
    if _is_whole(x, window):
        return _pooled(g, axes, "GlobalAveragePool", x)

    window["count_include_pad"] = int(counts_padding)
    return _pooled(g, axes, "AveragePool", x, **window)


def _is_whole(x: Operand, window: dict[str, Any]) -> bool:
    """Whether one window covers the image. As a global pool, it then serves other sizes too."""
    kernel = window["kernel_shape"]
    pairs = zip(kernel, x.shape[-len(kernel) :], strict=True)
    return not any(window["pads"]) and all(taps >= size for taps, size in pairs)


def _adaptive(kind: str, axes: int, g: Builder, x: Operand, size: Any) -> Any:
    size = per_axis(size, axes)
    if set(size) == {1}:
        pooled = _pooled(g, axes, f"Global{kind}Pool", x)
    else:
        pooled = _pooled(g, axes, f"Adaptive{kind}Pool", x, output_size=size)
    indices = [None] * (len(g.results) - 1)
    return [pooled, *indices]


def _resize(
    g: Builder,
    x: Operand,
    mode: str,
    aligned: bool | None,
    factors: Sequence[float] | None,
    **more: Any,
) -> Value:
    g.need_floats(x)
    # PyTorch places pixels by the factors, if it is given them. ONNX has those only as float32.
    sizes = g.result.shape
    if factors and not aligned:
        need(all(float(np.float32(factor)) == factor for factor in factors))
        # It copies or repeats pixels, whatever the factor, if the size is the same or twice.
        for old, new, factor in zip(x.shape[2:], sizes[2:], factors, strict=True):
            need(new not in (old, 2 * old) or new == old * factor)
            need(new == int(np.float32(old * factor)))  # as the graph works it out
        inputs: list[Any] = [np.array([1, 1, *factors], np.float32)]
    else:
        inputs = [None, sizes]
    if mode.startswith("nearest"):
        exact = mode == "nearest-exact"
        # At a pixel's very edge, PyTorch's float32 may round to the other side.
        for old, new in zip(x.shape[2:], sizes[2:], strict=True):
            need(inputs[0] is not None or _rounds_exactly(old, new, exact))
        attributes = {"mode": "nearest", "nearest_mode": "round_prefer_ceil" if exact else "floor"}
        coordinates = "half_pixel" if exact else "asymmetric"
    else:
        attributes = {"mode": mode}
        coordinates = "align_corners" if aligned else "half_pixel"

    attributes["coordinate_transformation_mode"] = coordinates
    return g.add("Resize", x, None, *inputs, **attributes, **more)


def _rounds_exactly(old: int, new: int, from_centres: bool) -> bool:
    halves = 2 * np.arange(new) + from_centres
    theirs = (halves / 2).astype(np.float32) * (np.float32(old) / np.float32(new))
    return np.array_equal(theirs.astype(np.int64), halves * old // (2 * new))


def _nearest(mode: str, g: Builder, x: Operand, size: Any, factors: Any) -> Value:
    return _resize(g, x, mode, None, factors)


def _linear(g: Builder, x: Operand, size: Any, aligned: bool, factors: Any) -> Value:
    return _resize(g, x, "linear", aligned, factors)


@rule("upsample_bicubic2d.vec")
def _cubic(g: Builder, x: Operand, size: Any, aligned: bool, factors: Any) -> Value:
    return _resize(g, x, "cubic", aligned, factors)


def _antialiased(
    mode: str, g: Builder, x: Operand, size: Any, aligned: bool, factors: Any
) -> Value:
    need(not aligned)  # PyTorch then widens its filter by another ratio
    return _resize(g, x, mode, False, factors, antialias=1, exclude_outside=1, cubic_coeff_a=-0.5)


@rule("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(
    g: Builder, x: Operand, grid: Operand, mode: int, padding: int, aligned: bool
) -> Value:
    g.need_floats(x, grid)
    how = {
        "mode": ("linear", "nearest", "cubic")[mode],
        "padding_mode": ("zeros", "border", "reflection")[padding],
    }
    return g.add("GridSample", x, grid, align_corners=int(aligned), **how)


rule("_upsample_bilinear2d_aa.vec")(partial(_antialiased, "linear"))
rule("_upsample_bicubic2d_aa.vec")(partial(_antialiased, "cubic"))
for _axes, _mode in enumerate(("linear", "bilinear", "trilinear"), start=1):
    rule(f"max_pool{_axes}d")(partial(_max_pool, _axes))
    rule(f"avg_pool{_axes}d")(partial(_average_pool, _axes))
    rule(f"adaptive_max_pool{_axes}d")(partial(_adaptive, "Max", _axes))
    rule(f"adaptive_avg_pool{_axes}d")(partial(_adaptive, "Average", _axes))
    rule(f"upsample_nearest{_axes}d.vec")(partial(_nearest, "nearest"))
    rule(f"_upsample_nearest_exact{_axes}d.vec")(partial(_nearest, "nearest-exact"))
    rule(f"upsample_{_mode}{_axes}d.vec")(_linear)
