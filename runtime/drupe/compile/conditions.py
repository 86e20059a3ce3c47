"""A program's guards as conditions on variables, and a search for sizes that meet some of them.

The search is branch and bound. It works out each condition's bounds on many boxes of sizes at once,
drops the boxes in which one cannot hold, and halves the others, down to single points if need be.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..model.executable import real_of
from ..program.records import FIRST_REGISTER, LEAST_NUMBER, Record

# The largest integer that is searched: beyond any dim, yet exact as a double.
_MAX_INTEGER = 2**41
_ONE, _LARGEST_F32 = 0x3F800000, 0x7F7FFFFF  # as the bits of an f32
_DTYPE_LIMITS = {"U8": (0, 255), "I8": (-128, 127), "I32": (-(2**31), 2**31 - 1)}
_FEWEST_BOXES, _MOST_BOXES = 1 << 7, 1 << 14  # in one vectorised batch
_MAX_EXHAUSTIVE = 1 << 22  # a search of up to this many points never gives up
_PATIENCE = 1 << 18  # boxes, after which any other search gives up


class Variable(NamedTuple):
    """An unknown, searched from `usual` outwards. An f32 is searched as its bit pattern."""

    name: Hashable
    low: int
    high: int
    usual: int
    is_real: bool = False

    @classmethod
    def integer(cls, name: Hashable, low: int, high: int, usual: int) -> "Variable":
        low, high = max(low, -_MAX_INTEGER), min(high, _MAX_INTEGER)
        return cls(name, low, high, min(max(usual, low), high))

    @classmethod
    def real(cls, name: Hashable) -> "Variable":
        return cls(name, -_LARGEST_F32, _LARGEST_F32, _ONE, True)


class Element(NamedTuple):
    """The name of a variable that a program reads from a tensor."""

    dtype: str
    slot: int
    offset: "Expression"


# A tuple is an operation of the executor's, in lower case, and its operands.
Expression: TypeAlias = int | float | Variable | tuple[Any, ...]
Sample: TypeAlias = Mapping[Variable, int]  # a variable that is not in it has its usual value
_Bounds: TypeAlias = tuple[Any, Any]  # numbers, or arrays with one for each box


class Condition(NamedTuple):
    """States that an integer expression lies within the bounds, or else outside them."""

    expression: Expression
    low: float
    high: float
    is_within: bool = True

    def negated(self) -> "Condition":
        if self.is_within and self.high == math.inf:
            return Condition(self.expression, -math.inf, self.low - 1)
        if self.is_within and self.low == -math.inf:
            return Condition(self.expression, self.high + 1, math.inf)
        return self._replace(is_within=not self.is_within)


class Undecided(Exception):
    """A search has given up."""


class Code:
    """A program's registers as expressions of its entry sizes, and its guards as conditions."""

    def __init__(self, records: Iterable[Record], sizes: Sequence[Expression]) -> None:
        self.conditions: list[Condition] = []
        self._registers: list[Expression] = []
        for record in records:
            fields: Any = record.fields
            if record.kind == "GUARD":
                self.conditions.append(self._condition(*fields))
            elif record.kind == "SIZE":
                self._registers.append(sizes[fields[0]])
            elif record.kind == "CONSTANT":
                self._registers.append(fields[0] << 32 | fields[1] & 0xFFFFFFFF)
            elif record.kind == "LOAD":
                dtype, slot, offset = fields
                self._registers.append(_loaded(Element(dtype, slot, self.number(offset))))
            else:
                op, operands = fields[0].removeprefix("OPERATION_").lower(), fields[1:]
                operands = [*map(self.number, operands)]
                if op.startswith("real_") or op == "to_integer":
                    operands = [real_of(each) if type(each) is int else each for each in operands]
                self._registers.append((op, *operands))

    def number(self, field: Any) -> Expression:
        return self._registers[field - FIRST_REGISTER] if field < LEAST_NUMBER else int(field)

    def _condition(self, relation: str, size: int, bound: int) -> Condition:
        value: Any = self.number(bound)
        low = -math.inf if relation == "RELATION_AT_MOST" else value
        high = math.inf if relation == "RELATION_AT_LEAST" else value
        return Condition(self.number(size), low, high, relation != "RELATION_UNEQUAL")


