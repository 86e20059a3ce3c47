"""Recognises the products that a quantised file means to run on 8 bits."""

from typing import Any

import numpy as np

from ...errors import InvalidArgument
from ...program.dtypes import F32, I8, I32, U8
from ..ir import Array, Graph, Node, Value, constant
from ..operators.narrow import Code
from ..passes.canonical import make_canonical
from ..passes.fold_constants import fold_constants
from ..passes.prune import prune
from .operators import (
    MOST_TERMS,
    PRODUCTS,
    columns,
    conversion,
    has_whole_weights,
    make_narrow,
)
from .tables import tabulate


def recognise(graph: Graph) -> None:
    _fold_all_but_dequantising(graph)
    graph.nodes = [_by_code(node) or node for node in graph.nodes]
    _prefer_unsigned(graph)
    writers, readers, nodes = graph.writers(), graph.readers(), graph.nodes
    graph.nodes = []
    for node in nodes:
        if node.op in PRODUCTS:
            _between_dequantisers(node, writers)
        elif node.op in ("ConvInteger", "MatMulInteger"):
            _on_integers(graph, node, readers[node.output])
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


def _along(values: Array, axis: int, rank: int) -> Array:
    return values.reshape([-1 if n == axis % rank else 1 for n in range(rank)])


def _signed(node: Node, stored: Array, zeros: Array) -> Array | None:
    """The weights less their zero points. None if the library cannot take them so."""
    if stored.dtype not in (U8, I8) or not has_whole_weights(node, stored):
        return None
    if (terms := columns(node, stored)[0, 0].size) > MOST_TERMS:
        raise InvalidArgument(
            f"{node} sums {terms} products of 8 bits, and more than {MOST_TERMS} may overflow i32"
        )
    if stored.dtype == I8 and not zeros.any():
        return stored
    centred = stored - zeros.astype(np.int16)
    return centred.astype(I8) if centred.min() >= -128 and centred.max() <= 127 else None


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
    parts: Any = stored, *(_along(each, axis, stored.ndim) for each in found)
    return parts if order is None else tuple(each.transpose(order or None) for each in parts)


def _between_dequantisers(node: Node, writers: dict[Value, Node]) -> None:
    source = writers.get(node.reads()[0])
    if not (source and source.op == "Widen" and (found := _stored(node.input(1), writers))):
        return
    stored, scales, zeros = found
    weights = _signed(node, stored, zeros)
    column_axis = 0 if node.op == "Conv" else 1
    if weights is None or scales.size != scales.shape[column_axis]:
        return
    groups, count = columns(node, weights).shape[:2]
    code = source.attributes["code"]
    scale = constant(np.resize(scales * np.float32(code.scale), groups * count), "scale")
    inputs = [source.inputs[0], constant(weights, node.reads()[1].name), node.input(2), scale]
    make_narrow(node, node.op, inputs, code.zero)


def _on_integers(graph: Graph, node: Node, readers: list[Node | None]) -> None:
    """Where the sums are only ever cast to f32, the product gives them so."""
    op, (x, w, x_zero, w_zero) = node.op.removesuffix("Integer"), map(node.input, range(4))
    assert x and w
    if w.data is None or not has_whole_weights(node, w.data) or (w_zero and w_zero.data is None):
        return
    zeros = np.asarray(w_zero.data) if w_zero else np.zeros(1, I8)
    column_axis = 0 if op == "Conv" else 1
    if zeros.size not in (1, w.data.shape[column_axis]):
        return
    zeros = _along(zeros, column_axis, w.data.ndim)
    is_cast = all(each and each.op == "Cast" and each.attributes["to"] == F32 for each in readers)
    weights = _signed(node, w.data, zeros)
    if weights is not None:
        inputs = [x, constant(weights, w.name), None, None, x_zero]
        make_narrow(node, op, inputs, to=F32 if is_cast else I32)
    elif is_cast and (not x_zero or x_zero.shape in ((), (1,))):  # weights of nine bits
        centred = graph.add("Cast", x, to=F32)
        if x_zero:
            zero = graph.add("Cast", x_zero, to=F32)
            centred = graph.add("Sub", centred, zero)
        node.op, node.output.dtype = op, F32
        node.inputs = [centred, constant(w.data.astype(F32) - zeros, w.name)]
