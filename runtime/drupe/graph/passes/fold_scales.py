"""Folds what scales and shifts each channel of a product into its weights and bias."""

from typing import Any

import numpy as np

from ..ir import Array, Graph, Node, Value, constant
from ..operators.norms import batch_norm_terms
from ..origins import origin_of


def fold_scales(graph: Graph) -> None:
    readers = graph.readers()
    folded: set[Node] = set()
    for node in graph.nodes:
        if node.op in ("Conv", "ConvTranspose", "MatMul") and _has_constant_weights(node):
            folded.update(_fold_readers(node, readers))
    graph.nodes = [node for node in graph.nodes if node not in folded]


def _is_f32(value: Value | None) -> bool:
    return value is not None and value.data is not None and value.data.dtype == np.float32


def _has_constant_weights(node: Node) -> bool:
    weights: Any = node.input(1)
    if not all(_is_f32(value) for value in (weights, *node.reads()[2:])) or not weights.data.size:
        return False
    groups, rank = node.attributes.get("group", 1), weights.data.ndim
    is_whole = groups > 0 and rank > 2 and not len(weights.data) % groups
    return bool(rank == 2 if node.op == "MatMul" else is_whole)


def _fold_readers(node: Node, readers: dict[Value, list[Node | None]]) -> list[Node]:
    source: Any = node.input(1)
    weights, bias, groups = source.data, node.input(2), node.attributes.get("group", 1)
    count = len(weights) if node.op == "Conv" else weights.shape[1] * groups
    scale, shift = np.ones(count), np.zeros(count)
    if bias and bias.data is not None:
        if bias.data.shape != (count,):
            return []
        shift += bias.data
    taken, result = [], node.output
    while len(readers[result]) == 1 and (reader := readers[result][0]):
        terms = _terms(reader, result, count, 1 if node.op == "MatMul" else weights.ndim)
        if terms is None or reader.exact:
            break
        grown = scale * terms[0], shift * terms[0] + terms[1]
        if not np.isfinite(np.array(grown, np.float32)).all():
            break
        (scale, shift), result = grown, reader.output
        taken.append(reader)
    if not taken:
        return []
    if (scale != 1).any():
        origin = origin_of(source), node.op, groups, scale.tobytes()
        source = constant(_scaled(node, weights, scale.astype(np.float32)), source.name)
        source.origin = origin
    node.inputs = [node.inputs[0], source, constant(shift, "bias", np.float32)]
    node.outputs = [result]
    return taken


def _scaled(node: Node, weights: Array, scale: Array) -> Any:
    ones = (1,) * (weights.ndim - 2)
    if node.op != "ConvTranspose":
        return weights * (scale.reshape(-1, 1, *ones) if node.op == "Conv" else scale)
    groups = node.attributes.get("group", 1)
    grouped = weights.reshape(groups, -1, *weights.shape[1:])
    return (grouped * scale.reshape(groups, 1, -1, *ones)).reshape(weights.shape)


def _terms(node: Node, x: Value, count: int, rank: int) -> Any:
    """The factor and shift, if that is all that the node does. x has at least `rank` axes."""
    others: list[Any] = [value.data for value in node.reads() if value is not x and _is_f32(value)]
    if len(others) != len(node.inputs) - 1:
        return None
    if node.op == "BatchNormalization":
        is_plain = len(node.writes()) == 1 and not node.attributes.get("training_mode")
        fits = rank > 1 and node.inputs[0] is x and all(each.shape == (count,) for each in others)
        epsilon = node.attributes.get("epsilon", 1e-5)
        return batch_norm_terms(epsilon, *others) if is_plain and fits else None
    if node.op not in ("Add", "Div", "Mul", "Sub") or others[0].ndim > rank:
        return None
    shape = (1,) * (rank - others[0].ndim) + others[0].shape
    if others[0].size != shape[min(1, rank - 1)] or others[0].size not in (1, count):
        return None
    number, is_first = others[0].ravel().astype(np.float64), node.inputs[0] is x
    if node.op == "Sub":
        return (1, -number) if is_first else (-1, number)
    if node.op == "Div":
        return (1 / number, 0) if is_first else None
    return (1, number) if node.op == "Add" else (number, 0)
