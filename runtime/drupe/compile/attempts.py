"""Plans one program at sample sizes, and checks that the library can bind it."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._library import ffi
from ..errors import InvalidArgument, Unsupported
from ..graph.ir import Node
from ..graph.planning.exits import Handover
from ..graph.planning.plan import Plan, after_refusal, make_plan
from ..graph.planning.planner import Planner, Subject
from ..graph.planning.scope import Example
from ..graph.planning.state import State
from ..model.handles import bind_only
from ..program.dtypes import DType
from ..program.encoding import encode
from ..program.records import Program
from ..program.registers import Registers
from ..program.schedule import schedule

_MAX_TRIAL_SIZE = 1 << 20  # binding is not tried at a larger size, which might exhaust memory


@dataclass(eq=False)
class Attempt:
    """The result of planning, which stands for all sizes at which the program's guards hold.

    If planning failed, `plan` is None, `error` says why, and the program has only those guards.
    """

    state: State
    program: Program
    planner: Planner
    plan: Plan | None = None
    error: Exception | None = None
    node: Node | None = None  # that the error is about


def attempt(
    subject: Subject,
    state: State,
    sizes: Sequence[int | float],
    read: Callable[[DType, int, int], int | float],
) -> Attempt:
    """Plans from `state`, and again after each refusal. `sizes` and `read` make an Example."""
    elements: dict[tuple[int, int], Any] = {}

    def recording_read(dtype: DType, slot: int, offset: int) -> int | float:
        elements[slot, offset] = np.array(value := read(dtype, slot, offset), dtype)
        return value

    refused: dict[Node, str | None] = {}
    while True:
        planner = Planner(subject, refused)
        try:
            plan = make_plan(planner, state, Example(sizes, recording_read), frozenset())
            if isinstance(plan.following, Handover) and (node := plan.following.node):
                raise Unsupported(f"{node} would run outside the library: {plan.following.reason}")
            if not (refusal := _refused_step(plan.program, state, sizes, elements)):
                return Attempt(state, plan.program, planner, plan)
            planner.b.origin = plan.steps[refusal[0]].origins[0]
            refused = after_refusal(plan, *refusal)
        except (InvalidArgument, Unsupported, OverflowError) as error:
            guards = Registers(planner.scope.space.guards)
            program = encode(guards, [], schedule([], False), [], [], [])
            return Attempt(state, program, planner, None, error, getattr(planner.b, "origin", None))


def _refused_step(
    program: Program,
    state: State,
    sizes: Sequence[int | float],
    elements: dict[tuple[int, int], Any],
) -> tuple[int, str] | None:
    """The step for which the library has no primitive at these sizes, and why."""
    offsets = [offset for _, offset in elements]
    if any(abs(float(size)) > _MAX_TRIAL_SIZE for size in (*sizes, *offsets, *elements.values())):
        return None
    slots = np.zeros((state.slot_count, max(offsets, default=0) // 8 + 1), np.int64).view(np.uint8)
    for (slot, offset), element in elements.items():
        slots[slot, offset : offset + element.itemsize] = element.reshape(1).view(np.uint8)
    bits = [struct.unpack("q", struct.pack("d", n))[0] if type(n) is float else n for n in sizes]
    return bind_only(program, bits, [(ffi.from_buffer(row), 0) for row in slots])
