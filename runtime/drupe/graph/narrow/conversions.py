"""Moves Narrow and Widen to where they cost least, so that a model stays narrow between layers."""

from collections import defaultdict
from typing import Any

import numpy as np

from ...program.dtypes import F32
from ..ir import Graph, Node, Value, constant
from ..operators import Trait, has, record_of
from ..operators.narrow import Code
from ..passes.prune import prune
from .operators import conversion


def place(graph: Graph) -> None:
    if not any(node.op in ("Narrow", "Widen") for node in graph.nodes):
        return  # as in a file that quantises dynamically
    for rewrite in (_widen_for_each_reader, _narrow_early, _join):
        rewrite(graph)
        prune(graph)


def _widen_for_each_reader(graph: Graph) -> None:
    """Each reader then widens as it reads, and the wide tensor is never stored."""
    writers, nodes = graph.writers(), graph.nodes
    graph.nodes = []
    for node in nodes:
        own: dict[Value | None, Value] = {}
        for value in dict.fromkeys(node.inputs):
            if value and (writer := writers.get(value)) and writer.op == "Widen":
                own[value] = Value(value.name)
                code = writer.attributes["code"]
                graph.nodes.append(conversion("Widen", code, [*writer.inputs], own[value]))
        node.inputs = [own.get(value, value) for value in node.inputs]
        graph.nodes.append(node)


def _commutes(node: Node, writers: dict[Value, Node]) -> bool:
    if not has(node, Trait.RUNS_NARROW) or len(node.writes()) != 1:
        return False
    source = writers.get(node.reads()[0])
    # More would be narrowed than is needed, unless that undoes a Widen.
    return not has(node, Trait.DROPS) or bool(source and source.op == "Widen")


def _narrow_early(graph: Graph) -> None:
    """A Narrow rises until it meets a Widen that it undoes, or a step that can store narrow."""
    writers, readers = graph.writers(), graph.readers()
    before: dict[Node, list[Node]] = defaultdict(list)
    same: dict[Value, Value] = {}
    rising = [node for node in graph.nodes if node.op == "Narrow"]
    for node in rising:
        code, (x,) = node.attributes["code"], node.reads()
        writer = writers.get(x)
        if writer and writer.op == "Widen" and writer.attributes["code"] == code:
            same[node.output] = writer.reads()[0]
        elif writer and len(readers[x]) == 1 and _commutes(writer, writers):
            data = writer.reads()[: 1 if record_of(writer).deciding else None]
            for index, value in enumerate(data):
                writer.inputs[index] = narrow = Value(value.name)
                before[writer].append(conversion("Narrow", code, [value], narrow))
            rising += before[writer]
            _retype(writer, code)
            same[node.output] = x
    graph.nodes = [each for node in graph.nodes for each in (*before[node], node)]
    graph.substitute(same)


def _retype(node: Node, code: Code) -> None:
    node.output.dtype = code.dtype
    if node.op == "Pad":
        value = node.input(2)
        filling = code.narrow(np.asarray(value.data if value else 0, F32))
        node.inputs[2:3] = [constant(filling)]


def _join(graph: Graph) -> None:
    """A Widen of a Narrow only rounds, which a step can do in passing."""
    writers, readers = graph.writers(), graph.readers()

    def only_for(value: Any, op: str) -> Node | None:
        writer = writers.get(value)
        return writer if writer and writer.op == op and len(readers[value]) == 1 else None

    for index, node in enumerate(graph.nodes):
        source = only_for(node.inputs[0], "Narrow") if node.op == "Widen" else None
        code = source and source.attributes["code"]
        if source and code and code.is_integer and code == node.attributes["code"]:
            rounded = conversion("Rounded", code, [*source.inputs], node.output, node.name)
            graph.nodes[index] = writers[node.output] = rounded
