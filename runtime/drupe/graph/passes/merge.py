"""Computes once what a graph computes several times."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..ir import Graph, Node, Value
from ..operators import record_of

_SMALL = 16  # constants of at most so many elements are compared by value


def merge_repeats(graph: Graph) -> None:
    same: dict[Value, Value] = {}
    seen: dict[Hashable, Node] = {}
    joined: dict[tuple[Any, ...], Value] = {}
    kept = []
    for node in graph.nodes:
        if not same.keys().isdisjoint(node.inputs):
            node.inputs = [value and same.get(value, value) for value in node.inputs]
        if record_of(node).lower and node.pure:
            attributes = frozenset([(name, _key(each)) for name, each in node.attributes.items()])
            inputs = tuple(
                [x if x is None or x.data is None else _key(x.data) for x in node.inputs]
            )
            first = seen.setdefault((node.op, inputs, attributes, *map(bool, node.outputs)), node)
            if first is not node:
                first.exact |= node.exact
                same.update(zip(node.writes(), first.writes(), strict=True))
                continue
            if node.op == "Concat":
                _extend_earlier(node, joined)
        kept.append(node)
    graph.nodes = kept
    graph.substitute(same)


def _extend_earlier(node: Node, joined: dict[tuple[Any, ...], Value]) -> None:
    """Rewrites Concat(a, b, c) as Concat(Concat(a, b), c) where that exists, as in DenseNet."""
    key = node.attributes.get("axis"), *node.inputs
    if earlier := joined.get(key[:-1]):
        node.inputs = [earlier, node.inputs[-1]]
    joined[key] = node.output


def _key(given: Any) -> Any:
    if isinstance(given, np.ndarray):
        is_small = given.size <= _SMALL and not given.dtype.hasobject
        return (given.dtype, given.shape, given.tobytes()) if is_small else id(given)
    return repr(given) if isinstance(given, (list, float)) else given
