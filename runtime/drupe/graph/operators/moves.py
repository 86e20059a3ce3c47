"""Operators that only move elements. Most become views, and cost nothing."""

import math
from typing import Any

import numpy as np

from ...program.builder import Builder
from ...program.constants import Constant, Known
from ...program.dims import Size, all_same, at_least, same, typical, varies
from ...program.layouts import Shape, channels_last, reshape_groups
from ...program.tensors import Operand, Span, Tensor, broadcast
from .. import indexing
from ..ir import Array, Node
from .folding import MOST_NUMBERS, moved
from .lookups import gather_along
from .record import Trait, operator
from .shapes import checked_shape, repeated_size

_MOVE: dict[str, Any] = {"traits": Trait.MOVES | Trait.PLAIN, "on_sizes": moved}
_NARROW_MOVE = _MOVE | {"traits": _MOVE["traits"] | Trait.RUNS_NARROW}


@operator("Identity", lambda x: x, **_MOVE)
def identity(b: Builder, node: Node, x: Operand) -> Operand:
    return x


def unreshaped(x: Tensor) -> Tensor:
    """The tensor that x was reshaped from, if that reshape needed a copy, and else x."""
    source = x
    while source.parent and source.move == "reshape":
        source = source.parent
    return x if source.parent else source.buffer.copy_of or x


def _reshaped(b: Builder, operand: Operand, shape: Shape) -> Tensor:
    x = b.tensor(operand)
    if view := unreshaped(x).reshape(shape) or x.reshape(shape):
        return view
    # Sizes that were read from a tensor have nothing to show that they are those of x.
    is_unclear = any(
        len(old) > 1 < len(new) and any(varies(shape[axis]) for axis in new)
        for old, new in reshape_groups(x.shape, shape)
    )
    return b.reshape(x, shape, reshape_groups(x.shape, shape, guarded=True) if is_unclear else None)


def numpy_reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    return x.reshape(indexing.reshaped(x.shape, shape, bool(allowzero)))


@operator("Reshape", numpy_reshape, deciding=(1,), **_NARROW_MOVE)
def reshape(b: Builder, node: Node, x: Operand, shape: Known) -> Tensor:
    keeps_zero = bool(node.attributes.get("allowzero"))
    return _reshaped(b, x, indexing.reshaped(x.shape, shape, keeps_zero))


@operator("Flatten", lambda x, axis=1: x.reshape(indexing.flattened(x.shape, axis)), **_NARROW_MOVE)
def flatten(b: Builder, node: Node, x: Operand) -> Tensor:
    return _reshaped(b, x, indexing.flattened(x.shape, node.attributes.get("axis", 1)))


def numpy_squeeze(x: Array, axes: Array | None = None) -> Array:
    return x.reshape(indexing.squeezed(x.shape, axes))


@operator("Squeeze", numpy_squeeze, deciding=(1,), **_NARROW_MOVE)
def squeeze(b: Builder, node: Node, x: Operand, axes: Known | None = None) -> Tensor:
    return _reshaped(b, x, indexing.squeezed(x.shape, axes))


def numpy_unsqueeze(x: Array, axes: Array) -> Array:
    return x.reshape(indexing.unsqueezed(x.shape, axes))


@operator("Unsqueeze", numpy_unsqueeze, deciding=(1,), **_NARROW_MOVE)
def unsqueeze(b: Builder, node: Node, x: Operand, axes: Known) -> Tensor:
    return _reshaped(b, x, indexing.unsqueezed(x.shape, axes))


def numpy_transpose(x: Array, **attributes: Any) -> Array:
    return x.transpose(indexing.permutation(attributes, x.ndim))


@operator("Transpose", numpy_transpose, **_NARROW_MOVE)
def transpose(b: Builder, node: Node, x: Tensor) -> Tensor:
    """With Drupe's own attribute `matrices`, it swaps the last two axes."""
    return x.transpose(indexing.permutation(node.attributes, len(x.shape)))


