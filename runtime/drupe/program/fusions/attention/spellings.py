"""Recognises attention, walking back from its second product."""

import math
from typing import Any

import numpy as np

from ...constants import Constant
from ...dims import all_same, same
from ...dtypes import F32, Array
from ...steps import (
    Attention,
    Map,
    MatMul,
    PostChoice,
    PostFunction,
    PostOperand,
    Reduce,
    ScoreOp,
    Softmax,
    Step,
    Term,
)
from ...tensors import Tensor, seen_as
from ..elementwise import COMMUTES
from ..uses import Uses

_MOST_SCORE_OPS = 4  # MAX_SCORE_STEPS in C
_MOST_MAPS = 8  # between the first product and the softmax


def attention_ending_in(second: MatMul, uses: Uses) -> Attention | None:
    """Its tensors' leading dims are still those of the steps that it stands for."""
    if not _is_plain(second) or not uses.may_rewrite(second):
        return None
    right: Any = second.weights
    weights, value, dst = second.src, right, second.dst
    if not (weighing := _weighing(weights, uses)) and right.detail == _last_two_swapped(right):
        weights, value, dst = right.parent, _transposed(second.src), _transposed(dst)
        weighing = _weighing(weights, uses)
    if not weighing or not (scoring := _scoring(weighing[0].src, uses, _MOST_MAPS)):
        return None
    (softmax, *guards), (first, *maps) = weighing, scoring[0]
    steps = [first, *maps, softmax, *guards, second]
    if any(step.exact for step in steps) or not (
        all_same(first.dst.shape[-2:], weights.shape[-2:])
        and same(softmax.src.shape[-1], weights.shape[-1])
        and same(math.prod(weights.shape[:-1]), math.prod(dst.shape[:-1]))
    ):
        return None

    key, ops = _transposed(first.weights), scoring[1]
    step = Attention(query=first.src, key=key, value=value, dst=dst, score_ops=ops, scale=1.0)
    step.zeroes_nans, step.zeroes_masked = len(guards) == 2, len(guards) == 1
    if step.zeroes_masked and not _zeroes_masked_rows(guards[0], maps, ops, uses):
        return None
    steps[:0] = _gather_scales(step, uses)
    _simplify_mask(step)
    step.query = step.query.expand((*first.dst.shape[:-2], *step.query.shape[-2:]))
    step.key = step.key.expand((*first.dst.shape[:-2], *key.shape[-2:]))
    step.value = value.expand((*dst.shape[:-2], *value.shape[-2:]))
    step.origins = list(dict.fromkeys(node for each in steps for node in each.origins))
    return step if len(ops) <= _MOST_SCORE_OPS else None


def _is_plain(product: MatMul) -> bool:
    is_f32 = product.src.dtype == product.weights.dtype == product.dst.dtype == F32
    return type(product.weights) is Tensor and is_f32 and not (product.bias or product.post_ops)


def _last_two_swapped(x: Tensor) -> tuple[int, ...]:
    last = len(x.shape) - 1
    return *range(last - 1), last, last - 1


def _transposed(x: Tensor) -> Tensor:
    return x.transpose(_last_two_swapped(x))


def _source(x: Tensor, uses: Uses) -> Any:
    """The step whose result is x, reshaped at most, if nothing else reads that."""
    line = x.lineage()
    source: Any = uses.source(x) if all(each.move != "transpose" for each in line) else None
    return source if source and source.written()[0] is line[-1] else None


def _writer(x: Tensor, uses: Uses) -> Any:
    """The step whose result is x itself, whoever else reads that."""
    writers = uses.writers.get(x.buffer, ())
    return writers[0] if len(writers) == 1 and writers[0].written() == [x] else None


def _operands(step: Step | None, kind: str) -> Any:
    """Of a Map of that one function; or else none."""
    is_term = type(step) is Map and isinstance(step.formula, Term) and step.formula.kind == kind
    return step.formula.operands if is_term else ()  # type: ignore[union-attr]


def _constant(x: Tensor) -> Constant | None:
    """The constant that x is, or repeats."""
    while x.parent and (x.move == "expand" or _adds_leading_axes(x, x.parent)):
        x = x.parent
    return x.buffer.source[0] if x.buffer.home == "stored" and not x.parent else None


def _adds_leading_axes(x: Tensor, parent: Tensor) -> bool:
    added = len(x.shape) - len(parent.shape)
    return x.move == "reshape" and added >= 0 and all_same(x.shape[added:], parent.shape)


def _scalar(x: Tensor) -> float | None:
    constant = x.buffer.source[0] if x.buffer.home == "stored" else None
    return float(constant.array.item()) if constant and math.prod(constant.shape) == 1 else None


def _weighing(weights: Tensor, uses: Uses) -> list[Any] | None:
    """The softmax, and then a Where that zeroes some weights, and an IsNaN that says which."""
    source, guards = _source(weights, uses), []
    if choice := _operands(source, "select"):
        condition, zero, kept = choice
        if _scalar(zero) != 0 or not all_same(kept.shape, source.dst.shape):
            return None
        test, guards = _source(condition, uses), [source]
        if _operands(test, "ne") == (kept, kept) and condition is test.dst:
            is_private = kept.buffer.home == "arena" and len(uses.readers[kept.buffer]) == 3
            source, guards = is_private and _writer(kept, uses), [source, test]
        else:
            source = _source(kept, uses)
    if type(source) is not Softmax or source.log or not uses.may_rewrite(source):
        return None
    return [source, *guards] if source.axis == len(source.src.shape) - 1 else None