def _loaded(element: Element) -> Variable:
    if element.dtype == "F32":
        return Variable.real(element)
    return Variable.integer(
        element, *_DTYPE_LIMITS.get(element.dtype, (-_MAX_INTEGER, _MAX_INTEGER)), 1
    )


@lru_cache(maxsize=4096)
def variables_of(expression: Expression) -> tuple[Variable, ...]:
    if isinstance(expression, Variable):
        return (expression,)
    operands = expression[1:] if isinstance(expression, tuple) else ()
    return tuple(dict.fromkeys(found for each in operands for found in variables_of(each)))


def renamed(expression: Expression, names: Mapping[Variable, Variable]) -> Expression:
    if isinstance(expression, Variable):
        return names.get(expression, expression)
    if isinstance(expression, tuple):
        return expression[0], *(renamed(each, names) for each in expression[1:])
    return expression


# Interval arithmetic. A bound that is NaN is unknown, and rules nothing out.


def _at_corners(operation: Callable[[Any, Any], Any], a: _Bounds, b: _Bounds) -> _Bounds:
    corners = [operation(x, y) for x in a for y in b]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _monotonic(operation: Callable[..., Any]) -> Callable[..., _Bounds]:
    return lambda *operands: tuple(map(operation, *operands))


def _quotient(a: _Bounds, b: _Bounds) -> _Bounds:
    low, high = _at_corners(np.divide, a, (np.maximum(b[0], 1), np.maximum(b[1], 1)))
    return np.floor(low), np.floor(high)


def _real_quotient(a: _Bounds, b: _Bounds) -> _Bounds:
    low, high = _at_corners(np.divide, a, b)
    spans_zero = (b[0] <= 0) & (b[1] >= 0) & (b[0] < b[1])
    return np.where(spans_zero, -np.inf, low), np.where(spans_zero, np.inf, high)


_OPERATIONS: dict[str, Callable[..., _Bounds]] = {
    **dict.fromkeys(("add", "real_add"), _monotonic(np.add)),
    **dict.fromkeys(("mul", "real_mul"), lambda a, b: _at_corners(np.multiply, a, b)),
    "div": _quotient,
    "min": _monotonic(np.minimum),
    "max": _monotonic(np.maximum),
    "to_real": lambda a: a,
    "to_integer": _monotonic(np.trunc),
    "real_div": _real_quotient,
    "real_sqrt": _monotonic(np.sqrt),
    "real_floor": _monotonic(np.floor),
    "real_less": lambda a, b: (1.0 * (a[1] < b[0]), 1.0 * (a[0] < b[1])),
    "real_single": _monotonic(lambda a: np.float64(np.float32(a))),
}


def _f32_at(place: Any) -> Any:
    """The f32 whose magnitude has the bits of abs(place), with the sign of `place`."""
    return np.copysign(np.asarray(abs(place), np.uint32).view(np.float32), place, dtype=float)


class _Boxes:
    """A batch of boxes. `sides` gives a variable's least and greatest value in each."""

    def __init__(self, sides: Callable[[Variable], _Bounds]) -> None:
        self._sides = sides
        self._known: dict[int, _Bounds] = {}  # by id: an expression is slow to hash

    def bounds(self, x: Expression) -> _Bounds:
        if not isinstance(x, tuple):
            return float(x), float(x)
        if id(x) not in self._known:
            if isinstance(x, Variable):
                found = _monotonic(_f32_at if x.is_real else np.float64)(self._sides(x))
            else:
                with np.errstate(all="ignore"):
                    found = _OPERATIONS[x[0]](*map(self.bounds, x[1:]))
            self._known[id(x)] = found
        return self._known[id(x)]

    def rule_out(self, conditions: Iterable[Condition]) -> Any:
        """For each box, whether one of the conditions is false all over it."""
        found: Any = np.False_
        for expression, least, most, is_within in conditions:
            low, high = self.bounds(expression)
            if is_within:
                found = found | (high < least) | (low > most)
            else:
                found = found | ((low >= least) & (high <= most))
        return found


def _point(sample: Sample) -> _Boxes:
    return _Boxes(lambda variable: (sample.get(variable, variable.usual),) * 2)


def value_at(expression: Expression, sample: Sample) -> float:
    return float(_point(sample).bounds(expression)[0])


