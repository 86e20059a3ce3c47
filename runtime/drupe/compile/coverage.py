"""Plans the programs that a model needs for all inputs in their ranges.

A *region* is a list of conditions on the sizes at a state. The model is planned at a sample of it.
What that program's guards leave of the region is more regions, and so on until all are empty. The
program's own part of the region is then covered at the state that it leads to.
"""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn

from ..errors import InvalidArgument, Unsupported
from ..graph.operators.folding import MOST_NUMBERS
from ..graph.planning.planner import Subject
from ..graph.planning.state import Form, State, TensorForm
from ..model.arrays import typical_size
from ..model.engine import Engine
from ..model.executable import planning
from ..program.constants import Constant
from ..program.dims import Symbol
from ..program.dtypes import LIBRARY_NAMES, DType
from ..program.layouts import row_major
from ..program.streams import Stream
from .attempts import Attempt, attempt
from .conditions import (
    Code,
    Condition,
    Element,
    Expression,
    Sample,
    Undecided,
    Variable,
    find,
    hold_at,
    least_of,
    renamed,
    value_at,
    variables_of,
)
from .inputs import Input, Range, shape_text

_MOST_PROGRAMS = 500
_MOST_PINNED = 64  # programs at one state whose guards each pin the same size to one value
_MOST_VISITS = 16  # to one state, after which the conditions that led there are dropped
_MOST_USUAL = 256  # caps a dim's first sample, since NAME_create binds at that sample

Region = tuple[Condition, ...]


@dataclass
class Coverage:
    inputs: list[Input]  # `value` is None unless it is built into the library
    ranges: list[Range]  # the sizes that the first state is entered with
    streams: list[Stream]
    example: list[int] = field(default_factory=list)  # sizes in `ranges` at which the model runs
    attempts: dict[State, list[Attempt]] = field(default_factory=dict)  # the entry state is first
    notes: list[str] = field(default_factory=list)  # on calls that may get an error


def cover(engine: Engine, inputs: Sequence[Input]) -> Coverage:
    """Raises if there are inputs in range that the model can take but the library cannot."""
    shaping = [value in engine.subject.flow.shaping for value in engine.inputs]
    pairs = list(zip(inputs, shaping, strict=True))
    inputs = [each if decides else replace(each, value=None) for each, decides in pairs]
    unfixed = [x.name for x, decides in pairs if decides and x.value is None and _is_foldable(x)]
    start, ranges = _start(engine, inputs)
    notes = [
        f"input {each.name!r} decides a shape or a branch, so its value is built in. "
        "A call with another returns 1."
        for each in inputs
        if each.value is not None
    ]
    with planning():
        found = Coverage(inputs, ranges, engine.subject.flow.streams, notes=notes)
        return _Explorer(engine.subject, found, unfixed).explore(start)


def _is_foldable(given: Input) -> bool:
    """Whether the input is small enough for its value to be built in."""
    return math.prod(n if isinstance(n, int) else math.inf for n in given.dims) <= MOST_NUMBERS


def _start(engine: Engine, inputs: Sequence[Input]) -> tuple[State, list[Range]]:
    """The entry state and its ranges. It has a loaded model's typical sizes, to plan alike."""
    symbols: dict[Range, Symbol] = {}
    forms: list[Form] = []
    for slot, each in enumerate(inputs):
        rank = len(each.dims)
        for axis, dim in enumerate(each.dims):
            if isinstance(dim, Range):
                symbols.setdefault(dim, Symbol(dim.least, dim.most, typical_size(axis, rank)))
        shape = [("symbol", [*symbols].index(n)) if isinstance(n, Range) else n for n in each.dims]
        form = TensorForm(slot, each.dtype, tuple(shape), row_major(rank), is_array=True)
        forms.append(form if each.value is None else Constant(each.value))
    live = tuple(zip(engine.inputs, forms, strict=True))
    return State(0, (*symbols.values(),), len(inputs), live, (None,) * len(symbols)), [*symbols]


class _Visit(NamedTuple):
    state: State
    sizes: tuple[Expression, ...]
    region: Region


