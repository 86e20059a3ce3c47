"""Recognises activations that are spelled out in arithmetic.

Exporters spell each in many ways. So a formula of one value and scalars is not matched by its form:
it is tried on numbers, beside each activation that is built around the same function.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..ir import Array, Graph, Node, Value
from ..operators import record_of
from .prune import prune

_ARITHMETIC = frozenset(("Add", "Div", "Mul", "Pow", "Sub"))
# The functions in a formula besides arithmetic, and what it may then be.
_CANDIDATES: dict[tuple[str, ...], list[tuple[str, dict[str, Any]]]] = {
    ("Erf",): [("Gelu", {})],
    ("Tanh",): [("Gelu", {"approximate": "tanh"})],
    ("Sigmoid",): [("Swish", {"alpha": 1.0}), ("Swish", {"alpha": 1.702})],
    ("Clip",): [("HardSwish", {}), ("HardSigmoid", {"alpha": 1 / 6, "beta": 0.5})],
    ("HardSigmoid",): [("HardSwish", {})],
    ("Softplus", "Tanh"): [("Mish", {})],
}
_FUNCTIONS = frozenset(op for ops in _CANDIDATES for op in ops)
_MOST_NODES = 12
_SIZES = np.concatenate([np.arange(0.05, 4, 0.23), [5, 7, 12, 30, 1e3, 1e6, 1e12]])
_PROBES = np.concatenate([-_SIZES, _SIZES])
_TOLERANCE = 2e-6  # as the scalars have been rounded to f32


def recognise_activations(graph: Graph) -> None:
    # For a value, the formulas that give it: each one's variable, and its nodes in their order.
    formulas: dict[Value, dict[Value, list[Node]]] = {}
    verdicts: dict[Any, Any] = {}  # by spelling, since a model spells all its layers alike
    is_changed = False
    for index, node in enumerate(graph.nodes):
        if node.exact or (node.op not in _ARITHMETIC and node.op not in _FUNCTIONS):
            continue
        formulas[node.output] = dict(_formulas(node, formulas))
        for x, nodes in formulas[node.output].items() if node.op in ("Div", "Mul") else ():
            if found := _recognised(x, nodes, verdicts):
                graph.nodes[index], is_changed = found, True
                if found.op != "HardSigmoid":  # which may yet be part of a HardSwish
                    del formulas[node.output]
                break
    if is_changed:
        prune(graph)


def _formulas(node: Node, known: dict[Value, Any]) -> Iterator[tuple[Value, list[Node]]]:
    reads = node.reads()
    ways = [{**known.get(value, {}), value: []} for value in reads if value.data is None]
    scalars = [value.data for value in reads if value.data is not None]
    if not ways or any(each.size != 1 or each.dtype.kind not in "fi" for each in scalars):
        return
    if node.op == "Clip" and any(value.data is None for value in reads[1:]):
        return
    if node.op != "Pow" and any(each.dtype != np.float32 for each in scalars):
        return
    for x in ways[0]:
        if all(x in way for way in ways):
            nodes = [*dict.fromkeys(each for way in ways for each in way[x]), node]
            if len(nodes) <= _MOST_NODES:
                yield x, nodes


def _recognised(x: Value, nodes: list[Node], verdicts: dict[Any, Any]) -> Node | None:
    functions = tuple([node.op for node in nodes if node.op in _FUNCTIONS])
    if functions not in _CANDIDATES:
        return None
    if (spelling := _spelling(x, nodes)) not in verdicts:
        verdicts[spelling] = _tried(x, nodes, _CANDIDATES[functions])
    found, last = verdicts[spelling], nodes[-1]
    return found and Node(found.op, [x], last.outputs, dict(found.attributes), last.name)


def _spelling(x: Value, nodes: list[Node]) -> tuple[Any, ...]:
    """Equal for two formulas that differ only in their variable."""
    places: dict[Value | None, int] = {None: -1, x: 0}
    words: list[Any] = []
    for node in nodes:
        words.append((node.op, *node.attributes.items()))
        for value in node.inputs:
            data = value.data if value else None
            words.append(places[value] if data is None else (data.item(), data.ndim))
        places[node.output] = len(places)
    return tuple(words)


def _tried(x: Value, nodes: list[Node], candidates: list[tuple[str, Any]]) -> Node | None:
    values: dict[Value, Array] = {x: _PROBES}
    rank, last = 0, nodes[-1]
    for node in nodes:
        for value in node.reads():
            if value.data is not None:
                values[value] = value.data.reshape(()).astype(np.float64)
                rank = rank if node.op == "Clip" else max(rank, value.data.ndim)
        given = [value and values[value] for value in node.inputs]
        values[node.output] = _computed(node, given)
    for op, attributes in candidates:
        candidate = Node(op, [x], last.outputs, {**attributes, "least_rank": rank})
        wanted = _computed(candidate, [_PROBES]).ravel()
        if np.allclose(values[last.output], wanted, rtol=_TOLERANCE, atol=_TOLERANCE):
            return candidate
    return None


def _computed(node: Node, given: list[Any]) -> Array:
    """In the inputs' float64, whatever the output's dtype is."""
    form = record_of(node).numpy
    assert form is not None
    return np.asarray(form(*given, **node.attributes))
