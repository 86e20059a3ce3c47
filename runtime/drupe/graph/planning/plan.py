"""One program, with what the host needs to know of it."""

from collections.abc import Mapping, Set

from ..._fields import Fields
from ...errors import InvalidArgument
from ...program.encoding import encode
from ...program.fusions import fused
from ...program.records import Program
from ...program.registers import Registers
from ...program.schedule import Schedule, schedule
from ...program.steps import Step
from ...program.tensors import Tensor
from ..ir import Node
from .exits import Handover
from .planner import Planner
from .scope import Example
from .state import State


class Plan(Fields):
    program: Program
    steps: list[Step]
    schedule: Schedule
    results: list[Tensor]  # whose memory the host provides
    following: State | Handover
    registers: Registers
    refused: Mapping[Node, str | None]


def make_plan(
    planner: Planner, state: State, example: Example, without: Set[str], for_example: bool = False
) -> Plan:
    """With `for_example`, the program is for the example's sizes alone."""
    following = planner.plan(state, example)
    for atom in planner.scope.space.atoms if for_example else ():
        if atom.symbol and atom.dim is not None:
            int(atom.dim)
    steps = fused(planner.b.steps, without, planner.refused, planner.b.precision)
    registers, leaving = Registers(planner.scope.space.guards), planner.exit
    lives = schedule(steps, "in_place" not in without)
    program = encode(registers, steps, lives, leaving.results, leaving.sizes.values, leaving.slots)
    return Plan(program, steps, lives, leaving.results, following, registers, planner.refused)


def after_refusal(plan: Plan, step: int, reason: str) -> dict[Node, str | None]:
    """Unfuses a refused step; if it is refused again, its first node falls back."""
    nodes: list[Node] = plan.steps[step].origins  # type: ignore[assignment]
    refused = dict(plan.refused)
    if len(nodes) > 1 and any(node not in refused for node in nodes):
        return dict.fromkeys(nodes) | refused
    if refused.get(nodes[0]) or not nodes[0].outputs:
        raise InvalidArgument(f"{nodes[0]}: {reason}")
    return refused | {nodes[0]: reason}
