# mypy: allow-untyped-calls
"""One direction of one LSTM or GRU layer, as operations of PyTorch's.

Sequences are (T, N, C), states are (1, N, ...), and both are contiguous.
Weights are the parameters transposed, which is a view: Drupe reads them where they lie.
"""

from typing import Any

import torch
from torch import Tensor

from ..primitives.primitive import Primitive
from ..primitives.rnn import GRUBackward, GRUForward, LSTMBackward, LSTMForward
from ._context import may_alter_saved_tensors
from ._operation import Gradients, Operation, gradients_by_pytorch, saved_floats
from ._tensors import describe

_WEIGHTS = "Tensor weights_layer, Tensor weights_iter, Tensor? weights_projection"
_BIASES = 4  # of a hidden unit: an LSTM's four gates, or a GRU's three with the last twice


class Cell:
    """A kind of cell: its forward operation, with autograd."""

    name: str
    gates: int
    states: tuple[str, ...]  # how the names of their arguments end

    def __init__(self) -> None:
        def each(prefix: str) -> str:
            return ", ".join(f"{prefix}_{state}" for state in self.states)

        self.forward = Operation(
            f"{self.name}(Tensor src_layer, {_WEIGHTS}, Tensor? bias, {each('Tensor? src')},"
            " Tensor? lengths, bool reverse, bool training)"
            f" -> (Tensor dst_layer, {each('Tensor dst')}, Tensor workspace)",
            self._allocate,
            self._plan,
        )
        self._backward = Operation(
            f"{self.name}_backward(Tensor src_layer, {_WEIGHTS}, Tensor? lengths, Tensor workspace,"
            f" Tensor diff_dst_layer, {each('Tensor? diff_dst')}, bool reverse, bool needs_src)"
            " -> (Tensor diff_src_layer, Tensor diff_weights_layer, Tensor diff_weights_iter,"
            f" Tensor diff_weights_projection, Tensor diff_bias, {each('Tensor diff_src')})",
            self._allocate_backward,
            lambda *args: self.backward_primitive(self._plan(*args[:4], args[-2], True)),
        )
        self.forward.differentiate(_save, self._differentiate)

    def forward_primitive(self, *mds: Any, **options: Any) -> Primitive:
        raise NotImplementedError

    def backward_primitive(self, forward: Any) -> Primitive:
        raise NotImplementedError

    def step(self, x: Tensor, h: Tensor, bias: Tensor, states: list[Tensor]) -> list[Tensor]:
        """The next states, in PyTorch's operators. `x` and `h` are the two products."""
        raise NotImplementedError

    def _plan(self, src: Tensor, *args: Any) -> Primitive:
        layer, recurrent, projection, *_, reverse, training = args
        weights = [each.unflatten(1, (self.gates, -1)) for each in (layer, recurrent)]
        options = {"direction": "reverse" if reverse else "forward", "training": training}
        if projection is not None:
            options["weights_projection"] = describe(projection[None, None], "weights_projection")
        mds = (describe(each[None, None], "weights") for each in weights)
        return self.forward_primitive(describe(src, "src_layer"), *mds, **options)

    def _empty_states(self, src: Tensor, recurrent: Tensor) -> list[Tensor]:
        widths = recurrent.shape[0], recurrent.shape[1] // self.gates
        return [src.new_empty(1, src.shape[1], width) for width in widths[: len(self.states)]]

    def _allocate(self, *args: Any) -> tuple[Tensor, ...]:
        src, _, recurrent, *_, training = args
        workspace = src.new_empty(self._plan(*args).query_md("workspace").dims if training else 0)
        return _empty_sequences(src, recurrent), *self._empty_states(src, recurrent), workspace

    def _allocate_backward(self, *args: Any) -> tuple[Tensor, ...]:
        src, layer, recurrent, projection, *_, needs_src = args
        return (
            torch.empty_like(src) if needs_src else src.new_empty(0),
            torch.empty_like(layer),
            torch.empty_like(recurrent),
            src.new_empty(0) if projection is None else torch.empty_like(projection),
            src.new_empty(layer.shape[1] // self.gates * _BIASES),
            *self._empty_states(src, recurrent),
        )

    def _by_pytorch(self, *args: Any) -> list[Tensor]:
        src, layer, recurrent, projection, bias, *states, lengths, reverse = args
        if states[0] is None:
            states = [state.zero_() for state in self._empty_states(src, recurrent)]
        if bias is None:
            bias = src.new_zeros(layer.shape[1] // self.gates * _BIASES)
        inputs = (src @ layer).unbind()
        outputs = {}
        for step in sorted(range(len(src)), reverse=reverse):
            new = self.step(inputs[step], states[0] @ recurrent, bias, states)
            outputs[step] = new[0] = new[0] if projection is None else new[0] @ projection
            if lengths is not None:
                live = (step < lengths)[:, None]
                outputs[step] = new[0].where(live, 0)
                new = [each.where(live, old) for each, old in zip(new, states, strict=True)]
            states = new
        return [torch.cat([outputs[step] for step in range(len(src))]), *states]

    def _differentiate(self, ctx: Any, diff_dst: Tensor | None, *others: Any) -> Gradients:
        *tensors, workspace = saved_floats(ctx)
        lengths = ctx.lengths
        src, _, recurrent, _ = tensors[:4]
        diff_states = others[:-1]
        if diff_dst is None:
            diff_dst = _empty_sequences(src, recurrent).zero_()

        def again(*tensors: Tensor | None) -> list[Tensor]:
            return self._by_pytorch(*tensors, lengths, ctx.reverse)

        what, given = f"the {self.name.upper()}", (diff_dst, *diff_states)
        if gradients := gradients_by_pytorch(ctx, what, again, tensors, given):
            return gradients

        tensors = [_as_given(x, is_weights=0 < index < 4) for index, x in enumerate(tensors)]
        if workspace is None:
            workspace = self.forward(*tensors, lengths, ctx.reverse, True)[-1]
        dense = (None if each is None else each.contiguous() for each in given)
        needs = ctx.needs_input_grad
        found = self._backward(*tensors[:4], lengths, workspace, *dense, ctx.reverse, needs[0])
        return tuple(found[index] if need else None for index, need in enumerate(needs))


def _empty_sequences(src: Tensor, recurrent: Tensor) -> Tensor:
    return src.new_empty(*src.shape[:2], recurrent.shape[0])


def _as_given(tensor: Tensor | None, is_weights: bool) -> Tensor | None:
    """A saved tensor in the layout of the forward pass, which a hook need not have kept."""
    if tensor is None:
        return None
    return tensor.t().contiguous().t() if is_weights else tensor.contiguous()


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    """The lengths and the workspace, which holds integers too, must come back bit for bit.

    Where a hook may round it, the backward pass makes the workspace again.
    """
    *tensors, ctx.lengths, ctx.reverse, _ = inputs
    ctx.save_for_backward(*tensors, None if may_alter_saved_tensors() else output[-1])
    ctx.mark_non_differentiable(output[-1])
    ctx.set_materialize_grads(False)


class _LSTM(Cell):
    name, gates, states = "lstm", 4, ("iter", "iter_c")
    forward_primitive, backward_primitive = LSTMForward, LSTMBackward  # type: ignore[assignment]

    def step(self, x: Tensor, h: Tensor, bias: Tensor, states: list[Tensor]) -> list[Tensor]:
        i, f, g, o = (x + bias + h).chunk(self.gates, -1)
        c = f.sigmoid() * states[1] + i.sigmoid() * g.tanh()
        return [o.sigmoid() * c.tanh(), c]


class _GRU(Cell):
    name, gates, states = "gru", 3, ("iter",)
    backward_primitive = GRUBackward  # type: ignore[assignment]

    def forward_primitive(self, *mds: Any, **options: Any) -> Primitive:
        return GRUForward(*mds, reset_gate_first=True, **options)

    def step(self, x: Tensor, h: Tensor, bias: Tensor, states: list[Tensor]) -> list[Tensor]:
        (xr, xz, xn), (hr, hz, hn) = x.chunk(self.gates, -1), h.chunk(self.gates, -1)
        br, bz, bx, bh = bias.chunk(_BIASES)
        z, r = (xz + hz + bz).sigmoid(), (xr + hr + br).sigmoid()
        return [z * states[0] + (1 - z) * (xn + bx + r * (hn + bh)).tanh()]


lstm, gru = _LSTM(), _GRU()
