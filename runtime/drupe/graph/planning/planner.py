"""Lowers nodes to steps, from a state on, for as far as one program can go.

What follows from constants and sizes alone is worked out here, and is no step. A program ends at a
node that the host must run, at a value that it must compute before a shape is known, and at each
turn of a loop.
"""

import math
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from ..._fields import Fields
from ...errors import InvalidArgument, Unsupported
from ...program.algorithms import Varying
from ...program.builder import Builder
from ...program.constants import Constant, Sizes
from ...program.tensors import Tensor
from ..evaluate import evaluate
from ..ir import Node, Value
from ..operators import Operator, Trait, record_of
from ..operators.folding import MOST_NUMBERS
from . import loops
from .exits import Exit, Handover, is_native
from .flow import Branch, BranchEnd, Carry, End, Flow, Head, Item, Turn
from .scope import Example, NotYet, Scope
from .state import Form, State


class Subject(Fields):
    """What all of a model's programs are planned from."""

    flow: Flow
    constants: Mapping[Value, Constant]
    algorithm: str
    varying: Varying  # by its file, so that a compiled model makes a loaded one's choices
    output_orders: Sequence[Sequence[int] | None] | None = None
    shared: frozenset[Value] = frozenset()  # that nothing is fused across: see graph/parts.py
    precision: str = "f32"
    # Constants that planners have worked out, so that their programs and states share them.
    folded: dict[Hashable, Any] = field(default_factory=dict)


