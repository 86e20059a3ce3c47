"""The graph that importers fill and passes rewrite. It knows neither ONNX's nor PyTorch's classes.

An operator has the name, inputs, attributes and meaning that ONNX's latest opset gives it; those
that Drupe adds are marked so in `operators`. Shapes are not part of a graph: they are worked out
when it is planned.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Dim: TypeAlias = int | str | None  # a size, the name of one that varies, or unknown

# Takes an array for each of a node's inputs (None for one left out), and returns one for each of
# its outputs. It must not write to its arguments, which may have any strides. What is not a tensor,
# such as a sequence, may be any object: it is passed along untouched.
Fallback: TypeAlias = Callable[..., Sequence[Any]]


@dataclass(eq=False, slots=True)
class Value:
    """A tensor, written once. It is known by its identity; the name is for people."""

    name: str
    dtype: np.dtype[Any] | None = None  # needed for inputs, and for outputs of foreign operators
    shape: tuple[Dim, ...] | None = None  # as declared. Only an input's is enforced
    data: Array | None = None  # a constant's, or an input's default. Never written to
    origin: Hashable = None  # tells how a pass derived the data, so that programs can share it

    def __repr__(self) -> str:
        return f"<{self.name}>"


def constant(data: Any, name: str = "constant", dtype: Any = None) -> Value:
    array = np.asarray(data, dtype)
    return Value(name, array.dtype, array.shape, array)


@dataclass(eq=False, slots=True)
class Node:
    """One operator. None stands for an optional input or output that is left out.

    Attributes are ints, floats, strs, tuples of those, arrays, NumPy dtypes (Cast's `to`) and
    Graphs. One that is left out has ONNX's default. An `op` that has no record, such as
    "aten.cumsum", is foreign: it always runs as its `fallback`.
    """

    op: str
    inputs: list[Value | None]
    outputs: list[Value | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    fallback: Fallback | None = None  # only a foreign node has one
    pure: bool = True  # False if it may give other results for the same inputs, or has effects
    exact: bool = False  # whether it must round as written: see passes/decisions.py
    # Pairs of an output and the input whose dtype it has, where only a call shows that dtype.
    dtype_sources: tuple[tuple[int, int], ...] = ()

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def output(self) -> Value:
        """The first output."""
        assert self.outputs[0] is not None
        return self.outputs[0]

    @property
    def subgraphs(self) -> list["Graph"]:
        if not self.attributes or Graph not in map(type, self.attributes.values()):
            return []  # nearly always, and every pass asks
        return [each for each in self.attributes.values() if type(each) is Graph]

    def reads(self) -> list[Value]:
        """Its inputs, and what its subgraphs take from outside."""
        values = [*filter(None, self.inputs)]
        for attribute in self.attributes.values():  # quicker than asking for `subgraphs`
            if type(attribute) is Graph:
                values += attribute.captured()
        return values

    def writes(self) -> list[Value]:
        return [*filter(None, self.outputs)]

    def __str__(self) -> str:
        return f"{self.op} {self.name!r}" if self.name else self.op


@dataclass(eq=False, slots=True)
class Graph:
    """Nodes in an order in which they can run.

    A constant is a Value with data, and is listed nowhere. An input with data is optional. A
    subgraph uses the Values of the graphs around it directly. An output may be any Value, and may
    be listed twice.
    """

    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    name: str = ""
    digest: str = ""  # of the file that it was read from, if that was asked for. A copy has none

    def add(self, op: str, *inputs: Value | None, name: str = "", **attributes: Any) -> Value:
        """Appends a node with one output, and returns that."""
        output = Value(name or f"{op.lower()}_{len(self.nodes)}")
        self.nodes.append(Node(op, list(inputs), [output], attributes, name))
        return output

    def walk(self) -> Iterator["Graph"]:
        """Itself and its subgraphs, at any depth."""
        yield self
        for node in self.nodes:
            for graph in node.subgraphs if node.attributes else ():
                yield from graph.walk()

    def captured(self) -> list[Value]:
        """What it reads of the graphs around it, constants aside."""
        own = {*self.inputs, *(value for node in self.nodes for value in node.writes())}
        read = [*(value for node in self.nodes for value in node.reads()), *self.outputs]
        return [value for value in dict.fromkeys(read) if value not in own and value.data is None]

    def readers(self) -> dict[Value, list[Node | None]]:
        """The nodes that read each value, once for each use. None stands for being an output."""
        readers: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.reads():
                readers[value].append(node)
        for value in self.outputs:
            readers[value].append(None)
        return readers

    def writers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs if value}

    def substitute(self, others: dict[Value, Value]) -> None:
        """Replaces each use of a key of `others`, in subgraphs too, by that key's value."""

        def final(value: Value) -> Value:
            while value in others:
                value = others[value]
            return value

        for graph in self.walk() if others else ():
            graph.outputs = [final(value) for value in graph.outputs]
            for node in graph.nodes:
                if not others.keys().isdisjoint(node.inputs):
                    node.inputs = [value and final(value) for value in node.inputs]

    def copy(self, copies: dict[Value, Value] | None = None) -> "Graph":
        """A graph with Nodes and Values of its own, which `copies` gains. Arrays are shared."""
        known = _Copies(copies or {})
        known[None] = None
        graph = self._copy(known)
        if copies is not None:
            copies.update({value: copy for value, copy in known.items() if value})
        return graph

    def _copy(self, copies: "_Copies") -> "Graph":
        of, nodes = copies.__getitem__, []
        for node in self.nodes:
            attributes = node.attributes.copy()
            for key, each in node.attributes.items():
                if type(each) is Graph:
                    attributes[key] = each._copy(copies)
            inputs, outputs = [*map(of, node.inputs)], [*map(of, node.outputs)]
            rest = node.name, node.fallback, node.pure, node.exact, node.dtype_sources
            nodes.append(Node(node.op, inputs, outputs, attributes, *rest))
        return Graph([*map(of, self.inputs)], [*map(of, self.outputs)], nodes, self.name)


class _Copies(dict[Any, Any]):
    """Copies a Value when it is first asked for. `dataclasses.replace` is five times as slow."""

    def __missing__(self, value: Value) -> Value:
        copy = self[value] = Value(value.name, value.dtype, value.shape, value.data, value.origin)
        return copy
