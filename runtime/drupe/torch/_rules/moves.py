"""Views, and the operators that only move elements. These take any type."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...graph.ir import Value
from .builder import Builder, Call, Operand, need, per_axis, rule, rule_for

_END = 2**62  # of any axis


def reshaped(g: Builder, x: Any, shape: Sequence[int]) -> Value:
    return g.add("Reshape", x, shape)


def permuted(g: Builder, x: Any, order: Sequence[int]) -> Value:
    return g.add("Transpose", x, perm=tuple(order))


def sliced(g: Builder, x: Any, axis: int, start: int, end: int = _END, step: int = 1) -> Value:
    return g.add("Slice", x, [start], [min(end, _END)], [axis], [step])


# Reshaping. A size that is left for the graph to work out lets one graph serve more shapes.


@rule("view.default reshape _unsafe_view")
def _view(g: Builder, x: Operand, shape: Sequence[int]) -> Value:
    return reshaped(g, x, shape)


@rule("view_as reshape_as unflatten.int ravel squeeze.default _reshape_alias")
def _reshape(g: Builder, x: Operand, *options: Any) -> Value:
    need(g.result.shape)
    return reshaped(g, x, g.result.shape)


@rule("flatten.using_ints")
def _flatten(g: Builder, x: Operand, first: int = 0, last: int = -1) -> Value:
    return reshaped(g, x, [*[0] * x.axis(first), -1, *x.shape[x.axis(last) + 1 :]])


@rule("squeeze.dim squeeze.dims")
def _squeeze(g: Builder, x: Operand, dims: int | Sequence[int]) -> Value:
    axes = [x.axis(dim) for dim in ([dims] if isinstance(dims, int) else dims)]
    axes = [axis for axis in axes if x.shape[axis] == 1]
    return g.add("Squeeze", x, axes) if axes else x.value


@rule("unsqueeze")
def _unsqueeze(g: Builder, x: Operand, dim: int) -> Value:
    return g.add("Unsqueeze", x, [g.result.axis(dim)])


@rule("expand expand_as broadcast_to")
def _expand(g: Builder, x: Operand, *options: Any, **keywords: Any) -> Value:
    old = (1,) * (g.result.ndim - x.ndim) + x.shape
    return g.add(
        "Expand", x, [1 if a == b else b for a, b in zip(old, g.result.shape, strict=True)]
    )


# Reordering axes


@rule("permute")
def _permute(g: Builder, x: Operand, dims: Sequence[int]) -> Value:
    return permuted(g, x, [x.axis(dim) for dim in dims])


@rule("transpose.int swapaxes swapdims mT t")
def _transpose(g: Builder, x: Operand, first: int = -2, second: int = -1) -> Value:
    order = list(range(x.ndim))
    order[x.axis(first)], order[x.axis(second)] = x.axis(second), x.axis(first)
    return permuted(g, x, order)


@rule("pixel_shuffle")
def _pixel_shuffle(g: Builder, x: Operand, factor: int) -> Value:
    need(x.ndim == 4)
    return g.add("DepthToSpace", x, blocksize=factor, mode="CRD")


@rule("pixel_unshuffle")
def _pixel_unshuffle(g: Builder, x: Operand, factor: int) -> Value:
    need(x.ndim == 4)
    blocks = reshaped(g, x, [0, 0, g.result.shape[2], factor, -1, factor])
    return reshaped(g, permuted(g, blocks, (0, 1, 3, 5, 2, 4)), g.result.shape)


def _patches(image: Operand, kernel: Any, dilation: Any, padding: Any, stride: Any) -> list[int]:
    """The image's shape with its rows and columns each split in two, if the patches tile it."""
    kernel = per_axis(kernel, 2)
    need(image.ndim == 4 and per_axis(stride, 2) == kernel and max(dilation) == 1)
    *leading, height, width = image.shape
    need(not (any(padding) or height % kernel[0] or width % kernel[1]))
    return [*leading, height // kernel[0], kernel[0], width // kernel[1], kernel[1]]


@rule("im2col")
def _unfold(g: Builder, x: Operand, *window: Any) -> Value:
    patches = reshaped(g, x, _patches(x, *window))
    return reshaped(g, permuted(g, patches, (0, 1, 3, 5, 2, 4)), g.result.shape)


@rule("col2im")
def _fold(g: Builder, x: Operand, size: Any, *window: Any) -> Value:
    shape = _patches(g.result, *window)
    patches = reshaped(g, x, [shape[axis] for axis in (0, 1, 3, 5, 2, 4)])
    return reshaped(g, permuted(g, patches, (0, 1, 4, 2, 5, 3)), g.result.shape)


@rule("channel_shuffle")
def _channel_shuffle(g: Builder, x: Operand, groups: int) -> Value:
    grouped = reshaped(g, x, [0, groups, -1, *x.shape[2:]])
    return reshaped(g, permuted(g, grouped, (0, 2, 1, *range(3, x.ndim + 1))), x.shape)


# Taking parts


@rule("slice.Tensor")
def _slice(
    g: Builder, x: Operand, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    return sliced(g, x, x.axis(dim), start or 0, _END if end is None else end, step)


@rule("narrow.default")
def _narrow(g: Builder, x: Operand, dim: int, start: int, length: int) -> Value:
    start %= x.shape[dim]
    return sliced(g, x, x.axis(dim), start, start + length)


@rule("select.int")
def _select(g: Builder, x: Operand, dim: int, index: int) -> Value:
    axis = x.axis(dim)
    return g.add("Squeeze", sliced(g, x, axis, index, index + 1 or _END), [axis])


@rule("split.Tensor split.sizes split_with_sizes chunk unsafe_chunk unsafe_split")
def _split(g: Builder, x: Operand, sizes: Any, dim: int = 0) -> list[Value]:
    lengths = [part.shape[dim] for part in g.results]
    return g.add_node("Split", [x, lengths], len(lengths), axis=x.axis(dim))


@rule("unbind.int")
def _unbind(g: Builder, x: Operand, dim: int = 0) -> list[Value]:
    return [_select(g, x, dim, index) for index in range(x.shape[dim])]


@rule("index_select.default")
def _index_select(g: Builder, x: Operand, dim: int, indices: Operand) -> Value:
    need(indices.ndim == 1)
    return g.add("Gather", x, _not_negative(g, indices), axis=x.axis(dim))


@rule("embedding")
def _embedding(g: Builder, table: Operand, indices: Operand, *for_training: Any) -> Value:
    return g.add("Gather", table, _not_negative(g, indices), axis=0)


def _not_negative(g: Builder, indices: Operand) -> Value:
    """Puts a negative index out of range. Gather would count it from the end."""
    if indices.is_constant:
        return indices.value
    dtype = np.int64 if indices.dtype is torch.int64 else np.int32
    is_negative = g.add("Less", indices, np.array(0, dtype))
    return g.add("Where", is_negative, np.array(2**30, dtype), indices)


@rule("index.Tensor")
def _index(g: Builder, x: Operand, indices: Sequence[Operand | None]) -> Value:
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    need(len(given) == 1 and given[0][1].dtype in (torch.int64, torch.int32))
    return g.add("Gather", x, given[0][1], axis=given[0][0])


@rule("gather.default")
def _gather(g: Builder, x: Operand, dim: int, indices: Operand, sparse_grad: bool = False) -> Value:
    need(indices.ndim == x.ndim)
    return g.add("GatherElements", x, _not_negative(g, indices), axis=x.axis(dim))


@rule("topk")
def _top_k(
    g: Builder, x: Operand, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Value]:
    need(x.dtype in (torch.float32, torch.int32, torch.int64))
    return g.add_node("TopK", [x, [k]], 2, axis=x.axis(dim), largest=int(largest))


# Placing parts


@rule("scatter.src")
def _scatter(
    g: Builder, x: Operand, dim: int, indices: Operand, updates: Operand, reduction: str = "none"
) -> Value:
    need(indices.shape == updates.shape and indices.ndim == x.ndim)
    places = _not_negative(g, indices)
    return g.add("ScatterElements", x, places, updates, axis=x.axis(dim), reduction=reduction)


@rule("scatter_add.default")
def _scatter_add(g: Builder, x: Operand, dim: int, indices: Operand, updates: Operand) -> Value:
    g.need_floats(x)
    return _scatter(g, x, dim, indices, updates, "add")


@rule("index_put.default")
def _index_put(
    g: Builder, x: Operand, indices: Sequence[Any], values: Operand, accumulate: bool = False
) -> Value:
    """Integer indices of one shape, for the first axes."""
    need(all(each and each.dtype is torch.int64 for each in indices) and values.dtype is x.dtype)
    need(len({each.shape for each in indices}) == 1)
    shape = indices[0].shape + x.shape[len(indices) :]
    need(shape and values.ndim <= len(shape) and (x.dtype is torch.float32 or not accumulate))
    places = g.add("Concat", *(g.add("Unsqueeze", each, [-1]) for each in indices), axis=-1)
    updates = g.add("Expand", values, shape)
    return g.add("ScatterND", x, places, updates, reduction="add" if accumulate else "none")


# Joining


@rule("cat.default concat.default concatenate.default")
def _cat(g: Builder, parts: Sequence[Operand], dim: int = 0) -> Value:
    need(all(part.dtype is g.result.dtype for part in parts))
    return g.add("Concat", *parts, axis=g.result.axis(dim))


@rule("stack")
def _stack(g: Builder, parts: Sequence[Operand], dim: int = 0) -> Value:
    need(all(part.dtype is g.result.dtype for part in parts))
    return g.add("Concat", *(_unsqueeze(g, part, dim) for part in parts), axis=g.result.axis(dim))


@rule("repeat")
def _repeat(g: Builder, x: Operand, repeats: Sequence[int]) -> Value:
    new_axes = list(range(len(repeats) - x.ndim))
    return g.add("Tile", g.add("Unsqueeze", x, new_axes) if new_axes else x, repeats)


@rule("roll")
def _roll(g: Builder, x: Operand, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value:
    need(dims)
    value = x.value
    for shift, axis in zip(shifts, map(x.axis, dims), strict=True):
        if cut := -shift % x.shape[axis]:
            parts = sliced(g, value, axis, cut), sliced(g, value, axis, 0, cut)
            value = g.add("Concat", *parts, axis=axis)
    return value


@rule("pad")
def _pad(
    g: Builder, x: Operand, pads: Sequence[int], mode: str = "constant", value: Any = None
) -> Value:
    if not any(pads):
        return x.value
    g.need_floats(x)
    need(mode == "constant" or min(pads) >= 0)
    every = [*pads, *[0] * (2 * x.ndim - len(pads))]
    before, after = every[-2::-2], every[::-2]
    padded = x.value
    for axis, (start, end) in enumerate(zip(before, after, strict=True)):
        if min(start, end) < 0:
            need(max(-start, 0) + max(-end, 0) < x.shape[axis])
            padded = sliced(g, padded, axis, max(-start, 0), min(end, 0) or _END)
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return g.add("Pad", padded, [max(n, 0) for n in before + after], value or None, mode=mode)


@rule("constant_pad_nd")
def _constant_pad(g: Builder, x: Operand, pads: Sequence[int], value: Any = 0) -> Value:
    return _pad(g, x, pads, "constant", value)


def written_back(g: Builder, view: Call, part: Operand) -> Value:
    """The new value of the tensor that a view was taken from, after a write to the view."""
    whole, *options = view.args
    how: object = rule_for(view.op)
    if how in (_view, _reshape, _flatten, _squeeze, _unsqueeze):
        need(whole.shape)
        return reshaped(g, part, whole.shape)
    if how == _transpose:
        return _transpose(g, part, *options)
    if how is _permute:
        return permuted(g, part, np.argsort([whole.axis(dim) for dim in options[0]]).tolist())
    need(how in (_slice, _narrow, _select, _unbind, _split))
    options = options[1:] if how is _split else options
    axis = whole.axis(options[0] if options else 0)
    if part.ndim < whole.ndim:
        middle, length = g.add("Unsqueeze", part, [axis]), 1
    else:
        need(part.strides == whole.strides)
        middle, length = part.value, part.shape[axis]
    start = (part.offset - whole.offset) // max(whole.strides[axis], 1)
    before = [sliced(g, whole, axis, 0, start)] if start else []
    after = [sliced(g, whole, axis, start + length)] if start + length < whole.shape[axis] else []
    return g.add("Concat", *before, middle, *after, axis=axis)