class _DeadEnd(NamedTuple):
    attempt: Attempt
    sample: Sample
    by_values: bool  # whether more than the inputs' dims leads there


def _is_computed(expression: Expression) -> bool:
    """Whether the expression depends on more than the inputs' dims."""
    return any(not isinstance(each.name, Range) for each in variables_of(expression))


class _Explorer:
    def __init__(self, subject: Subject, found: Coverage, unfixed: Sequence[str]) -> None:
        self._subject, self._found, self._unfixed = subject, found, unfixed
        self._dims: dict[Range, Variable] = {}
        self._pending: deque[_Visit] = deque()
        self._visits: dict[State, list[_Visit]] = defaultdict(list)
        self._pinned: dict[tuple[State, Expression], set[float]] = defaultdict(set)
        self._dead_ends: list[_DeadEnd] = []
        self._ends: list[Sample] = []
        self._is_proved = True

    def explore(self, start: State) -> Coverage:
        for dim, symbol in zip(self._found.ranges, start.symbols, strict=True):
            usual = min(int(symbol.typical), _MOST_USUAL)
            self._dims[dim] = Variable.integer(dim, dim.least, dim.most, usual)
        self._pending.append(_Visit(start, tuple(self._dims.values()), ()))
        while self._pending:
            self._cover(self._pending.popleft())
        self._conclude()
        return self._found

    def _cover(self, visit: _Visit) -> None:
        regions = deque([visit.region])
        while regions:
            region = regions.popleft()
            try:
                if (sample := find(region)) is None:
                    continue
            except Undecided:
                self._is_proved = False
                continue
            found, code = self._attempt_at(visit, sample)
            if not hold_at(code.conditions, sample):  # sizes too large for doubles, say
                self._is_proved = False
                continue
            for condition in code.conditions:
                if condition not in region:
                    regions.append((*region, condition.negated()))
                    region = (*region, condition)
            if found.plan is None:
                by_values = any(_is_computed(each.expression) for each in code.conditions)
                self._dead_ends.append(_DeadEnd(found, sample, by_values))
            elif isinstance(found.plan.following, State):
                sizes = [*map(code.number, found.program.exit[0].fields)]
                self._queue_visit(found.plan.following, sizes, region)
            else:
                self._ends.append(sample)

    def _attempt_at(self, visit: _Visit, sample: Sample) -> tuple[Attempt, Code]:
        attempts = self._found.attempts.setdefault(visit.state, [])
        for each in attempts:
            if hold_at((code := Code(each.program.code, visit.sizes)).conditions, sample):
                return each, code
        elements = {
            (name.dtype, name.slot, value_at(name.offset, sample)): value_at(variable, sample)
            for variable in sample
            if isinstance(name := variable.name, Element)
        }

        def read(dtype: DType, slot: int, offset: int) -> int | float:
            value = elements.get((str(LIBRARY_NAMES[dtype]).upper(), slot, offset), 1.0)
            return value if dtype.kind == "f" else int(value)

        pairs = zip(visit.state.symbols, visit.sizes, strict=True)
        sizes = [type(symbol.typical)(value_at(size, sample)) for symbol, size in pairs]
        attempts.append(new := attempt(self._subject, visit.state, sizes, read))
        self._check_count(visit.state, code := Code(new.program.code, visit.sizes))
        return new, code

    def _queue_visit(self, state: State, handed: Sequence[Expression], region: Region) -> None:
        """Queues a visit to the next state, unless an earlier one covers it.

        A size stays an expression of the inputs' dims if it is the same at every visit. One that
        is computed or changes, as in a loop, becomes a new variable.
        """
        earlier = self._visits[state]
        is_crowded = len(earlier) >= _MOST_VISITS
        sizes: list[Expression] = []
        names: dict[Variable, Variable] = {}
        for index, (symbol, size) in enumerate(zip(state.symbols, handed, strict=True)):
            if not _is_computed(size) and all(each.sizes[index] == size for each in earlier):
                sizes.append(size)
                continue
            if isinstance(symbol.typical, float):
                variable = Variable.real(index)
            else:
                low = max(symbol.low, 1) if least_of(size) >= 1 else symbol.low
                variable = Variable.integer(index, low, symbol.high, symbol.typical)
            sizes.append(variable)
            if isinstance(size, Variable) and _is_computed(size):
                names[size] = variable
        kept = [
            condition._replace(expression=renamed(condition.expression, names))
            for condition in (() if is_crowded else region)
            if all(v in names or not _is_computed(v) for v in variables_of(condition.expression))
        ]
        visit = _Visit(state, tuple(sizes), tuple(kept))
        if not any(each.sizes == visit.sizes and {*each.region} <= {*kept} for each in earlier):
            earlier.append(visit)
            self._pending.append(visit)

    # What cannot be covered.

    def _check_count(self, state: State, code: Code) -> None:
        for expression, low, high, is_within in code.conditions:
            if is_within and low == high:
                (values := self._pinned[state, expression]).add(low)
                if len(values) > _MOST_PINNED:
                    problem = "the model needs another program for each value of"
                    self._refuse(
                        f"{problem} {self._describe(expression)}", _is_computed(expression)
                    )
        if sum(map(len, self._found.attempts.values())) > _MOST_PROGRAMS:
            problem = f"the model needs more than {_MOST_PROGRAMS} programs for these inputs"
            self._refuse(problem, bool(self._unfixed))

    def _conclude(self) -> None:
        """Turns the dead ends into an error or into notes.

        A node that is unsupported only at some sizes that the model computes gets a note.
        """
        if not self._ends:
            for found, _, _ in self._dead_ends:
                if isinstance(found.error, Unsupported):
                    raise found.error
            for found, sample, _ in self._dead_ends:
                raise InvalidArgument(f"{self._at(sample)}{found.error}")
            raise Unsupported("no sizes were found at which the model comes to its end")
        attempts = [each for found in self._found.attempts.values() for each in found]
        computed = {value for each in attempts for value in each.planner.scope.operands}
        notes: dict[object, str] = {}
        for found, sample, by_values in self._dead_ends:
            if isinstance(found.error, Unsupported):
                if not by_values:
                    self._refuse(f"{self._at(sample)}{found.error}", by_values)
                if not (found.node and computed.intersection(found.node.outputs)):
                    self._refuse(str(found.error), by_values)
                note = f"for some sizes that the model computes, {found.error}"
                notes.setdefault(found.node, f"{note}. Such a call returns 2.")
            elif not by_values and self._dims:
                note = f"the model does not take all shapes in range: {self._at(sample)}"
                notes.setdefault("shapes", f"{note}{found.error}. Such a call returns 1.")
        if not self._is_proved:
            notes["proof"] = (
                "no sizes were found that lack a program, but there are too many to prove that. "
                "A call at such sizes would return 2."
            )
        self._found.notes += notes.values()
        self._found.example += [int(value_at(dim, self._ends[0])) for dim in self._dims.values()]

    def _refuse(self, problem: str, by_values: bool) -> NoReturn:
        if by_values and self._unfixed:
            name = self._unfixed[0]
            problem += f"; fix input {name!r}, with --input {name}=NUMBER or {name}=FILE.npy"
        elif self._dims and not by_values:
            problem += "; give narrower ranges"
        raise Unsupported(problem)

    def _describe(self, size: Expression) -> str:
        if _is_computed(size):
            return "a number that only a call gives"
        dim = variables_of(size)[0].name
        owner = next(each for each in self._found.inputs if dim in each.dims)
        return f"axis {owner.dims.index(dim)} of input {owner.name!r}"

    def _at(self, sample: Sample) -> str:
        """Such as "at x=1x3x48x17, ", for the inputs that vary."""
        sizes: dict[object, int] = {n: int(value_at(v, sample)) for n, v in self._dims.items()}
        shapes = [
            f"{each.name}={shape_text([sizes.get(dim, dim) for dim in each.dims])}"
            for each in self._found.inputs
            if not sizes.keys().isdisjoint(each.dims)
        ]
        return f"at {' and '.join(shapes)}, " if shapes else ""
