"""What a compiled model holds: its programs in order, its inputs and outputs, and its weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import Unsupported
from ..graph.planning.exits import Handover
from ..graph.planning.state import State
from ..model.model import Port
from ..model.report import Event, event_of
from ..program.dims import Number
from ..program.dtypes import Array, DType
from ..program.records import FIRST_REGISTER, LEAST_NUMBER
from ..program.steps import Step
from .attempts import Attempt
from .coverage import Coverage
from .inputs import Range, check_dtype

ALIGNMENT = 64


@dataclass(frozen=True)
class CompiledPort:
    name: str
    dtype: DType
    dims: tuple[int | Range | None, ...] | None  # an output has None for whatever varies
    is_input: bool
    value: Array | None = None  # of an input that decides a shape or a branch

    @property
    def is_fixed(self) -> bool:
        return self.dims is not None and all(isinstance(dim, int) for dim in self.dims)

    @property
    def count(self) -> int:
        return math.prod(dim for dim in self.dims or () if isinstance(dim, int))


class Weights:
    """The bytes of all constants, each once, in the order of their first use."""

    def __init__(self) -> None:
        self.size = 0
        self.offsets: list[int] = []
        self._numbers: dict[bytes, int] = {}

    def add(self, array: Array) -> int:
        """Stores the array unless its bytes are there, and returns its index in `offsets`."""
        if (data := array.tobytes()) not in self._numbers:
            self._numbers[data] = len(self.offsets)
            self.offsets.append(self.size)
            self.size += len(data) + -len(data) % ALIGNMENT
        return self._numbers[data]

    def blocks(self) -> list[bytes]:
        return [block for data in self._numbers for block in (data, bytes(-len(data) % ALIGNMENT))]


@dataclass(eq=False)
class CompiledProgram:
    attempt: Attempt
    point: int  # the number of the state that it starts from
    next_point: int | None
    first_step: int  # steps are numbered through all programs
    constants: list[int]  # the index of each in the weights


class Layout:
    def __init__(self, coverage: Coverage, outputs: Sequence[Port]) -> None:
        self.coverage, self.weights = coverage, Weights()
        self.programs: list[CompiledProgram] = []
        self.steps: list[Step] = []
        # A size that varies is "{N}" in these, for the Nth register of the step's program.
        self.events: list[Event] = []
        self.points = {state: index for index, state in enumerate(coverage.attempts)}
        for attempts in coverage.attempts.values():
            for attempt in sorted(attempts, key=lambda each: each.plan is None):
                self._add(attempt)
        self.inputs = [
            CompiledPort(x.name, x.dtype, x.dims, True, x.value) for x in coverage.inputs
        ]
        self.outputs = [self._output(index, port) for index, port in enumerate(outputs)]
        self.ports = self.inputs + self.outputs
        self.is_fixed = all(port.is_fixed for port in self.ports)

    def _add(self, attempt: Attempt) -> None:
        plan, held = attempt.plan, attempt.program.constants
        following = plan.following if plan else None
        onward = None
        if isinstance(following, State):
            onward = self.points.setdefault(following, len(self.points))
        constants = [self.weights.add(each.read()) for each in held]
        point = self.points[attempt.state]
        self.programs.append(CompiledProgram(attempt, point, onward, len(self.steps), constants))
        if plan is None:
            return

        def shown(size: Number) -> Any:
            field = plan.registers.number(size) if type(size) is not int else size
            return f"{{{field - FIRST_REGISTER}}}" if field < LEAST_NUMBER else field

        self.steps += plan.steps
        self.events += [event_of(step, step.KIND, 0.0, shown) for step in plan.steps]

    def _output(self, index: int, port: Port) -> CompiledPort:
        """An output, with the dims on which all programs that end a call agree."""
        plans = (each.attempt.plan for each in self.programs)
        ends = [p.following for p in plans if p and isinstance(p.following, Handover)]
        forms: list[Any] = [end.given[index] for end in ends]
        dtypes = [check_dtype("output", port.name, each.dtype, len(each.shape)) for each in forms]
        if len(set(dtypes)) > 1:
            raise Unsupported(f"the dtype of output {port.name!r} depends on the inputs")
        if len({len(each.shape) for each in forms}) > 1:
            return CompiledPort(port.name, dtypes[0], None, False)
        dims = [
            sizes[0] if type(sizes[0]) is int and len(set(sizes)) == 1 else None
            for sizes in zip(*(each.shape for each in forms), strict=True)
        ]
        return CompiledPort(port.name, dtypes[0], self._with_declared(dims, port), False)

    def _with_declared(self, dims: list[int | None], port: Port) -> tuple[int | None, ...]:
        """If no input varies, takes computed dims as the file declares them. Calls check them."""
        if self.coverage.ranges or port.shape is None or len(port.shape) != len(dims):
            return tuple(dims)
        declared = (dim if isinstance(dim, int) and dim >= 0 else None for dim in port.shape)
        return tuple(said if dim is None else dim for dim, said in zip(dims, declared, strict=True))
