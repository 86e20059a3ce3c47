"""Operators that only move elements. Most become views, and cost nothing."""

from typing import Any

import numpy as np

from ...errors import Unsupported
from .. import indexing
from ..constants import Constant
from ..evaluate import shape_of
from ..ir import Node
from ..planner import Operand, Planner, known, lowers
from ..steps import DTYPE_NAMES, I32, I64, Step, struct
from ..tensors import Tensor, channels_last
from .elementwise import convert_index


@lowers("Identity")
def identity(p: Planner, node: Node, x: Operand) -> Operand:
    return x


@lowers("Output")
def output(p: Planner, node: Node, x: Operand) -> Tensor:
    if not DTYPE_NAMES[x.dtype]:
        raise Unsupported("the library cannot copy it")
    order = node.attributes["order"]
    return p.export(x, tuple(order) if order else None)


@lowers("Shape", "Size")
def shape(p: Planner, node: Node, x: Operand) -> Constant:
    return Constant(shape_of(node, x))


@lowers("Flatten", "Reshape", "Squeeze", "Unsqueeze")
def reshape(p: Planner, node: Node, x: Tensor, given: Constant | None = None) -> Tensor:
    shape = indexing.reshaped(node, x.shape, known(given))
    return unreshaped(x).reshape(shape) or p.reshape(x, shape)


def unreshaped(x: Tensor) -> Tensor:
    """What it was before the copy that a reshape needed, if there was one."""
    source, shared = x, x.shared
    while source.parent and source.move == "reshape" and not source.step:
        source = source.parent
        shared |= source.shared
    if not (source.step and source.step.only_moves):
        return x
    source = source.step.arguments["src"]
    source.shared |= shared
    return source


@lowers("Transpose")
def transpose(p: Planner, node: Node, x: Tensor) -> Tensor:
    return x.transpose(indexing.permutation(node, len(x.shape)))


@lowers("Expand")
def expand(p: Planner, node: Node, x: Tensor, shape: Constant) -> Tensor:
    sizes = tuple(indexing.integers(shape.array))
    if min(sizes, default=0) < 0:
        raise ValueError(f"{sizes} is no shape")
    return x.expand(indexing.broadcast(x.shape, sizes))


@lowers("Tile")
def tile(p: Planner, node: Node, x: Tensor, repeats: Constant) -> Tensor:
    pairs = list(zip(indexing.integers(repeats.array), x.shape, strict=True))
    if any(count < 0 for count, _ in pairs):
        raise ValueError("a count of repeats is negative")
    spread = p.reshape(x, tuple(n for size in x.shape for n in (1, size)))
    repeated = spread.expand(tuple(n for pair in pairs for n in pair))
    return p.reshape(repeated, tuple(count * size for count, size in pairs))


@lowers("Slice")
def slice_(p: Planner, node: Node, x: Tensor, *given: Constant | None) -> Tensor:
    ranges = indexing.sliced(x.shape, *map(known, given))
    x = x.slice([part if part.step > 0 else part[::-1] for part in ranges])
    for axis, part in enumerate(ranges):
        if part.step < 0 and len(part) > 1:  # no descriptor runs backwards
            x = _gather(p, x, p.tensor(Constant(np.arange(len(part), dtype=I32)[::-1])), axis)
    return x


@lowers("Split")
def split(p: Planner, node: Node, x: Tensor, sizes: Constant | None = None) -> list[Tensor]:
    axis, parts = indexing.split(node, x.shape, known(sizes))
    return [x.along(axis, part) for part in parts]


def concat(p: Planner, node: Node, *operands: Operand, copies: bool = False) -> Operand:
    axis = indexing.axis_of(node.attributes["axis"], len(operands[0].shape))
    rests = {(x.shape[:axis], x.shape[axis + 1 :], len(x.shape), x.dtype) for x in operands}
    if len(rests) > 1:
        raise ValueError(f"they differ in more than their sizes along axis {axis}")
    outer, inner, _, dtype = rests.pop()
    parts = _rejoined([each for each in operands if each.shape[axis]] or [operands[0]], axis)
    if len(parts) == 1:
        return parts[0]  # type: ignore[no-any-return]
    largest = max((x for x in operands if isinstance(x, Tensor)), key=lambda x: x.shape[axis])
    size = sum(part.shape[axis] for part in parts)
    whole, start = Tensor.dense((*outer, size, *inner), dtype, largest.order), 0
    for part in parts:
        target = whole.along(axis, range(start, start + part.shape[axis]))
        if copies:
            p.copy(p.tensor(part), target)
        else:
            p.put(part, target)
        start += part.shape[axis]
    return whole


