"""Swaps two linear nodes, where the other order has less to compute."""

import numpy as np

from ..ir import Graph, Node, Value

_AVERAGES, _SCALINGS = ("AveragePool", "GlobalAveragePool"), ("Div", "Mul")


def commute(graph: Graph) -> None:
    writers, readers = graph.writers(), None
    places = {node: index for index, node in enumerate(graph.nodes)}
    for second in list(graph.nodes):
        if second.op not in _AVERAGES and second.op not in _SCALINGS:
            continue
        middle = second.input(0)
        first = writers.get(middle) if middle else None
        if not (middle and first) or second.exact:
            continue
        if _pools_pointwise(first, second) or _scales_scores(first, second, writers):
            readers = readers or graph.readers()  # most graphs never come here
            if len(readers[middle]) == 1:
                _swap(first, second)
                places[first], places[second] = places[second], places[first]
    graph.nodes.sort(key=places.__getitem__)


def _swap(first: Node, second: Node) -> None:
    """Exchanges two nodes. The second's other inputs must be constant, as it now runs earlier."""
    middle, result = Value(first.output.name, first.output.dtype), second.output
    second.inputs[0], second.outputs = first.inputs[0], [middle]
    first.inputs[0], first.outputs = middle, [result]


def is_pointwise(conv: Node) -> bool:
    """Whether a convolution, if its kernel is 1x1, only mixes each pixel's channels."""
    attributes = conv.attributes
    is_dense = all(step == 1 for step in attributes.get("strides", ()))
    return is_dense and attributes.get("group", 1) == 1 and not any(attributes.get("pads", ()))


def _pools_pointwise(first: Node, second: Node) -> bool:
    """An average of pixels after a 1x1. Padding must not count, as it would have no bias."""
    if first.op != "Conv" or second.op not in _AVERAGES:
        return False
    weights, attributes = first.input(1), second.attributes
    if not (weights and weights.data is not None and set(weights.data.shape[2:]) == {1}):
        return False
    is_padded = any(attributes.get("pads", ())) or "SAME" in attributes.get("auto_pad", "")
    shrinks = second.op == "GlobalAveragePool" or max(attributes.get("strides") or (1,)) > 1
    return is_pointwise(first) and shrinks and not is_padded


def _scales_scores(first: Node, second: Node, writers: dict[Value, Node]) -> bool:
    """Attention scales its queries more cheaply than their products with all the keys."""
    if first.op != "MatMul" or first.input(2) or first.input(1) not in writers:
        return False
    if second.op not in _SCALINGS:
        return False
    factor = (second.input(1) or second.output).data
    is_scalar = factor is not None and factor.shape == () and factor.dtype == np.float32
    return is_scalar and 1e-3 < abs(float(factor)) < 1e3  # type: ignore[arg-type]