@operator("MoveAxis", lambda x, to_axis: np.moveaxis(x, 0, to_axis), **_MOVE)
def move_axis(b: Builder, node: Node, x: Tensor) -> Tensor:
    """Drupe's own, for a Scan's outputs: the first axis goes to `to_axis`."""
    axes = [*range(1, len(x.shape))]
    axes.insert(indexing.axis_of(node.attributes["to_axis"], len(x.shape)), 0)
    return x.transpose(tuple(axes))


def numpy_expand(x: Array, shape: Array) -> Array:
    sizes: Any = broadcast(x.shape, tuple(indexing.integers(shape)))
    return np.broadcast_to(x, sizes)


def _fold_expand(node: Node, x: Known, shape: Known) -> list[Known] | None:
    is_small = isinstance(shape, Constant) and math.prod(shape.numbers) <= MOST_NUMBERS
    return moved(node, x, shape) if is_small else None


@operator(
    "Expand",
    numpy_expand,
    traits=Trait.MOVES | Trait.PLAIN,
    deciding=(1,),
    on_sizes=_fold_expand,
    result_size=repeated_size,
)
def expand(b: Builder, node: Node, x: Operand, shape: Known) -> Tensor:
    return b.tensor(x).expand(broadcast(x.shape, checked_shape(shape)))


def numpy_tile(x: Array, repeats: Array) -> Any:
    if repeats.size != x.ndim:
        raise ValueError("it needs a count of repeats for each axis")
    return np.tile(x, indexing.integers(repeats))


@operator(
    "Tile", numpy_tile, traits=Trait.MOVES | Trait.PLAIN, deciding=(1,), result_size=repeated_size
)
def tile(b: Builder, node: Node, x: Operand, repeats: Known) -> Tensor:
    pairs = list(zip(repeats.numbers, x.shape, strict=True))
    if any(count < 0 for count, _ in pairs):
        raise ValueError("a count of repeats is negative")
    spread = b.reshape(b.tensor(x), tuple(n for size in x.shape for n in (1, size)))
    repeated = spread.expand(tuple(n for pair in pairs for n in pair))
    return b.reshape(repeated, tuple(count * size for count, size in pairs))


def numpy_slice(x: Any, *given: Array | None) -> Any:
    spans: Any = indexing.sliced(x.shape, *given)
    onward = x[(..., *(slice(start, None, step) for start, _, step in spans))]
    return onward[(..., *(slice(span.length) for span in spans))]


@operator(
    "Slice",
    numpy_slice,
    traits=Trait.MOVES | Trait.DROPS | Trait.PLAIN | Trait.RUNS_NARROW,
    deciding=(1, 2, 3, 4),
    on_sizes=moved,
)
def slice_(b: Builder, node: Node, operand: Operand, *given: Known | None) -> Tensor:
    spans = indexing.sliced(operand.shape, *given)
    x = b.tensor(operand).slice(
        [
            Span(start + (length - 1) * step, length, -step)
            if step < 0
            else Span(start, length, step)
            for start, length, step in spans
        ]
    )
    for axis, (_, length, step) in enumerate(spans):
        if step < 0 and not at_least(1, length):  # no descriptor runs backwards
            x = gather_along(b, x, b.range(length - 1, length, -1), axis)
    return x


def numpy_split(x: Array, sizes: Any = None, *, axis: int = 0, num_outputs: int = 0) -> Any:
    axis, parts = indexing.split(x.shape, axis, num_outputs or sizes.size, sizes)
    return tuple(np.split(x, [int(part.start) for part in parts[1:]], axis))


@operator("Split", numpy_split, deciding=(1,), **_MOVE)
def split(b: Builder, node: Node, x: Operand, sizes: Known | None = None) -> list[Tensor]:
    axis, spans = indexing.split(x.shape, node.attributes.get("axis", 0), len(node.outputs), sizes)
    whole = b.tensor(x)
    return [whole.along(axis, span) for span in spans]


