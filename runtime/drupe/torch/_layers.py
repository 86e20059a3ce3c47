# mypy: allow-untyped-calls
"""PyTorch's layers, run by Drupe. They add no tensors, so their `state_dict` is the same."""

import copy
import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from ..errors import InvalidArgument
from ..primitives.arguments import check_training_algorithm
from ._batch_norm import batch_norm
from ._clipped import NO_CLIP, Bounds, Clipped
from ._context import is_recorded, note_fallback, refusal
from ._conv import conv, conv_transpose
from ._fusion import clip_after
from ._linear import matmul
from ._operation import needs_gradient
from ._rnn import Cell, gru, lstm


class _Layer(nn.Module):
    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript cannot compile these layers, so it gets PyTorch's, with the same weights."""
        note_fallback(type(self).__name__, "the model is being scripted")
        layer: nn.Module = copy.copy(self)
        layer.__class__ = next(
            theirs for theirs, ours in REPLACEMENTS.items() if isinstance(self, ours)
        )
        return layer

    def _try_drupe(self, function: Callable[..., Tensor], *tensors: Any) -> Tensor | None:
        """Calls `function`, or returns None if PyTorch must run the layer or word its error."""
        if is_recorded():
            return None
        if not (reason := refusal(*tensors)):
            try:
                return function(*tensors)
            except InvalidArgument as error:
                reason = str(error)
        note_fallback(type(self).__name__, reason)
        return None

    def _as_leaf(self, *args: Any) -> Any:
        """Adds the layer to a torch.fx graph as one node, as the tracer does for PyTorch's own."""
        tracer = args[0].tracer
        return tracer.create_proxy("call_module", tracer.path_of_module(self), args, {})


