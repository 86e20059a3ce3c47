"""Puts chosen layers of an f32 graph on 8 or 16 bits."""

from collections.abc import Iterator, Mapping

import numpy as np

from ...descriptor import NUMPY_DTYPES
from ...program.dtypes import F32, I8
from ..ir import Array, Graph, Node, Value, constant
from ..operators.narrow import Code
from . import conversions
from .operators import PRODUCTS, columns, conversion, has_whole_weights, make_narrow

# Below this many elements weights stay in the caches, and gain nothing from being narrow alone.
_STREAMED = 1 << 17
RECURRENT = ("GRU", "LSTM")


def weights_of(node: Node) -> Array:
    weights = node.reads()[1].data
    assert weights is not None
    return weights


def layers_of(graph: Graph) -> Iterator[Node]:
    """Its products with f32 weights, in subgraphs too."""
    for each in graph.walk():
        for node in each.nodes:
            w = node.input(1) if node.op in PRODUCTS else None
            if w and w.data is not None and w.data.dtype == F32 and has_whole_weights(node, w.data):
                yield node


def narrow_layer(node: Node, x: Value, code: Code) -> None:
    """Has it read x, which is in that code. Each column of 8-bit weights gets a scale."""
    weights, name, bias = weights_of(node), node.reads()[1].name, node.input(2)
    if not code.is_integer:
        make_narrow(node, node.op, [x, constant(weights.astype(code.dtype), name), bias])
        return
    scaled = weights.copy()
    view = columns(node, scaled)
    largest = np.abs(view).max(tuple(range(2, view.ndim)), keepdims=True)
    scales = np.where(largest > 1e-30, largest / 127, 1)
    view /= scales
    scale = constant(scales.ravel() * code.scale, "scale", F32)
    make_narrow(node, node.op, [x, constant(np.rint(scaled), name, I8), bias, scale], code.zero)


def with_narrow_layers(graph: Graph, codes: Mapping[Value, Code]) -> Graph:
    """A copy. `codes` has that of each chosen layer's input, by the layer's output."""
    copies: dict[Value, Value] = {}
    graph = graph.copy(copies)
    chosen = {copies[value]: code for value, code in codes.items()}
    for each in list(graph.walk()):
        _narrow_layers(each, chosen)
        conversions.place(each)
    return graph


def _narrow_layers(graph: Graph, chosen: Mapping[Value, Code]) -> None:
    """A residual sum reads its shortcut narrow too, so that it need not also be stored wide."""
    nodes, graph.nodes = graph.nodes, []
    narrow: dict[tuple[Value, Code], Value] = {}
    shortcuts: dict[Value | None, Code] = {}
    for node in nodes:
        if node.op in PRODUCTS and node.output in chosen:
            x, code = node.reads()[0], chosen[node.output]
            if (x, code) not in narrow:
                narrow[x, code] = Value(x.name)
                graph.nodes.append(conversion("Narrow", code, [x], narrow[x, code]))
            if node.op == "Conv":
                shortcuts[x] = code
            narrow_layer(node, narrow[x, code], code)
        elif node.op == "Add":
            for index, x in enumerate(node.reads()):
                if found := shortcuts.get(x):
                    node.inputs[index] = wide = Value(x.name)
                    graph.nodes.append(conversion("Widen", found, [narrow[x, found]], wide))
        graph.nodes.append(node)


def narrow_weights(graph: Graph) -> None:
    """In bf16, for the layers whose time goes into reading weights. Activations stay in f32."""
    for node in (node for each in graph.walk() for node in each.nodes):
        given = node.inputs[1 : 3 if node.op in RECURRENT else 2 if node.op == "MatMul" else 1]
        arrays = [w.data for w in given if w and w.data is not None and w.data.dtype == F32]
        if len(arrays) < len(given) or sum(each.size for each in arrays) < _STREAMED:
            continue
        narrow = [constant(each.astype(NUMPY_DTYPES["bf16"]), "weights") for each in arrays]
        if node.op in RECURRENT:
            node.inputs[1:3] = narrow
        elif arrays[0].ndim == 2:
            make_narrow(node, "MatMul", [node.inputs[0], narrow[0], node.input(2)])
