"""Products that take less arithmetic than they say, because of where their operand comes from."""

import math
from typing import Any

import numpy as np

from ..constants import Constant
from ..ir import Node
from ..passes.commute import is_pointwise
from ..planner import Operand, Planner, lowers
from ..steps import F32, I32, Step
from ..tensors import Tensor
from .fusion import Map, Term, apply
from .moves import concat, gather
from .products import conv, matmul

_LEAST_CHANNELS = 32  # with fewer, resizing and adding the results costs more than it saves


def _enlargement(p: Planner, x: Operand) -> Step | None:
    """The step that resizes its pixels to several times as many, if only one node reads it."""
    step = p.writer(x)
    if not (step and step.function == "drupe_resize_create" and step.arguments["dst"] is x):
        return None
    is_larger = math.prod(x.shape) >= 2 * math.prod(step.arguments["src"].shape)
    return step if is_larger and x.dtype == F32 and x.shape[1] >= _LEAST_CHANNELS else None


def _mixes_channels(p: Planner, node: Node, channels: int) -> bool:
    """Whether it is a plain 1x1 convolution, with constant weights."""
    if node.exact or not (node.op == "Conv" and p.allows("shortcuts") and is_pointwise(node)):
        return False
    weights = p.constant(node.input(1))
    return bool(weights and weights.shape[1:] == (channels, 1, 1) and weights.dtype == F32)


@lowers("Concat")
def concat_of_enlarged(p: Planner, node: Node, *parts: Operand) -> Operand:
    joins_channels = len(parts[0].shape) == 4 and node.attributes["axis"] in (1, -3)
    if joins_channels and any(_enlargement(p, part) for part in parts):
        channels = sum(part.shape[1] for part in parts if len(part.shape) == 4)
        if all(_mixes_channels(p, reader, channels) for reader in p.readers(node.output)):
            # The convolutions will read the parts, so nothing will need these copies.
            whole = concat(p, node, *parts, copies=True)
            p.parts[whole] = [part for part in parts if part.shape[1]]
            return whole
    return concat(p, node, *parts)


@lowers("Conv")
def conv_of_enlarged(p: Planner, node: Node, x: Any, w: Any, bias: Any = None) -> Tensor:
    """A 1x1 commutes with a resize, so it can work on the few pixels, a part at a time."""
    if x not in p.parts and not _enlargement(p, x):
        return conv(p, node, x, w, bias)
    parts = p.parts.get(x) or [x]
    enlargements = [_enlargement(p, part) for part in parts]
    if not (any(enlargements) and _mixes_channels(p, node, x.shape[1])):
        return conv(p, node, x, w, bias)
    ends = np.cumsum([part.shape[1] for part in parts]).tolist()
    total = None
    # Those of full size come last, so that the sum and what follows become their post-ops.
    for index in sorted(range(len(parts)), key=lambda index: not enlargements[index]):
        part, step, end = parts[index], enlargements[index], ends[index]
        weights = _channels(w, end - part.shape[1], end)
        y = conv(p, node, step.arguments["src"] if step else part, weights, None if total else bias)
        if step:
            small, y = y, Tensor.dense(y.shape[:2] + part.shape[2:], F32, y.order)
            resize = Step(step.function, (small, y, step.parameters[2]), {"src": small, "dst": y})
            p.emit(resize, step.nodes[0])
        total = apply(p, "add", y, total) if total else y
    assert total is not None
    return total


def _channels(w: Constant, start: int, end: int) -> Constant:
    return w if end - start == w.shape[1] else w.derived((start, end), lambda a: a[:, start:end])


@lowers("MatMul")
def matmul_of_one_hot(p: Planner, node: Node, a: Any, b: Any, bias: Any = None) -> Tensor:
    """A product with one-hot rows is a look-up."""
    codes = _one_hot_codes(p, a) if p.allows("shortcuts") else None
    if not (codes and type(b) is Constant and b.shape[:-1] == a.shape[-1:] and b.dtype == F32):
        return matmul(p, node, a, b, bias)
    # A code out of range has a row of zeros, and so is held to one of those around the table.
    table = b.derived("bordered", lambda array: np.pad(array, [(1, 1), (0, 0)]))
    codes.shared = True
    shifted = apply(p, "linear", p.reshape(codes, a.shape[:-1]), alpha=1.0, beta=1.0)
    rows = apply(p, "clip", shifted, beta=a.shape[-1] + 1.0, dtype=I32)
    y = gather(p, node, table, rows)
    return apply(p, "add", y, bias) if bias else y


def _one_hot_codes(p: Planner, x: Operand) -> Tensor | None:
    """The integers, if it is `codes[..., None] == arange(n)`."""
    step = p.writer(x)
    term = step.formula if isinstance(step, Map) and x.dtype == F32 else None
    if not (isinstance(term, Term) and term.kind == "eq" and term.terms == 1):
        return None
    for codes, numbers in (term.operands, term.operands[::-1]):
        constant = None if numbers.parent else numbers.buffer.constant
        if constant and codes.dtype == I32 and codes.shape == (*x.shape[:-1], 1):
            is_row = constant.shape[-1:] == x.shape[-1:]
            if is_row and np.array_equal(constant.array.ravel(), np.arange(x.shape[-1])):
                return codes  # type: ignore[no-any-return]
    return None
