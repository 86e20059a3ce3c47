"""A loop is a way back to a state that has been seen, in which the count of turns is a symbol."""

import math
from collections.abc import Set

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Constant
from ...program.dims import Size, Symbol
from ...program.dtypes import I32, I64
from ...program.tensors import Operand, Span, Tensor
from ..ir import Value
from ..operators.folding import MOST_NUMBERS
from ..passes.scans import empty_stack
from .exits import Exit, is_native
from .flow import Loop, Turn
from .scope import Scope
from .state import Form, SizesForm

_TURN = Symbol(0, 2**62, 0)


def goes_on(scope: Scope, loop: Loop) -> bool:
    """As in ONNX Runtime, the body may end the loop even if the node has no condition."""
    count, turn = loop.node.input(0), scope.number(loop.turn)
    return bool(scope.number(loop.carried[0]) and (count is None or turn < scope.number(count)))


def results_of(scope: Scope, loop: Loop) -> list[Operand]:
    results = scope.of(loop.carried[1:])
    for stack, declared in zip(loop.stacks, loop.body.outputs[len(loop.carried) :], strict=True):
        results.append(scope.operands.get(stack) or Constant(empty_stack(declared)))
    return results


def next_turn(
    b: Builder, scope: Scope, leaving: Exit, item: Turn, deciding: Set[Value]
) -> list[tuple[Value, Form]]:
    """What the loop's own values are when it comes to its head."""
    loop, is_first = item.loop, item.scanned is None
    turn = 0 if is_first else scope.number(loop.turn) + 1
    scans = zip(loop.stacks, item.scanned or (), strict=False)
    stacks = {v: _stacked(b, scope.operands.get(v), scope[row], turn) for v, row in scans}
    length = leaving.sizes.fresh(turn, _TURN)
    forms: list[tuple[Value, Form]] = [(loop.turn, SizesForm(I64, (), (length,)))]
    for value, given in zip(loop.carried, item.given, strict=True):
        x = scope[given] if given else Constant(np.array(True))
        if value is loop.carried[0] and isinstance(x, Constant):
            forms.append((value, leaving.form(x)))
            continue
        is_few = not isinstance(x, Tensor) and math.prod(x.shape) <= MOST_NUMBERS
        as_numbers = is_few and value in deciding and x.dtype in (I64, I32)
        forms.append((value, leaving.carried(x, None if is_first else scope[value], as_numbers)))
    return forms + [(value, leaving.stack(stack, length)) for value, stack in stacks.items()]


def _stacked(b: Builder, old: Operand | None, row: Operand, length: Size) -> Tensor:
    """The stack with one more row. It grows where it lies."""
    if not is_native(row):
        raise Unsupported(f"the library cannot stack {row.dtype}, or not with so many axes")
    if old and (old.shape[1:] != row.shape or old.dtype != row.dtype):
        raise ValueError(f"one turn gives {old.shape[1:]}, and another {row.shape}")
    new = Tensor.dense((length if old else 1, *row.shape), row.dtype)
    if isinstance(old, Tensor):
        new.buffer.home, new.buffer.source = "grown", old.buffer.source
    b.put(row, b.reshape(new.along(0, Span(new.shape[0] - 1, 1)), row.shape))
    return new
