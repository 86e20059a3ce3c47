# mypy: allow-untyped-calls
"""PyTorch's layers, run by Drupe. They add no state, so only `forward` differs."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import PackedSequence

from ..errors import InvalidArgument
from ._context import note_fallback, refusal
from ._conv import conv
from ._lstm import lstm
from ._operation import needs_gradient

State = tuple[Tensor, Tensor]
_Model = TypeVar("_Model", bound=nn.Module)


class _Layer(nn.Module):
    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript cannot compile these layers, so it gets PyTorch's, with the same weights."""
        note_fallback(type(self).__name__, "the model is being scripted")
        layer: nn.Module = copy.copy(self)
        layer.__class__ = next(theirs for theirs, ours in _OURS.items() if isinstance(self, ours))
        return layer


class _Conv(_Layer, nn.modules.conv._ConvNd):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not (reason := refusal(input, weight, bias)):
            try:
                if input.dim() == weight.dim() - 1:
                    return self._convolve(input.unsqueeze(0), weight, bias).squeeze(0)
                return self._convolve(input, weight, bias)
            except InvalidArgument as error:  # PyTorch then raises the error that callers expect
                reason = str(error)
        note_fallback(type(self).__name__, reason)
        return super()._conv_forward(input, weight, bias)

    def _convolve(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        before = after = self.padding
        if self.padding_mode != "zeros":
            input = functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            before = after = (0,) * (weight.dim() - 2)
        elif isinstance(self.padding, str):
            pads = tuple(self._reversed_padding_repeated_twice)
            before, after = pads[-2::-2], pads[::-2]
        geometry = tuple(self.stride), tuple(before), tuple(after), tuple(self.dilation)
        output: Tensor = conv(input, weight, bias, *geometry, self.groups)
        return output


class Conv1d(_Conv, nn.Conv1d):
    """torch.nn.Conv1d, run by Drupe."""


class Conv2d(_Conv, nn.Conv2d):
    """torch.nn.Conv2d, run by Drupe."""


class Conv3d(_Conv, nn.Conv3d):
    """torch.nn.Conv3d, run by Drupe."""


class LSTM(_Layer, nn.LSTM):
    """torch.nn.LSTM, run by Drupe."""

    def forward(self, input: Any, hx: State | None = None) -> tuple[Any, State]:
        if isinstance(input, torch.fx.Proxy):  # to torch.fx it is a leaf, as PyTorch's own is
            tracer: Any = input.tracer
            return tracer.create_proxy("call_module", tracer.path_of_module(self), (input, hx), {})  # type: ignore[no-any-return]
        self._update_flat_weights()
        is_packed = isinstance(input, PackedSequence)
        data = input.data if is_packed else input
        reason = refusal(data, *(hx or ()), *self._flat_weights) or self._misfit(input, hx)
        if reason:
            note_fallback(type(self).__name__, reason)
            return super().forward(input, hx)
        if is_packed:
            return self._run_packed(input, hx)
        if input.dim() == 2:
            output, (h, c) = self._run(input[:, None], hx and (hx[0][:, None], hx[1][:, None]))
            return output[:, 0], (h[:, 0], c[:, 0])
        if not self.batch_first:
            return self._run(input, hx)
        output, state = self._run(input.transpose(0, 1), hx)
        return output.transpose(0, 1), state

    def _misfit(self, input: Any, hx: State | None) -> str | None:
        """Finds the arguments that PyTorch has an error for."""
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
        widths = self.proj_size or self.hidden_size, self.hidden_size
        if hx is not None and [s.shape for s in hx] != [(stacks, *batch, w) for w in widths]:
            return "the state's shape does not suit the input"
        return None

    def _run_packed(self, input: PackedSequence, hx: State | None) -> tuple[PackedSequence, State]:
        sizes = input.batch_sizes
        live = torch.arange(int(sizes[0]), device=sizes.device) < sizes[:, None]
        rows = live.flatten().nonzero()[:, 0]
        padded = input.data.new_zeros(live.numel(), self.input_size).index_copy(0, rows, input.data)
        output, state = self._run(
            padded.unflatten(0, live.shape),
            hx and self.permute_hidden(hx, input.sorted_indices),
            live.sum(0, dtype=torch.int32),
            rows,
        )
        data = output.flatten(0, 1).index_select(0, rows)
        return input._replace(data=data), self.permute_hidden(state, input.unsorted_indices)

    def _run(
        self, x: Tensor, hx: State | None, lengths: Tensor | None = None, rows: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """`x` is (T, N, C). `rows` lists those of its T * N rows that are within `lengths`."""
        directions = 1 + self.bidirectional
        results = []
        for layer in range(self.num_layers):
            if layer and self.training and self.dropout:
                x = self._drop(x, rows)
            x = x.contiguous()  # so that the output has the strides that PyTorch gives it
            for stack in range(layer * directions, (layer + 1) * directions):
                results.append(self._run_stack(stack, x, hx, lengths))
            x = _join([output for output, _, _ in results[-directions:]], 2)
        return x, (_join([h for _, h, _ in results], 0), _join([c for _, _, c in results], 0))

    def _run_stack(
        self, stack: int, x: Tensor, hx: State | None, lengths: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        count = len(self._all_weights[stack])
        weights: list[Any] = self._flat_weights[stack * count : (stack + 1) * count]
        projection = _transposed(weights[-1]) if self.proj_size else None
        bias = weights[2] + weights[3] if self.bias else None
        state = [None, None] if hx is None else [s[stack : stack + 1].contiguous() for s in hx]
        tensors = x, _transposed(weights[0]), _transposed(weights[1]), projection, bias, *state
        reverse = bool(self.bidirectional and stack % 2)
        output, h, c, _ = lstm(*tensors, lengths, reverse, needs_gradient(*tensors))
        return output, h, c

    def _drop(self, x: Tensor, rows: Tensor | None) -> Tensor:
        """Draws the mask that PyTorch would from the same seed."""
        if rows is None:
            return functional.dropout(x.contiguous(), self.dropout)
        flat = x.flatten(0, 1)
        dropped = functional.dropout(flat.index_select(0, rows), self.dropout)
        return flat.index_copy(0, rows, dropped).view_as(x)


def _transposed(weights: Tensor) -> Tensor:
    return weights.contiguous().t()


def _join(tensors: list[Tensor], axis: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, axis)


_OURS: dict[type[nn.Module], type[nn.Module]] = {
    nn.Conv1d: Conv1d,
    nn.Conv2d: Conv2d,
    nn.Conv3d: Conv3d,
    nn.LSTM: LSTM,
}


def convert(model: _Model) -> _Model:
    """Makes the model's Conv1d, Conv2d, Conv3d and LSTM layers Drupe's, in place, and returns it.

    Each layer stays the same object, with its parameters and hooks. Subclasses are left alone.
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgument(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for layer in model.modules():
        theirs = type(layer)
        if theirs in _OURS:
            layer.__class__ = _OURS[theirs]
        elif parametrize.is_parametrized(layer) and theirs.__base__ in _OURS:
            # weight_norm and its kin give each layer a subclass of its own.
            layer.__class__ = type(theirs.__name__, (_OURS[theirs.__base__],), dict(vars(theirs)))
    return model
