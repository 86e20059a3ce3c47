"""The standard's quantised operators.

Each becomes its float form between DequantizeLinear and QuantizeLinear, which is how the
specification defines it, so the passes have one pattern to recognise.
"""

import numpy as np

from ..errors import InvalidArgument, Unsupported
from ..graph.ir import Node, Value
from .builder import Builder
from .dtypes import dtype_of
from .opsets import Replacement, operand, rule


def _scale(node: Node, index: int, divides: bool = False) -> Value:
    """Weights that are all zero may have a scale of 0. Those of 4 bits often have one below 0."""
    scale = operand(node, index)
    if scale.data is not None and scale.data.dtype.kind == "f":
        for wrong in scale.data[~np.isfinite(scale.data) | ((scale.data == 0) & divides)][:1]:
            raise InvalidArgument(f"its scale {scale.name!r} cannot be {wrong}")
    return scale


def real(add: Builder, node: Node, index: int, axis: int = 1) -> Value:
    """Dequantises an input that is followed by its scale and zero point."""
    operands = operand(node, index), _scale(node, index + 1), node.input(index + 2)
    return add("DequantizeLinear", *operands, axis=axis)


def quantised(add: Builder, y: Value, node: Node, index: int, like: int = 0) -> list[Value]:
    zero = node.input(index + 1) or add.number(0, operand(node, like))
    return [add("QuantizeLinear", y, _scale(node, index, divides=True), zero)]


def bias_of_sums(add: Builder, node: Node, index: int) -> Value | None:
    """The i32 bias as reals: its scale is the product of the operands' scales."""
    if (bias := node.input(index)) is None:
        return None
    return add("Mul", add.cast(bias, np.float32), add("Mul", operand(node, 1), operand(node, 4)))


@rule("QLinearConv")
def _conv(add: Builder, node: Node, version: int) -> Replacement:
    return linear_conv(add, node)


def linear_conv(add: Builder, node: Node) -> list[Value]:
    operands = real(add, node, 0), real(add, node, 3, axis=0), bias_of_sums(add, node, 8)
    return quantised(add, add("Conv", *operands, **node.attributes), node, 6)


@rule("QLinearMatMul")
def _matmul(add: Builder, node: Node, version: int) -> Replacement:
    for zero in (operand(node, index) for index in (2, 5, 7)):
        if zero.dtype is not None and zero.dtype.kind not in "iu":
            raise Unsupported(f"{zero.dtype} is not offered")
    scales = [operand(node, index) for index in (1, 4, 6)]
    if not all(s.data is not None and s.data.ndim < 2 and s.dtype == np.float32 for s in scales):
        return None
    y = add("MatMul", real(add, node, 0, axis=-2), real(add, node, 3, axis=-1))
    return quantised(add, y, node, 6)


@rule("DynamicQuantizeLinear")
def _dynamic(add: Builder, node: Node, version: int) -> Replacement:
    return dynamic_quantize(add, node)


def dynamic_quantize(add: Builder, node: Node) -> list[Value]:
    results = add.several(3, "DynamicQuantizeLinear", operand(node))
    results[1].shape = results[2].shape = ()  # which tells a product that they are not by row
    return results


@rule("QuantizeLinear", "DequantizeLinear")
def _standard_linear(add: Builder, node: Node, version: int) -> Replacement:
    return linear(add, node)


def linear(add: Builder, node: Node) -> list[Value]:
    _scale(node, 1, divides=node.op == "QuantizeLinear")
    if to := node.attributes.pop("output_dtype", 0):
        node.attributes["output_dtype"] = dtype_of(to)
    return [add(node.op, *node.inputs, **node.attributes)]