def _scoring(scores: Tensor, uses: Uses, most: int) -> tuple[list[Any], list[ScoreOp]] | None:
    """The first product and the Maps after it, and what each of those does to the scores."""
    source = _source(scores, uses)
    if type(source) is MatMul:
        return ([source], []) if _is_plain(source) else None
    if not (most and type(source) is Map and isinstance(source.formula, Term)):
        return None
    operands: Any = source.formula.operands
    for index, main in enumerate(operands):
        is_whole = main.dtype == source.dst.dtype == F32 and all_same(main.shape, source.dst.shape)
        op = _score_op(source, index) if is_whole else None
        if op and (found := _scoring(main, uses, most - 1)):
            return [*found[0], source], [*found[1], op]
    return None


def _score_op(step: Map, index: int) -> ScoreOp | None:
    """What a Map does to its operand at that index."""
    term, shape = step.formula, step.dst.shape
    if len(term.operands) == 1:
        return PostFunction(term.kind, term.alpha, term.beta)
    if len(term.operands) == 2:
        other = term.operands[1 - index]
        fits = other.dtype == F32 and (index == 0 or term.kind in COMMUTES)
        return PostOperand(other.expand(shape), term.kind) if fits else None
    score = _scalar(term.operands[3 - index]) if term.kind == "select" and index else None
    return None if score is None else PostChoice(term.operands[0].expand(shape), index == 2, score)


def _zeroes_masked_rows(guard: Map, maps: list[Map], ops: list[ScoreOp], uses: Uses) -> bool:
    """Whether the guard's condition is that the mask, which is added last, is -inf all along."""
    condition, last = guard.formula.operands[0], ops[-1] if ops else None
    flags = _constant(condition)
    if not (isinstance(last, PostOperand) and last.kind == "add"):
        return False
    if not all_same(maps[-1].dst.shape, guard.dst.shape):
        return False
    if flags and (mask := _constant(last.src)):
        hidden = np.atleast_1d(mask.array == -np.inf).all(-1, keepdims=True)
        return bool((flags.array == hidden).all())
    most, least = _operands(_writer(condition, uses), "eq") or (None, None)
    reduce = _writer(most, uses) if most and least and _scalar(least) == -math.inf else None
    if type(reduce) is not Reduce or reduce.src not in maps[-1].formula.operands:
        return False
    is_mask = reduce.src.buffer is last.src.buffer
    return is_mask and reduce.kind == "max" and reduce.axes == (len(reduce.src.shape) - 1,)


def _factor(op: ScoreOp | None) -> float | None:
    """What it multiplies by, if that is all it does, and is too mild to risk an overflow."""
    factor = None
    if isinstance(op, PostFunction) and op.kind == "linear" and not op.beta:
        factor = op.alpha
    elif isinstance(op, PostOperand) and op.kind == "div" and (divisor := _scalar(op.src)):
        factor = 1 / divisor
    return factor if factor and 1e-3 < abs(factor) < 1e3 else None


def _gather_scales(step: Attention, uses: Uses) -> list[Step]:
    """Makes one of those of the queries, the keys and the scores. Returns the Maps of the two."""
    while step.score_ops and (factor := _factor(step.score_ops[0])):
        step.scale *= factor
        del step.score_ops[0]
    maps: list[Step] = []
    for name in ("query", "key"):
        source = uses.source(x := getattr(step, name))
        if type(source) is not Map or source.exact or not isinstance(source.formula, Term):
            continue
        given: Any = source.formula.operands[0]
        if given.dtype != F32 or not all_same(given.shape, source.dst.shape):
            continue
        if (factor := _factor(_score_op(source, 0))) and (seen := seen_as(given, source.dst, x)):
            step.scale *= factor
            setattr(step, name, seen)
            maps.append(source)
    return maps


def _simplify_mask(step: Attention) -> None:
    """Drops a last mask that is all zeros, or is a constant triangle, whose blocks are skipped."""
    last = step.score_ops[-1] if step.score_ops else None
    if not (isinstance(last, PostOperand) and last.kind == "add" and (mask := _constant(last.src))):
        return
    if _scalar(last.src) != 0:
        if not all_same(mask.shape[-2:], (step.query.shape[-2], step.key.shape[-2])):
            return
        if (offset := int(mask.derived("causal offset", _causal_offset).array)) < 0:
            return
        step.causal, step.causal_offset = True, offset
    step.score_ops.pop()
    step.zeroes_masked = False


def _causal_offset(mask: Array) -> Array:
    """Or -1, if it is not causal or leaves a query without keys."""
    if not mask.size:
        return np.array(-1)
    offset = int(np.count_nonzero(mask[(0,) * (mask.ndim - 1)] == 0)) - 1
    causal = np.triu(np.full(mask.shape[-2:], -np.inf, F32), offset + 1)
    return np.array(offset if (mask == causal).all() else -1)
