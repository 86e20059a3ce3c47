"""Operators that pick or place elements by their indices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Constant
from ...program.dims import same, varies
from ...program.dtypes import BOOL, F32, I64, Array
from ...program.layouts import Axes, Shape, dense_strides, row_major
from ...program.steps import Gather, Lookup
from ...program.tensors import Operand, Span, Tensor, lacks_elements
from .. import indexing
from ..ir import Node
from .arithmetic import on_integers
from .folding import moved
from .record import Trait, operator

_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
# As in ONNX Runtime, the update wins if either is a NaN.
_CHOOSE = {"max": lambda old, new: max(new, old), "min": lambda old, new: min(new, old)}


def gather_along(b: Builder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if lacks_elements(x.shape, shape) and 0 not in shape:
        raise ValueError(f"any index is out of range, since axis {axis} is empty")
    y = Tensor.dense(shape, x.dtype, x.order if len(shape) == len(x.shape) else None)
    b.emit(Gather(x, y, indices, axis))
    return y


def _gathered_size(node: Node, given: Sequence[Array]) -> float:
    x, indices = given
    return x.size * indices.size / max(x.shape[int(node.attributes.get("axis", 0))], 1)


@operator(
    "Gather",
    lambda x, indices, axis=0: x.take(indices, axis),
    traits=Trait.MOVES | Trait.DROPS | Trait.PLAIN,
    picking=(1,),
    on_sizes=moved,
    result_size=_gathered_size,
)
def gather(b: Builder, node: Node, x: Operand, indices: Operand) -> Tensor:
    axis = indexing.axis_of(node.attributes.get("axis", 0), len(x.shape))
    src, size = b.tensor(x), x.shape[axis]
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if not isinstance(indices, Tensor) and math.prod(indices.shape) == 1:
        (index,) = indices.numbers
        index = index + size if index < 0 else index
        if not 0 <= index < size:
            raise ValueError(f"index {indices.numbers[0]} is out of range for {size} elements")
        return b.reshape(src.along(axis, Span(index, 1)), shape)
    return b.reshape(gather_along(b, src, b.tensor(indices).with_rank(1), axis), shape)


def _lookup(
    b: Builder, src: Tensor, indices: Tensor, dst: Tensor, how: Axes, scatter: str | None = None
) -> Tensor:
    """`indices` has the axes of the list, or size 1 there, and then one for the coordinates."""
    listed, depth = (src if scatter else dst).shape, how.count(-1)
    if not depth:
        raise Unsupported("it has no indices")
    indices = indices.expand((*(listed or (1,)), depth))
    b.emit(Lookup(src, dst, indices, how, bool(scatter), scatter or "replace"))
    return dst


def _along_axis(b: Builder, node: Node, x: Operand, indices: Operand) -> tuple[Tensor, Axes]:
    if len(indices.shape) != len(x.shape):
        raise ValueError("the data and the indices must have the same rank")
    axis = indexing.axis_of(node.attributes.get("axis", 0), len(x.shape))
    follows = tuple(-1 if n == axis else n for n in range(len(x.shape)))
    return b.reshape(b.tensor(indices), (*indices.shape, 1)), follows


def _by_coordinates(
    b: Builder, node: Node, x: Operand, indices: Operand
) -> tuple[Tensor, Axes, Shape]:
    """Also gives the list's shape."""
    outer, depth = indices.shape[:-1], int(indices.shape[-1])
    batches = node.attributes.get("batch_dims", 0)
    if not (0 <= batches <= len(outer) and batches + depth <= len(x.shape)):
        raise ValueError(f"{depth} indices after {batches} batch axes do not fit the data")
    inner = x.shape[batches + depth :]
    follows = (*range(batches), *[-1] * depth, *range(len(outer), len(outer) + len(inner)))
    spread = b.reshape(b.tensor(indices), (*outer, *[1] * len(inner), depth))
    return spread, follows, (*outer, *inner)