class Planner:
    def __init__(self, subject: Subject, refused: Mapping[Node, str | None]) -> None:
        """`refused` tells why a node must fall back, or has None if it must only not be fused."""
        self.b = Builder(
            subject.algorithm, subject.varying, subject.flow.streams, subject.precision
        )
        self.refused = refused
        self.scope, self.exit = Scope(self.b, subject.constants), Exit(self.b, subject.folded)
        self._subject, self._flow = subject, subject.flow

    def plan(self, state: State, example: Example) -> State | Handover:
        self.scope.begin(state, example)
        place = state.place
        while not isinstance(item := self._flow.items[place], End):
            self.b.origin = node = item if isinstance(item, Node) else item.node
            try:
                following = self._take(item, place)
            except NotYet:
                return self.exit.state(place, self._live(place))
            except Unsupported as reason:
                if not isinstance(item, Node | Carry):
                    raise Unsupported(f"{node}: {reason}") from None
                return self._hand_over(node, place, str(reason))
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                given = self.scope.of(node.inputs) if item is node else ()
                raise blame(node, given, error) from error
            if isinstance(following, State):
                return following
            for value in filter(self._subject.shared.__contains__, node.outputs):
                if value and type(x := self.scope.operands.get(value)) is Tensor:
                    x.buffer.is_shared = True
            place = following
        return self._end(item, place)

    def _take(self, item: Item, place: int) -> int | State:
        """Returns the place to go on at, or the state that the program ends in."""
        scope = self.scope
        match item:
            case Node():
                self._compute(item)
            case Branch() if not scope.number(item.node.reads()[0]):
                return item.otherwise
            case BranchEnd():
                scope.define(item.node.outputs, scope.of(item.results))
                return item.after
            case Carry():
                (operand,) = scope.of(item.node.inputs)
                if not (isinstance(operand, Tensor) or is_native(operand)):
                    raise Unsupported(f"the library has no dtype {operand.dtype}")
                scope.define(item.node.outputs, [operand])
            case Head() if not loops.goes_on(scope, item.loop):
                scope.define(item.node.outputs, loops.results_of(scope, item.loop))
                return item.loop.after
            case Turn(loop=loop):
                live = self._live(loop.head, {*loop.body.inputs, *loop.stacks})
                live += loops.next_turn(self.b, scope, self.exit, item, self._flow.deciding)
                return self.exit.state(loop.head, live)
        return place + 1

    def _live(self, place: int, besides: Container[Any] = ()) -> list[tuple[Value, Form]]:
        alive = self.scope.alive(self._flow, place, besides)
        return [(value, self.exit.form(self.scope[value])) for value in alive]

    # Nodes.

    def _compute(self, node: Node) -> None:
        record = record_of(node)
        if not node.pure and Trait.RANDOM not in record.traits:
            raise Unsupported("it may give another result each time")
        for index in record.deciding:
            if value := node.input(index):
                self.scope.known(value)
        leads_on = record.on_sizes and not self._flow.deciding.isdisjoint(node.outputs)
        for value in node.inputs if leads_on else map(node.input, record.picking):
            self.scope.read_if_at_hand(value)
        given = self.scope.of(node.inputs)
        results = self._fold(node, record, given) or self._lower(node, record, given)
        results = results if type(results) is list else [results]
        if any(node.outputs[len(results) :]):
            raise Unsupported("the library does not give its further outputs")
        if not all([is_native(x) for x in results if type(x) is Tensor]):
            raise Unsupported("the library cannot hold its result")
        self.scope.define(node.outputs, results)

    def _fold(self, node: Node, record: Operator, given: list[Any]) -> Any:
        kinds = {*map(type, given)}
        if Tensor in kinds or not node.pure or Trait.OF_SHAPE in record.traits:
            return None
        if Sizes in kinds:
            is_small = all([math.prod(each.shape) <= MOST_NUMBERS for each in given if each])
            return record.on_sizes(node, *given) if record.on_sizes and is_small else None
        key = node, *[each and each.key for each in given]
        if key not in self._subject.folded:
            results = evaluate(node, [each and each.array for each in given])
            if {*map(type, results)} != {np.ndarray}:
                raise Unsupported("its result is not a tensor")
            self._subject.folded[key] = [*map(Constant, results)]
        return self._subject.folded[key]

    def _lower(self, node: Node, record: Operator, given: list[Any]) -> Any:
        for index, each in enumerate(() if Trait.OF_SHAPE in record.traits else given):
            if each is None or index in record.deciding:
                continue
            if not is_native(each):
                raise Unsupported(f"the library has no dtype {each.dtype}, or not so many axes")
            if type(each) is Sizes and index not in record.picking:
                given[index] = self.b.tensor(each)
        if reason := self.refused.get(node):
            raise Unsupported(reason)
        if record.lower is None:
            raise Unsupported("the library has no such operator")
        return record.lower(self.b, node, *given)

    # Endings.

    def _hand_over(self, node: Node, place: int, reason: str) -> Handover:
        """Ends the program at a fallback. Later nodes share the arrays that it reads."""
        read = dict.fromkeys(self.scope.of(node.reads()))
        arrays = {operand: self.exit.array(operand) for operand in read}
        operands = self.scope.operands
        operands.update([(v, arrays[x]) for v, x in operands.items() if x in arrays])
        live = self._live(place + 1, node.outputs)
        given = tuple([x and self.exit.form(x) for x in self.scope.of(node.inputs)])
        return Handover(node, reason, given, self.exit.state(place + 1, live))

    def _end(self, end: End, place: int) -> Handover:
        given, orders = [], self._subject.output_orders
        for index, value in enumerate(end.outputs):
            operand, order = self.scope[value], orders and orders[index]
            if is_native(operand):
                self.b.origin = Node("Output", [value], [], name=value.name)
                operand = self.exit.new_array(operand, tuple(order) if order else None)
            given.append(self.exit.form(operand))
        is_new = tuple(map(is_native, self.scope.of(end.outputs)))
        return Handover(None, None, tuple(given), self.exit.state(place, ()), is_new)


def blame(node: Node, given: Sequence[Any], error: Exception) -> InvalidArgument:
    shapes = ", ".join(str(each.shape) for each in given if hasattr(each, "shape"))
    inputs = f" on inputs of shapes {shapes}" if shapes else ""
    return InvalidArgument(f"{node} cannot run{inputs}: {error}")
