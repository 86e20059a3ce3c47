"""Reductions, and the norms that are made of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...graph.ir import Value
from .builder import Builder, Operand, need, rule


def _axes(x: Operand, dims: int | Sequence[int] | None) -> list[int]:
    need(x.ndim)
    return sorted(map(x.axis, [dims] if isinstance(dims, int) else dims or range(x.ndim)))


def _reduced(g: Builder, op: str, x: Any, axes: list[int], keep: bool) -> Value:
    return g.add(op, x, axes, keepdims=int(keep))


def _reduction(op: str) -> Any:
    def reduce(
        g: Builder, x: Operand, dims: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> list[Value | None]:
        g.need_floats(x)
        indices = [None] * (len(g.results) - 1)
        return [_reduced(g, op, x, _axes(x, dims), keepdim), *indices]

    return reduce


rule("mean.default mean.dim")(_reduction("ReduceMean"))
rule("sum.default sum.dim_IntList")(_reduction("ReduceSum"))
rule("amax max.default max.dim")(_reduction("ReduceMax"))
rule("amin min.default min.dim")(_reduction("ReduceMin"))


@rule("linalg_vector_norm norm.ScalarOpt_dim")
def _norm(
    g: Builder, x: Operand, order: Any = 2, dims: Any = None, keep: bool = False, dtype: Any = None
) -> Value:
    g.need_floats(x)
    need(order in (1, 2))
    return _reduced(g, f"ReduceL{int(order)}", x, _axes(x, dims), keep)


@rule("var.correction var.dim")
def _variance(
    g: Builder, x: Operand, dims: Any = None, correction: Any = None, keepdim: bool = False
) -> Value:
    g.need_floats(x)
    axes = _axes(x, dims)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    need(count > 0)
    centred = g.add("Sub", x, _reduced(g, "ReduceMean", x, axes, True))
    return g.add("Div", _reduced(g, "ReduceSumSquare", centred, axes, keepdim), float(count))


@rule("std.correction std.dim")
def _deviation(g: Builder, *args: Any, **kwargs: Any) -> Value:
    return g.add("Sqrt", _variance(g, *args, **kwargs))


@rule("softmax.int _softmax")
def _softmax(g: Builder, x: Operand, dim: int, dtype: Any = None) -> Value:
    g.need_floats(x)
    return g.add("Softmax", x, axis=x.axis(dim))


@rule("log_softmax.int _log_softmax")
def _log_softmax(g: Builder, x: Operand, dim: int, dtype: Any = None) -> Value:
    g.need_floats(x)
    return g.add("LogSoftmax", x, axis=x.axis(dim))


def _affine(shape: Sequence[int], scale: Operand | None, bias: Operand | None) -> list[Any]:
    return [scale or np.ones(shape, np.float32), bias or np.zeros(shape, np.float32)]


@rule("batch_norm")
def _batch_norm(g: Builder, x: Operand, scale: Any, bias: Any, *rest: Any) -> Value:
    mean, variance, training, _, epsilon, _ = rest
    g.need_floats(x, scale, bias, mean, variance)
    need(not training)
    inputs = x, *_affine(x.shape[1:2], scale, bias), mean, variance
    return g.add("BatchNormalization", *inputs, epsilon=epsilon)


@rule("instance_norm")
def _instance_norm(g: Builder, x: Operand, scale: Any, bias: Any, *rest: Any) -> Value:
    mean, _, uses_input, _, epsilon, _ = rest
    if not uses_input:
        return _batch_norm(g, x, scale, bias, *rest)
    need(mean is None)
    return _group_norm(g, x, x.shape[1], scale, bias, epsilon)


@rule("group_norm")
def _group_norm(
    g: Builder,
    x: Operand,
    groups: int,
    scale: Any = None,
    bias: Any = None,
    epsilon: float = 1e-5,
    cudnn: bool = True,
) -> Value:
    g.need_floats(x, scale, bias)
    inputs = x, *_affine(x.shape[1:2], scale, bias)
    return g.add("GroupNormalization", *inputs, num_groups=groups, epsilon=epsilon)


@rule("layer_norm")
def _layer_norm(
    g: Builder,
    x: Operand,
    shape: Sequence[int],
    scale: Any = None,
    bias: Any = None,
    epsilon: float = 1e-5,
    cudnn: bool = True,
) -> Value:
    g.need_floats(x, scale, bias)
    inputs = x, *_affine(shape, scale, bias)
    return g.add("LayerNormalization", *inputs, axis=-len(shape), epsilon=epsilon)


@rule("rms_norm")
def _rms_norm(
    g: Builder, x: Operand, shape: Sequence[int], scale: Any = None, epsilon: float | None = None
) -> Value:
    g.need_floats(x, scale)
    epsilon = torch.finfo(torch.float32).eps if epsilon is None else epsilon

    scale, _ = _affine(shape, scale, None)
    return g.add("RMSNormalization", x, scale, axis=-len(shape), epsilon=epsilon)
