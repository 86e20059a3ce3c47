"""Applies one elementwise function, in a step that is already there if it can."""

from typing import Any, NamedTuple

import numpy as np

from ..indexing import broadcast
from ..planner import Operand, Planner
from ..steps import BOOL, F32, Items, Step, Struct
from ..tensors import Shape, Tensor

_MOST_SOURCES, _MOST_TERMS, _MOST_POST_OPS = 8, 32, 24
_ENUMS = ("", "DRUPE_ELTWISE_", "DRUPE_BINARY_", "DRUPE_TERNARY_")  # by the count of operands
_SOURCES = ("src", *(f"src{index}" for index in range(1, _MOST_SOURCES)))
_COMMUTES = frozenset(("add", "mul", "max", "min", "eq", "ne", "and", "or", "xor"))


class Term(NamedTuple):
    """A function of tensors and other terms."""

    kind: str
    operands: tuple[Any, ...]
    alpha: float
    beta: float
    sources: int  # these two count its tensors and its terms, at any depth
    terms: int

    @property
    def fits(self) -> bool:
        return self.sources <= _MOST_SOURCES and self.terms <= _MOST_TERMS


def _term(kind: str, operands: tuple[Any, ...], alpha: float = 0.0, beta: float = 0.0) -> Term:
    inner = [each for each in operands if type(each) is Term]
    sources = len(operands) - len(inner) + sum([each.sources for each in inner])
    return Term(kind, operands, alpha, beta, sources, 1 + sum([each.terms for each in inner]))


class Map(Step):
    """The elementwise primitive, which works out a whole formula in one pass."""

    def __init__(self, formula: Term | Tensor, dst: Tensor) -> None:
        super().__init__("drupe_elementwise_create", (), {"dst": dst})
        self.formula = formula

    def complete(self) -> None:
        sources = list(dict.fromkeys(_tensors(self.formula)))
        steps: list[Struct] = []

        def number(term: Term | Tensor) -> int:
            if isinstance(term, Tensor):
                return sources.index(term)
            operands = tuple([number(each) for each in term.operands])
            kind = _ENUMS[len(operands)] + term.kind.upper()
            what = ("arity", len(operands)), ("kind", kind), ("operands", operands)
            steps.append(Struct("drupe_step", (*what, ("alpha", term.alpha), ("beta", term.beta))))
            return len(sources) + len(steps) - 1

        number(self.formula)
        dst, program = self.arguments["dst"], Items("drupe_step", tuple(steps))
        descs = Items("const drupe_md *", tuple(sources))
        self.parameters = len(sources), descs, dst, len(steps), program
        self.in_place = _SOURCES[: len(sources)]
        self.arguments = dict(zip(self.in_place, sources, strict=True), dst=dst)


def _tensors(term: Term | Tensor) -> list[Tensor]:
    if isinstance(term, Tensor):
        return [term]
    return [tensor for each in term.operands for tensor in _tensors(each)]


def apply(
    p: Planner,
    kind: str | None,
    *operands: Operand,
    alpha: float = 0.0,
    beta: float = 0.0,
    dtype: np.dtype[Any] = F32,
) -> Tensor:
    """`kind` is the library's name for the function. None only converts to `dtype`.

    An operand that is not marked as shared may be used up.
    """
    shape = broadcast(*[each.shape for each in operands])
    if kind and dtype == F32 and p.allows("fuse"):
        whole = [each for each in operands if type(each) is Tensor and each.shape == shape]
        if len(whole) > 1:  # of two steps that could take it, the later has its data in the cache
            whole.sort(key=lambda each: _age(p, each))
        for main in whole:
            if _attach(p, main, kind, operands, alpha, beta):
                return main
    return _map(p, kind, operands, alpha, beta, Tensor.dense(shape, dtype, _order(shape, operands)))


def _age(p: Planner, tensor: Tensor) -> int:
    step = p.writer(tensor.lineage()[-1])
    return p.steps[::-1].index(step) if step else len(p.steps)


def _order(shape: Shape, operands: tuple[Operand, ...]) -> Shape:
    """That of the activation with the most axes."""
    best, most = None, -1
    for each in operands:
        if type(each) is Tensor and len(each.shape) == len(shape):
            if each.shape == shape and 0 not in each.strides:
                return each.order
            spanned = sum([n > 1 and s > 0 for n, s in zip(each.shape, each.strides, strict=True)])
            if spanned > most:
                best, most = each, spanned
    return best.order if best else tuple(range(len(shape)))


