"""The programs that have been planned for a model, and the executor's points that hold them."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field, replace
from typing import Any, NamedTuple

import numpy as np

from .. import settings
from .._collector import collector_paused
from .._fields import Fields
from .._forks import no_fork
from .._library import check, ffi, lib
from ..graph.ir import Node, Value
from ..graph.planning.exits import Handover
from ..graph.planning.plan import Plan, make_plan
from ..graph.planning.planner import Planner, Subject
from ..graph.planning.scope import Example
from ..graph.planning.state import State, TensorForm, with_arrivals
from ..program.constants import Constant
from ..program.dtypes import DType
from ..program.tensors import Packed
from .arrays import Kind, input_arrivals, result_arrival
from .handles import described, new_point, new_runner

BINDING_BYTES = 16 << 20  # that each concurrent call may keep
MOST_SPARE_STEPS = 20_000  # in all programs but the first at each place of the model


@contextmanager
def planning() -> Iterator[None]:
    """Held while planning. The garbage collector pauses: a planner's objects all die together."""
    with no_fork, np.errstate(all="ignore"), collector_paused():
        yield


class Point(Fields):
    state: State
    handle: Any  # a drupe_point


class Start(NamedTuple):
    point: Any  # a drupe_point
    varying: list[tuple[int, int]]  # the input and the axis of each size that it is entered with


class Loaded(Fields):
    """A plan whose program the executor has."""

    plan: Plan
    kept: tuple[Any, ...]  # what the executor points to
    # Where to go on after its fallback, by the kinds of the results.
    points: dict[tuple[Kind, ...], Point] = field(default_factory=dict)


class Executable:
    """A model's programs, of which none is ever dropped. Once it `is_spent`, the engine starts a
    new one, and calls that are using the old one still finish."""

    def __init__(self, subject: Subject, inputs: Sequence[Value], without: frozenset[str]) -> None:
        self.programs: list[Loaded] = []
        self.points: list[Point] = []
        self.entries: dict[Any, Any] = {}  # the engine's, by the inputs' shapes
        self._subject, self._inputs, self._without = replace(subject, folded={}), inputs, without
        self._by_state: dict[State, Point] = {}
        self._starts: dict[tuple[Kind, ...], Start] = {}
        self._idle: list[Any] = []
        states = [ffi.from_buffer("int64_t[]", each.state) for each in subject.flow.streams]
        self._streams = ffi.new("int64_t *[]", states)
        self._places: set[int] = set()
        self._spare_steps, self._generation = 0, settings.generation
        self._to_release: list[Constant] = []

    @property
    def is_spent(self) -> bool:
        """Whether it is for another back end, or a model has needed a program for each shape."""
        return self._generation != settings.generation or self._spare_steps > MOST_SPARE_STEPS

    def take_runner(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            runner = new_runner(BINDING_BYTES)
            runner.streams = self._streams
            return runner

    def give_back(self, runner: Any) -> None:
        self._idle.append(runner)
        if self._to_release:
            with planning():
                while self._to_release:
                    self._to_release.pop().release()

    # Points.

    def start(self, kinds: tuple[Kind, ...]) -> Start:
        if (start := self._starts.get(kinds)) is None:
            arrivals = input_arrivals(self._inputs, kinds)
            varying = [
                (index, axis)
                for index, arrival in enumerate(arrivals)
                for axis, dim in enumerate(arrival.dims)
                if not isinstance(dim, int)
            ]
            point = self._point(with_arrivals(State(0, (), 0, ()), arrivals))
            start = self._starts[kinds] = Start(point.handle, varying)
        return start

    def after(self, loaded: Loaded, kinds: tuple[Kind, ...]) -> Point:
        """Where to go on, once a program's fallback has given its results."""
        if kinds not in loaded.points:
            handover = loaded.plan.following
            assert isinstance(handover, Handover) and handover.node
            first = next(iter(handover.given), None)
            like = first.shape if isinstance(first, TensorForm) else None
            pairs = zip(handover.node.writes(), kinds, strict=True)
            arrivals = [result_arrival(value, kind, like) for value, kind in pairs]
            loaded.points[kinds] = self._point(with_arrivals(handover.state, arrivals))
        return loaded.points[kinds]

    def _point(self, state: State) -> Point:
        with no_fork:
            if state not in self._by_state:
                self._by_state[state] = Point(state, new_point(len(self.points)))
                self.points.append(self._by_state[state])
            return self._by_state[state]

    # Programs.

    def plan(self, runner: Any, refused: Mapping[Node, str | None] | None = None) -> Plan:
        """Adds a program for where the runner has paused. The caller is `planning`."""
        point = self.points[runner.point]

        def read(dtype: DType, slot: int, offset: int) -> Any:
            data = ffi.cast("char *", runner.slots[slot].data) + offset
            return np.frombuffer(ffi.buffer(data, dtype.itemsize), dtype)[0].item() + 0

        example = Example(sizes_of(runner, point.state), read)
        planner = Planner(self._subject, refused or {})
        plan = make_plan(planner, point.state, example, self._without, for_example=bool(refused))
        self._load(point, plan)
        if point.state.place in self._places:
            self._spare_steps += 10 + len(plan.steps)
        self._places.add(point.state.place)
        tensors = (tensor for step in plan.steps for _, tensor in step.tensors())
        self._to_release += {each.constant for each in tensors if isinstance(each, Packed)}
        return plan

    def _load(self, point: Point, plan: Plan) -> None:
        following = plan.following
        onward = self._point(following).handle if isinstance(following, State) else ffi.NULL
        given = described(plan.program, len(self.programs), onward)
        self.programs.append(Loaded(plan, given))
        check(lib.drupe_point_add(point.handle, given[0]))


def real_of(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("q", bits))[0])


def sizes_of(runner: Any, state: State) -> list[int | float]:
    pairs = zip(state.symbols, ffi.unpack(runner.sizes, len(state.symbols)), strict=True)
    return [real_of(bits) if isinstance(symbol.typical, float) else bits for symbol, bits in pairs]
