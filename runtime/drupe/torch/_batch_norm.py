# mypy: allow-untyped-calls
"""Batch normalisation, and the clip that may follow it, as operations of PyTorch's.

torch.compile needs operations that change no argument, so the layer updates the running statistics.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..primitives.batch_norm import BatchNormBackward, BatchNormForward
from ..primitives.post_ops import Eltwise
from ._operation import Gradients, Operation, gradients_by_pytorch, saved_floats
from ._tensors import describe, is_channels_last, memory_format

_WORKSPACE_ROWS = 5


def _format_of(tensor: Tensor) -> torch.memory_format:
    """The memory format that PyTorch gives a batch norm of this tensor."""
    is_last = tensor.dim() > 3 and not tensor.is_contiguous() and is_channels_last(tensor)
    return memory_format(tensor.dim(), is_last)


def _primitive(
    src: Tensor,
    dst: Tensor,
    use_running: bool,
    epsilon: float,
    low: float | None,
    high: float | None,
) -> BatchNormForward:
    clip = Eltwise("relu") if high is None else Eltwise("clip", low, high)
    return BatchNormForward(
        describe(src, "src"),
        epsilon=epsilon,
        use_running=use_running,
        post_ops=[] if low is None else [clip],
        dst_md=describe(dst, "dst"),
    )


def _allocate(src: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    vectors = (src.new_empty(rows * src.shape[1]) for rows in (1, 1, _WORKSPACE_ROWS))
    return torch.empty_like(src, memory_format=_format_of(src)), *vectors


def _plan(src: Tensor, *rest: Any) -> BatchNormForward:
    return _primitive(src, _allocate(src)[0], *rest[4:])


# A `low` of None is no clip, and a `high` of None a ReLU.
_OPTIONS = "bool use_running, float epsilon, float? low, float? high"
batch_norm = Operation(
    "batch_norm(Tensor src, Tensor? scale, Tensor? bias, Tensor? running_mean,"
    f" Tensor? running_variance, {_OPTIONS})"
    " -> (Tensor dst, Tensor mean, Tensor variance, Tensor workspace)",
    _allocate,
    _plan,
)


def _allocate_gradients(
    diff_dst: Tensor, src: Tensor, workspace: Tensor, of_src: bool, of_affine: bool, *options: Any
) -> tuple[Tensor, ...]:
    vectors = (src.new_empty(src.shape[1] if of_affine else 0) for _ in range(2))
    return torch.empty_like(src) if of_src else src.new_empty(0), *vectors


_backward_operation = Operation(
    "batch_norm_backward(Tensor diff_dst, Tensor src, Tensor workspace, bool of_src,"
    f" bool of_affine, {_OPTIONS}) -> (Tensor diff_src, Tensor diff_scale, Tensor diff_bias)",
    _allocate_gradients,
    lambda diff_dst, src, *rest: BatchNormBackward(_primitive(src, diff_dst, *rest[3:])),
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:3], *output[1:])
    ctx.options = inputs[5:]


def _backward(ctx: Any, diff_dst: Tensor | None, *unused: Any) -> Gradients:
    others = (None,) * (2 + len(ctx.options))
    if diff_dst is None:
        return None, None, None, *others
    *inputs, mean, variance, workspace = saved_floats(ctx)

    def again(src: Tensor, scale: Tensor | None, bias: Tensor | None) -> list[Tensor]:
        use_running, epsilon, low, high = ctx.options
        running: Any = (mean, variance) if use_running else (None, None)
        dst = torch.batch_norm(
            src, scale, bias, running[0], running[1], not use_running, 0, epsilon, False
        )
        if low is not None:
            dst = dst.relu() if high is None else functional.hardtanh(dst, low, high)
        return [dst]

    if gradients := gradients_by_pytorch(ctx, "a batch norm", again, inputs, (diff_dst,)):
        return gradients
    needs = ctx.needs_input_grad[:3]
    dense = (each.contiguous(memory_format=_format_of(each)) for each in (diff_dst, inputs[0]))
    wanted = needs[0], needs[1] or needs[2]
    found = _backward_operation(*dense, workspace.contiguous(), *wanted, *ctx.options)
    return *(each if need else None for each, need in zip(found, needs, strict=True)), *others


batch_norm.differentiate(_save, _backward)
