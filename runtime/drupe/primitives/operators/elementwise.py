"""Programs of elementwise steps."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..._library import lib
from ..._public import public
from ...descriptor import MemoryDesc
from ...errors import InvalidArgument
from ...options import first_items, integer, real
from ..arguments import create, handle, member, optional_handle
from ..post_ops import eltwise_parameters
from ..primitive import Primitive

_ENUMS = {1: "drupe_eltwise", 2: "drupe_binary", 3: "drupe_ternary"}  # by the count of operands


@public
@dataclass(frozen=True, init=False)
class Step:
    """A function of earlier values, which are numbered: first the sources, then the steps.

    One operand takes a kind of `Eltwise`, with its alpha and beta; two, a kind of `Binary`; three,
    "select" or "fma". `Step("constant", alpha=2)` takes none.
    """

    kind: str
    operands: tuple[int, ...]
    alpha: float
    beta: float

    def __init__(
        self, kind: str, *operands: int, alpha: float | None = None, beta: float | None = None
    ) -> None:
        numbers = tuple([integer(operand, "Step's operand", 32) for operand in operands])
        _code(kind, len(numbers))
        if len(numbers) == 1:
            alpha, beta = eltwise_parameters(kind, alpha, beta)
        elif beta is not None or (numbers and alpha is not None):
            raise InvalidArgument(f"Step {kind} takes no {'alpha or ' if numbers else ''}beta")
        else:
            alpha, beta = 0.0 if numbers else real(alpha, "a constant's alpha"), 0.0
        vars(self).update(kind=kind, operands=numbers, alpha=alpha, beta=beta)


def _code(kind: str, arity: int) -> int:
    if arity in _ENUMS:
        return member(_ENUMS[arity], kind, f"a Step of {arity} operand{'s' * (arity > 1)}")
    if arity or not (isinstance(kind, str) and kind == "constant"):
        raise InvalidArgument(f"Step {kind!r} has {arity} operands, but needs one to three")
    return 0


@public
class Elementwise(Primitive):
    """Runs the steps on each element of `src`, `src1`, ..., which broadcast as in NumPy.

    `dst` gets the last step's result or, with no steps, `src` in its own layout and dtype. It may
    be one of the sources.
    """

    def __init__(
        self,
        src_mds: MemoryDesc | Iterable[MemoryDesc],
        steps: Iterable[Step] = (),
        *,
        dst_md: MemoryDesc | None = None,
    ) -> None:
        given = src_mds if np.iterable(src_mds) else [src_mds]
        mds = first_items(given, lib.DRUPE_MAX_SOURCES, "src_mds", "MemoryDesc")
        sources = [handle(md, "each of src_mds") for md in mds]
        program = []
        for index, step in enumerate(first_items(steps, lib.DRUPE_MAX_STEPS, "steps", "Step")):
            if not isinstance(step, Step):
                raise InvalidArgument(f"steps[{index}] must be a Step, not {step!r}")
            arity = len(step.operands)
            program.append((arity, _code(step.kind, arity), step.operands, step.alpha, step.beta))
        dst, function = optional_handle(dst_md, "dst_md"), lib.drupe_elementwise_create
        super().__init__(create(function, len(sources), sources, dst, len(program), program))
