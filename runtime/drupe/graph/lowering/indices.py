"""Exact arithmetic on integers, and the operators that pick or place single elements."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ...errors import Unsupported
from .. import indexing
from ..constants import Constant
from ..ir import Node
from ..planner import LOWERINGS, Lowering, Operand, Planner, known, lowers
from ..steps import BOOL, F32, I32, I64, Step
from ..tensors import Shape, Tensor
from . import composites, moves, reductions  # noqa: F401  (their lowerings come first)
from .elementwise import convert_index, wrapped
from .fusion import apply

_ZERO = Constant(np.zeros((), I64))
_COMPARISONS = {"Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge"}
_COMPARISONS |= {"Less": "lt", "LessOrEqual": "le"}


def _otherwise(*ops: str) -> Callable[[Lowering], Lowering]:
    """Registers a lowering for what those operators' first ones refuse."""

    def register(second: Lowering) -> Lowering:
        def either(p: Planner, node: Node, *given: Any) -> Any:
            try:
                return firsts[node.op](p, node, *given)
            except Unsupported:
                is_scatter = node.op == "ScatterND"
                if not is_scatter and given[node.op == "Where"].dtype not in (I32, I64):
                    raise
            return second(p, node, *given)

        firsts = {op: LOWERINGS[op] for op in ops}
        return lowers(*ops)(either)

    return register


def _wide(p: Planner, x: Operand) -> Tensor:
    if isinstance(x, Constant):
        return p.tensor(x if x.dtype == I64 else x.derived("i64", lambda a: a.astype(I64)))
    return convert_index(p, apply(p, None, x) if x.dtype == BOOL else x, I64)


def _compute(p: Planner, op: str, a: Operand, b: Operand) -> Tensor:
    """In 64 bits."""
    shape = indexing.broadcast(a.shape, b.shape)
    first, second = (_wide(p, x).expand(shape).with_rank(1) for x in (a, b))
    y = Tensor.dense(shape or (1,), I64)
    parameters = f"DRUPE_INTEGER_{op.upper()}", first, second, y
    p.emit(Step("drupe_integers_create", parameters, {"src": first, "src1": second, "dst": y}))
    y.buffer.pinned = True
    return p.reshape(y, shape)


