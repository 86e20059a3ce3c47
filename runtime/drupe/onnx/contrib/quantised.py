"""Operators on 8 bits, and weights of fewer."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...errors import InvalidArgument, Unsupported
from ...graph.ir import Array, Node, Value, constant
from ..builder import Builder, integers
from ..opsets import operand
from ..quantised import bias_of_sums, dynamic_quantize, linear, linear_conv, quantised, real
from .rules import index, plus, refuse, rule, stored

rule("QuantizeLinear", "DequantizeLinear")(linear)


def _channels_last(add: Builder, node: Node, rank: int, then: Callable[[], Value]) -> list[Value]:
    """Gives the node's first input its channels first, and `then`'s result its channels last."""
    node.inputs[0] = add("Transpose", operand(node), perm=(0, rank - 1, *range(1, rank - 1)))
    return [add("Transpose", then(), perm=(0, *range(2, rank), 1))]


@rule("QLinearConv")
def _conv(add: Builder, node: Node) -> list[Value]:
    if not node.attributes.pop("channels_last", 0):
        return linear_conv(add, node)
    rank = len(operand(node, 3).shape or (0, 0, *node.attributes["kernel_shape"]))
    return _channels_last(add, node, rank, lambda: linear_conv(add, node)[0])


@rule("NhwcMaxPool")
def _max_pool(add: Builder, node: Node) -> list[Value]:
    def pool() -> Value:
        return add("MaxPool", operand(node), **node.attributes)

    return _channels_last(add, node, 2 + len(node.attributes["kernel_shape"]), pool)


@rule("QGemm")
def _gemm(add: Builder, node: Node) -> list[Value]:
    b = real(add, node, 3, axis=0 if node.attributes.get("transB") else 1)
    beta = node.attributes.get("alpha", 1.0)
    y = add("Gemm", real(add, node, 0), b, bias_of_sums(add, node, 6), beta=beta, **node.attributes)
    return quantised(add, y, node, 7) if node.input(7) else [y]


@rule("QLinearAdd", "QLinearMul")
def _binary(add: Builder, node: Node) -> list[Value]:
    y = add(node.op.removeprefix("QLinear"), real(add, node, 0), real(add, node, 3))
    return quantised(add, y, node, 6)


@rule("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid")
def _unary(add: Builder, node: Node) -> list[Value]:
    def compute() -> Value:
        y = add(node.op.removeprefix("QLinear"), real(add, node, 0), **node.attributes)
        return quantised(add, y, node, 3)[0]

    if not node.attributes.pop("channels_last", 0):
        return [compute()]
    if node.op != "QLinearGlobalAveragePool":
        return _channels_last(add, node, 2 + len(node.attributes["kernel_shape"]), compute)
    last = add("Sub", add("Size", add("Shape", operand(node))), index(1))
    y = add("ReduceMean", real(add, node, 0), add("Range", index(1), last, index(1)))
    return quantised(add, y, node, 3)


@rule("QLinearSoftmax")
def _softmax(add: Builder, node: Node) -> list[Value]:
    x, axis = real(add, node, 0), node.attributes.get("axis", -1)
    if node.attributes["opset"] < 13:
        return quantised(add, add.like(add("Softmax", add("Flatten", x, axis=axis)), x), node, 3)
    return quantised(add, add("Softmax", x, axis=axis), node, 3)


@rule("QLinearConcat")
def _concat(add: Builder, node: Node) -> list[Value]:
    parts = [real(add, node, index) for index in range(2, len(node.inputs), 3)]
    return quantised(add, add("Concat", *parts, **node.attributes), node, 0, like=2)


@rule("QLinearWhere")
def _where(add: Builder, node: Node) -> list[Value]:
    y = add("Where", operand(node), real(add, node, 1), real(add, node, 4))
    return quantised(add, y, node, 7, like=1)


def scaled_product(
    add: Builder, operands: Sequence[Any], scales: Sequence[Any], bias: Any
) -> Value:
    sums = add.cast(add("MatMulInteger", *operands), np.float32)
    y = add("Mul", sums, add("Mul", *(add.cast(scale, np.float32) for scale in scales)))
    y = add("Add", y, add.cast(bias, np.float32)) if bias else y
    return add.cast(y, scales[1].dtype or np.float32)


@rule("MatMulIntegerToFloat")
def _integer_to_float(add: Builder, node: Node) -> list[Value]:
    operands = [node.input(index) for index in (0, 1, 4, 5)]
    return [scaled_product(add, operands, node.inputs[2:4], node.input(6))]


@rule("DynamicQuantizeMatMul")
def _dynamic_matmul(add: Builder, node: Node) -> list[Value]:
    a, scale, zero = dynamic_quantize(add, node)
    operands = a, node.input(1), zero, node.input(3)
    return [scaled_product(add, operands, (scale, node.input(2)), node.input(4))]


@rule("DynamicQuantizeLSTM")
def _dynamic_lstm(add: Builder, node: Node) -> list[Value]:
    """Its weights are dequantised. Its activations stay in f32, which is the more exact."""

    def weights(index: int, scale_index: int) -> Value:
        stored, scale, zero = (operand(node, n) for n in (index, scale_index, scale_index + 1))
        by_row = integers(0, 1, -1)  # for each direction, and perhaps each column
        zero, scale = (add("Reshape", each, by_row) for each in (zero, scale))
        centred = add("Sub", add.cast(stored, np.float32), add.cast(zero, np.float32))
        return add("Transpose", add("Mul", centred, scale), perm=(0, 2, 1))

    operands = operand(node), weights(1, 8), weights(2, 10), *node.inputs[3:8]
    return add.several(len(node.outputs), "LSTM", *operands, **node.attributes)


def _unpacked(packed: Array, bits: int) -> Array:
    """Along the last axis. A byte's first number is in its lowest bits."""
    if bits not in (2, 4, 8):
        raise Unsupported(f"{bits} bits are not offered")
    if packed.dtype != np.uint8:
        raise InvalidArgument(f"packed numbers are uint8, not {packed.dtype}")
    parts = [packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*packed.shape[:-1], -1)


