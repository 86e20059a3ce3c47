"""Recognises the products that a quantised file means to run on 8 bits."""

from typing import Any

import numpy as np

from ...program.dtypes import F32, I8, U8
from ..ir import Array, Graph, Node, Value, constant
from ..operators.narrow import Code
from ..passes.canonical import make_canonical
from ..passes.fold_constants import fold_constants
from ..passes.prune import prune
from .integers import recognise_integer_products
from .operators import (
    PRODUCTS,
    along,
    as_i8,
    columns,
    conversion,
    has_whole_weights,
    make_narrow_bytes,
    takes_bytes,
)
from .tables import tabulate


def recognise(graph: Graph) -> None:
    _fold_all_but_dequantising(graph)
    graph.nodes = [_by_code(node) or node for node in graph.nodes]
    _prefer_unsigned(graph)
    recognise_integer_products(graph)
    writers, nodes = graph.writers(), graph.nodes
    graph.nodes = []
    for node in nodes:
        if not (node.op in PRODUCTS and _between_dequantisers(graph, node, writers)):
            graph.nodes.append(node)
    prune(graph)
    fold_constants(graph)
    tabulate(graph)


def _fold_all_but_dequantising(graph: Graph) -> None:
    kept = [node for node in graph.nodes if node.op == "DequantizeLinear"]
    for node in kept:
        node.pure = False
    make_canonical(graph)
    fold_constants(graph)
    for node in kept:
        node.pure = True


def _scale_and_zero(node: Node) -> tuple[Array, Array] | None:
    """Those of a QuantizeLinear or DequantizeLinear, if they are constants of the usual kind."""
    scale, zero = node.input(1), node.input(2)
    if not scale or scale.data is None or (zero and zero.data is None):
        return None
    zeros = np.zeros(scale.data.shape) if zero is None else np.asarray(zero.data)
    if (
        scale.data.dtype != F32
        or node.attributes.get("block_size")
        or zeros.size != scale.data.size
    ):
        return None
    return scale.data.ravel(), zeros.ravel().astype(np.int16)


def _by_code(node: Node) -> Node | None:
    """Narrow or Widen, for an activation with one scale."""
    op = {"QuantizeLinear": "Narrow", "DequantizeLinear": "Widen"}.get(node.op)
    x = node.input(0)
    if not (op and x and x.data is None and (found := _scale_and_zero(node))):
        return None
    real, narrow = (x, node.output) if op == "Narrow" else (node.output, x)
    if found[0].size != 1 or real.dtype != F32 or narrow.dtype not in (U8, I8):
        return None
    assert narrow.dtype is not None
    if found[0].item() <= 0:  # a Code keeps the order of numbers
        return None
    code = Code(narrow.dtype, found[0].item(), found[1].item())
    return conversion(op, code, [x], node.output, node.name)


def _prefer_unsigned(graph: Graph) -> None:
    """The kernels take u8 fastest, and an i8 that is only ever widened may as well be one."""
    readers, shifted = graph.readers(), set()
    for node in graph.nodes:
        is_signed = node.op == "Narrow" and node.output.dtype == I8
        if is_signed and all(reader and reader.op == "Widen" for reader in readers[node.output]):
            shifted.update([node, *readers[node.output]])
    for index, node in enumerate(graph.nodes):
        if node in shifted:
            _, scale, zero = node.attributes["code"]
            code = Code(U8, scale, zero + 128)
            graph.nodes[index] = conversion(node.op, code, node.inputs, node.output, node.name)


def _stored(value: Any, writers: dict[Value, Node]) -> tuple[Array, Array, Array] | None:
    """Dequantised weights' integers, and their scales and zero points, which broadcast to them."""
    node, order = writers.get(value), None
    if node and node.op == "Transpose":
        order, node = node.attributes.get("perm", ()), writers.get(node.reads()[0])
    if not (node and node.op == "DequantizeLinear" and (found := _scale_and_zero(node))):
        return None
    stored, axis = node.reads()[0].data, node.attributes.get("axis", 1)
    if stored is None or stored.ndim < 2 or (order and sorted(order) != [*range(stored.ndim)]):
        return None
    if found[0].size > 1 and stored.shape[axis:][:1] != found[0].shape:
        return None
    parts: Any = stored, *(along(each, axis, stored.ndim) for each in found)
    return parts if order is None else tuple(each.transpose(order or None) for each in parts)


def _between_dequantisers(graph: Graph, node: Node, writers: dict[Value, Node]) -> bool:
    """Appends it as a narrow product, if it can be one. Otherwise it runs in f32."""
    source = writers.get(node.reads()[0])
    if not (source and source.op == "Widen" and (found := _stored(node.input(1), writers))):
        return False
    stored, scales, zeros = found
    if not (has_whole_weights(node, stored) and takes_bytes(node, stored)):
        return False
    if scales.size != scales.shape[0 if node.op == "Conv" else 1]:
        return False
    if node.op == "ConvTranspose" and as_i8(stored, zeros) is None:
        return False
    groups, count = columns(node, stored).shape[:2]
    code = source.attributes["code"]
    scale = constant(np.resize(scales * np.float32(code.scale), groups * count), "scale")
    inputs = [source.inputs[0], node.inputs[1], node.input(2), scale]
    make_narrow_bytes(graph, node, inputs, stored, zeros, zero=code.zero)
    return True