@_otherwise("Abs", "Add", "Clip", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Sub", "Where")
def arithmetic(p: Planner, node: Node, x: Any, *others: Any) -> Tensor:
    dtype = others[0].dtype if node.op == "Where" else x.dtype
    match node.op:
        case "Abs" | "Neg":
            y = _compute(p, "Sub", _ZERO, x)
            x = _compute(p, "Max", x, y) if node.op == "Abs" else y
        case "Clip":
            for op, bound in zip(("Max", "Min"), others, strict=False):
                x = _compute(p, op, x, p.reshape(p.tensor(bound), ())) if bound else x
        case "Where":
            change = _compute(p, "Mul", x, _compute(p, "Sub", *others))
            x = _compute(p, "Add", others[1], change)
        case _:
            op = "Rem" if node.attributes.get("fmod") else node.op
            x = reduce(lambda a, b: _compute(p, op, a, b), others, x)
    return wrapped(p, p.tensor(x), dtype)


@_otherwise(*_COMPARISONS)
def comparison(p: Planner, node: Node, a: Operand, b: Operand) -> Tensor:
    sign = convert_index(p, _compute(p, "Compare", a, b), F32)
    return apply(p, _COMPARISONS[node.op], sign, Constant(np.zeros((), F32)), dtype=BOOL)


def _running_sum(p: Planner, x: Tensor, axis: int) -> Tensor:
    y = Tensor.dense(x.shape, x.dtype)
    p.emit(Step("drupe_running_sum_create", (x, y, axis), {"src": x, "dst": y}))
    return y


@lowers("CumSum")
def running_sum(p: Planner, node: Node, x: Operand, given: Operand) -> Tensor:
    if node.attributes.get("exclusive") or node.attributes.get("reverse"):
        raise Unsupported("the library sums forward, with each element itself")
    if x.dtype not in (F32, I32, I64):
        raise Unsupported(f"the library does not compute it in {x.dtype}")
    axis = indexing.axis_of(np.asarray(known(given, "axis")).item(), len(x.shape))
    sums = _running_sum(p, p.tensor(x) if x.dtype == F32 else _wide(p, x), axis)
    return wrapped(p, sums, x.dtype)


@_otherwise("ReduceSum")
def total(p: Planner, node: Node, x: Tensor, given: Constant | None = None) -> Tensor:
    if 0 in x.shape:
        raise Unsupported("it is empty")
    axes, sums = indexing.reduced_axes(node, len(x.shape), known(given)), _wide(p, x)
    for axis in axes:
        sums = _running_sum(p, sums, axis).along(axis, range(x.shape[axis])[-1:])
    kept = [
        n
        for axis, n in enumerate(sums.shape)
        if node.attributes.get("keepdims", 1) or axis not in axes
    ]
    return p.reshape(wrapped(p, sums, x.dtype), tuple(kept))


def _lookup(
    p: Planner, src: Tensor, indices: Tensor, dst: Tensor, follows: list[int], scatter: bool
) -> Tensor:
    """`indices` has the axes of the list, or size 1 there, and then one for the coordinates."""
    listed, depth = (src if scatter else dst).shape, follows.count(-1)
    if not listed or not depth:
        raise Unsupported("it moves a single number, or has no indices")
    indices = indices.expand((*listed, depth))
    if src.dtype == I64:  # the halves are one more axis of both
        follows = [*follows, len(listed)]
        indices = p.reshape(indices, (*listed, 1, depth)).expand((*listed, 2, depth))
    parameters = src, indices, dst, tuple(follows), int(scatter)
    p.emit(Step("drupe_lookup_create", parameters, {"src": src, "src1": indices, "dst": dst}))
    dst.step = None  # nothing can be fused into it
    return dst


def _narrow(p: Planner, indices: Operand, shape: Shape) -> Tensor:
    return p.reshape(convert_index(p, p.tensor(indices), I32), shape)


def _along_axis(p: Planner, node: Node, x: Operand, indices: Operand) -> tuple[Tensor, list[int]]:
    if len(indices.shape) != len(x.shape):
        raise ValueError("the data and the indices must have the same rank")
    axis = indexing.axis_of(node.attributes.get("axis", 0), len(x.shape))
    follows = [-1 if n == axis else n for n in range(len(x.shape))]
    return _narrow(p, indices, (*indices.shape, 1)), follows


def _by_coordinates(
    p: Planner, node: Node, x: Operand, indices: Operand
) -> tuple[Tensor, list[int], Shape]:
    """Also gives the list's shape."""
    *outer, depth = indices.shape
    batches = node.attributes.get("batch_dims", 0)
    if not (0 <= batches <= len(outer) and batches + depth <= len(x.shape)):
        raise ValueError(f"{depth} indices after {batches} batch axes do not fit the data")
    inner = x.shape[batches + depth :]
    follows = [*range(batches), *[-1] * depth, *range(len(outer), len(outer) + len(inner))]
    return _narrow(p, indices, (*outer, *[1] * len(inner), depth)), follows, (*outer, *inner)


def _scatter(p: Planner, node: Node, x: Any, updates: Any, *where: Any) -> Tensor:
    indices, follows, shape = where
    if node.attributes.get("reduction", "none") != "none":
        raise Unsupported("it combines the updates with what is there")
    if updates.shape != shape:
        raise ValueError("the updates do not have the shape that the indices select")
    y = p.copy(p.tensor(x), Tensor.dense(x.shape, x.dtype))
    return _lookup(p, p.tensor(updates), indices, y, follows, True) if 0 not in shape else y


@lowers("GatherElements")
def gather_elements(p: Planner, node: Node, x: Operand, indices: Operand) -> Tensor:
    narrow, follows = _along_axis(p, node, x, indices)
    return _lookup(p, p.tensor(x), narrow, Tensor.dense(indices.shape, x.dtype), follows, False)


@lowers("GatherND")
def gather_nd(p: Planner, node: Node, x: Operand, indices: Operand) -> Tensor:
    narrow, follows, shape = _by_coordinates(p, node, x, indices)
    return _lookup(p, p.tensor(x), narrow, Tensor.dense(shape, x.dtype), follows, False)


@lowers("ScatterElements")
def scatter_elements(p: Planner, node: Node, x: Operand, indices: Operand, updates: Any) -> Tensor:
    return _scatter(p, node, x, updates, *_along_axis(p, node, x, indices), indices.shape)


@_otherwise("ScatterND")
def scatter_nd(p: Planner, node: Node, x: Operand, indices: Operand, updates: Operand) -> Tensor:
    return _scatter(p, node, x, updates, *_by_coordinates(p, node, x, indices))


@lowers("ReverseSequence")
def reverse_sequence(p: Planner, node: Node, x: Operand, given: Operand) -> Any:
    time, batch = node.attributes.get("time_axis", 0), node.attributes.get("batch_axis", 1)
    if {time, batch} != {0, 1} or given.shape != (x.shape[batch],):
        raise ValueError("its first two axes must be time and the batch, with a length for each")
    steps = np.arange(x.shape[time])[:, None]
    if isinstance(given, Constant) and np.all(given.array == len(steps)):
        backward = p.tensor(Constant(steps[::-1, 0].astype(I32)))
        return moves.gather(p, Node("Gather", [], [], {"axis": time}), x, backward)
    # A step that is `left` before its sequence's end comes from left - 1; a later one stays.
    left = _compute(p, "Sub", given, Constant(steps))
    is_inside = _compute(p, "Max", _compute(p, "Compare", left, _ZERO), _ZERO)
    move = _compute(p, "Mul", is_inside, _compute(p, "Sub", left, Constant(steps + 1)))
    sources = _compute(p, "Add", move, Constant(steps)).transpose((time, batch))
    narrow = _narrow(p, sources, (*sources.shape, *[1] * (len(x.shape) - 1)))
    follows = [-1 if axis == time else axis for axis in range(len(x.shape))]
    return _lookup(p, p.tensor(x), narrow, Tensor.dense(x.shape, x.dtype), follows, False)
