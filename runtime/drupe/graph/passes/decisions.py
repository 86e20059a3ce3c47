"""Marks the arithmetic that leads to a decision as exact, so that no rewrite changes its rounding.

A floor or a comparison turns an error in the last bit into a different answer. So from each such
node back to the nearest product or pool, results are computed as the model wrote them.
"""

from collections.abc import Sequence

from ..ir import Graph, Node, Value
from ..operators import Trait, has

_ENDS_EXACTNESS = Trait.SUMS | Trait.OF_SHAPE


def mark_decisions(graph: Graph) -> None:
    """Sets `exact` on the nodes that lead to a decision, in subgraphs too."""
    _mark(graph, set())


def mark_quantisers(graph: Graph) -> None:
    """A quantiser's own error is half a step, so only the plain arithmetic before it is marked."""
    rounded: set[Value | None] = set()
    for node in reversed(graph.nodes):
        if has(node, Trait.QUANTISES):
            rounded.update(node.inputs)
        elif rounded and has(node, Trait.PLAIN) and not rounded.isdisjoint(node.writes()):
            node.exact = True
            rounded.update(node.inputs)


def _mark(graph: Graph, decided: set[Value]) -> None:
    """`decided` holds the values on which a decision depends, and gains those before them."""
    for node in reversed(graph.nodes):
        if node.op == "If":
            for branch in node.subgraphs:
                _link(node.outputs, branch.outputs, decided)
                _mark(branch, decided)
        elif node.op == "Loop":
            _mark_loop(node, decided)
        else:
            node.exact |= not decided.isdisjoint(node.outputs)
            decides = node.outputs and has(node, Trait.DECIDES)
            if decides or (node.exact and not has(node, _ENDS_EXACTNESS)):
                decided.update(node.reads())


def _mark_loop(node: Node, decided: set[Value]) -> None:
    body: Graph = node.attributes["body"]
    _link(node.outputs, body.outputs[1:], decided)
    count = -1
    while count != len(decided):  # a value may reach a decision in a later turn
        count = len(decided)
        _mark(body, decided)
        _link(body.inputs[2:], body.outputs[1:], decided)
    _link(body.inputs[2:], node.inputs[2:], decided)


def _link(
    later: Sequence[Value | None], earlier: Sequence[Value | None], decided: set[Value]
) -> None:
    """Each of `later` takes the value of its partner in `earlier`."""
    decided.update([b for a, b in zip(later, earlier, strict=False) if a in decided and b])