@operator("Concat", lambda *parts, axis: np.concatenate(parts, axis), **_NARROW_MOVE)
def concat(b: Builder, node: Node, *operands: Operand) -> Operand:
    first = operands[0]
    axis = indexing.axis_of(node.attributes["axis"], len(first.shape))
    outer, inner = first.shape[:axis], first.shape[axis + 1 :]
    for x in operands[1:]:
        is_alike = (len(x.shape), x.dtype) == (len(first.shape), first.dtype)
        if not (is_alike and x.shape[:axis] == outer and x.shape[axis + 1 :] == inner):
            raise ValueError(f"they differ in more than their sizes along axis {axis}")
    parts = _rejoined([x for x in operands if not same(x.shape[axis], 0)] or [first], axis)
    if len(parts) == 1:
        return parts[0]  # type: ignore[no-any-return]
    tensors = [x for x in operands if isinstance(x, Tensor)]
    order = max(tensors, key=lambda x: typical(x.shape[axis])).order if tensors else None
    size = sum(part.shape[axis] for part in parts)
    whole = Tensor.dense((*outer, size, *inner), first.dtype, order)
    start: Size = 0
    for part in parts:
        b.put(part, whole.along(axis, Span(start, part.shape[axis])))
        start += part.shape[axis]
    return whole


def _rejoined(parts: list[Any], axis: int) -> list[Any]:
    """Puts a tensor in place of the slices that it was split into."""
    for index, part in enumerate(parts):
        if type(part) is not Tensor or part.move != "slice" or not (parent := part.parent):
            continue
        start: Size = 0
        for last, other in enumerate(parts[index:], index):
            if not _is_part(other, parent, axis, start):
                break
            start += other.shape[axis]
            if same(start, parent.shape[axis]):
                return [*parts[:index], parent, *_rejoined(parts[last + 1 :], axis)]
    return parts


def _is_part(x: Operand, whole: Tensor, axis: int, start: Size) -> bool:
    if not (isinstance(x, Tensor) and x.parent is whole and x.move == "slice"):
        return False
    wanted = [(start, x.shape[n], 1) if n == axis else (0, s, 1) for n, s in enumerate(whole.shape)]
    return all(map(all_same, x.detail, wanted))


def numpy_depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Any:
    (n, c, h, w), side = x.shape, blocksize
    c //= side * side
    if mode == "CRD":
        blocks = x.reshape(n, c, side, side, h, w).transpose(0, 1, 4, 2, 5, 3)
    else:
        blocks = x.reshape(n, side, side, c, h, w).transpose(0, 3, 4, 1, 5, 2)
    return blocks.reshape(n, c, h * side, w * side)


def numpy_space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Any:
    (n, c, h, w), side = x.shape, blocksize
    blocks = x.reshape(n, c, h // side, side, w // side, side)
    blocks = blocks.transpose((0, 1, 3, 5, 2, 4) if mode == "CRD" else (0, 3, 5, 1, 2, 4))
    return blocks.reshape(n, c * side * side, h // side, w // side)


@operator("DepthToSpace", numpy_depth_to_space, traits=_NARROW_MOVE["traits"])
@operator("SpaceToDepth", numpy_space_to_depth, traits=_NARROW_MOVE["traits"])
def shuffle(b: Builder, node: Node, x: Tensor) -> Tensor:
    (n, c, h, w), side = x.shape, node.attributes["blocksize"]
    is_crd = node.attributes.get("mode", "DCR") == "CRD"
    spreads, block = node.op == "DepthToSpace", side * side
    if side < 1 or (c % block if spreads else h % side or w % side):
        raise ValueError(f"they do not divide into blocks of {side}")
    c, h, w = (c // block, h, w) if spreads else (c, h // side, w // side)
    shape = (n, c, h * side, w * side) if spreads else (n, c * block, h, w)
    y = Tensor.dense(shape, x.dtype, channels_last(4) if x.order[-1] == 1 else None)
    deep, wide = (x, y) if spreads else (y, x)
    deep = b.reshape(deep, (n, c, side, side, h, w) if is_crd else (n, side, side, c, h, w))
    deep = deep.transpose((0, 1, 4, 2, 5, 3) if is_crd else (0, 3, 4, 1, 5, 2))
    wide = b.reshape(wide, deep.shape)
    b.copy(*((deep, wide) if spreads else (wide, deep)))
    return y