def _scatter(b: Builder, node: Node, x: Operand, updates: Operand, *where: Any) -> Tensor:
    indices, follows, shape = where
    kind = node.attributes.get("reduction", "none")
    if kind == "mean" and x.dtype == F32:
        one, adding = b.number(1.0), Node(node.op, [], [], {"reduction": "add"})
        counts = _scatter(b, adding, one.expand(x.shape), one.expand(shape), *where)
        return b.apply("div", _scatter(b, adding, x, updates, *where), counts)
    if kind != "none" and (kind not in ("add", "mul", *_CHOOSE) or x.dtype.itemsize == 2):
        raise Unsupported(f"the library does not combine {x.dtype} by {kind}")
    if x.dtype == BOOL:
        kind = {"add": "max", "mul": "min"}.get(kind, kind)
    if updates.shape != shape:
        raise ValueError("the updates do not have the shape that the indices select")
    y = b.copy(b.tensor(x), Tensor.dense(x.shape, x.dtype))
    return _lookup(b, b.tensor(updates), indices, y, follows, "replace" if kind == "none" else kind)


def _elements(data: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.ndim != data.ndim:
        raise ValueError("data and indices must have the same rank")
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


def numpy_gather_elements(data: Array, indices: Array, *, axis: int = 0) -> Any:
    return data[_elements(data, indices, axis)]


@operator("GatherElements", numpy_gather_elements)
def gather_elements(b: Builder, node: Node, x: Operand, indices: Operand) -> Tensor:
    spread, follows = _along_axis(b, node, x, indices)
    return _lookup(b, b.tensor(x), spread, Tensor.dense(indices.shape, x.dtype), follows)


def numpy_gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Any:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return data[(*batches, *np.moveaxis(indices, -1, 0))]


@operator("GatherND", numpy_gather_nd)
def gather_nd(b: Builder, node: Node, x: Operand, indices: Operand) -> Tensor:
    spread, follows, shape = _by_coordinates(b, node, x, indices)
    return _lookup(b, b.tensor(x), spread, Tensor.dense(shape, x.dtype), follows)


def _scattered(data: Array, index: tuple[Array, ...], updates: Array, reduction: str) -> Any:
    result = data.copy()
    if reduction == "none":
        result[index] = updates
    elif reduction in _CHOOSE and (np.any(data != data) or np.any(updates != updates)):
        result = data.astype(object)
        np.frompyfunc(_CHOOSE[reduction], 2, 1).at(result, index, updates)
        return result.astype(data.dtype)
    elif reduction in _COMBINE:
        _COMBINE[reduction].at(result, index, updates)
    elif reduction == "mean":  # of the updates and of what was there
        sums = _scattered(data.astype(np.longdouble), index, updates, "add")
        mean = sums / _scattered(np.ones(data.shape), index, np.ones(updates.shape), "add")
        return mean if data.dtype.kind == "f" else np.floor(mean)
    else:
        raise ValueError(f"{reduction} is not a reduction")
    return result


def numpy_scatter_elements(
    data: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Any:
    return _scattered(data, _elements(data, indices, axis), updates, reduction)


@operator("ScatterElements", numpy_scatter_elements)
def scatter_elements(b: Builder, node: Node, x: Operand, indices: Operand, updates: Any) -> Tensor:
    return _scatter(b, node, x, updates, *_along_axis(b, node, x, indices), indices.shape)


def numpy_scatter_nd(
    data: Array, indices: Array, updates: Array, *, reduction: str = "none"
) -> Any:
    if not indices.shape[-1]:  # each update is of the whole tensor
        first = np.zeros((*indices.shape[:-1], 1), np.int64)
        return numpy_scatter_nd(data[None], first, updates, reduction=reduction)[0]
    return _scattered(data, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)


@operator("ScatterND", numpy_scatter_nd)
def scatter_nd(b: Builder, node: Node, x: Operand, indices: Operand, updates: Operand) -> Tensor:
    """Exporters spell `x[a:b] = updates` as this, with every index listed."""
    box = None
    if isinstance(indices, Constant) and node.attributes.get("reduction", "none") == "none":
        depth = indices.shape[-1]
        if updates.shape == indices.shape[:-1] + x.shape[depth:] and depth:
            box = _box(indices.array.reshape(-1, depth), x.shape[:depth])
    if box is None:
        return _scatter(b, node, x, updates, *_by_coordinates(b, node, x, indices))
    old = b.tensor(x)
    y = old.like()
    part = y.slice([*box, *(Span(0, size) for size in x.shape[len(box) :])])
    if part is not y:
        b.copy(old, y)
    b.copy(b.reshape(b.tensor(updates), part.shape), part)
    return y


def _box(listed: Array, shape: Shape) -> list[Span] | None:
    """The span along each axis, if the indices are all of a slice's, in row-major order."""
    if any(map(varies, shape)) or not listed.size:
        return None
    sizes = tuple(map(int, shape))
    if (listed < -np.array(sizes)).any() or (listed >= sizes).any():
        return None
    listed, strides = listed % sizes, np.array(dense_strides(sizes, row_major(len(sizes))))
    box, flat = [], np.zeros((), I64)
    for column, stride in zip(listed.T, strides, strict=True):
        first, *others = np.unique(column).tolist()
        run = range(first, max(first, *others, 0) + 1, others[0] - first if others else 1)
        if flat.size * len(run) > len(listed):
            return None
        box.append(Span(run.start, len(run), run.step))
        flat = np.add.outer(flat, np.array(run) * stride)
    return box if np.array_equal(flat.ravel(), listed @ strides) else None


def numpy_reverse_sequence(
    x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0
) -> Any:
    by_time = np.moveaxis(x, (time_axis, batch_axis), (0, 1))
    if lengths.shape != by_time.shape[1:2] or np.any((lengths < 0) | (lengths > len(by_time))):
        raise ValueError(f"each sequence needs a length from 0 to {len(by_time)}")
    steps = np.arange(len(by_time))[:, None]
    sources = np.where(steps < lengths, lengths - 1 - steps, steps)
    return np.moveaxis(by_time[sources, np.arange(len(lengths))], (0, 1), (time_axis, batch_axis))


@operator("ReverseSequence", numpy_reverse_sequence, picking=(1,))
def reverse_sequence(b: Builder, node: Node, x: Operand, lengths: Operand) -> Tensor:
    time, batch = node.attributes.get("time_axis", 0), node.attributes.get("batch_axis", 1)
    if {time, batch} != {0, 1} or lengths.shape != (x.shape[batch],):
        raise ValueError("its first two axes must be time and the batch, with a length for each")
    count, zero = x.shape[time], b.constant(0, I64)
    if not isinstance(lengths, Tensor) and all(same(n, count) for n in lengths.numbers):
        return gather_along(b, b.tensor(x), b.range(count - 1, count, -1), time)
    # A step that is `left` before its sequence's end comes from left - 1; a later one stays.
    steps = b.reshape(b.range(0, count), (count, 1))
    left = on_integers(b, "sub", lengths, steps)
    is_inside = on_integers(b, "max", on_integers(b, "compare", left, zero), zero)
    move = on_integers(b, "sub", left, b.reshape(b.range(1, count), (count, 1)))
    sources = on_integers(b, "add", on_integers(b, "mul", is_inside, move), steps)
    sources = sources.transpose((time, batch))
    spread = b.reshape(sources, (*sources.shape, *[1] * (len(x.shape) - 1)))
    follows = tuple(-1 if axis == time else axis for axis in range(len(x.shape)))
    return _lookup(b, b.tensor(x), spread, Tensor.dense(x.shape, x.dtype), follows)
