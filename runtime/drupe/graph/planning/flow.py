"""A graph's nodes in one row, with jumps for its branches and loops, and its values' lives."""

from collections.abc import Sequence
from dataclasses import field
from typing import TypeAlias

from ..._fields import Fields
from ...program.streams import Stream
from ..ir import Graph, Node, Value
from ..operators import Trait, has, record_of


class Branch(Fields):
    """Goes on if the If's condition holds, and else jumps."""

    node: Node
    otherwise: int = 0


class BranchEnd(Fields):
    """Gives a branch's results to the If's outputs, and jumps past the If."""

    node: Node
    results: list[Value]
    after: int = 0


class Loop(Fields):
    """What the three items of one loop share. `stacks` hold its scan outputs so far."""

    node: Node
    body: Graph
    stacks: list[Value]
    head: int = 0
    after: int = 0

    @property
    def turn(self) -> Value:
        return self.body.inputs[0]

    @property
    def carried(self) -> list[Value]:
        """The condition, and then the others."""
        return self.body.inputs[1:]


class Turn(Fields):
    """Gives the carried values their first or their next values, and goes to the loop's head."""

    loop: Loop
    given: list[Value | None]
    scanned: list[Value] | None = None  # None before the first turn

    @property
    def node(self) -> Node:
        return self.loop.node


class Head(Fields):
    """Goes on into the body, or gives the loop its results and jumps past it."""

    loop: Loop

    @property
    def node(self) -> Node:
        return self.loop.node


class Carry(Fields):
    """A node for the host to run if a loop is to carry a constant that the library cannot hold."""

    node: Node


class End(Fields):
    outputs: list[Value]


Item: TypeAlias = Node | Branch | BranchEnd | Turn | Head | Carry | End


class Flow(Fields):
    items: list[Item] = field(default_factory=list)
    # A value is alive after the place that first writes it, and up to the last that reads it.
    first_write: dict[Value, int] = field(default_factory=dict)
    last_read: dict[Value, int] = field(default_factory=dict)
    # Values that a shape, a branch or a single index follows from: best had as numbers.
    deciding: set[Value] = field(default_factory=set)
    shaping: set[Value] = field(default_factory=set)  # the same, but for the indices
    of_sizes: set[Node] = field(default_factory=set)  # those that read no activation, at any remove
    streams: list[Stream] = field(default_factory=list)  # of the random nodes

    def is_alive(self, value: Value, place: int) -> bool:
        return self.first_write[value] < place <= self.last_read.get(value, -1)


def flow_of(graph: Graph) -> Flow:
    layout = _Layout()
    layout.write(graph.inputs, -1)
    layout.add_nodes(graph)
    layout.add(End(graph.outputs), graph.outputs, [])
    _add_sources(layout.flow.deciding, layout.sources)
    _add_sources(layout.flow.shaping, layout.sources)
    return layout.flow


class _Layout:
    def __init__(self) -> None:
        self.flow = Flow()
        self.sources: dict[Value, list[Value]] = {}  # those that each can be worked out from
        self._of_sizes: set[Value | None] = {None}

    def write(self, values: list[Value], place: int) -> None:
        for value in values:
            self.flow.first_write.setdefault(value, place)

    def add(self, item: Item, reads: list[Value], writes: list[Value]) -> None:
        place = len(self.flow.items)
        self.flow.items.append(item)
        for value in reads:
            if value.data is None:
                self.flow.last_read[value] = place
        self.write(writes, place)

    def add_nodes(self, graph: Graph) -> None:
        for node in graph.nodes:
            record = record_of(node)
            shaping = [*filter(None, map(node.input, record.deciding))]
            self.flow.shaping.update(shaping)
            self.flow.deciding.update(shaping, filter(None, map(node.input, record.picking)))
            if node.op == "If":
                self._add_if(node)
            elif node.op == "Loop":
                self._add_loop(node)
            else:
                self._add_node(node)

    def _add_node(self, node: Node) -> None:
        reads, is_of_shape = node.reads(), has(node, Trait.OF_SHAPE)
        self.add(node, reads, node.writes())
        if not node.pure and isinstance(stream := node.attributes.get("seed"), Stream):
            self.flow.streams.append(stream)
        if record_of(node).on_sizes:
            self.sources.update(dict.fromkeys(node.writes(), reads))
        if is_of_shape or (
            node.pure and all(v.data is not None or v in self._of_sizes for v in reads)
        ):
            self.flow.of_sizes.add(node)
            self._of_sizes.update(node.outputs)

    def _link(self, sources: Sequence[Value | None], values: Sequence[Value | None]) -> None:
        for source, value in zip(sources, values, strict=False):
            if source and value:
                self.sources.setdefault(value, []).append(source)

    def _add_if(self, node: Node) -> None:
        self.add(branch := Branch(node), [value for value in node.inputs if value], [])
        ends = []
        for name in ("then_branch", "else_branch"):
            branch.otherwise = len(self.flow.items)
            self.add_nodes(graph := node.attributes[name])
            self._link(graph.outputs, node.outputs)
            ends.append(BranchEnd(node, graph.outputs))
            self.add(ends[-1], graph.outputs, node.writes())
        for end in ends:
            end.after = len(self.flow.items)

    def _carry(self, value: Value | None) -> Value | None:
        if value is None:
            return None
        node = Node("Identity", [value], [Value(value.name)], name=value.name)
        self.add(Carry(node), [value], [node.output])
        self._link([value], node.outputs)
        self.flow.of_sizes.add(node)
        return node.output

    def _add_turn(self, turn: Turn, more: list[Value]) -> None:
        turn.given = [*map(self._carry, turn.given)]
        self._link(turn.given, turn.loop.carried)
        self.add(
            turn, [*filter(None, turn.given), *more], [*turn.loop.body.inputs, *turn.loop.stacks]
        )

    def _add_loop(self, node: Node) -> None:
        body: Graph = node.attributes["body"]
        count = len(body.inputs) - 1
        loop = Loop(node, body, [Value(value.name) for value in body.outputs[count:]])
        self.flow.deciding.add(loop.carried[0])
        self._add_turn(Turn(loop, node.inputs[1:]), [])
        loop.head = len(self.flow.items)
        self.add(Head(loop), [], [])
        self.add_nodes(body)
        # All that the body reads from outside must last until its end, for the next turn.
        kept = [*filter(None, node.inputs[:1]), *body.captured(), *body.inputs, *loop.stacks]
        self._add_turn(
            Turn(loop, [*body.outputs[:count]], body.outputs[count:]), kept + body.outputs
        )
        loop.after = len(self.flow.items)
        self.write(node.writes(), loop.after - 1)
        self._link(loop.carried[1:], node.outputs)


def _add_sources(values: set[Value], sources: dict[Value, list[Value]]) -> None:
    pending = list(values)
    while pending:
        for source in sources.get(pending.pop(), ()):
            if source not in values:
                values.add(source)
                pending.append(source)
