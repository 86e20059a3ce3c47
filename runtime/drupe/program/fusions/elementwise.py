"""Makes an elementwise step a part of the step that writes its operand.

It becomes a post-op of a product or a norm, through transposes and reshapes too; or a narrow
product's way of storing; or else one formula with the elementwise steps before it.
"""

from typing import Any

from ..dims import all_same
from ..dtypes import BOOL, F32
from ..layouts import same_strides
from ..steps import (
    MOST_POST_OPS,
    MOST_SOURCES,
    MOST_TERMS,
    Fusing,
    Map,
    PostFunction,
    PostOperand,
    Product,
    Step,
    Term,
    tensors_in,
    terms_in,
)
from ..tensors import Tensor, seen_as
from .uses import Uses

COMMUTES = frozenset(("add", "mul", "max", "min", "eq", "ne", "and", "or", "xor"))


def fuse_elementwise(steps: list[Step], uses: Uses) -> list[Step]:
    """A fused step moves to the place of the Map that it took in, where its operands are ready."""
    places: dict[Step, int] = {}
    for index, step in enumerate(steps):
        if type(step) is Map and uses.may_rewrite(step):
            if taker := _taker(step, uses, places):
                taker.origins += [each for each in step.origins if each not in taker.origins]
                uses.writers[step.dst.buffer] = [step := taker]
                del places[taker]
            else:
                _absorb_sources(step, uses)
        places[step] = index
    return list(places)


def _taker(step: Map, uses: Uses, places: dict[Step, int]) -> Step | None:
    """Finds a step that can do this one's work too, and has it do so."""
    formula = step.formula
    operands: Any = formula.operands if isinstance(formula, Term) else (formula,)
    candidates = [
        (source, main)
        for main in operands
        if main.dtype == F32
        and (source := uses.source(main))
        and all_same(main.shape, step.dst.shape)
    ]
    # Of two that could, the later has its data in the cache.
    for source, main in sorted(candidates, key=lambda each: -places[each[0]]):
        if not isinstance(source, Map | Fusing) or (type(source) is Map and source.dst is main):
            continue  # with no view between two Maps, the later absorbs the earlier
        dst = seen_as(step.dst, main, source.dst)
        if not (dst and same_strides(dst.shape, dst.strides, source.dst.strides)):
            continue
        if isinstance(source, Product) and dst.dtype != F32:
            is_taken = _store_narrow(source, step)
        elif isinstance(source, Map):
            is_taken = _extend_formula(source, step, main)
        else:
            is_taken = dst.dtype == F32 and _add_post_op(source, step, main, uses)
        if is_taken:
            source.dst = dst
            return source
    return None


def _beside(operand: Tensor, main: Tensor, written: Tensor) -> Tensor | None:
    """An operand that broadcasts to `main`, with the axes of `written`, of which that is a view."""
    if main is written:
        return operand.with_rank(len(main.shape))
    seen = seen_as(operand.expand(main.shape), main, written)
    return seen and seen.compact()


def _extend_formula(source: Map, step: Map, main: Tensor) -> bool:
    term = step.formula
    if not isinstance(term, Term):
        return False
    given: Any = term.operands
    parts: list[Any] = [
        source.formula if x is main else _beside(x, main, source.dst) for x in given
    ]
    if any(part is None for part in parts) or not _fits(term := term._replace(operands=(*parts,))):
        return False
    source.formula = term if step.exact else _contracted(term)
    return True


def _absorb_sources(step: Map, uses: Uses) -> None:
    term = step.formula
    parts: list[Any] = [*term.operands] if isinstance(term, Term) else [term]
    origins = []
    for index, part in enumerate(parts):
        # What is narrower has been rounded, and what is broadcast would be computed many times.
        source = uses.source(part)
        if type(source) is not Map or source.dst is not part or part.dtype not in (F32, BOOL):
            continue
        joined = Term("", (*parts[:index], source.formula, *parts[index + 1 :]))
        if all_same(part.shape, step.dst.shape) and _fits(joined):
            parts[index] = source.formula
            origins += source.origins
    if origins:
        is_exact, step.origins = step.exact, list(dict.fromkeys(origins + step.origins))
        if isinstance(term, Term):
            term = term._replace(operands=tuple(parts))
            step.formula = term if is_exact else _contracted(term)
        else:
            step.formula = parts[0]


def _fits(term: Term) -> bool:
    return len(tensors_in(term)) <= MOST_SOURCES and len(terms_in(term)) <= MOST_TERMS


def _contracted(term: Term) -> Term:
    """A product and a sum become one FMA, which rounds once."""
    first, last = term.operands[0], term.operands[-1]
    for inner, other in ((first, last), (last, first)):
        if isinstance(inner, Term):
            if term.kind == "add" and inner.kind == "mul":
                return Term("fma", (*inner.operands, other))
            if term.kind == inner.kind == "linear" and term.alpha == 1 and not inner.beta:
                return inner._replace(beta=term.beta + inner.beta)
    return term


def _add_post_op(source: Fusing, step: Map, main: Tensor, uses: Uses) -> bool:
    term, post_ops = step.formula, source.post_ops
    if not isinstance(term, Term) or len(term.operands) > 2 or len(post_ops) >= MOST_POST_OPS:
        return False
    if len(term.operands) == 1:
        last = post_ops[-1] if post_ops and not step.exact else None
        is_scaled = isinstance(last, PostFunction) and last.kind == "linear" and not last.beta
        if (
            isinstance(last, PostFunction)
            and is_scaled
            and (term.kind, term.alpha) == ("linear", 1)
        ):
            last.beta += term.beta
        else:
            post_ops.append(PostFunction(term.kind, term.alpha, term.beta))
        return True
    other: Any = term.operands[main is term.operands[0]]
    if other.dtype != F32 or (main is not term.operands[0] and term.kind not in COMMUTES):
        return False
    is_addend = term.kind == "add" and all_same(other.shape, main.shape)
    if is_addend and step.exact and not _is_narrow(source):
        return False  # a product may add it before the last of its own terms
    post_op = is_addend and _is_narrow(source) and _narrow_addend(other, uses)
    post_op = post_op or PostOperand(other, term.kind)
    if not (seen := _beside(post_op.src, main, source.dst)):
        return False
    post_op.src = seen
    post_ops.append(post_op)
    return True


def _is_narrow(step: Step) -> bool:
    return isinstance(step, Product) and step.src.dtype != F32


def _narrow_addend(addend: Tensor, uses: Uses) -> PostOperand | None:
    """Reads the narrow tensor, if the addend is only that, widened."""
    widening = uses.source(addend)
    if type(widening) is not Map or widening.dst is not addend:
        return None
    term = widening.formula
    if isinstance(term, Tensor):
        return PostOperand(term, "add") if term.dtype.name == "bfloat16" else None
    narrow = term.operands[0]
    if term.kind == "dequantize" and isinstance(narrow, Tensor) and narrow.dtype.itemsize == 1:
        return PostOperand(narrow, "add", term.alpha, term.beta)
    return None


def _store_narrow(product: Product, step: Map) -> bool:
    term, is_bf16 = step.formula, product.src.dtype.name == "bfloat16"
    if isinstance(term, Tensor):
        return is_bf16 and step.dst.dtype == product.src.dtype
    if term.kind != "quantize" or is_bf16 or not _is_narrow(product):
        return False
    product.dst_scale, product.dst_zero = term.alpha, int(term.beta)
    return True
