"""Convolutions, products of matrices, and attention."""

import math
from typing import Any

import numpy as np
import torch

from ...graph.ir import Value
from .builder import Builder, Operand, need, per_axis, rule
from .elementwise import times
from .moves import permuted, reshaped


@rule("convolution _convolution")
def _convolution(
    g: Builder,
    x: Operand,
    weights: Operand,
    bias: Operand | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
    *hints: bool,
) -> Value:
    g.need_floats(x, weights, bias)
    kernel, axes = weights.shape[2:], weights.ndim - 2
    stride, dilation = per_axis(stride, axes), per_axis(dilation, axes)
    if isinstance(padding, str):
        totals = [(k - 1) * d * (padding == "same") for k, d in zip(kernel, dilation, strict=True)]
        pads = (*(total // 2 for total in totals), *(total - total // 2 for total in totals))
    else:
        pads = per_axis(padding, axes) * 2
    attributes: dict[str, Any] = {"strides": stride, "pads": pads, "dilations": dilation}
    if transposed:
        attributes["output_padding"] = per_axis(output_padding, axes)
    op = "ConvTranspose" if transposed else "Conv"
    if x.ndim == weights.ndim:
        return g.add(op, x, weights, bias, group=groups, **attributes)
    batch = g.add(op, g.add("Unsqueeze", x, [0]), weights, bias, group=groups, **attributes)
    return g.add("Squeeze", batch, [0])


@rule("conv1d conv2d conv3d")
def _conv(
    g: Builder,
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    return _convolution(g, x, weights, bias, stride, padding, dilation, False, 0, groups)


@rule("conv_transpose1d conv_transpose2d conv_transpose3d")
def _conv_transpose(
    g: Builder,
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    extra: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Value:
    return _convolution(g, x, weights, bias, stride, padding, dilation, True, extra, groups)


@rule("matmul mm.default bmm.default")
def _matmul(g: Builder, a: Operand, b: Operand) -> Value:
    g.need_floats(a, b)
    return g.add("MatMul", a, b)


@rule("linear")
def _linear(g: Builder, x: Operand, weights: Operand, bias: Operand | None = None) -> Value:
    g.need_floats(x, weights, bias)
    need(weights.ndim == 2)
    if weights.is_constant:
        product = g.add("MatMul", x, g.rearranged(np.transpose, weights))
    else:
        product = g.add("MatMul", x, permuted(g, weights, (1, 0)))
    return product if bias is None else g.add("Add", product, bias)


@rule("addmm.default baddbmm.default")
def _addmm(
    g: Builder, x: Operand, a: Operand, b: Operand, beta: float = 1, alpha: float = 1
) -> Value:
    g.need_floats(x)
    product: Value = times(g, _matmul(g, a, b), alpha)
    return g.add("Add", product, times(g, x, beta)) if beta else product


@rule("scaled_dot_product_attention")
def _attention(
    g: Builder,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None = None,
    dropout: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    g.need_floats(query, key, value)
    need(not dropout)
    need(mask is None or (mask.dtype in (torch.bool, torch.float32) and not is_causal))
    keys, values = (_for_each_head(g, x, query) if enable_gqa else x.value for x in (key, value))
    last = key.ndim - 1
    keys = permuted(g, keys, (*range(last - 1), last, last - 1))
    scores = g.add("MatMul", query, keys)
    scores = times(g, scores, query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        future = np.full((query.shape[-2], key.shape[-2]), -np.inf, np.float32)
        scores = g.add("Add", scores, np.triu(future, 1))
    if mask is None:
        return g.add("MatMul", g.add("Softmax", scores, axis=-1), values)
    bias = g.add("Where", mask, 0, -math.inf) if mask.dtype is torch.bool else mask.value
    weights = g.add("Softmax", g.add("Add", scores, bias), axis=-1)
    if not (mask.is_constant and _leaves_a_key_to_each_query(mask)):
        # Where the mask hides every key, PyTorch gives zeros.
        most = g.add("ReduceMax", bias, [-1], keepdims=1)
        weights = g.add("Where", g.add("Equal", most, -math.inf), 0, weights)
    return g.add("MatMul", weights, values)


def _for_each_head(g: Builder, x: Operand, query: Operand) -> Value:
    """Repeats each head of the keys or values for its group of the queries' heads."""
    *batch, groups, length, size = x.shape
    heads = query.shape[-3]
    if groups == heads:
        return x.value
    spread = g.add("Unsqueeze", x, [-3])
    repeated = g.add("Expand", spread, [*batch, groups, heads // groups, length, size])
    return reshaped(g, repeated, [*batch, heads, length, size])


def _leaves_a_key_to_each_query(mask: Operand) -> bool:
    data: Any = mask.value.data
    return bool((data if mask.dtype is torch.bool else data != -np.inf).any(-1).all())
