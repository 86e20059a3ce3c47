# mypy: allow-untyped-calls
"""Convolution, plain and transposed, as operations of PyTorch's.

Weights are read where the parameter keeps them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..errors import InvalidArgument
from ..primitives.convolution import (
    ConvBackwardData,
    ConvBackwardWeights,
    ConvForward,
    ConvTranspose,
)
from ._context import convolution_layout
from ._operation import Gradients, Operation, gradients_by_pytorch, saved_floats
from ._tensors import activation_tag, describe, is_channels_last, memory_format


class Geometry(NamedTuple):
    """The arguments that follow the tensors in each operation."""

    stride: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]
    dilation: Sequence[int]
    groups: int
    algorithm: str = "direct"
    output_padding: Sequence[int] | None = None  # only a transposed convolution has it

    @property
    def padding(self) -> list[tuple[int, int]]:
        return list(zip(self.before, self.after, strict=True))

    @property
    def is_transposed(self) -> bool:
        return self.output_padding is not None

    def channels(self, weights: Tensor) -> tuple[int, int]:
        """The channel counts of src and of dst."""
        first, second = weights.shape[0], weights.shape[1] * self.groups
        return (first, second) if self.is_transposed else (second, first)

    def dst_size(self, axis: int, size: int, taps: int) -> int:
        reach = (taps - 1) * self.dilation[axis] + 1
        padding = self.before[axis] + self.after[axis]
        if self.output_padding is None:
            return (size + padding - reach) // self.stride[axis] + 1
        return (size - 1) * self.stride[axis] + reach - padding + self.output_padding[axis]

    @property
    def for_pytorch(self) -> tuple[Any, ...]:
        """What follows the tensors in torch.convolution, which pads both ends alike."""
        extra = self.output_padding or [0] * len(self.stride)
        return self.stride, self.after, self.dilation, self.is_transposed, extra, self.groups

    def grouped(self, weights: Tensor) -> Tensor:
        if self.groups < 1 or weights.shape[0] % self.groups:
            raise InvalidArgument(f"{weights.shape[0]} filters do not make {self.groups} groups")
        return weights if self.groups == 1 else weights.unflatten(0, (self.groups, -1))


def _by_pytorch(src: Tensor, weights: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    if not geometry.is_transposed:
        src = functional.pad(src, [pad for pair in reversed(geometry.padding) for pad in pair])
        geometry = geometry._replace(after=[0] * len(geometry.stride))
    return torch.convolution(src, weights, bias, *geometry.for_pytorch)


def _primitive(
    src: Tensor, weights: Tensor, bias: bool, channels_last: bool, geometry: Geometry
) -> ConvForward | ConvTranspose:
    if src.dim() != weights.dim():
        raise InvalidArgument(f"src has {src.dim()} axes, and weights has {weights.dim()}")
    mds = describe(src, "src"), describe(geometry.grouped(weights), "weights")
    options: dict[str, Any] = {
        "bias": bias,
        "dst_format": activation_tag(src.dim(), channels_last),
        "stride": geometry.stride,
        "padding": geometry.padding,
        "dilation": geometry.dilation,
    }
    if geometry.output_padding is None:
        return ConvForward(*mds, algorithm=geometry.algorithm, **options)
    return ConvTranspose(*mds, output_padding=geometry.output_padding, **options)


# Forward


def _allocate(src: Tensor, weights: Tensor, bias: Tensor | None, *options: Any) -> tuple[Tensor]:
    geometry = Geometry(*options)
    inputs, outputs = geometry.channels(weights)
    torch._check(
        src.shape[1] == inputs,
        lambda: f"src has shape {src.shape}, whose channels do not suit weights of {weights.shape}",
    )
    shape = [src.shape[0], outputs]
    for axis in range(len(geometry.stride)):
        shape.append(geometry.dst_size(axis, src.shape[2 + axis], weights.shape[2 + axis]))
        torch._check(shape[-1] > 0, lambda: "src is too small for the kernel and the padding")
    layout = memory_format(src.dim(), convolution_layout(src, weights, *geometry.for_pytorch))
    return (torch.empty(shape, dtype=src.dtype, device=src.device, memory_format=layout),)


def _plan(src: Tensor, weights: Tensor, bias: Tensor | None, *options: Any) -> Any:
    geometry = Geometry(*options)
    channels_last = convolution_layout(src, weights, *geometry.for_pytorch)
    return _primitive(src, weights, bias is not None, channels_last, geometry)


# Backward. A gradient has the layout of its tensor, if that is dense, so autograd need not copy it.


def _plan_data(diff_dst: Tensor, src: Tensor, weights: Tensor, *options: Any) -> ConvBackwardData:
    diff_src, channels_last = torch.empty_like(src), is_channels_last(diff_dst)
    return ConvBackwardData(_primitive(diff_src, weights, False, channels_last, Geometry(*options)))


def _allocate_weights(
    diff_dst: Tensor, src: Tensor, weights: Tensor, bias: bool, *options: Any
) -> tuple[Tensor, Tensor]:
    return torch.empty_like(weights), weights.new_empty(diff_dst.shape[1] if bias else 0)


def _plan_weights(
    diff_dst: Tensor, src: Tensor, weights: Tensor, bias: bool, *options: Any
) -> ConvBackwardWeights:
    diff_weights, channels_last = torch.empty_like(weights), is_channels_last(diff_dst)
    return ConvBackwardWeights(
        _primitive(src, diff_weights, bias, channels_last, Geometry(*options))
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = [tuple(x) if isinstance(x, list) else x for x in inputs[3:]]


def _operation(name: str, options: str) -> Operation:
    """The forward operation, with the two that give its gradients."""
    tensors = "Tensor src, Tensor weights"
    forward = Operation(
        f"{name}({tensors}, Tensor? bias, {options}) -> (Tensor dst)", _allocate, _plan
    )
    backward_data = Operation(
        f"{name}_backward_data(Tensor diff_dst, {tensors}, {options}) -> (Tensor diff_src)",
        lambda diff_dst, src, *rest: (torch.empty_like(src),),
        _plan_data,
    )
    backward_weights = Operation(
        f"{name}_backward_weights(Tensor diff_dst, {tensors}, bool bias, {options})"
        " -> (Tensor diff_weights, Tensor diff_bias)",
        _allocate_weights,
        _plan_weights,
    )

    def backward(ctx: Any, diff_dst: Tensor) -> Gradients:
        src, weights, _ = saved = saved_floats(ctx)

        def again(src: Tensor, weights: Tensor, bias: Tensor | None) -> list[Tensor]:
            return [_by_pytorch(src, weights, bias, Geometry(*ctx.options))]

        if gradients := gradients_by_pytorch(ctx, "a convolution", again, saved, (diff_dst,)):
            return gradients

        layout = memory_format(diff_dst.dim(), is_channels_last(diff_dst))
        given = diff_dst.contiguous(memory_format=layout), src, weights
        needs_src, needs_weights, needs_bias = ctx.needs_input_grad[:3]
        diff_src = backward_data(*given, *ctx.options) if needs_src else None
        diff_weights = diff_bias = None
        if needs_weights:
            diff_weights, diff_bias = backward_weights(*given, needs_bias, *ctx.options)
        elif needs_bias:
            diff_bias = diff_dst.sum([0, *range(2, diff_dst.dim())])
        return diff_src, diff_weights, diff_bias if needs_bias else None, *[None] * len(ctx.options)

    forward.differentiate(_save, backward)
    return forward


_GEOMETRY = (
    "int[] stride, int[] padding_before, int[] padding_after, int[] dilation, int groups, "
    "str algorithm"
)
conv = _operation("conv", _GEOMETRY)
conv_transpose = _operation("conv_transpose", f"{_GEOMETRY}, int[] output_padding")
