"""Operators that find elements by their values."""

import math
from typing import Any

import numpy as np

from ...program.builder import Builder
from ...program.constants import Known
from ...program.dims import MOST_SIZE, least
from ...program.dtypes import I64, Array
from ...program.steps import NonZero, Suppression, TopK
from ...program.tensors import Operand, Span, Tensor
from ..indexing import axis_of
from ..ir import Node
from .record import Trait, computes, operator, require_f32


def numpy_top_k(x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    """Of equals, the earlier comes first."""
    size = x.shape[axis]
    if not 0 <= k.item() <= size:
        raise ValueError(f"k is {k.item()}, but must be from 0 to {size}")
    if largest:
        order = size - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    indices = order.take(np.arange(k.item()), axis)
    return np.take_along_axis(x, indices, axis), indices


@operator("TopK", numpy_top_k, traits=Trait.DECIDES, deciding=(1,))
def top_k(b: Builder, node: Node, x: Operand, given: Known) -> list[Tensor]:
    """The result is always sorted, which `sorted=0` allows too."""
    axis, (k,) = axis_of(node.attributes.get("axis", -1), len(x.shape)), given.numbers
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"k is {k}, but must be from 0 to {x.shape[axis]}")
    if x.dtype.itemsize == 2:
        require_f32(x)
    src = b.tensor(x)
    order = (*[each for each in src.order if each != axis], axis)
    if src.order != order:  # lines are scanned fastest with their elements side by side
        src = b.arranged(src, order)
    y = Tensor.dense((*x.shape[:axis], k, *x.shape[axis + 1 :]), x.dtype, order)
    b.emit(TopK(src, y, indices := y.like(I64), axis, not node.attributes.get("largest", 1)))
    return [y, indices]


def numpy_trim(x: Array, count: Array, *, axis: int) -> Any:
    return x[(*[slice(None)] * axis, slice(count.item()))]


@operator("Trim", numpy_trim, traits=Trait.MOVES | Trait.DROPS | Trait.PLAIN, deciding=(1,))
def trim(b: Builder, node: Node, x: Operand, counted: Known) -> Tensor:
    """Drupe's own: the part of a padded result that is in use. See passes/counts.py."""
    (count,), axis = counted.numbers, node.attributes["axis"]
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"there is no room for {count} results")
    return b.tensor(x).along(axis, Span(0, count))


def numpy_non_zero(x: Array) -> Any:
    found = np.argwhere(np.atleast_1d(x).astype(bool))
    return found.T, np.int64(len(found))


@operator("NonZero", numpy_non_zero, traits=Trait.DECIDES, counted=1)
def non_zero(b: Builder, node: Node, x: Operand) -> list[Tensor]:
    """Exporters ask several times of one mask. One step gives them all the same count."""
    src = b.tensor(x).with_rank(1)
    for step in b.steps:
        if type(step) is NonZero and step.src is src:
            break
    else:
        rows = Tensor.dense((math.prod(src.shape), len(src.shape)), I64)
        b.emit(step := NonZero(src, rows, Tensor.dense((1,), I64)))
    return [step.dst.transpose((1, 0)), step.dst_count]


@computes("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Any:
    """This only folds constants: passes/counts.py spells out the others."""
    return np.compress(condition[: x.size if axis is None else x.shape[axis]], x, axis)


def numpy_non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    overlap: Array | None = None,
    least_score: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Any:
    first, second = boxes[..., :2], boxes[..., 2:]
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    if center_point_box:
        lows, highs = first - second / 2, first + second / 2
    areas = (highs - lows).prod(-1)
    limit, allowed = (0 if each is None else each.item() for each in (most, overlap))
    chosen = []
    for image, kind in np.ndindex(scores.shape[:2]):
        low, high, area, score = lows[image], highs[image], areas[image], scores[image, kind]
        left = np.argsort(-score, kind="stable")
        if least_score is not None:
            left = left[score[left] > least_score.reshape(())]
        for _ in range(limit):
            if not left.size:
                break
            best, left = left[0], left[1:]
            chosen.append((image, kind, best))
            sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
            common = np.maximum(sides, 0).prod(-1)
            left = left[~(common / (area[best] + area[left] - common) > allowed)]
    return np.array(chosen, np.int64).reshape(-1, 3), np.int64(len(chosen))


@operator("NonMaxSuppression", numpy_non_max_suppression, traits=Trait.DECIDES, counted=0)
def non_max_suppression(
    b: Builder, node: Node, boxes: Operand, scores: Operand, most: Any = None, *limits: Any
) -> list[Tensor]:
    require_f32(boxes, scores, *limits)
    if len(scores.shape) != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError("it needs boxes (images, count, 4) and scores (images, classes, count)")
    if any(each and math.prod(each.shape) != 1 for each in (most, *limits)):
        raise ValueError("each of its limits must be one number")
    images, classes, room = scores.shape
    if not isinstance(most, Tensor):
        room = least(room, min(max(most.numbers[0], 0), MOST_SIZE) if most else 0)
    rows, count = Tensor.dense((images * classes * room, 3), I64), Tensor.dense((1,), I64)
    given = [each and b.reshape(b.tensor(each), (1,)) for each in (most, *limits)]
    centered = bool(node.attributes.get("center_point_box"))
    b.emit(Suppression(b.tensor(boxes), rows, count, room, centered, b.tensor(scores), *given))
    return [rows, count]
