# mypy: allow-untyped-calls
"""A linear layer as an operation of PyTorch's. Its gradients are that operation again."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..primitives.matmul import MatMul
from ._operation import Gradients, Operation, gradients_by_pytorch, saved_floats
from ._tensors import describe


def _allocate(src: Tensor, weights: Tensor, bias: Tensor | None) -> tuple[Tensor]:
    torch._check(src.shape[1] == weights.shape[0], lambda: "src does not suit weights")
    return (src.new_empty(src.shape[0], weights.shape[1]),)


def _plan(src: Tensor, weights: Tensor, bias: Tensor | None) -> MatMul:
    return MatMul(describe(src, "src"), describe(weights, "weights"), bias=bias is not None)


# Both operands are matrices: the layer flattens any other axes.
matmul = Operation(
    "matmul(Tensor src, Tensor weights, Tensor? bias) -> (Tensor dst)", _allocate, _plan
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _by_pytorch(src: Tensor, weights: Tensor, bias: Tensor | None) -> list[Tensor]:
    return [functional.linear(src, weights.t(), bias)]


def _backward(ctx: Any, diff_dst: Tensor) -> Gradients:
    src, weights, _ = tensors = saved_floats(ctx)
    if gradients := gradients_by_pytorch(ctx, "a linear layer", _by_pytorch, tensors, (diff_dst,)):
        return gradients
    needs_src, needs_weights, needs_bias = ctx.needs_input_grad
    diff_dst = diff_dst.contiguous()
    return (
        matmul(diff_dst, weights.t(), None) if needs_src else None,
        matmul(diff_dst.t(), src, None).t() if needs_weights else None,  # as the parameter lies
        diff_dst.sum(0) if needs_bias else None,
    )


matmul.differentiate(_save, _backward)
