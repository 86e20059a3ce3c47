"""Quantised operators and ONNX Runtime's own, spelled out in standard ones.

A quantised operator becomes its float form between DequantizeLinear and QuantizeLinear, which is
how the specification defines it, so the passes have one pattern to recognise.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..errors import Error, InvalidArgument, Unsupported
from ..graph.ir import Node, Value, constant
from .builder import Builder, integers
from .dtypes import dtype_of
from .opsets import Replacement, operand, rule

Rule: TypeAlias = Callable[[Builder, Node], Sequence[Value | None]]
RULES: dict[tuple[str, str], Rule] = {}


def spell_out(add: Builder, node: Node, domain: str) -> Sequence[Value | None]:
    """These have no schema to check them first."""
    try:
        return RULES[domain, node.op](add, node)
    except Error:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InvalidArgument(f"an input or attribute is missing or wrong: {error}") from None


def _microsoft(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update({("com.microsoft", op): function for op in ops})
        return function

    return register


def _scale(node: Node, index: int) -> Value:
    scale = operand(node, index)
    if scale.data is not None and scale.data.dtype.kind == "f":
        for wrong in scale.data[~((scale.data != 0) & np.isfinite(scale.data))][:1]:
            raise InvalidArgument(f"its scale {scale.name!r} must be finite and not 0, but is {wrong}")
    return scale


def _real(add: Builder, node: Node, index: int, axis: int = 1) -> Value:
    """Dequantises an input that is followed by its scale and zero point."""
    operands = operand(node, index), _scale(node, index + 1), node.input(index + 2)
    return add("DequantizeLinear", *operands, axis=axis)


def _quantised(add: Builder, y: Value, node: Node, index: int, like: int = 0) -> list[Value]:
    zero = node.input(index + 1) or add.number(0, operand(node, like))
    return [add("QuantizeLinear", y, _scale(node, index), zero)]


def _bias(add: Builder, node: Node, index: int) -> Value | None:
    """It is in the units of the sums."""
    if (bias := node.input(index)) is None:
        return None
    return add("Mul", add.cast(bias, np.float32), add("Mul", operand(node, 1), operand(node, 4)))


@rule("QLinearConv")
def _conv(add: Builder, node: Node, version: int) -> Replacement:
    operands = _real(add, node, 0), _real(add, node, 3, axis=0), _bias(add, node, 8)
    return _quantised(add, add("Conv", *operands, **node.attributes), node, 6)


@rule("QLinearMatMul")
def _matmul(add: Builder, node: Node, version: int) -> Replacement:
    for zero in (operand(node, index) for index in (2, 5, 7)):
        if zero.dtype is not None and zero.dtype.kind not in "iu":
            raise Unsupported(f"{zero.dtype} is not offered")
    scales = [operand(node, index) for index in (1, 4, 6)]
    if not all(s.data is not None and s.data.ndim < 2 and s.dtype == np.float32 for s in scales):
        return None
    y = add("MatMul", _real(add, node, 0, axis=-2), _real(add, node, 3, axis=-1))
    return _quantised(add, y, node, 6)


@rule("DynamicQuantizeLinear")
def _dynamic(add: Builder, node: Node, version: int) -> Replacement:
    return _dynamic_quantize(add, node)


def _dynamic_quantize(add: Builder, node: Node) -> list[Value]:
    results = add.several(3, "DynamicQuantizeLinear", operand(node))
    results[1].shape = results[2].shape = ()  # which tells a product that they are not by row
    return results


@rule("QuantizeLinear", "DequantizeLinear")
def _standard_linear(add: Builder, node: Node, version: int) -> Replacement:
    return _linear(add, node)


@_microsoft("QuantizeLinear", "DequantizeLinear")
def _linear(add: Builder, node: Node) -> list[Value]:
    _scale(node, 1)
    if to := node.attributes.pop("output_dtype", 0):
        node.attributes["output_dtype"] = dtype_of(to)
    return [add(node.op, *node.inputs, **node.attributes)]


@_microsoft("QGemm")
def _gemm(add: Builder, node: Node) -> list[Value]:
    b = _real(add, node, 3, axis=0 if node.attributes.get("transB") else 1)
    beta = node.attributes.get("alpha", 1.0)
    y = add("Gemm", _real(add, node, 0), b, _bias(add, node, 6), beta=beta, **node.attributes)
    return _quantised(add, y, node, 7) if node.input(7) else [y]


@_microsoft("QLinearAdd", "QLinearMul")
def _binary(add: Builder, node: Node) -> list[Value]:
    y = add(node.op.removeprefix("QLinear"), _real(add, node, 0), _real(add, node, 3))
    return _quantised(add, y, node, 6)


@_microsoft("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid")
def _unary(add: Builder, node: Node) -> list[Value]:
    if node.attributes.pop("channels_last", 0):
        raise Unsupported("channels_last is not offered")
    y = add(node.op.removeprefix("QLinear"), _real(add, node, 0), **node.attributes)
    return _quantised(add, y, node, 3)


@_microsoft("QLinearSoftmax")
def _softmax(add: Builder, node: Node) -> list[Value]:
    x, axis = _real(add, node, 0), node.attributes.get("axis", -1)
    if node.attributes["opset"] < 13:
        return _quantised(add, add.like(add("Softmax", add("Flatten", x, axis=axis)), x), node, 3)
    return _quantised(add, add("Softmax", x, axis=axis), node, 3)


@_microsoft("QLinearConcat")
def _concat(add: Builder, node: Node) -> list[Value]:
    parts = [_real(add, node, index) for index in range(2, len(node.inputs), 3)]
    return _quantised(add, add("Concat", *parts, **node.attributes), node, 0, like=2)


@_microsoft("QLinearWhere")
def _where(add: Builder, node: Node) -> list[Value]:
    y = add("Where", operand(node), _real(add, node, 1), _real(add, node, 4))
    return _quantised(add, y, node, 7, like=1)


def _scaled_product(
    add: Builder, operands: Sequence[Any], scales: Sequence[Any], bias: Any
) -> Value:
    sums = add.cast(add("MatMulInteger", *operands), np.float32)
    y = add("Mul", sums, add("Mul", *(add.cast(scale, np.float32) for scale in scales)))
    y = add("Add", y, add.cast(bias, np.float32)) if bias else y
    return add.cast(y, scales[1].dtype or np.float32)


@_microsoft("MatMulIntegerToFloat")
def _integer_to_float(add: Builder, node: Node) -> list[Value]:
    operands = [node.input(index) for index in (0, 1, 4, 5)]
    return [_scaled_product(add, operands, node.inputs[2:4], node.input(6))]


@_microsoft("DynamicQuantizeMatMul")
def _dynamic_matmul(add: Builder, node: Node) -> list[Value]:
    a, scale, zero = _dynamic_quantize(add, node)
    operands = a, node.input(1), zero, node.input(3)
    return [_scaled_product(add, operands, (scale, node.input(2)), node.input(4))]


@_microsoft("DynamicQuantizeLSTM")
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


@_microsoft("BiasGelu", "FastGelu", "Gelu")
def _gelu(add: Builder, node: Node) -> list[Value]:
    x = add("Add", *node.inputs) if node.input(1) else operand(node)
    return [add("Gelu", x, approximate="tanh" if node.op == "FastGelu" else "none")]


@_microsoft("QuickGelu")
def _quick_gelu(add: Builder, node: Node) -> list[Value]:
    x = operand(node)
    alpha = add.number(node.attributes.get("alpha", 1.702), x)
    return [add("Mul", x, add("Sigmoid", add("Mul", x, alpha)))]


def _layer_normalization(add: Builder, node: Node) -> list[Value]:
    return add.several(len(node.outputs), "LayerNormalization", *node.inputs, **node.attributes)


RULES["", "LayerNormalization"] = _layer_normalization  # ONNX Runtime had it before opset 17
