"""The part of a graph that some of its outputs need.

A part must give the whole graph's bits, so its steps must be fused as the whole's are. To that end
the nodes that serve the same outputs are put side by side, where no other node's fallback can come
between them, and nothing is fused across a value that passes from one such group to another.

Attention's weights are the exception. Files often give them as outputs that no program asks for,
and writing them out can take longer than all the rest of the model.
"""

from collections import defaultdict
from collections.abc import Collection

from .ir import Graph, Node, Value


def group_by_outputs(graph: Graph) -> frozenset[Value]:
    """Sorts the nodes into groups, and returns the values that pass between those."""
    if len(graph.outputs) < 2:
        return frozenset()
    uses: dict[Value, set[int]] = defaultdict(set)  # each is a mask of the outputs that it serves
    for index, value in enumerate(graph.outputs):
        uses[value].add(1 << index)
    groups: dict[int, list[Node]] = defaultdict(list)
    shared = []
    for node in reversed(graph.nodes):
        written, mask = node.writes(), 0
        for value in written:
            for use in uses[value]:
                mask |= use
        mask = mask or (1 << len(graph.outputs)) - 1  # it is there for its effects
        shared += [value for value in written if uses[value] - {mask}]
        for value in node.reads():
            uses[value].add(mask)
        groups[mask].append(node)
    # A node serves all that its readers do, so this order is one in which they can run.
    masks = sorted(reversed(groups), key=lambda mask: -mask.bit_count())
    graph.nodes = [node for mask in masks for node in reversed(groups[mask])]
    return frozenset(shared)


def part_of(graph: Graph, outputs: Collection[int]) -> Graph:
    """It has the graph's own Nodes and Values, and only the inputs that it reads."""
    results = [graph.outputs[index] for index in outputs]
    needed: set[Value | None] = set(results)
    nodes = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.writes()):
            needed.update(node.reads())
            nodes.append(node)
    return Graph([value for value in graph.inputs if value in needed], results, nodes[::-1])


def attention_weights(graph: Graph) -> set[Value]:
    """The values on the way from each Softmax to a MatMul, where nothing else reads them."""
    readers, found = graph.readers(), set()
    for softmax in (node for node in graph.nodes if node.op == "Softmax"):
        way = [softmax.output]
        while True:
            users = [node for node in readers[way[-1]] if not (node and node.op == "Shape")]
            user = users[0] if len(users) == 1 else None
            if not (user and user.op in ("Identity", "Reshape")):
                break
            way.append(user.output)
        if user and user.op == "MatMul":
            found.update(way)
    return found
