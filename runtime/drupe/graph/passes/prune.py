"""Drops the nodes whose results nothing needs."""

from ..ir import Graph, Value


def prune(graph: Graph) -> None:
    needed: set[Value | None] = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if not node.pure or not needed.isdisjoint(node.outputs):
            needed.update(node.reads())
            kept.append(node)
    graph.nodes = kept[::-1]
