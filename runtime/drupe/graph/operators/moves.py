"""Operators that only move elements. Most become views, and cost nothing."""

from typing import Any

from ...errors import Unsupported
from ...program import steps
from ...program.builder import Builder
from ...program.constants import Known
from ...program.dims import Size, all_same, at_least, same, typical, varies
from ...program.dtypes import I64
from ...program.layouts import Shape, channels_last, reshape_groups
from ...program.tensors import Operand, Span, Tensor, broadcast
from .. import indexing
from ..ir import Node
from .folding import moved
from .logic import EXACT
from .lookups import gather_along
from .record import Trait, constant_array, operator
from .shapes import checked_shape

_MOVE: dict[str, Any] = {"traits": Trait.MOVES | Trait.PLAIN, "on_sizes": moved}


@operator("Identity", **_MOVE)
def identity(b: Builder, node: Node, x: Operand) -> Operand:
    return x


def unreshaped(x: Tensor) -> Tensor:
    """What it was before the copy that a reshape needed, if there was one."""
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


@operator("Reshape", deciding=(1,), **_MOVE)
def reshape(b: Builder, node: Node, x: Operand, shape: Known) -> Tensor:
    keeps_zero = bool(node.attributes.get("allowzero"))
    return _reshaped(b, x, indexing.reshaped(x.shape, shape, keeps_zero))


@operator("Flatten", **_MOVE)
def flatten(b: Builder, node: Node, x: Operand) -> Tensor:
    return _reshaped(b, x, indexing.flattened(x.shape, node.attributes.get("axis", 1)))


@operator("Squeeze", deciding=(1,), **_MOVE)
def squeeze(b: Builder, node: Node, x: Operand, axes: Known | None = None) -> Tensor:
    return _reshaped(b, x, indexing.squeezed(x.shape, axes))


@operator("Unsqueeze", deciding=(1,), **_MOVE)
def unsqueeze(b: Builder, node: Node, x: Operand, axes: Known) -> Tensor:
    return _reshaped(b, x, indexing.unsqueezed(x.shape, axes))


@operator("Transpose", **_MOVE)
def transpose(b: Builder, node: Node, x: Tensor) -> Tensor:
    """With Drupe's own attribute `matrices`, it swaps the last two axes."""
    return x.transpose(indexing.permutation(node.attributes, len(x.shape)))


@operator("Expand", deciding=(1,), **_MOVE)
def expand(b: Builder, node: Node, x: Operand, shape: Known) -> Tensor:
    return b.tensor(x).expand(broadcast(x.shape, checked_shape(shape)))


@operator("Tile", traits=Trait.MOVES | Trait.PLAIN, deciding=(1,))
def tile(b: Builder, node: Node, x: Operand, repeats: Known) -> Tensor:
    pairs = list(zip(repeats.numbers, x.shape, strict=True))
    if any(count < 0 for count, _ in pairs):
        raise ValueError("a count of repeats is negative")
    spread = b.reshape(b.tensor(x), tuple(n for size in x.shape for n in (1, size)))
    repeated = spread.expand(tuple(n for pair in pairs for n in pair))
    return b.reshape(repeated, tuple(count * size for count, size in pairs))


@operator("Slice", deciding=(1, 2, 3, 4), **_MOVE)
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


@operator("Split", deciding=(1,), **_MOVE)
def split(b: Builder, node: Node, x: Operand, sizes: Known | None = None) -> list[Tensor]:
    axis, spans = indexing.split(x.shape, node.attributes.get("axis", 0), len(node.outputs), sizes)
    whole = b.tensor(x)
    return [whole.along(axis, span) for span in spans]


@operator("Concat", **_MOVE)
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


@operator("DepthToSpace", "SpaceToDepth", traits=Trait.MOVES | Trait.PLAIN)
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


@operator("Pad", traits=Trait.MOVES | Trait.PLAIN, deciding=(1, 3))
def pad(b: Builder, node: Node, x: Any, pads: Known, value: Any = None, axes: Any = None) -> Tensor:
    before, after = indexing.padded(len(x.shape), pads, axes)
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    if any(size < 0 for size in shape):
        raise ValueError(f"the pads leave a shape of {shape}")
    src, given = b.tensor(x), constant_array(value, "value")
    if all(at_least(0, amount) for amount in before + after):
        return src.slice([Span(-cut, size) for cut, size in zip(before, shape, strict=True)])
    filling = float(given.item()) if given is not None and given.size else 0.0
    if src.dtype == I64 and abs(filling) >= EXACT**2:
        raise Unsupported("its value is too large for the library")
    y = Tensor.dense(shape, src.dtype, src.order)
    b.emit(steps.Pad(src, y, node.attributes.get("mode", "constant"), before, after, filling))
    return y