@rule("MatMulNBits")
def _matmul_by_blocks(add: Builder, node: Node) -> list[Value]:
    """Its weights are dequantised, and `accuracy_level` is ignored: f32 is the most exact."""
    refuse(node, "weight_prepacked")
    depth, columns, size = (node.attributes[name] for name in ("K", "N", "block_size"))
    bits = node.attributes.get("bits", 4)
    q = _unpacked(stored(add, node, 1).reshape(columns, -1), bits)
    scales = stored(add, node, 2).reshape(columns, -1)
    if not (size > 0 and 0 < depth <= q.shape[1] == scales.shape[1] * size):
        raise InvalidArgument(f"its weights and scales are not {depth} rows in blocks of {size}")
    zeros = np.full(scales.shape, 1 << bits - 1)
    if node.input(3):
        zeros = stored(add, node, 3).reshape(columns, -1)
        zeros = _unpacked(zeros, bits) if zeros.dtype == np.uint8 else zeros
    blocks = stored(add, node, 4)[:depth] if node.input(4) else np.arange(depth) // size
    weights = q[:, :depth] - zeros.astype(np.float32).take(blocks, 1)
    weights *= scales.take(blocks, 1)
    y = add("MatMul", operand(node), constant(weights.T, operand(node, 1).name))
    return [plus(add, y, node.input(5))]


@rule("GatherBlockQuantized")
def _gather_by_blocks(add: Builder, node: Node) -> list[Value]:
    """Its table is dequantised."""
    q, scales = stored(add, node, 0), stored(add, node, 2)
    zeros = stored(add, node, 3) if node.input(3) else None
    axis, bits = node.attributes.get("quantize_axis", 1), node.attributes.get("bits", 4)
    middle = 0
    if q.dtype == np.uint8:
        q, middle = _unpacked(q, bits), 1 << bits - 1
        zeros = None if zeros is None else _unpacked(zeros, bits)
    if (size := node.attributes.get("block_size", 128)) < 1:
        raise InvalidArgument(f"block_size is {size}")
    blocks = np.arange(q.shape[axis]) // size
    table = q.astype(np.float32)
    table -= middle if zeros is None else zeros.astype(np.float32).take(blocks, axis)
    table *= scales.take(blocks, axis)
    operands = constant(table, operand(node).name), operand(node, 1)
    return [add("Gather", *operands, axis=node.attributes.get("gather_axis", 0))]
