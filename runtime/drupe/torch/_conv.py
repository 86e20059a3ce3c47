# mypy: allow-untyped-calls
"""Convolution as operations of PyTorch's. Weights are read where the parameter keeps them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..errors import InvalidArgument
from ..primitives.convolution import ConvBackwardData, ConvBackwardWeights, ConvForward
from ._operation import Gradients, Operation, gradients_by_pytorch
from ._tensors import activation_tag, describe, is_channels_last, memory_format


class Geometry(NamedTuple):
    """The arguments that follow the tensors in each operation."""

    stride: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]
    dilation: Sequence[int]
    groups: int

    @property
    def padding(self) -> list[tuple[int, int]]:
        return list(zip(self.before, self.after, strict=True))

    @property
    def options(self) -> dict[str, Any]:
        """For ConvForward."""
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}

    def grouped(self, weights: Tensor) -> Tensor:
        if self.groups < 1 or weights.shape[0] % self.groups:
            raise InvalidArgument(f"{weights.shape[0]} filters do not make {self.groups} groups")
        return weights if self.groups == 1 else weights.unflatten(0, (self.groups, -1))


_GEOMETRY = "int[] stride, int[] padding_before, int[] padding_after, int[] dilation, int groups"


def _by_pytorch(src: Tensor, weights: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    padded = functional.pad(src, [pad for pair in reversed(geometry.padding) for pad in pair])
    stride, dilation, zeros = geometry.stride, geometry.dilation, [0] * len(geometry.stride)
    return torch.convolution(
        padded, weights, bias, stride, zeros, dilation, False, zeros, geometry.groups
    )


def _primitive(
    src: Tensor, weights: Tensor, bias: bool, channels_last: bool, geometry: Geometry
) -> ConvForward:
    if src.dim() != weights.dim():
        raise InvalidArgument(f"src has {src.dim()} axes, and weights has {weights.dim()}")
    return ConvForward(
        describe(src, "src"),
        describe(geometry.grouped(weights), "weights"),
        bias=bias,
        dst_format=activation_tag(src.dim(), channels_last),
        **geometry.options,
    )


# Forward


def _gives_channels_last(src: Tensor, weights: Tensor) -> bool:
    return is_channels_last(src) or is_channels_last(weights)


def _allocate(src: Tensor, weights: Tensor, bias: Tensor | None, *options: Any) -> tuple[Tensor]:
    geometry = Geometry(*options)
    torch._check(
        src.shape[1] == weights.shape[1] * geometry.groups,
        lambda: f"src has shape {src.shape}, whose channels do not suit weights of {weights.shape}",
    )
    shape = [src.shape[0], weights.shape[0]]
    for axis, padding in enumerate(geometry.padding):
        reach = (weights.shape[2 + axis] - 1) * geometry.dilation[axis] + 1
        shape.append((src.shape[2 + axis] + sum(padding) - reach) // geometry.stride[axis] + 1)
        torch._check(shape[-1] > 0, lambda: "the kernel is larger than src with its padding")
    layout = memory_format(src.dim(), _gives_channels_last(src, weights))
    return (torch.empty(shape, dtype=src.dtype, device=src.device, memory_format=layout),)


def _plan(src: Tensor, weights: Tensor, bias: Tensor | None, *options: Any) -> ConvForward:
    channels_last = _gives_channels_last(src, weights)
    return _primitive(src, weights, bias is not None, channels_last, Geometry(*options))


conv = Operation(
    f"conv(Tensor src, Tensor weights, Tensor? bias, {_GEOMETRY}) -> (Tensor dst)", _allocate, _plan
)


# Backward. A gradient has the layout of its tensor, if that is dense, so autograd need not copy it.


def _plan_data(diff_dst: Tensor, src: Tensor, weights: Tensor, *options: Any) -> ConvBackwardData:
    diff_src, channels_last = torch.empty_like(src), is_channels_last(diff_dst)
    return ConvBackwardData(_primitive(diff_src, weights, False, channels_last, Geometry(*options)))


_backward_data = Operation(
    f"conv_backward_data(Tensor diff_dst, Tensor src, Tensor weights, {_GEOMETRY})"
    " -> (Tensor diff_src)",
    lambda diff_dst, src, *rest: (torch.empty_like(src),),
    _plan_data,
)


def _allocate_weights(
    diff_dst: Tensor, src: Tensor, weights: Tensor, bias: bool, *options: Any
) -> tuple[Tensor, Tensor]:
    return torch.empty_like(weights), weights.new_empty(weights.shape[0] if bias else 0)


def _plan_weights(
    diff_dst: Tensor, src: Tensor, weights: Tensor, bias: bool, *options: Any
) -> ConvBackwardWeights:
    diff_weights, channels_last = torch.empty_like(weights), is_channels_last(diff_dst)
    return ConvBackwardWeights(
        _primitive(src, diff_weights, bias, channels_last, Geometry(*options))
    )


_backward_weights = Operation(
    f"conv_backward_weights(Tensor diff_dst, Tensor src, Tensor weights, bool bias, {_GEOMETRY})"
    " -> (Tensor diff_weights, Tensor diff_bias)",
    _allocate_weights,
    _plan_weights,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.geometry = Geometry._make(tuple(x) if isinstance(x, list) else x for x in inputs[3:])


def _backward(ctx: Any, diff_dst: Tensor) -> Gradients:
    src, weights, _ = tensors = ctx.saved_tensors
    geometry = ctx.geometry

    def again(src: Tensor, weights: Tensor, bias: Tensor | None) -> list[Tensor]:
        return [_by_pytorch(src, weights, bias, geometry)]

    if gradients := gradients_by_pytorch(ctx, "a convolution", again, tensors, (diff_dst,)):
        return gradients

    layout = memory_format(diff_dst.dim(), is_channels_last(diff_dst))
    given = diff_dst.contiguous(memory_format=layout), src, weights
    needs_src, needs_weights, needs_bias = ctx.needs_input_grad[:3]
    diff_src = _backward_data(*given, *geometry) if needs_src else None
    diff_weights = diff_bias = None
    if needs_weights:
        diff_weights, diff_bias = _backward_weights(*given, needs_bias, *geometry)
    elif needs_bias:
        diff_bias = diff_dst.sum([0, *range(2, diff_dst.dim())])
    return diff_src, diff_weights, diff_bias if needs_bias else None, *[None] * len(geometry)


conv.differentiate(_save, _backward)