def _per_axis(given: Any, weight: Tensor) -> tuple[int, ...]:
    """An option as PyTorch reads it. It may have been assigned since the layer was made."""
    axes = weight.dim() - 2
    if type(given) is tuple and len(given) == axes and all(type(each) is int for each in given):
        return given
    try:
        values = tuple(map(operator.index, given if isinstance(given, tuple | list) else [given]))
    except TypeError:
        values = ()
    if len(values) not in (1, axes):
        raise InvalidArgument(f"{given!r} is not an integer for each of {axes} axes")
    return values * (axes // len(values))


def _batched(operation: Callable[..., Tensor], input: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    if input.dim() == weight.dim() - 1:
        return operation(input.unsqueeze(0), weight, *rest).squeeze(0)
    return operation(input, weight, *rest)


class _Conv(_Layer, nn.modules.conv._ConvNd):
    algorithm = "direct"  # or "training", which `convert` sets

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        check_training_algorithm(self.algorithm)
        output = self._try_drupe(self._convolve, input, weight, bias)
        return super()._conv_forward(input, weight, bias) if output is None else output

    def _convolve(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        stride, dilation = _per_axis(self.stride, weight), _per_axis(self.dilation, weight)
        if self.padding_mode != "zeros":
            input = functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            before = after = (0,) * len(stride)
        elif self.padding == "same" and set(stride) == {1}:
            totals = [(k - 1) * d for k, d in zip(weight.shape[2:], dilation, strict=True)]
            before, after = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
        else:
            before = after = _per_axis(0 if self.padding == "valid" else self.padding, weight)
        geometry = stride, before, after, dilation, self.groups, self.algorithm
        return _batched(conv, input, weight, bias, *geometry)


class Conv1d(_Conv, nn.Conv1d):
    """torch.nn.Conv1d, run by Drupe."""


class Conv2d(_Conv, nn.Conv2d):
    """torch.nn.Conv2d, run by Drupe."""


class Conv3d(_Conv, nn.Conv3d):
    """torch.nn.Conv3d, run by Drupe."""


class _ConvTranspose(_Layer, nn.modules.conv._ConvTransposeNd):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Any:
        if isinstance(input, torch.fx.Proxy):
            return self._as_leaf(input, output_size)
        if self.padding_mode != "zeros":
            return super().forward(input, output_size)  # which raises
        axes = len(self.kernel_size)
        sizes: Any = self.stride, self.padding, self.kernel_size, axes, self.dilation
        extra = self._output_padding(input, output_size, *sizes)
        tensors = input, self.weight, self.bias  # read once, as a parametrization may keep state
        output = self._try_drupe(partial(self._convolve, extra), *tensors)
        if output is not None:
            return output
        by_pytorch = getattr(functional, f"conv_transpose{axes}d")
        return by_pytorch(*tensors, self.stride, self.padding, extra, self.groups, self.dilation)

    def _convolve(self, extra: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        options = self.stride, self.padding, self.dilation, extra
        stride, padding, dilation, extra = (_per_axis(each, weight) for each in options)
        geometry = stride, padding, padding, dilation, self.groups, "direct", extra
        return _batched(conv_transpose, input, weight, bias, *geometry)


class ConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):
    """torch.nn.ConvTranspose1d, run by Drupe."""


class ConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):
    """torch.nn.ConvTranspose2d, run by Drupe."""


class ConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):
    """torch.nn.ConvTranspose3d, run by Drupe."""


class Linear(_Layer, nn.Linear):
    """torch.nn.Linear, run by Drupe."""

    def forward(self, input: Tensor) -> Any:
        if isinstance(input, torch.fx.Proxy):
            return self._as_leaf(input)
        tensors = input, self.weight, self.bias
        output = self._try_drupe(_multiply, *tensors)
        return functional.linear(*tensors) if output is None else output


def _multiply(input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    if weight.dim() != 2 or input.shape[-1:] != weight.shape[1:] or not input.numel():
        raise InvalidArgument(f"the input has shape {tuple(input.shape)}")
    if input.dim() == 2:
        return matmul(input, weight.t(), bias)
    rows = matmul(input.reshape(-1, input.shape[-1]), weight.t(), bias)
    return rows.view(*input.shape[:-1], weight.shape[0])


class _BatchNorm(_Layer, nn.modules.batchnorm._BatchNorm):
    def forward(self, input: Tensor) -> Any:
        if isinstance(input, torch.fx.Proxy):
            return self._as_leaf(input)
        self._check_input_dim(input)
        clip = NO_CLIP if torch.compiler.is_compiling() else clip_after(self, sys._getframe())
        is_tracked = self.track_running_stats or not self.training
        running = (self.running_mean, self.running_var) if is_tracked else (None, None)
        output = None
        if not is_recorded():
            tensors = input, self.weight, self.bias, *running
            output = self._try_drupe(partial(self._normalize, clip), *tensors)
        return super().forward(input) if output is None else output

    def _normalize(self, clip: Bounds, input: Tensor, *vectors: Any) -> Any:
        weight, bias, running_mean, running_var = vectors
        use_running = not self.training and running_mean is not None
        channels = input.shape[1]
        if any(each is not None and each.shape != (channels,) for each in vectors):
            raise InvalidArgument(f"the input has {channels} channels")
        if input.numel() <= (0 if use_running else channels):
            raise InvalidArgument(f"the input has shape {tuple(input.shape)}")
        if self.eps <= 0 or (running_mean is None) != (running_var is None):
            raise InvalidArgument("eps is not positive, or one running statistic is missing")

        running = (running_mean, running_var) if use_running else (None, None)
        arguments = input, weight, bias, *running, use_running, float(self.eps)
        output, mean, variance, _ = batch_norm(*arguments, *clip)
        if self.training and self.track_running_stats:
            share, count = self._count_batch(), input.numel() // channels
            if running_mean is not None:
                _blend(running_mean, mean, share)
                _blend(running_var, variance * (count / (count - 1)), share)
        if clip == NO_CLIP:
            return output
        return Clipped.of(output, clip, lambda: batch_norm(*arguments, *NO_CLIP)[0])

    def _count_batch(self) -> float:
        """Counts a new batch, and returns its weight in the running statistics."""
        if self.num_batches_tracked is None:
            return self.momentum or 0.0
        self.num_batches_tracked.add_(1)
        return 1 / float(self.num_batches_tracked) if self.momentum is None else self.momentum


def _blend(running: Tensor, new: Tensor, share: float) -> None:
    """Updates a running statistic unseen by autograd, for which a fallback may have saved it."""
    running = running if torch.compiler.is_compiling() else running.data
    running.mul_(1 - share).add_(new, alpha=share)


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    """torch.nn.BatchNorm1d, run by Drupe."""


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    """torch.nn.BatchNorm2d, run by Drupe."""


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    """torch.nn.BatchNorm3d, run by Drupe."""


class _Recurrent(_Layer, nn.RNNBase):
    """What LSTM and GRU share. Here a state is a list of tensors: h, and an LSTM's c."""

    _cell: Cell

    def forward(self, input: Any, hx: Any = None) -> Any:
        if isinstance(input, torch.fx.Proxy):
            return self._as_leaf(input, hx)
        if is_recorded():
            return super().forward(input, hx)
        self._update_flat_weights()
        is_single = len(self._cell.states) == 1
        state = None if hx is None else [hx] if is_single else list(hx)
        data = input.data if isinstance(input, PackedSequence) else input
        reason = refusal(data, *(state or ()), *self._flat_weights) or self._argument_fault(
            input, state
        )
        if reason:
            note_fallback(type(self).__name__, reason)
            return super().forward(input, hx)
        output, last = self._run_any(input, state)
        return output, last[0] if is_single else tuple(last)

    def _argument_fault(self, input: Any, state: list[Tensor] | None) -> str | None:
        """What is wrong with the arguments, if anything. PyTorch then raises its own error."""
        if isinstance(input, PackedSequence):
            data, batch = input.data, [int(input.batch_sizes[0])]
        elif input.dim() == 3:
            data, batch = input, [input.shape[0 if self.batch_first else 1]]
        else:
            data, batch = input, []
        if (data is not input or not batch) and data.dim() != 2:
            return f"the input has {data.dim()} axes"
        if data.shape[-1] != self.input_size or data.numel() == 0:
            return f"the input has shape {tuple(data.shape)}"
        stacks = self.num_layers * (1 + self.bidirectional)
        widths = [self.proj_size or self.hidden_size, self.hidden_size][: len(self._cell.states)]
        if state is not None and [s.shape for s in state] != [(stacks, *batch, w) for w in widths]:
            return "the state's shape does not suit the input"
        return None

    def _run_any(self, input: Any, state: list[Tensor] | None) -> tuple[Any, list[Tensor]]:
        if isinstance(input, PackedSequence):
            return self._run_packed(input, state)
        if input.dim() == 2:
            output, last = self._run(input[:, None], state and [s[:, None] for s in state])
            return output[:, 0], [s[:, 0] for s in last]
        if not self.batch_first:
            return self._run(input, state)
        output, last = self._run(input.transpose(0, 1), state)
        return output.transpose(0, 1), last

    def _run_packed(
        self, input: PackedSequence, state: list[Tensor] | None
    ) -> tuple[PackedSequence, list[Tensor]]:
        sizes = input.batch_sizes
        live = torch.arange(int(sizes[0]), device=sizes.device) < sizes[:, None]
        rows = live.flatten().nonzero()[:, 0]
        padded = input.data.new_zeros(live.numel(), self.input_size).index_copy(0, rows, input.data)
        output, last = self._run(
            padded.unflatten(0, live.shape),
            state and _permuted(state, input.sorted_indices),
            live.sum(0, dtype=torch.int32),
            rows,
        )
        data = output.flatten(0, 1).index_select(0, rows)
        return input._replace(data=data), _permuted(last, input.unsorted_indices)

    def _run(
        self,
        x: Tensor,
        state: list[Tensor] | None,
        lengths: Tensor | None = None,
        rows: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """`x` is (T, N, C). `rows` lists those of its T * N rows that are within `lengths`."""
        directions = 1 + self.bidirectional
        results = []
        for layer in range(self.num_layers):
            if layer and self.training and self.dropout:
                x = self._drop(x, rows)
            x = x.contiguous()  # so that the output has the strides that PyTorch gives it
            for stack in range(layer * directions, (layer + 1) * directions):
                results.append(self._run_stack(stack, x, state, lengths))
            x = _join([each[0] for each in results[-directions:]], 2)
        _, *states = zip(*results, strict=True)
        return x, [_join(each, 0) for each in states]

    def _run_stack(
        self, stack: int, x: Tensor, state: list[Tensor] | None, lengths: Tensor | None
    ) -> Any:
        count = len(self._all_weights[stack])
        weights = self._arranged(self._flat_weights[stack * count : (stack + 1) * count])
        first: list[Any] = [s[stack : stack + 1].contiguous() for s in state or ()]
        tensors = x, *weights, *(first or [None] * len(self._cell.states))
        reverse = bool(self.bidirectional and stack % 2)
        return self._cell.forward(*tensors, lengths, reverse, needs_gradient(*tensors))[:-1]

    def _arranged(self, weights: list[Any]) -> list[Tensor | None]:
        """The cell's weights, projection and bias, from the parameters of one direction."""
        raise NotImplementedError

    def _drop(self, x: Tensor, rows: Tensor | None) -> Tensor:
        """Draws the mask that PyTorch would from the same seed."""
        if rows is None:
            return functional.dropout(x.contiguous(), self.dropout)
        flat = x.flatten(0, 1)
        dropped = functional.dropout(flat.index_select(0, rows), self.dropout)
        return flat.index_copy(0, rows, dropped).view_as(x)


class LSTM(_Recurrent, nn.LSTM):
    """torch.nn.LSTM, run by Drupe."""

    _cell = lstm

    def _arranged(self, weights: list[Any]) -> list[Tensor | None]:
        projection = _transposed(weights[-1]) if self.proj_size else None
        bias = weights[2] + weights[3] if self.bias else None
        return [_transposed(weights[0]), _transposed(weights[1]), projection, bias]


class GRU(_Recurrent, nn.GRU):
    """torch.nn.GRU, run by Drupe."""

    _cell = gru

    def _arranged(self, weights: list[Any]) -> list[Tensor | None]:
        bias = None
        if self.bias:
            (x, xn), (h, hn) = (each.split(2 * self.hidden_size) for each in weights[2:])
            bias = torch.cat([x + h, xn, hn])
        return [_transposed(weights[0]), _transposed(weights[1]), None, bias]


def _transposed(weights: Tensor) -> Tensor:
    return weights.contiguous().t()


def _permuted(state: list[Tensor], order: Tensor | None) -> list[Tensor]:
    return state if order is None else [each.index_select(1, order) for each in state]


def _join(tensors: Any, axis: int) -> Any:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, axis)


# Drupe's class for each of PyTorch's.
REPLACEMENTS: dict[type[nn.Module], type[nn.Module]] = {
    getattr(nn, ours.__name__): ours
    for ours in (
        *(Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d),
        *(BatchNorm1d, BatchNorm2d, BatchNorm3d, Linear, LSTM, GRU),
    )
}
