"""Splits each node whose result has a size that only its values show.

The node then gives a padded result and a count, and a Trim slices the one by the other. A program
ends at a Trim, and the next loads the count as a dim. So all counts that can be had by then are
computed before it, and share that one ending.
"""

import numpy as np

from ..ir import Graph, Node, Value, constant
from ..operators import record_of


def split_counted(graph: Graph) -> None:
    if not any([record_of(node).counted is not None or _is_compress(node) for node in graph.nodes]):
        return
    nodes, graph.nodes = graph.nodes, []
    counted = []
    for node in [part for each in nodes for part in _spelled_out(each)]:
        graph.nodes.append(node)
        if (axis := record_of(node).counted) is not None and len(node.outputs) == 1:
            result = node.output
            node.outputs = [Value(result.name, result.dtype), Value(result.name, np.dtype("i8"))]
            graph.nodes.append(Node("Trim", [*node.outputs], [result], {"axis": axis}, node.name))
            counted.append(node)
    _measure_before_scatters(graph)
    graph.nodes = _counts_first(graph, counted)


def _is_compress(node: Node) -> bool:
    return node.op == "Compress" and not node.fallback


def _spelled_out(node: Node) -> list[Node]:
    """A Compress is a Gather at the indices of its condition, less those past the axis's end."""
    if not _is_compress(node):
        return [node]
    parts, (x, condition), axis = Graph(), node.inputs, node.attributes.get("axis")
    zero, name = constant([0]), node.name
    if axis is None:
        x, axis = parts.add("Reshape", x, constant([-1]), name=name), 0
    size = parts.add("Gather", parts.add("Shape", x, name=name), constant([axis]), name=name)
    found = parts.add("NonZero", parts.add("Slice", condition, zero, size, name=name), name=name)
    indices = parts.add("Squeeze", found, zero, name=name)
    return [*parts.nodes, Node("Gather", [x, indices], node.outputs, {"axis": axis}, name)]


def _measure_before_scatters(graph: Graph) -> None:
    """`y[mask] = ...` expands the mask to y's shape, which need not wait for an earlier scatter."""
    writers = graph.writers()
    for node in graph.nodes:
        while node.op == "Shape" and (writer := writers.get(node.reads()[0])):
            if writer.op != "ScatterND":
                break
            node.inputs = writer.inputs[:1]


def _counts_first(graph: Graph, counted: list[Node]) -> list[Node]:
    """Moves a counted node, with all that it needs, before the first Trim that it does not need."""
    nodes, writers = graph.nodes, graph.writers()
    places = {node: place for place, node in enumerate(nodes)}
    # The place of the last node that each must wait for: a Trim, or one that has effects.
    waits: dict[Node, int] = {}
    for place, node in enumerate(nodes):
        earlier = [waits[writers[value]] for value in node.reads() if value in writers]
        stays = node.op == "Trim" or not node.pure or node.subgraphs
        waits[node] = place if stays else max(earlier, default=-1)

    ordered: dict[Node, None] = {}
    for place, node in enumerate(nodes):
        if node.op == "Trim":
            pending = [each for each in counted if each not in ordered and waits[each] < place]
            needed: set[Node] = set()
            while pending:
                if (each := pending.pop()) not in ordered and each not in needed:
                    needed.add(each)
                    pending += [writers[value] for value in each.reads() if value in writers]
            ordered.update(dict.fromkeys(sorted(needed, key=places.__getitem__)))
        ordered[node] = None
    return [*ordered]
