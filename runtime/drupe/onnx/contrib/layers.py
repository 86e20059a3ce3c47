"""Fused products, convolutions, GELUs, norms and embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import InvalidArgument, Unsupported
from ...graph.ir import Node, Value
from ..builder import Builder, integers
from ..opsets import operand
from .rules import index, plus, rule, size_of, with_rank

_EPSILON = 1e-12  # the default of the fused norms
# The activations that are standard operators, with their attributes in order.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def _activated(add: Builder, x: Value, op: str, **given: float) -> Value:
    def number(name: str, default: float = 1.0) -> Value:
        return add.number(given.get(name, default), x)

    match op:
        case "":
            return x
        case "ThresholdedRelu":
            return add("Where", add("Greater", x, number("alpha")), x, add.number(0, x))
        case "ScaledTanh" | "ParametricSoftplus":
            inner = "Tanh" if op == "ScaledTanh" else "Softplus"
            return add("Mul", add(inner, add("Mul", x, number("beta"))), number("alpha"))
        case _ if op in _ACTIVATIONS:
            return add(op, x, **{name: given[name] for name in _ACTIVATIONS[op] if name in given})
    raise Unsupported(f"the activation {op!r} is not offered")


@rule("FusedConv")
def _conv(add: Builder, node: Node) -> list[Value]:
    op = node.attributes.pop("activation", "")
    given = node.attributes.pop("activation_params", ())
    y = plus(add, add("Conv", *node.inputs[:3], **node.attributes), node.input(3))
    if op == "Clip":
        return [add("Clip", y, *(add.number(bound, y) for bound in given))]
    if op == "HardSwish":  # the parameters are those of its gate
        return [add("Mul", y, add("HardSigmoid", y, **_named(given or (1 / 6, 0.5))))]
    return [_activated(add, y, op, **_named(given))]


def _named(parameters: Sequence[float]) -> dict[str, float]:
    return dict(zip(("alpha", "beta"), parameters, strict=False))


@rule("FusedGemm")
def _gemm(add: Builder, node: Node) -> list[Value]:
    op, attributes = node.attributes.pop("activation", ""), node.attributes
    names = [name for name in ("alpha", "beta", "gamma") if f"activation_{name}" in attributes]
    given = {name: attributes.pop(f"activation_{name}") for name in names}
    return [_activated(add, add("Gemm", *node.inputs, **attributes), op, **given)]


@rule("FusedMatMul", "TransposeMatMul")
def _matmul(add: Builder, node: Node) -> list[Value]:
    def arranged(x: Value, side: str) -> Value:
        if node.attributes.get(f"transBatch{side}"):  # its first axis becomes the last but one
            first, last = add("Shape", x, end=1), add("Shape", x, start=-1)
            shape = add("Concat", add("Shape", x, start=1, end=-1), first, last, axis=0)
            merged = add("Reshape", x, add("Concat", first, integers(-1), last, axis=0))
            x = add("Reshape", add("Transpose", merged, perm=(1, 0, 2)), shape)
        if not node.attributes.get(f"trans{side}"):
            return x
        add.keep(
            Node("Transpose", [x], [y := Value(x.name, x.dtype)], {"matrices": True}, add.name)
        )
        return y

    y = add("MatMul", arranged(operand(node, 0), "A"), arranged(operand(node, 1), "B"))
    alpha = node.attributes.get("alpha", 1.0)
    return [y if alpha == 1 else add("Mul", y, add.number(alpha, y))]


@rule("BiasGelu", "FastGelu", "Gelu")
def _gelu(add: Builder, node: Node) -> list[Value]:
    x = plus(add, operand(node), node.input(1))
    return [add("Gelu", x, approximate="tanh" if node.op == "FastGelu" else "none")]


@rule("QuickGelu")
def _quick_gelu(add: Builder, node: Node) -> list[Value]:
    x = operand(node)
    alpha = add.number(node.attributes.get("alpha", 1.702), x)
    return [add("Mul", x, add("Sigmoid", add("Mul", x, alpha)))]


@rule("LayerNormalization", domain="")  # ONNX Runtime had it before opset 17
def _layer_norm(add: Builder, node: Node) -> list[Value]:
    return add.several(len(node.outputs), "LayerNormalization", *node.inputs, **node.attributes)


@rule("SimplifiedLayerNormalization", domain="")
def _rms_norm(add: Builder, node: Node) -> list[Value]:
    x, how = operand(node), node.attributes
    results = [add("RMSNormalization", *node.inputs, **how)]
    if any(node.outputs[1:]):
        results.append(_inverse_rms(add, x, how.get("axis", -1), how.get("epsilon", 1e-5)))
    return results


def _inverse_rms(add: Builder, x: Value, axis: int, epsilon: float) -> Value:
    end = add("Size", add("Shape", x)) if axis >= 0 else index(0)
    mean = add("ReduceMean", add("Mul", x, x), add("Range", index(axis), end, index(1)))
    return add("Reciprocal", add("Sqrt", add("Add", mean, add.number(epsilon, x))))


@rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_norm(add: Builder, node: Node) -> list[Any]:
    """The bias is added first, so that the product before it can take that in."""
    is_rms, epsilon = "Simplified" in node.op, node.attributes.get("epsilon", _EPSILON)
    x = add("Add", plus(add, operand(node), node.input(3 if is_rms else 4)), operand(node, 1))
    has_moments = any(node.outputs[1:3])
    if is_rms:
        y = add("RMSNormalization", x, operand(node, 2), epsilon=epsilon)
        inverse = _inverse_rms(add, x, -1, epsilon) if has_moments else None
        return [y, inverse and add("Sub", inverse, inverse), inverse, x]
    operands = x, operand(node, 2), node.input(3)
    y = add("LayerNormalization", *operands, epsilon=epsilon)
    if not has_moments:
        return [y, None, None, x]
    # They get a node of their own, which is dropped if, as usual, nothing reads them.
    return [y, *add.several(3, "LayerNormalization", *operands, epsilon=epsilon)[1:], x]


@rule("EmbedLayerNormalization", "QEmbedLayerNormalization")
def _embed(add: Builder, node: Node) -> list[Value]:
    is_quantised, ids = node.op.startswith("Q"), operand(node)

    def real(x: Value, place: int) -> Value:
        if not is_quantised:
            return x
        return add("DequantizeLinear", x, operand(node, place + 6), operand(node, place + 11))

    def rows(place: int, indices: Value) -> Value:
        return real(add("Gather", operand(node, place), indices), place)

    if bool(node.input(1)) != bool(node.input(4)):
        raise InvalidArgument("segment_ids and segment_embedding go together")
    positions = None if is_quantised else node.input(8)
    positions = positions or add("Range", index(0), size_of(add, ids, 1), index(1))
    x = add("Add", rows(2, ids), rows(3, positions))
    x = add("Add", x, rows(4, operand(node, 1))) if node.input(1) else x
    affine = (real(operand(node, place), place) for place in (5, 6))
    y = add("LayerNormalization", x, *affine, epsilon=node.attributes.get("epsilon", _EPSILON))
    if mask := node.input(7):
        is_token = add.cast(add("Equal", mask, add.number(1, mask)), np.float32)
        lengths = add.cast(add("ReduceSum", is_token, integers(1), keepdims=0), np.int32)
    else:
        lengths = add("ConstantOfShape", add("Shape", ids, end=1), value=np.zeros(1, np.int32))
    return [y, with_rank(lengths, 1), x]


@rule("Trilu")
def _trilu(add: Builder, node: Node) -> list[Value]:
    return [add(node.op, *node.inputs, **node.attributes)]


@rule("GridSample")
def _grid_sample(add: Builder, node: Node) -> list[Value]:
    mode = node.attributes.pop("mode", "linear").removeprefix("bi")
    return [add(node.op, *node.inputs, mode=mode, **node.attributes)]