def _map(
    p: Planner, kind: str | None, operands: Any, alpha: float, beta: float, dst: Tensor
) -> Tensor:
    order = dst.order
    parts: list[Any] = [p.tensor(each, order) for each in operands]
    absorbed = []
    for index, part in enumerate(parts if p.allows("fuse") else ()):
        # What is narrower has been rounded, and what is broadcast would be computed many times.
        step = p.writer(part)
        if not (isinstance(step, Map) and part.dtype in (F32, BOOL) and part.shape == dst.shape):
            continue
        if _term("", (*parts[:index], step.formula, *parts[index + 1 :])).fits:
            parts[index] = step.formula
            absorbed += step.nodes
    step = Map(_simplest(p, kind, parts, alpha, beta) if kind else parts[0], dst)
    step.nodes += dict.fromkeys(absorbed)
    p.emit(step)
    return dst


def _simplest(p: Planner, kind: str, parts: list[Any], alpha: float, beta: float) -> Term:
    """A product and a sum become one FMA, which rounds once, unless the node is exact."""
    for inner, other in ((parts[0], parts[-1]), (parts[-1], parts[0])):
        if type(inner) is Term and not p.exact:
            if kind == "add" and inner.kind == "mul":
                return _term("fma", (*inner.operands, other))
            if kind == inner.kind == "linear" and alpha == 1 and beta and not inner.beta:
                return inner._replace(beta=beta)
    return _term(kind, tuple(parts), alpha, beta)


def _attach(p: Planner, main: Tensor, kind: str, operands: Any, alpha: float, beta: float) -> bool:
    """Has the step that writes `main`, or what it is a view of, apply the function to it."""
    *views, root = main.lineage()
    step = p.writer(root)
    if not step or main.dtype != F32 or any(view.shared for view in views):
        return False
    if isinstance(step, Map):
        if not (views and _term("", (step.formula, *operands[1:])).fits):
            return False  # with no view between them, a new Map absorbs it
    elif (
        step.post_ops is None
        or len(step.post_ops) >= _MOST_POST_OPS
        or len(operands) > 2
        # A product may add a tensor of its own shape before the last of its terms.
        or (p.exact and kind == "add" and operands[0].shape == operands[1].shape)
        or any(each.dtype != F32 for each in operands)
        or (main is not operands[0] and kind not in _COMMUTES)
    ):
        return False

    others = [_seen_from(p, each, main, views) for each in operands if each is not main]
    if None in others or len(others) != len(operands) - 1:
        return False
    if isinstance(step, Map):
        others.insert(operands.index(main), step.formula)
        step.formula = _simplest(p, kind, others, alpha, beta)
    elif others:
        _add_binary(step, kind, others[0])
    else:
        _add_eltwise(p, step, kind, alpha, beta)
    p.extend(step)
    return True


def _seen_from(p: Planner, operand: Operand, main: Tensor, views: list[Tensor]) -> Any:
    """The operand, with the axes of what `main` is a view of. None if no strides give that."""
    tensor = p.tensor(operand, main.order)
    if not views:
        return tensor.with_rank(len(main.shape))
    tensor = tensor.expand(main.shape)
    for view in views:
        if (undone := view.undo(tensor)) is None:
            return None
        tensor = undone
    return tensor.compact()


def _add_eltwise(p: Planner, step: Step, kind: str, alpha: float, beta: float) -> None:
    if kind == "linear" and alpha == 1 and beta and step.post_ops and not p.exact:
        before = step.post_ops[-1].parameters
        if before[0] == "DRUPE_ELTWISE_LINEAR" and not before[2]:
            alpha = step.post_ops.pop().parameters[1]
    step.add_post_op("drupe_post_ops_add_eltwise", _ENUMS[1] + kind.upper(), alpha, beta)


def _add_binary(step: Step, kind: str, operand: Tensor) -> None:
    assert step.post_ops is not None
    if kind == "add" and step.sums:
        step.in_place = (f"post{len(step.post_ops)}_src",)
    step.add_post_op("drupe_post_ops_add_binary", _ENUMS[2] + kind.upper(), operand, src=operand)