def _rejoined(parts: list[Any], axis: int) -> list[Any]:
    """Puts a tensor in place of the slices that it was split into."""
    for index, part in enumerate(parts):
        if type(part) is not Tensor or part.move != "slice":
            continue
        parent = part.parent
        assert parent is not None
        start, ranges = 0, [range(size) for size in parent.shape]
        for last, other in enumerate(parts[index:], index):
            ranges[axis] = range(start, start + other.shape[axis])
            is_next = type(other) is Tensor and other.detail == tuple(ranges)
            if not is_next or other.parent is not parent:
                break
            start += other.shape[axis]
            if start == parent.shape[axis]:
                parent.shared = True
                return [*parts[:index], parent, *_rejoined(parts[last + 1 :], axis)]
    return parts


@lowers("DepthToSpace", "SpaceToDepth")
def shuffle(p: Planner, node: Node, x: Tensor) -> Tensor:
    (n, c, h, w), side = x.shape, node.attributes["blocksize"]
    is_crd = node.attributes.get("mode", "DCR") == "CRD"
    spreads, block = node.op == "DepthToSpace", side * side
    if side < 1 or (c % block if spreads else h % side or w % side):
        raise ValueError(f"they do not divide into blocks of {side}")
    c, h, w = (c // block, h, w) if spreads else (c, h // side, w // side)
    shape = (n, c, h * side, w * side) if spreads else (n, c * block, h, w)
    y = Tensor.dense(shape, x.dtype, channels_last(4) if x.order[-1] == 1 else None)
    deep, wide = (x, y) if spreads else (y, x)
    deep = p.reshape(deep, (n, c, side, side, h, w) if is_crd else (n, side, side, c, h, w))
    deep = deep.transpose((0, 1, 4, 2, 5, 3) if is_crd else (0, 3, 4, 1, 5, 2))
    wide = p.reshape(wide, deep.shape)
    p.copy(*((deep, wide) if spreads else (wide, deep)))
    return y


@lowers("Gather")
def gather(p: Planner, node: Node, x: Operand, indices: Operand) -> Tensor:
    axis = indexing.axis_of(node.attributes.get("axis", 0), len(x.shape))
    src, size = p.tensor(x), x.shape[axis]
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if isinstance(indices, Tensor):
        narrow = convert_index(p, indices, I32).with_rank(1)
        return p.reshape(_gather(p, src, narrow, axis), shape)
    array = indices.array
    if array.size == 1 and -size <= (index := array.item()) < size:
        return p.reshape(src.along(axis, range(index % size, index % size + 1)), shape)
    if array.size and not -size <= array.min() <= array.max() < size:
        raise ValueError(f"an index is out of range for {size} elements")
    return _gather(p, src, p.tensor(indices.derived("i32", lambda array: array.astype(I32))), axis)


def _gather(p: Planner, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    y = Tensor.dense(shape, x.dtype, x.order if len(shape) == len(x.shape) else None)
    options = struct("drupe_gather_options", axis=axis, indices=indices)
    p.emit(Step("drupe_gather_create", (x, y, options), {"src": x, "indices": indices, "dst": y}))
    return y


@lowers("Pad")
def pad(p: Planner, node: Node, x: Any, pads: Any, value: Any = None, axes: Any = None) -> Operand:
    before, after = indexing.padded(len(x.shape), pads.array, known(axes))
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    if min(shape, default=0) < 0:
        raise ValueError(f"the pads leave a shape of {shape}")
    src, filling = p.tensor(x), known(value, "value")
    if max(before + after, default=0) <= 0:
        return src.slice([range(-cut, n - cut) for cut, n in zip(before, shape, strict=True)])
    if src.dtype == I64:
        raise Unsupported("the library does not pad int64")
    y = Tensor.dense(shape, src.dtype, src.order)
    options = struct(
        "drupe_pad_options",
        mode="DRUPE_PAD_" + node.attributes.get("mode", "constant").upper(),
        before=before,
        after=after,
        value=float(filling.item()) if filling is not None and filling.size else 0.0,
    )
    p.emit(Step("drupe_pad_create", (src, y, options), {"src": src, "dst": y}))
    return y
