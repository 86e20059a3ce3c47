"""Activations, arithmetic and comparisons."""

import math
from typing import Any

import numpy as np
import torch

from ...graph.ir import Value
from .builder import Builder, Operand, need, rule

_SAME_NAMES = """Abs Atan Ceil Cos Erf Exp Floor Log Log10 Mish Neg Reciprocal Relu Rsqrt Selu
    Sigmoid Sin Sqrt Tanh"""
_UNARY = {op.lower(): op for op in _SAME_NAMES.split()}
_UNARY |= {"silu": "Swish", "round.default": "Round"}
_BINARY = {
    "mul multiply": "Mul",
    "div.Tensor div.Scalar true_divide": "Div",
    "maximum max.other": "Max",
    "minimum min.other": "Min",
}
_COMPARISONS = {
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "lt": "Less",
}


def _float(g: Builder, given: Any) -> Any:
    """An operand of a float32 operation, promoted as PyTorch would."""
    g.need_floats()
    if not isinstance(given, Operand) or given.dtype is torch.float32:
        return given
    is_wider = given.dtype is torch.float64 and given.ndim  # as it can be in place
    need(not (is_wider or given.dtype.is_complex))
    return g.add("Cast", given, to=np.dtype(np.float32))


def _unary(op: str) -> Any:
    return lambda g, x: g.add(op, _float(g, x))


def _binary(op: str) -> Any:
    return lambda g, a, b: g.add(op, _float(g, a), _float(g, b))


def _comparison(op: str) -> Any:
    def compare(g: Builder, a: Operand, b: Any) -> Value:
        need(g.result.dtype is torch.bool)
        need(all(x.dtype is torch.float32 for x in (a, b) if isinstance(x, Operand)))
        return g.add(op, a, b)

    return compare


for _table, _make in (_UNARY, _unary), (_BINARY, _binary), (_COMPARISONS, _comparison):
    for _names, _op in _table.items():
        rule(_names)(_make(_op))


def times(g: Builder, x: Any, factor: float) -> Any:
    return x if factor == 1 else g.add("Mul", x, factor)


@rule("add")
def _add(g: Builder, a: Any, b: Any, alpha: float = 1) -> Value:
    return g.add("Add", _float(g, a), times(g, _float(g, b), alpha))


@rule("sub subtract")
def _sub(g: Builder, a: Any, b: Any, alpha: float = 1) -> Value:
    return g.add("Sub", _float(g, a), times(g, _float(g, b), alpha))


@rule("rsub")
def _rsub(g: Builder, a: Any, b: Any, alpha: float = 1) -> Value:
    return _sub(g, b, a, alpha)


@rule("addcmul")
def _addcmul(g: Builder, x: Operand, a: Operand, b: Operand, value: float = 1) -> Value:
    g.need_floats(x, a, b)
    return g.add("Add", x, times(g, g.add("Mul", a, b), value))


@rule("pow.Tensor_Scalar pow.Scalar pow.Tensor_Tensor")
def _pow(g: Builder, x: Any, exponent: Any) -> Value:
    return g.add("Pow", _float(g, x), _float(g, exponent))


@rule("square")
def _square(g: Builder, x: Operand) -> Value:
    return _pow(g, x, 2)


@rule("clamp.default clip.default clamp_min.default")
def _clamp(g: Builder, x: Operand, low: float | None = None, high: float | None = None) -> Value:
    g.need_floats(x)
    need((-math.inf if low is None else low) <= (math.inf if high is None else high))
    return g.add("Clip", x, low, high)


@rule("clamp_max.default")
def _clamp_max(g: Builder, x: Operand, high: float) -> Value:
    return _clamp(g, x, None, high)


@rule("hardtanh")
def _hardtanh(g: Builder, x: Operand, low: float = -1, high: float = 1) -> Value:
    return _clamp(g, x, low, high)


@rule("relu6")
def _relu6(g: Builder, x: Operand) -> Value:
    return _clamp(g, x, 0, 6)


@rule("hardsigmoid")
def _hardsigmoid(g: Builder, x: Operand) -> Value:
    """This and hardswish are spelled as PyTorch rounds them, in case a decision reads them."""
    return g.add("Div", g.add("Clip", g.add("Add", _float(g, x), 3), 0, 6), 6)


@rule("hardswish")
def _hardswish(g: Builder, given: Operand) -> Value:
    x = _float(g, given)
    return g.add("Div", g.add("Mul", x, g.add("Clip", g.add("Add", x, 3), 0, 6)), 6)


@rule("leaky_relu")
def _leaky_relu(g: Builder, x: Operand, slope: float = 0.01) -> Value:
    return g.add("LeakyRelu", _float(g, x), alpha=float(slope))


@rule("prelu")
def _prelu(g: Builder, x: Operand, slope: Operand) -> Value:
    g.need_floats(x, slope)
    need(x.ndim > 1)
    return g.add("PRelu", x, g.add("Reshape", slope, [-1, *[1] * (x.ndim - 2)]))


@rule("elu")
def _elu(g: Builder, x: Operand, alpha: float = 1, scale: float = 1, inner: float = 1) -> Value:
    need(scale == inner == 1)
    return g.add("Elu", _float(g, x), alpha=float(alpha))


@rule("celu")
def _celu(g: Builder, x: Operand, alpha: float = 1) -> Value:
    need(alpha > 0)
    return g.add("Celu", _float(g, x), alpha=float(alpha))


@rule("gelu")
def _gelu(g: Builder, x: Operand, approximate: str = "none") -> Value:
    return g.add("Gelu", _float(g, x), approximate=approximate)


@rule("softplus")
def _softplus(g: Builder, x: Operand, beta: float = 1, threshold: float = 20) -> Value:
    need(beta > 0 and threshold >= 20)  # from there on, float32 cannot tell it from x
    return g.add("Div", g.add("Softplus", times(g, _float(g, x), beta)), beta)


@rule("glu")
def _glu(g: Builder, x: Operand, dim: int = -1) -> Value:
    g.need_floats(x)
    values, gates = g.add_node("Split", [x], 2, axis=x.axis(dim), num_outputs=2)
    return g.add("Mul", values, g.add("Sigmoid", gates))


@rule("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def _where(g: Builder, condition: Operand, a: Any, b: Any) -> Value:
    need(condition.dtype is torch.bool)
    return g.add("Where", condition, _float(g, a), _float(g, b))


@rule("masked_fill")
def _masked_fill(g: Builder, x: Operand, mask: Operand, value: Any) -> Value:
    return _where(g, mask, value, x)


@rule("copy.default fill")
def _copy(g: Builder, x: Operand, source: Any, non_blocking: bool = False) -> Value:
    g.need_floats(source)
    if isinstance(source, Operand) and source.shape == x.shape:
        return source.value
    return g.add("Expand", source, x.shape)


@rule("zero")
def _zero(g: Builder, x: Operand) -> Value:
    return _copy(g, x, 0)


@rule("clone contiguous to _to_copy type_as")
def _convert(g: Builder, x: Operand, *options: Any, **keywords: Any) -> Value:
    """A graph has no layouts, and writes nothing twice: so a copy is the same value."""
    if x.dtype is g.result.dtype:
        return x.value
    converted: Value = _float(g, x)
    return converted