def hold_at(conditions: Iterable[Condition], sample: Sample) -> bool:
    return not _point(sample).rule_out(conditions)


def least_of(expression: Expression) -> float:
    """A lower bound of the expression, from its variables' bounds."""
    return float(_Boxes(lambda variable: (variable.low, variable.high)).bounds(expression)[0])


# The search.


def find(conditions: Sequence[Condition]) -> Sample | None:
    """Values near the usual ones at which all conditions hold, or None if there are none."""
    if _contradict(conditions):
        return None
    groups: list[tuple[set[Variable], list[Condition]]] = []  # no two share a variable
    for condition in conditions:
        variables = set(variables_of(condition.expression))
        joined = [group for group in groups if group[0] & variables]
        groups = [group for group in groups if not group[0] & variables]
        members = [member for _, group in joined for member in group]
        groups.append((variables.union(*(group[0] for group in joined)), [*members, condition]))
    found = [_search(tuple(members)) for _, members in groups]
    if None in found:
        return None
    if Undecided in found:
        raise Undecided
    return {variable: value for sample in found for variable, value in sample.items()}


def _contradict(conditions: Iterable[Condition]) -> bool:
    """Whether the conditions on one expression exclude each other, as boxes miss for a - b."""
    on: dict[Expression, list[Condition]] = defaultdict(list)
    for condition in conditions:
        on[condition.expression].append(condition)
    for group in on.values():
        low = max((each.low for each in group if each.is_within), default=-math.inf)
        for gap_low, gap_high in sorted(each[1:3] for each in group if not each.is_within):
            low = gap_high + 1 if gap_low <= low <= gap_high else low
        if low > min((each.high for each in group if each.is_within), default=math.inf):
            return True
    return False


@lru_cache(maxsize=4096)
def _search(conditions: tuple[Condition, ...]) -> Any:
    """Returns a sample, None or Undecided.

    Boxes are arrays of shape (2, variables, boxes): both ends, as offsets from the usual values.
    """
    if hold_at(conditions, {}):
        return {}
    variables = [*dict.fromkeys(v for each in conditions for v in variables_of(each.expression))]
    if not variables:
        return None
    usual = np.array([[each.usual] for each in variables], float)

    def remain(low: Any, high: Any) -> Any:
        sides = dict(zip(variables, zip(low + usual, high + usual, strict=True), strict=True))
        return ~_Boxes(sides.__getitem__).rule_out(conditions)

    is_small = math.prod(each.high - each.low + 1 for each in variables) <= _MAX_EXHAUSTIVE
    patience = math.inf if is_small else _PATIENCE
    pending = [np.array([[[v.low] for v in variables], [[v.high] for v in variables]]) - usual]
    while pending:
        boxes = pending.pop()
        if (patience := patience - boxes.shape[2]) < 0:
            return Undecided
        boxes = boxes[:, :, remain(*boxes)]
        nearest = np.clip(0, *boxes)
        if (points := nearest[:, remain(nearest, nearest)]).size:
            best = points[:, np.log1p(abs(points)).sum(0).argmin()] + usual[:, 0]
            return dict(zip(variables, map(int, best), strict=True))
        boxes = _halved(boxes[:, :, (boxes[0] < boxes[1]).any(0)])
        while boxes.shape[2] < _FEWEST_BOXES and (boxes[0] < boxes[1]).any():
            boxes = _halved(boxes)
        starts = range(0, boxes.shape[2], _MOST_BOXES)
        pending += [boxes[:, :, start : start + _MOST_BOXES] for start in reversed(starts)]
    return None


def _halved(boxes: Any) -> Any:
    """Cuts each box across its longest side, on a log scale so that cuts are finest near 0."""
    is_point = (boxes[0] == boxes[1]).all(0)
    points, first = boxes[:, :, is_point], boxes[:, :, ~is_point]
    second, scaled = first.copy(), np.arcsinh(first)
    side = (scaled[1] - scaled[0]).argmax(0), np.arange(first.shape[2])
    middle = np.floor(np.sinh((scaled[0][side] + scaled[1][side]) / 2))
    first[1][side] = middle = np.clip(middle, first[0][side], first[1][side] - 1)
    second[0][side] = middle + 1
    return np.concatenate([points, first, second], axis=2)
