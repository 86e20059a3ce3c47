"""Products that take less arithmetic than they say, because of where their operand comes from."""

import math
from dataclasses import replace

import numpy as np

from ..builder import Builder
from ..dims import all_same, same, typical
from ..dtypes import F32, I32
from ..steps import Conv, Copy, Gather, Map, MatMul, Resize, Step, Term
from ..tensors import Packed, Tensor
from .uses import Uses

_LEAST_CHANNELS = 32  # with fewer, resizing and adding the results costs more than it saves


def take_shortcuts(steps: list[Step], uses: Uses) -> list[Step]:
    b, changed = Builder(), False
    for step in steps:
        b.origin = step.origins[-1]
        if type(step) is Conv and (parts := _enlarged_parts(step, uses)):
            _convolve_before_enlarging(b, step, parts)
        elif type(step) is MatMul and (codes := _one_hot_codes(step, uses)):
            _look_up(b, step, codes)
        else:
            b.steps.append(step)
            continue
        changed = True
    return b.steps if changed else steps


def _end_in(b: Builder, dst: Tensor) -> None:
    """Has the last step write what the product did."""
    b.steps[-1].dst = dst  # type: ignore[attr-defined]


def _mixes_channels(step: Step, src: Tensor, uses: Uses) -> bool:
    """Whether it is a plain 1x1 convolution of all of that, with constant weights."""
    return (
        type(step) is Conv
        and step.src is src
        and isinstance(step.weights, Packed)
        and step.weights.dtype == F32
        and all_same(step.weights.shape[1:], (src.shape[1], 1, 1))
        and step.stride == (1, 1)
        and all(same(amount, 0) for amount in step.before + step.after)
        and not step.exact
        and uses.may_rewrite(step)
    )


def _enlargement(step: Step | None, x: Tensor) -> Resize | None:
    if type(step) is not Resize or step.dst is not x or typical(x.shape[1]) < _LEAST_CHANNELS:
        return None
    return step if typical(math.prod(x.shape)) >= 2 * typical(math.prod(step.src.shape)) else None


def _enlarged_parts(conv: Conv, uses: Uses) -> list[tuple[Tensor, Resize | None]]:
    """The runs of channels of its input, and what enlarges each. Empty if nothing does."""
    x = conv.src
    if x.buffer.home != "arena" or x.buffer.is_shared or not _mixes_channels(conv, x, uses):
        return []
    if resize := _enlargement(uses.source(x), x):
        return [(x, resize)]
    parts = []
    for copy in uses.writers[x.buffer]:
        if not (type(copy) is Copy and copy.is_final and copy.dst.parent is x):
            return []
        if copy.dst.move != "slice" or same(copy.dst.shape[1], x.shape[1]):
            return []
        parts.append((copy.src, _enlargement(uses.source(copy.src), copy.src)))
    is_read_apart = all(_mixes_channels(each, x, uses) for each in uses.readers[x.buffer])
    return parts if is_read_apart and any(resize for _, resize in parts) else []


def _convolve_before_enlarging(
    b: Builder, conv: Conv, parts: list[tuple[Tensor, Resize | None]]
) -> None:
    """A 1x1 commutes with a resize, so it can work on the few pixels, a part at a time."""
    assert isinstance(conv.weights, Packed)
    whole, outputs = conv.weights.constant, conv.weights.shape[0]
    ends = np.cumsum([int(part.shape[1]) for part, _ in parts]).tolist()
    total = None
    # Those of full size come last, so that the sum and what follows become their post-ops.
    for (part, resize), end in sorted(zip(parts, ends, strict=True), key=lambda x: not x[0][1]):
        start, src = end - int(part.shape[1]), resize.src if resize else part
        weights = whole
        if len(parts) > 1:
            weights = whole.derived((start, end), lambda array: array[:, start:end])  # noqa: B023
        y = Tensor.dense((src.shape[0], outputs, *src.shape[2:]), F32, conv.dst.order)
        own = Packed(weights, (outputs, end - start, 1, 1))
        bias = None if total else conv.bias
        b.emit(replace(conv, src=src, dst=y, weights=own, bias=bias, post_ops=[], origins=[]))
        if resize:
            small, y = y, conv.dst.like()
            b.steps.append(replace(resize, src=small, dst=y, origins=[*resize.origins]))
        total = b.apply("add", y, total) if total else y
    _end_in(b, conv.dst)


def _one_hot_codes(matmul: MatMul, uses: Uses) -> Tensor | None:
    """The integers, if its rows are `codes[..., None] == arange(n)`."""
    x, weights = matmul.src, matmul.weights
    if not (isinstance(weights, Packed) and weights.dtype == F32 and len(weights.shape) == 2):
        return None
    cast = uses.source(x)
    if not (type(cast) is Map and cast.dst is x and isinstance(cast.formula, Tensor)):
        return None
    equal = uses.source(cast.formula)
    if not (type(equal) is Map and equal.dst is cast.formula and uses.may_rewrite(matmul)):
        return None
    term = equal.formula
    if not (isinstance(term, Term) and term.kind == "eq"):
        return None
    for codes, numbers in (equal.read(), equal.read()[::-1]):
        if numbers.parent or numbers.buffer.home != "stored" or codes.dtype != I32:
            continue
        row, count = numbers.buffer.source[0], weights.shape[0]
        is_row = row.shape[-1:] == (count,) and np.array_equal(row.array.ravel(), np.arange(count))
        if is_row and all_same(codes.shape, (*x.shape[:-1], 1)):
            return codes
    return None


def _look_up(b: Builder, matmul: MatMul, codes: Tensor) -> None:
    """A code out of range has a row of zeros, and so is held to one of those around the table."""
    assert isinstance(matmul.weights, Packed)
    count, columns = matmul.weights.shape
    table = matmul.weights.constant.derived(
        "bordered", lambda array: np.pad(array.reshape(count, columns), [(1, 1), (0, 0)])
    )
    listed = b.reshape(codes, codes.shape[:-1])
    shifted = b.apply("linear", listed, alpha=1.0, beta=1.0)
    rows = b.apply("clip", shifted, beta=count + 1.0, dtype=I32)
    b.emit(Gather(b.tensor(table), y := matmul.dst.like(), rows, 0))
    if matmul.bias:
        b.apply("add", y, matmul.bias)
    _end_in(b, matmul.dst)
