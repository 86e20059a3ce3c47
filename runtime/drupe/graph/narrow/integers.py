"""Makes a MatMulInteger or a ConvInteger one narrow product, with the nodes that scale its sums.

Files spell the way to f32 as: perhaps an Add of i32, a Cast or a DequantizeLinear, a Mul by the
scales, and an Add of the bias.
"""

from typing import Any

import numpy as np

from ...program.dtypes import F32, I8, I32
from ..ir import Array, Graph, Node, Value, constant
from ..passes.prune import prune
from .operators import along, has_whole_weights, make_narrow_bytes, takes_bytes

_PRODUCTS = ("ConvInteger", "MatMulInteger")


def recognise_integer_products(graph: Graph) -> None:
    if not any(node.op in _PRODUCTS for node in graph.nodes):
        return
    _cast_sums_first(graph)
    writers, readers, nodes = graph.writers(), graph.readers(), graph.nodes
    graph.nodes = []
    taken: set[Node] = set()
    for node in nodes:
        if node.op in _PRODUCTS and (weights := _weights(node)):
            tail = _Tail(node, writers, readers)
            taken.update(tail.nodes)
            x, w, zero = map(node.input, range(3))
            assert w
            node.op, node.outputs = node.op.removesuffix("Integer"), [tail.result]
            inputs = [x, w, tail.bias, tail.scale, zero, tail.x_scale]
            make_narrow_bytes(graph, node, inputs, *weights, to=F32 if tail.nodes else I32)
            if node.op == "NarrowMatMul" and zero and zero.data is None:
                node.inputs.append(
                    constant(np.sum(np.asarray(node.reads()[1].data), 0, I32), "sums")
                )
        elif node not in taken:
            graph.nodes.append(node)
    prune(graph)
    _widen_zero_points(graph)


def _column_axis(node: Node) -> int:
    return 0 if node.op == "ConvInteger" else 1


def _weights(node: Node) -> tuple[Array, Array] | None:
    """The weights and their zero points, or None if the node cannot be a narrow product."""
    w, x_zero, w_zero = map(node.input, (1, 2, 3))
    if not w or w.data is None or (w_zero and w_zero.data is None):
        return None
    if x_zero and x_zero.shape not in (None, (), (1,)):
        return None
    if not (has_whole_weights(node, w.data) and takes_bytes(node, w.data)):
        return None
    zeros, axis = np.asarray(w_zero.data) if w_zero else np.zeros(1, I8), _column_axis(node)
    fits = zeros.size in (1, w.data.shape[axis])
    return (w.data, along(zeros, axis, w.data.ndim)) if fits else None


def _only_reader(value: Value, readers: Any, op: str) -> Node | None:
    found = readers[value]
    return found[0] if len(found) == 1 and found[0] and found[0].op == op else None


def _other(node: Node, value: Value) -> Any:
    return node.inputs[node.inputs[0] is value]


def _cast_sums_first(graph: Graph) -> None:
    """Leaves a Cast right after the product. Its sums and their bias are then added as f32, which
    gives the same bits while both are within 2^24."""
    writers, readers, changed = graph.writers(), graph.readers(), {}
    for node in graph.nodes:
        if node.op not in _PRODUCTS:
            continue
        add = _only_reader(node.output, readers, "Add")
        sums = add.output if add else node.output
        last = _only_reader(sums, readers, "Cast") or _only_reader(
            sums, readers, "DequantizeLinear"
        )
        if not last or last.output.dtype != F32 or (last.op == "Cast" and not add):
            continue
        if last.op == "DequantizeLinear" and not _only_scales(last, writers):
            continue
        steps = Graph()
        y = steps.add("Cast", node.output, name=last.name, to=F32)
        if add:
            bias = _other(add, node.output)
            is_stored = bias.data is not None
            bias = constant(bias.data, bias.name, F32) if is_stored else _cast(steps, bias)
            y = steps.add("Add", y, bias, name=add.name)
        if last.op == "DequantizeLinear":
            steps.add("Mul", y, last.inputs[1], name=last.name)
        steps.nodes[-1].outputs = last.outputs
        for step in steps.nodes:
            step.output.dtype = F32
        changed[last] = steps.nodes
    graph.nodes = [each for node in graph.nodes for each in changed.get(node, (node,))]
    prune(graph)


def _cast(graph: Graph, value: Value) -> Value:
    return graph.add("Cast", value, name=value.name, to=F32)


def _only_scales(node: Node, writers: dict[Value, Node]) -> bool:
    """Whether a DequantizeLinear is a multiplication by one number."""
    scale, zero = node.reads()[1], node.input(2)
    has_zero = zero and (zero.data is None or zero.data.any())
    source = writers.get(scale)
    factors = source.reads() if source and source.op == "Mul" else [scale]
    return all(each.shape == () for each in factors) and scale.dtype == F32 and not has_zero


class _Tail:
    """The nodes after a product that it can do itself, in the same operations and order."""

    def __init__(self, node: Node, writers: dict[Value, Node], readers: Any) -> None:
        self._node, self._writers = node, writers
        self.result = node.output
        self.nodes: list[Node] = []
        self.scale: Value | None = None
        self.x_scale: Value | None = None
        self.bias: Value | None = None
        cast = _only_reader(self.result, readers, "Cast")
        if not cast or cast.attributes["to"] != F32:
            return
        self._take(cast)
        if (mul := _only_reader(self.result, readers, "Mul")) and self._find_scales(mul):
            self._take(mul)
        if add := _only_reader(self.result, readers, "Add"):
            self.bias = self._by_column(_other(add, self.result))
            if self.bias:
                self._take(add)

    def _take(self, node: Node) -> None:
        self.nodes.append(node)
        self.result = node.output

    def _find_scales(self, mul: Node) -> bool:
        factor, x_zero = _other(mul, self.result), self._node.input(2)
        self.scale = self._by_column(factor)
        inner, source = self._writers.get(factor), x_zero and self._writers.get(x_zero)
        if inner and inner.op == "Mul" and source and source.op == "DynamicQuantizeLinear":
            x_scale = source.outputs[1]
            if x_scale and x_scale in inner.inputs:
                self.scale = self._by_column(_other(inner, x_scale))
                self.x_scale = self.scale and x_scale
        return self.scale is not None

    def _by_column(self, value: Value) -> Value | None:
        """A constant as a vector, if it broadcasts to the result as a number for each column."""
        weights, axis = np.asarray(self._node.reads()[1].data), _column_axis(self._node)
        count, rank = weights.shape[axis], 1 if axis else weights.ndim
        if value.data is None or value.data.ndim > rank or value.data.size not in (1, count):
            return None
        shape = (1,) * (rank - value.data.ndim) + value.data.shape
        if shape[min(1, rank - 1)] != value.data.size:
            return None
        return constant(np.full(count, value.data.ravel()), value.name)


def _widen_zero_points(graph: Graph) -> None:
    """The library finds a zero point as i32, and a product takes it so."""
    readers = graph.readers()
    for node in graph.nodes:
        zero = node.outputs[2] if node.op == "DynamicQuantizeLinear" else None
        if zero and all(_takes_as_zero(reader, zero) for reader in readers[zero]):
            zero.dtype = I32


def _takes_as_zero(node: Node | None, value: Value) -> bool:
    is_product = node and node.op in ("NarrowConv", "NarrowMatMul")
    return bool(node and is_product and value not in node.inputs[:4])
