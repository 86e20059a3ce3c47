"""The ways through a graph: which node follows which, and what is alive between them.

An If is not a step. Its condition is known when the nodes after it are planned, so planning simply
goes on in one branch, and then after the If.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from .ir import Graph, Node, Value
from .vocabulary import ELEMENTWISE, MOVES, REDUCTIONS, SHAPES

# The inputs whose values decide a shape or a way.
DECIDING: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("ConstantOfShape", "If"), (0,)),
    **dict.fromkeys(("Expand", "Reshape", "Split", "Squeeze", "Tile", "Unsqueeze"), (1,)),
    **dict.fromkeys(REDUCTIONS, (1,)),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
}
_ARITHMETIC = ELEMENTWISE | MOVES | REDUCTIONS | SHAPES
_OF_SHAPE = ("Shape", "Size")
MOST_DECIDING = 32  # elements of an array that plans are told apart by


def is_bookkeeping(array: Any) -> bool:
    """Whether it is a few integers, such as a shape or a condition."""
    is_array = isinstance(array, np.ndarray)
    return is_array and array.dtype.kind in "biu" and array.size <= MOST_DECIDING


class Point:
    """A place where a stretch starts: before a node, or at the end if that is None."""

    __slots__ = ("deciding", "live", "needed", "node")

    def __init__(self, node: Node | None, live: list[Value], deciding: set[Value]) -> None:
        self.node, self.live = node, live
        # These index `live`. The first are planned by value always, the others if they are small.
        inputs = deciding_inputs(node) if node else []
        self.needed = [index for index, value in enumerate(live) if value in inputs]
        self.deciding = [index for index, value in enumerate(live) if value in deciding]


def deciding_inputs(node: Node) -> list[Value]:
    return [value for index in DECIDING.get(node.op, ()) if (value := node.input(index))]


class Flow:
    """Takes a graph over. Each output gets a last node, Output, which gives it its own array."""

    def __init__(self, graph: Graph, inputs: list[Value], orders: Any = None) -> None:
        self.following: dict[Node, Node | None] = {}
        self.branches: dict[Node, tuple[Node | None, Node | None]] = {}  # else, then
        self._outputs = [Value(value.name) for value in graph.outputs]
        last = [
            Node("Output", [value], [output], {"order": orders and orders[index]}, value.name)
            for index, (value, output) in enumerate(zip(graph.outputs, self._outputs, strict=True))
        ]
        first = self._link(graph.nodes + last, None)
        # Those of each value's elements, on any way, once for each use.
        self.readers: dict[Value | None, list[Node]] = defaultdict(list)
        for node in self.following:
            if node.op not in _OF_SHAPE:
                for value in node.inputs if node.op == "If" else node.reads():
                    self.readers[value].append(node)
        self._deciding = self._find_deciding()
        self._points: dict[Node | None, Point] = {None: Point(None, self._outputs, set())}
        self.start = Point(first, inputs, self._deciding) if first else self._points[None]

    def point(self, node: Node | None) -> Point:
        if node not in self._points:
            self._points[node] = Point(node, self._live(node), self._deciding)
        return self._points[node]

    def _link(self, nodes: list[Node], after: Node | None) -> Node | None:
        for node in reversed(nodes):
            self.following[node] = after
            if node.op == "If":
                otherwise, then = node.attributes["else_branch"], node.attributes["then_branch"]
                self.branches[node] = (
                    self._link(_with_results(otherwise, node), after),
                    self._link(_with_results(then, node), after),
                )
            after = node
        return after

    def _find_deciding(self) -> set[Value]:
        deciding: set[Value] = set()
        for node in self.following:  # readers come before writers here
            deciding.update(deciding_inputs(node))
            is_arithmetic = node.op in _ARITHMETIC and node.op not in _OF_SHAPE
            if is_arithmetic and not deciding.isdisjoint(node.outputs):
                deciding.update(node.reads())
        return deciding

    def _live(self, node: Node | None) -> list[Value]:
        read: dict[Value, None] = {}
        written: set[Value | None] = set()
        while node:
            read.update(dict.fromkeys(node.reads()))
            written.update(node.outputs)
            node = self.following[node]
        return [v for v in (*read, *self._outputs) if v not in written and v.data is None]


def _with_results(branch: Graph, node: Node) -> list[Node]:
    pairs = zip(branch.outputs, node.outputs, strict=False)
    return branch.nodes + [Node("Identity", [v], [out], name=node.name) for v, out in pairs if out]
